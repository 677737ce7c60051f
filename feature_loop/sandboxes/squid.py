"""What ralph tells squid, and what it reads from squid's log."""

import re
from collections.abc import Iterator, Sequence

from feature_loop.errors import UsageError
from feature_loop.sandboxes.hosts import DEFAULT_PORTS, ENGINE_HOST, Host, parse_host

PORT = 3128

_SETTINGS = """\
visible_hostname ralph-proxy
pid_filename none
netdb_filename none
pinger_enable off
cache deny all
cache_mem 0
cache_log /dev/null
via off
forwarded_for delete
global_internal_static off
# Squid sizes its tables by this, and some engines allow a billion.
max_filedescriptors 2048
# A model may think for a long time in silence.
read_timeout 2 hours

acl forbidden http_status 403
acl not_forwarded hier_code HIER_NONE
logformat refusal refused %sn %>rd %>rP
access_log stdio:/dev/stdout logformat=refusal forbidden not_forwarded

acl tunnel method CONNECT
acl web proto HTTP HTTPS
acl local dst 0.0.0.0/8 127.0.0.0/8 169.254.0.0/16 ::/128 ::1/128 fe80::/10
acl private dst 10.0.0.0/8 100.64.0.0/10 172.16.0.0/12 192.168.0.0/16 fc00::/7
http_access deny !tunnel !web
http_access deny manager
"""

_REFUSAL = re.compile(r"^refused (\d{1,19}) (\S+) (\d{1,5})$", re.MULTILINE)


def configuration(hosts: Sequence[Host], everyone: bool = False) -> str:
    """With `everyone`, it listens on every address, and something else must say who may connect."""
    rules = (_rule(number, host) for number, host in enumerate(hosts))
    return "".join(
        [f"http_port {'' if everyone else '127.0.0.1:'}{PORT}\n", _SETTINGS, *rules, "http_access deny all\n"]
    )


def _rule(number: int, host: Host) -> str:
    # -n forbids reverse lookups. The `dst` tests resolve the name, so they come last: a lookup can carry data out.
    return (
        f"acl host{number} dstdom_regex -n {_pattern(host.name)}\n"
        f"acl port{number} port {' '.join(map(str, host.ports))}\n"
        f"http_access allow host{number} port{number} {_barred_addresses(host.name)}\n"
    )


def _pattern(name: str) -> str:
    escaped = name.replace(".", r"\.")
    if name.startswith("*"):
        return f"{escaped[1:]}$"
    return rf"^\[?{escaped}\]?$" if ":" in name else f"^{escaped}$"


def _barred_addresses(name: str) -> str:
    if name.startswith("*"):
        # Anyone may own a name below a wildcard, and any private address may be the engine's host.
        return "!local !private"
    # An address is meant as written, and Podman gives its host a link-local one.
    return "" if name == ENGINE_HOST or re.fullmatch(r"[0-9.]+|.*:.*", name) else "!local"


def refusals(log: str) -> Iterator[tuple[int, str]]:
    """Each refusal's serial number, and the entry that would allow it, if there can be one."""
    for serial, name, port in _REFUSAL.findall(log):
        try:
            host = parse_host(str(Host(name.strip("[]"), None if int(port) in DEFAULT_PORTS else int(port))))
        except UsageError:
            continue
        # The agent chose the name, and must not get ralph to recommend a wildcard.
        if "*" not in host.name:
            yield int(serial), str(host)

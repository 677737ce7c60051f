"""The proxy that enforces `sandbox.allow_hosts`: squid's configuration, and the refusals in its log."""

import re
from collections.abc import Iterator, Sequence

from feature_loop.errors import UsageError
from feature_loop.sandboxes.company import ENGINE_HOST, Proxy
from feature_loop.sandboxes.network import EVERYWHERE, Host, host_at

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


def configuration(hosts: Sequence[Host], everyone: bool = False, through: Proxy | None = None) -> str:
    """Write a configuration that lets squid forward only to these hosts, and `through` a company's proxy if given.

    With `everyone`, it listens on every address, and something else must say who may connect.
    """
    listen = PORT if everyone else f"127.0.0.1:{PORT}"
    rules = "".join(_rule(number, host) for number, host in enumerate(hosts))
    return f"http_port {listen}\n{_SETTINGS}{rules}http_access deny all\n{_parent(through) if through else ''}"


def _parent(proxy: Proxy) -> str:
    """Write squid's lines for the company's proxy."""
    # Squid takes a login as percent-encoded.
    login = f" login={proxy.quoted_login}" if proxy.login else ""
    names = [pattern for name in proxy.direct_names for pattern in (_pattern(name), _pattern(f"*.{name}"))]
    lines = [
        f"cache_peer {proxy.host} parent {proxy.port} 0 no-query no-digest no-netdb-exchange default{login}",
        "dns_timeout 2 seconds",  # there, outside names may never be answered
        *(f"acl direct_names dstdom_regex -n {pattern}" for pattern in names),
        *(f"acl direct_networks dst -n {network}" for network in proxy.direct_networks),
        *(["always_direct allow direct_names"] if names else []),
        *(["always_direct allow direct_networks"] if proxy.direct_networks else []),
        "never_direct allow all",
    ]
    return "".join(f"{line}\n" for line in lines)


def _rule(number: int, host: Host) -> str:
    """Write squid's lines for one allowed host."""
    if host.name == EVERYWHERE:
        return "http_access allow !local\n"
    # -n forbids reverse lookups. The `dst` tests resolve the name, so they come last: a lookup can carry data out.
    return (
        f"acl host{number} dstdom_regex -n {_pattern(host.name)}\n"
        f"acl port{number} port {' '.join(map(str, host.ports))}\n"
        f"http_access allow host{number} port{number} {_barred_addresses(host.name)}\n"
    )


def _pattern(name: str) -> str:
    """Turn a host's name into squid's regular expression."""
    escaped = name.replace(".", r"\.")
    if name.startswith("*"):
        return f"{escaped[1:]}$"
    return rf"^\[?{escaped}\]?$" if ":" in name else f"^{escaped}$"


def _barred_addresses(name: str) -> str:
    """Return squid's tests for the addresses to which this name must not resolve."""
    if name.startswith("*"):
        # Anyone may own a name below a wildcard, and any private address may be the engine's host.
        return "!local !private"
    # An address is meant as written, and Podman gives its host a link-local one.
    return "" if name == ENGINE_HOST or re.fullmatch(r"[0-9.]+|.*:.*", name) else "!local"


def refusals(log: str) -> Iterator[tuple[int, str]]:
    """Read squid's log, and yield each refusal's serial number and the entry that would allow it."""
    for serial, name, port in _REFUSAL.findall(log):
        try:
            host = host_at(name.strip("[]"), int(port))
        except UsageError:
            continue
        # The agent chose the name, and must not get ralph to recommend a wildcard.
        if "*" not in host.name:
            yield int(serial), str(host)

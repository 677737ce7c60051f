"""Where a contained agent may connect: the entries of `sandbox.allow_hosts`, and the proxy that enforces them."""

import ipaddress
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from feature_loop.errors import UsageError
from feature_loop.sandboxes.company import ENGINE_HOST, Proxy
from feature_loop.text import one_line

EVERYWHERE = "*"
DEFAULT_PORTS = (80, 443)

_ENTRY = re.compile(r"(?:\[(?P<ipv6>[0-9a-f.]*:[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.*-]+))(?::(?P<port>[0-9]{1,9}))?")
_LABEL = re.compile(r"[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_NAME_LIMIT = 253

_FORMS = "Write a name, `*.name` or an IP address, with `:port` unless that is 80 or 443."
_LOOPBACK = f"In a container that is the container itself. For a server on your machine, write `{ENGINE_HOST}:PORT`."


@dataclass(frozen=True)
class Host:
    """One entry of `sandbox.allow_hosts`."""

    name: str  # lower case; `*`, `*.name`, a name, or an address without brackets
    port: int | None = None

    @property
    def ports(self) -> tuple[int, ...]:
        return DEFAULT_PORTS if self.port is None else (self.port,)

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return name if self.port is None else f"{name}:{self.port}"


class _Invalid(Exception):
    """An entry cannot be used. The message says what to write instead."""


def parse_host(text: str) -> Host:
    """Read an entry of `sandbox.allow_hosts`, or raise UsageError.

    A name that passes holds only letters, digits and `_-.:*`, so it is safe in the proxy's configuration.
    """
    try:
        return _parse(text)
    except _Invalid as invalid:
        cure = _cure_for_url(text) or invalid
        raise UsageError(f"sandbox.allow_hosts cannot take `{one_line(_without_secrets(text), 80)}`. {cure}") from None


def host_at(name: str, port: int | None) -> Host:
    """Return the shortest entry that allows this name and port. Raises UsageError if none can."""
    if port in DEFAULT_PORTS:
        port = None
    return parse_host(str(Host(name, port)))


def is_open(entries: Iterable[str]) -> bool:
    """Whether these entries allow every host."""
    return any(parse_host(entry).name == EVERYWHERE for entry in entries)


def _parse(text: str) -> Host:
    if not text.isascii():
        raise _Invalid("Write an international name in its `xn--` form.")
    entry = text.strip().lower()
    if entry == EVERYWHERE:
        return Host(EVERYWHERE)
    match = _ENTRY.fullmatch(entry) or _ENTRY.fullmatch(f"[{entry}]")
    if not match:
        raise _Invalid(_FORMS)
    port = int(match["port"]) if match["port"] else None
    if port is not None and not 0 < port < 65536:
        raise _Invalid("Give a port from 1 to 65535.")
    if match["ipv6"]:
        return Host(_address(match["ipv6"]), port)
    return Host(_name(match["name"].removesuffix(".")), port)


def _name(name: str) -> str:
    labels = name.removeprefix("*.").split(".")
    # Resolvers read `127.1` and `0x7f000001` as addresses.
    if _NUMBER.fullmatch(labels[-1]):
        return _address(name)
    if labels[-1] == "localhost":
        raise _Invalid(_LOOPBACK)
    if len(name) > _NAME_LIMIT or not all(_LABEL.fullmatch(label) for label in labels):
        raise _Invalid(_FORMS)
    return name


def _address(text: str) -> str:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        raise _Invalid(_FORMS) from None
    if isinstance(address, ipaddress.IPv6Address):
        address = address.ipv4_mapped or address
    if address.is_loopback or address.is_unspecified:
        raise _Invalid(_LOOPBACK)
    return str(address)


def _cure_for_url(text: str) -> str | None:
    """Say what to write in place of a URL. None if the text is not one."""
    if "://" not in text:
        return None
    with suppress(ValueError):
        url = urlsplit(text.strip())
        try:
            host = _parse(str(Host(url.hostname or "", url.port)))
            return f"Write only the host: `{host}`."
        except _Invalid as invalid:
            return str(invalid)
    return None


def _without_secrets(text: str) -> str:
    """Drop the login and the query of a pasted URL, which may hold a password or a token."""
    return re.sub(r"(?s)(^|(?<=://))(?!.*://).*@", "…@", text[:2000], count=1).partition("?")[0]


PROXY_PORT = 3128

_SQUID_SETTINGS = """\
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


def squid_configuration(hosts: Sequence[Host], everyone: bool = False, through: Proxy | None = None) -> str:
    """Write a configuration that lets squid forward only to these hosts, and `through` a company's proxy if given.

    With `everyone`, it listens on every address, and something else must say who may connect.
    """
    listen = PROXY_PORT if everyone else f"127.0.0.1:{PROXY_PORT}"
    rules = "".join(_rule(number, host) for number, host in enumerate(hosts))
    return f"http_port {listen}\n{_SQUID_SETTINGS}{rules}http_access deny all\n{_parent(through) if through else ''}"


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

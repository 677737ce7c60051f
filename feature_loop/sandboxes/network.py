"""Where a contained agent may connect: the entries of `sandbox.allow_hosts`."""

import ipaddress
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from feature_loop.errors import UsageError
from feature_loop.sandboxes.company import ENGINE_HOST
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

"""A company's network, as this machine's variables describe it: a proxy to go through, and certificates to trust."""

import hashlib
import ipaddress
import re
import ssl
import struct
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import certifi

from feature_loop.errors import UsageError

ENGINE_HOST = "host.docker.internal"
CA_VARIABLES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_NAME = re.compile(r"[a-z0-9_][a-z0-9_.-]*")


@dataclass(frozen=True)
class Proxy:
    """The HTTP proxy through which this machine reaches other hosts."""

    host: str
    port: int
    login: str = field(default="", repr=False)  # `user:password`
    direct_names: tuple[str, ...] = ()  # these, and the names below them, are reached without it
    direct_networks: tuple[str, ...] = ()  # likewise

    @property
    def quoted_login(self) -> str:
        user, _, password = self.login.partition(":")
        return f"{quote(user, safe='')}:{quote(password, safe='')}"

    @property
    def variables(self) -> dict[str, str]:
        """The variables that send programs through it. They hold the login."""
        login = f"{self.quoted_login}@" if self.login else ""
        url = f"http://{login}{self.host}:{self.port}"
        direct = ",".join([*self.direct_names, *self.direct_networks])
        variables = {"http_proxy": url, "https_proxy": url, "no_proxy": direct}
        return variables | {name.upper(): value for name, value in variables.items()}

    def serves(self, host: str) -> bool:
        """Whether this host is reached through it."""
        with suppress(ValueError):
            address = ipaddress.ip_address(host)
            return not any(address in ipaddress.ip_network(network) for network in self.direct_networks)
        return not any(f".{host}".endswith(f".{name}") for name in self.direct_names)


class _Unusable(Exception):
    """A container cannot use the proxy. The message says why."""


def find_proxy(environ: Mapping[str, str]) -> Proxy | None:
    """Return the proxy that the variables name, unless a container cannot use it."""
    with suppress(_Unusable):
        return _read_proxy(environ)
    return None


def proxy_notice(environ: Mapping[str, str]) -> str | None:
    """Say so if the variables name a proxy that a container cannot use."""
    try:
        _read_proxy(environ)
    except _Unusable as reason:
        return f"Containers connect directly, and not through the proxy in https_proxy: {reason}"
    return None


def _read_proxy(environ: Mapping[str, str]) -> Proxy | None:
    text = _first(environ, "https_proxy", "HTTPS_PROXY")  # http_proxy alone may be only a package cache
    exceptions = _first(environ, "no_proxy", "NO_PROXY").lower().replace(",", " ").split()
    if not text or "*" in exceptions:
        return None
    # The value is never shown: it may hold a password.
    malformed = _Unusable("it is not of the form http://USER:PASSWORD@HOST:PORT, with the password percent-encoded.")
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        host, port = url.hostname or "", url.port or 80
    except ValueError:
        raise malformed from None
    if url.scheme != "http" or not _NAME.fullmatch(host) or url.path.strip("/") or url.query or url.fragment:
        raise malformed
    if host == "localhost" or re.fullmatch(r"127\.[0-9.]+", host):
        if sys.platform != "darwin":  # there the engine's virtual machine forwards to loopback
            raise _Unusable("it is on loopback. Have it listen on the engine's bridge, and name that address.")
        host = ENGINE_HOST
    login = f"{unquote(url.username)}:{unquote(url.password or '')}" if url.username else ""
    return Proxy(host, port, login, *_direct(exceptions))


def _direct(exceptions: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Sort the entries of no_proxy into names and networks. A port in one is ignored."""
    names, networks = [ENGINE_HOST], []
    for entry in exceptions:
        bare = re.sub(r"^([^:]*):[0-9]+$", r"\1", entry).lstrip("*.").strip("[]")
        try:
            networks.append(str(ipaddress.ip_network(bare, strict=False)))
        except ValueError:
            if _NAME.fullmatch(bare):
                names.append(bare)
    return tuple(dict.fromkeys(names)), tuple(dict.fromkeys(networks))


def _first(environ: Mapping[str, str], *names: str) -> str:
    return next((environ[name].strip() for name in names if environ.get(name)), "")


def own_certificates(environ: Mapping[str, str]) -> list[str]:
    """Return, as PEM, the certificates in the files that `CA_VARIABLES` name, apart from the public authorities'.

    Nothing else is taken from those files, which may hold a private key.
    """
    found: list[str] = []
    for name in CA_VARIABLES:
        path = Path(environ.get(name, ""))
        try:
            found += _certificates_in(path) if path.is_file() else []  # programs ignore a missing file too
        except (OSError, ValueError) as error:
            raise UsageError(f"{name} names {path}, which cannot be read: {error}. Correct it, or unset it.") from error
    public = set(public_certificates()) if found else set()
    return [certificate for certificate in dict.fromkeys(found) if certificate not in public]


def public_certificates() -> list[str]:
    return _certificates_in(Path(certifi.where()))


def _certificates_in(path: Path) -> list[str]:
    blocks = _CERTIFICATE.findall(path.read_text(errors="replace"))
    return [ssl.DER_cert_to_PEM_cert(ssl.PEM_cert_to_DER_cert(block)) for block in blocks]


def java_trust_store(certificates: Sequence[str]) -> bytes:
    """Write these certificates as a JKS file, since Java reads no PEM and `keytool` takes a start for each."""

    def text(value: str) -> bytes:
        return struct.pack(">H", len(value)) + value.encode()

    magic, version, trusted_entry, created = 0xFEEDFEED, 2, 2, 0
    store = struct.pack(">III", magic, version, len(certificates))
    for number, certificate in enumerate(certificates):
        der = ssl.PEM_cert_to_DER_cert(certificate)
        store += struct.pack(">I", trusted_entry) + text(f"ca{number}") + struct.pack(">Q", created)
        store += text("X.509") + struct.pack(">I", len(der)) + der
    # The format's checksum, over Java's usual password and a fixed phrase.
    checksum = hashlib.sha1("changeit".encode("utf-16-be") + b"Mighty Aphrodite" + store, usedforsecurity=False)
    return store + checksum.digest()

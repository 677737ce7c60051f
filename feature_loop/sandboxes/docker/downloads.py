"""What builds and pulls take from this machine: registry logins, a company's certificates, and the agent's version."""

import contextlib
import os
import re
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import docker
from docker.auth import AuthConfig, convert_to_hostname, load_config
from docker.credentials import Store, StoreError
from docker.errors import DockerException

from feature_loop.sandboxes import company
from feature_loop.text import one_line

_HELPER_FAILURES = (DockerException, StoreError, OSError, ValueError)  # the last for an answer that is no JSON
_AUTHORITIES = "/etc/ssl/ralph-ca.pem"
_VERSION_SECONDS = 20


class _WorkingLogins(AuthConfig):
    """The user's registry logins, without those whose credential helper fails. The SDK would give up at the first."""

    def __init__(self, report: Callable[[str], None]) -> None:
        super().__init__(load_config())
        self._report = report

    def resolve_authconfig(self, registry: str | None = None) -> Any:
        try:
            return super().resolve_authconfig(registry)
        except _HELPER_FAILURES:
            name = one_line(registry or "Docker Hub")
            self._report(f"Docker's credential helper failed for {name}, so no login is sent there")
            return None

    def get_all_credentials(self) -> Any:
        registries = [*self.auths, *self.cred_helpers]
        if self.creds_store:
            with contextlib.suppress(*_HELPER_FAILURES):
                registries += Store(self.creds_store).list()  # type: ignore[no-untyped-call]
        logins = {}
        for registry in dict.fromkeys(registries):
            if login := self.resolve_authconfig(registry):
                logins[registry] = logins[convert_to_hostname(registry)] = login
        return logins


def skip_broken_logins(client: docker.DockerClient, report: Callable[[str], None]) -> None:
    """Have this client's builds and pulls go on without the logins that cannot be had."""
    warnings.filterwarnings("ignore", module="docker.credentials")  # a missing helper, which is reported plainly
    client.api._auth_configs = _WorkingLogins(report)  # type: ignore[attr-defined]  # `build` takes no logins


def proxy_arguments() -> dict[str, str]:
    """Return the build arguments for a company's proxy. Engines know these names, and keep them out of the image."""
    proxy = company.find_proxy(os.environ)
    return proxy.variables if proxy else {}


@contextlib.contextmanager
def trusting(dockerfile: Path) -> Iterator[Path]:
    """Yield one of ralph's Dockerfiles, or a copy whose steps also trust a company's certificates."""
    own = company.own_certificates(os.environ)
    if not own:
        yield dockerfile
        return
    steps = [f"COPY ca.pem {_AUTHORITIES}", *(f"ARG {name}={_AUTHORITIES}" for name in company.CA_VARIABLES)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ca.pem").write_text("".join([*own, *company.public_certificates()]))
        copy = Path(folder, dockerfile.name)
        copy.write_text(dockerfile.read_text().replace("\nRUN ", "\n".join(["", *steps, "RUN "])))
        yield copy


def versioned(package: str | None, program: str, chosen: str | None) -> str | None:
    """Add a version to an agent's package: the chosen one, or else at least that of this machine's program.

    So an update here brings one to the image, and a copy that is left to grow old here does not hold the image back.
    """
    if package and chosen:
        return f"{package}@{chosen}"
    oldest = package and _version_here(program)
    return f"{package}@>={oldest}" if oldest else package


def describe_agent(program: str, chosen: str | None) -> str:
    """Say which version of the agent an image without it gets, and how to change that."""
    added = f"An image without {program} gets"
    if chosen:
        return f"{added} version {chosen}, from `sandbox.agent_version`"
    if version := _version_here(program):
        return f"{added} the latest version, and gets it again when this machine's, {version}, changes"
    return f"{added} the latest version once, and keeps it. To update it, set `sandbox.agent_version`."


def _version_here(program: str) -> str | None:
    # It is given no credentials, and none of the user's files to change.
    with tempfile.TemporaryDirectory() as home, contextlib.suppress(OSError, subprocess.SubprocessError):
        env = {"PATH": os.environ.get("PATH", os.defpath), "HOME": home}
        options: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        said = subprocess.check_output([program, "--version"], env=env, cwd=home, timeout=_VERSION_SECONDS, **options)
        if version := re.search(rb"\d+\.\d+\.\d+(-[\w.]+)?", said):
            return version[0].decode()
    return None

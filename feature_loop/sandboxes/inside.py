"""What containers and pods have in common: their folders, variables, certificates, git and warnings."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from feature_loop.errors import RalphError
from feature_loop.git.repo import Repo
from feature_loop.sandboxes import company
from feature_loop.sandboxes.base import Command, CommandFailed, Sandbox, capture

WORK = "/work"
HOME = "/home/agent"
GIT_DIR = "/ralph/git"
CACHE = "/ralph/cache"
SEED = "/ralph/seed"  # the base's package cache, to start from
MAX_REFUSALS = 20  # reported for one sandbox
JAVA_OPTIONS = "JAVA_TOOL_OPTIONS"
_AUTHORITIES = f"{HOME}/.ralph-ca.pem"
_JAVA_AUTHORITIES = f"{HOME}/.ralph-ca.jks"

ENVIRONMENT = {
    "HOME": HOME,
    "USER": "agent",
    "LANG": "C.UTF-8",
    "RALPH_PORT": "20000",  # as on the host, though here every port is the sandbox's own
    "XDG_CACHE_HOME": CACHE,  # pip, uv, Poetry, Yarn and Go's build cache
    "npm_config_cache": f"{CACHE}/npm",
    "pnpm_config_store_dir": f"{CACHE}/pnpm",
    "PNPM_HOME": f"{CACHE}/pnpm",  # before version 11, pnpm reads only this, or a variable that npm warns of
    "GOMODCACHE": f"{CACHE}/go-mod",
    "CARGO_HOME": f"{CACHE}/cargo",
    "GRADLE_USER_HOME": f"{CACHE}/gradle",
    "UV_LINK_MODE": "copy",  # the cache is on another mount
}


def proxy_variables(url: str, services: Iterable[str] = ()) -> dict[str, str]:
    """Return the variables that send programs through the proxy at this address, unless they call on a service."""
    local = ["localhost", "127.0.0.1", "::1", "0.0.0.0", *services]
    variables = {"http_proxy": url, "https_proxy": url, "no_proxy": ",".join(local)}
    proxy = urlsplit(url)
    # Java reads none of the usual variables, and Maven takes Java's settings only when told to.
    java = [f"-D{web}.proxyHost={proxy.hostname} -D{web}.proxyPort={proxy.port}" for web in ("http", "https")]
    java.append(f"-Dhttp.nonProxyHosts={'|'.join(local).replace('::1', '[::1]')}")
    java.append("-Daether.connector.http.useSystemProperties=true")
    return {
        **variables,
        **{name.upper(): value for name, value in variables.items()},
        "NODE_USE_ENV_PROXY": "1",  # Node's own fetch and http ignore the others without it
        "YARN_HTTP_PROXY": url,
        "YARN_HTTPS_PROXY": url,
        JAVA_OPTIONS: " ".join(java),
    }


def with_certificates(variables: Mapping[str, str]) -> dict[str, str]:
    """Add to these the variables by which programs trust what `add_certificates` writes."""
    java = f"{variables.get(JAVA_OPTIONS, '')} -Djavax.net.ssl.trustStore={_JAVA_AUTHORITIES}"
    names = (*company.CA_VARIABLES, "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE")
    return {**variables, **dict.fromkeys(names, _AUTHORITIES), JAVA_OPTIONS: java.strip()}


def add_certificates(sandbox: Sandbox, own: Sequence[str]) -> None:
    """Write a company's certificates, if any, with the public ones, since most variables replace a program's list."""
    if not own:
        return
    certificates = [*own, *company.public_certificates()]
    write = 'rm -rf "$0" && cat >"$0"'
    with_the_images = f'{write} && {{ cat /etc/ssl/certs/ca-certificates.crt >>"$0" || true; }}'
    capture(sandbox, Command(["sh", "-c", with_the_images, _AUTHORITIES], "".join(certificates).encode()))
    capture(sandbox, Command(["sh", "-c", write, _JAVA_AUTHORITIES], company.java_trust_store(certificates)))


def set_up_git(repo: Repo, sandbox: Sandbox, object_stores: Iterable[str] = ()) -> None:
    """Create the sandbox's own git directory, which may borrow objects from these folders inside."""
    script = Path(__file__).with_name("setup.sh").read_text()
    identity, shallow = repo.identity, repo.common_dir / "shallow"
    facts = [repo.object_format, identity["GIT_AUTHOR_NAME"], identity["GIT_AUTHOR_EMAIL"]]
    command = Command(
        ["sh", "-c", script, "ralph-setup", *facts, *object_stores],
        stdin=shallow.read_bytes() if shallow.exists() else b"",
        env={"GIT_DIR": GIT_DIR, "SEED": SEED, "CACHE": CACHE},
    )
    try:
        capture(sandbox, command)
    except CommandFailed as error:
        raise RalphError(f"The container could not set up git. Its image needs sh and git. {error}") from error


def unreported(refused: Iterable[str], reported: set[str]) -> list[str]:
    """Return warnings for the refused hosts that are not in `reported`, and add them to it."""
    warnings = []
    for host in refused:
        if host not in reported and len(reported) < MAX_REFUSALS:
            reported.add(host)
            warnings.append(f"The sandbox refused {host}. To allow it, add it to `sandbox.allow_hosts`.")
    return warnings


def out_of_memory(limit: str) -> str:
    return f"Killed for using more than {limit} of memory. Raise `sandbox.memory`."

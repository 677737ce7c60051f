"""How Claude Code reaches its model: by which variables, at which hosts, and on whose bill."""

import ipaddress
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit

from feature_loop.errors import UsageError
from feature_loop.key_route import KeyRoute

_BEDROCK = "CLAUDE_CODE_USE_BEDROCK"
_FOUNDRY = "CLAUDE_CODE_USE_FOUNDRY"
_ANTHROPIC_AWS = "CLAUDE_CODE_USE_ANTHROPIC_AWS"
_MANTLE = "CLAUDE_CODE_USE_MANTLE"
_VERTEX = "CLAUDE_CODE_USE_VERTEX"
_SUBSCRIPTION = "CLAUDE_CODE_OAUTH_TOKEN"
# With their headers, in claude's order of preference. Both beat a subscription.
_KEYS = {"ANTHROPIC_AUTH_TOKEN": "Authorization: Bearer ", "ANTHROPIC_API_KEY": "X-Api-Key: "}
_MODEL_PATHS = ("v1/messages", "v1/messages/count_tokens", "v1/models")
_KEY_FILE = "GOOGLE_APPLICATION_CREDENTIALS"

_VARIABLES = (
    *_KEYS,
    _SUBSCRIPTION,
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_CUSTOM_HEADERS",
    "CLAUDE_CONFIG_DIR",
    "ANTHROPIC_MODEL",
    "ANTHROPIC_DEFAULT_*_MODEL",
    "ANTHROPIC_SMALL_FAST_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
    "CLAUDE_CODE_MAX_RETRIES",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
)

_AWS_VARIABLES = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION", "AWS_DEFAULT_REGION"),
    *("AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"),
)


@dataclass(frozen=True)
class _Cloud:
    """The names of a cloud's variables."""

    base_url: str
    skip_auth: str
    keys: tuple[str, ...]  # any one is enough to sign in
    others: tuple[str, ...]


# By their switches, in claude's order of preference.
# Cloud credentials open far more than a model, so they pass only when their switch is on.
_CLOUDS = {
    _BEDROCK: _Cloud(
        "ANTHROPIC_BEDROCK_BASE_URL",
        "CLAUDE_CODE_SKIP_BEDROCK_AUTH",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        ("ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION", *_AWS_VARIABLES),
    ),
    _FOUNDRY: _Cloud(
        "ANTHROPIC_FOUNDRY_BASE_URL",
        "CLAUDE_CODE_SKIP_FOUNDRY_AUTH",
        ("ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_FOUNDRY_AUTH_TOKEN"),
        ("ANTHROPIC_FOUNDRY_RESOURCE",),
    ),
    _ANTHROPIC_AWS: _Cloud(
        "ANTHROPIC_AWS_BASE_URL",
        "CLAUDE_CODE_SKIP_ANTHROPIC_AWS_AUTH",
        ("ANTHROPIC_AWS_API_KEY",),
        ("ANTHROPIC_AWS_WORKSPACE_ID", *_AWS_VARIABLES),
    ),
    _MANTLE: _Cloud(
        "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
        "CLAUDE_CODE_SKIP_MANTLE_AUTH",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        _AWS_VARIABLES,
    ),
    _VERTEX: _Cloud(
        "ANTHROPIC_VERTEX_BASE_URL",
        "CLAUDE_CODE_SKIP_VERTEX_AUTH",
        (_KEY_FILE,),
        (
            *("ANTHROPIC_VERTEX_PROJECT_ID", "GCLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT"),
            *("CLOUD_ML_REGION", "VERTEX_REGION_CLAUDE_*"),
        ),
    ),
}

# These name files or profiles that a container does not have.
_HOST_ONLY = {"CLAUDE_CONFIG_DIR", "AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", _KEY_FILE}


def credentials(environ: Mapping[str, str], contained: bool = False) -> dict[str, str]:
    """Pick out the variables by which claude reaches its model."""
    patterns = list(_VARIABLES)
    for switch in _switches(environ):
        cloud = _CLOUDS[switch]
        patterns += [switch, cloud.base_url, cloud.skip_auth, *cloud.keys, *cloud.others]
    picked = {}
    for name, value in environ.items():
        if contained and name in _HOST_ONLY:
            continue
        if value and any(fnmatchcase(name, pattern) for pattern in patterns):
            picked[name] = value
    return picked


def credential_files(environ: Mapping[str, str]) -> dict[str, str]:
    """Return Vertex's key file, if one is in use, by the variable that names it."""
    path = credentials(environ).get(_KEY_FILE)
    return {_KEY_FILE: str(Path(path).absolute())} if path else {}


def api_hosts(environ: Mapping[str, str]) -> list[str]:
    """Return the hosts that claude must reach: a gateway's, a cloud's or Anthropic's own."""
    hosts = []
    for switch in _switches(environ) or (None,):
        gateway = _gateway(environ, switch)
        hosts += [gateway] if gateway else _own_hosts(environ, switch)
        if switch == _VERTEX and not _on(environ, _CLOUDS[_VERTEX].skip_auth):
            hosts.append("oauth2.googleapis.com")
    return list(dict.fromkeys(hosts))


def key_route(environ: Mapping[str, str]) -> KeyRoute | None:
    """Say where claude sends its API key: to a gateway, or to Anthropic. None with a cloud or a subscription."""
    headers = {name: header for name, header in _KEYS.items() if environ.get(name)}
    if not headers or _switches(environ):
        return None
    url = environ.get("ANTHROPIC_BASE_URL", "").strip() or "https://api.anthropic.com"
    return KeyRoute("claude", url, "ANTHROPIC_BASE_URL", headers, _MODEL_PATHS, unused=[_SUBSCRIPTION])


def check_credentials(environ: Mapping[str, str], contained: bool) -> str | None:
    """Raise UsageError if a container could not reach the model. Return a notice if a key overrides a subscription."""
    if contained:  # on the host there may be a stored login
        _check_gateway(environ)
        if cure := _missing_credentials(environ):
            raise UsageError(f"claude has no credentials that work in a container. {cure}")
    key = next((name for name in _KEYS if environ.get(name)), None)
    if key and environ.get(_SUBSCRIPTION) and not _switches(environ):
        return (
            f"Both {key} and {_SUBSCRIPTION} are set: {key} will be billed, not the subscription. "
            f"To use the subscription, unset {key}."
        )
    return None


def _missing_credentials(environ: Mapping[str, str]) -> str | None:
    """Say which credentials to set for a container, or return None if it has enough."""
    switch = next(iter(_switches(environ)), None)
    if switch is None:
        if any(environ.get(name) for name in (*_KEYS, _SUBSCRIPTION)):
            return None
        return (
            f"A login stays on the host. Set ANTHROPIC_API_KEY; or for a subscription run `claude setup-token` and "
            f"set {_SUBSCRIPTION}; or set a switch such as {_BEDROCK}=1 or {_VERTEX}=1 with that cloud's credentials."
        )
    cloud = _CLOUDS[switch]
    if switch == _VERTEX and (path := environ.get(_KEY_FILE)):
        return None if Path(path).is_file() else f"{_KEY_FILE} names no file. Set it to the path of a key file."
    if _on(environ, cloud.skip_auth) or any(environ.get(name) for name in cloud.keys):
        return None
    if switch == _VERTEX:
        return f"A gcloud login stays on the host. Set {_KEY_FILE} to the path of a key file."
    if switch == _FOUNDRY:
        return f"An Azure login stays on the host. Set {' or '.join(cloud.keys)}."
    if environ.get("AWS_ACCESS_KEY_ID") and environ.get("AWS_SECRET_ACCESS_KEY"):
        return None
    return (
        f"AWS profiles stay on the host. Set {cloud.keys[0]}, or AWS_ACCESS_KEY_ID and "
        "AWS_SECRET_ACCESS_KEY, which `aws configure export-credentials --format env` prints."
    )


def _check_gateway(environ: Mapping[str, str]) -> None:
    for switch in _switches(environ) or (None,):
        gateway = _gateway(environ, switch)
        if gateway and _is_loopback(urlsplit(f"//{gateway}").hostname or ""):
            raise UsageError(
                f"{_url_variable(switch)} points at {gateway}, which in a container is the container itself. "
                "Use host.docker.internal as its host. On Linux the server must then listen on the engine's bridge, "
                "not only on loopback."
            )


def _is_loopback(name: str) -> bool:
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return name.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def _url_variable(switch: str | None) -> str:
    return _CLOUDS[switch].base_url if switch else "ANTHROPIC_BASE_URL"


def _gateway(environ: Mapping[str, str], switch: str | None) -> str | None:
    """Return the base URL's host, with its port if it gives one."""
    variable = _url_variable(switch)
    if not environ.get(variable):
        return None
    try:
        url = urlsplit(environ[variable].strip())
        name, port = url.hostname or "", url.port
        if url.scheme in {"http", "https"} and re.fullmatch(r"[\w.:-]+", name, re.ASCII):
            host = f"[{name}]" if ":" in name else name
            return f"{host}:{port}" if port else host
    except ValueError:
        pass
    # The value is not shown: it may hold a password.
    raise UsageError(f"{variable} is not a URL. Set it to one such as https://gateway.example.com, or unset it.")


def _own_hosts(environ: Mapping[str, str], switch: str | None) -> list[str]:
    """Return the hosts of a cloud, or with None of Anthropic, where no gateway takes their place."""
    if switch is None:
        return ["api.anthropic.com"]
    if switch == _VERTEX:
        return _vertex_hosts(environ)
    if switch == _FOUNDRY:
        resource = environ.get("ANTHROPIC_FOUNDRY_RESOURCE", "").strip().lower()
        if not re.fullmatch(r"[a-z0-9-]+", resource):
            raise UsageError(f"With {_FOUNDRY}, set ANTHROPIC_FOUNDRY_RESOURCE to the name of your resource.")
        return [f"{resource}.services.ai.azure.com"]
    main = _region(environ, "AWS_REGION") or _region(environ, "AWS_DEFAULT_REGION") or "us-east-1"
    if switch == _MANTLE:
        return [f"bedrock-mantle.{main}.api.aws"]
    if switch == _ANTHROPIC_AWS:
        return [f"aws-external-anthropic.{main}.api.aws"]
    small = _region(environ, "ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION") or main
    # The second service lists the account's inference profiles.
    return [
        f"{service}.{region}.amazonaws.com" for region in (main, small) for service in ("bedrock-runtime", "bedrock")
    ]


def _vertex_hosts(environ: Mapping[str, str]) -> list[str]:
    by_model = [_region(environ, name) for name in sorted(environ) if name.startswith("VERTEX_REGION_CLAUDE_")]
    main = _region(environ, "CLOUD_ML_REGION") or "us-east5"
    return [_vertex_host(region) for region in (main, *by_model) if region]


def _vertex_host(region: str) -> str:
    if region == "global":
        return "aiplatform.googleapis.com"
    multi_region = "-" not in region
    return f"aiplatform.{region}.rep.googleapis.com" if multi_region else f"{region}-aiplatform.googleapis.com"


def _region(environ: Mapping[str, str], variable: str) -> str:
    region = environ.get(variable, "").strip()
    if not re.fullmatch(r"[a-z0-9-]*", region):
        raise UsageError(f"{variable} is not the name of a region. Correct it, or unset it.")
    return region


def _switches(environ: Mapping[str, str]) -> Sequence[str]:
    """Return the switch of the cloud that claude uses, if any. Only Mantle can be on beside another, Bedrock."""
    on = [switch for switch in _CLOUDS if _on(environ, switch)]
    return [_BEDROCK, _MANTLE] if _BEDROCK in on and _MANTLE in on else on[:1]


def _on(environ: Mapping[str, str], switch: str) -> bool:
    return environ.get(switch, "").strip().lower() in {"1", "true", "yes", "on"}

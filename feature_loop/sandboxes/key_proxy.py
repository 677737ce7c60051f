"""`sandbox.hide_key`: the agent gets a dummy, and nginx, outside its container, adds the API key.

    agent -> http://ADDRESS/claude/v1/messages -> nginx -> https://api.anthropic.com/v1/messages

A back end runs `SCRIPT` with the variables of `proxy_variables` and `keys`, lets only the agent's container reach
it, and gives `agent_variables` to each command that is `for_model`.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import urlsplit

from feature_loop.config import CONFIG_FILE
from feature_loop.errors import MissingPrerequisite, UsageError
from feature_loop.key_route import KeyRoute
from feature_loop.sandboxes import company
from feature_loop.sandboxes.base import Command, Sandbox, capture

PORT = 3129
DUMMY = "ralph-hides-the-key"
_FOLDER = "/tmp/key-proxy"
_KEY = "[A-Za-z0-9._~+/=:@!#%&*,|^-]+"  # nothing that means something in nginx's quotes
_BASE_URL = re.compile(
    r"https?://(?:[\w.-]+|\[[0-9a-f:.]+\])(?::(?P<port>[0-9]+))?(?:/[\w.~%:@+=,-]*)*", re.ASCII | re.I
)
SHORTEST_REAL_KEY = 16  # a shorter one is a gateway's placeholder, and may be part of any text

# It needs sh, grep, sed, printenv, nginx, socat for tunnels, and a /tmp to write to. It ends when nginx does.
SCRIPT = rf"""
PATH=$PATH:/usr/sbin
umask 077
mkdir -p {_FOLDER} && cd {_FOLDER}
printf %s "$NGINX_CONF" >nginx.conf
printf %s "$PROXY_LOGIN" >login
cat /etc/ssl/certs/ca-certificates.crt >trusted.pem
number=0
while printenv "CERTIFICATE_$number" >>trusted.pem; do number=$((number + 1)); done
for name in $KEY_NAMES; do
  key=$(printenv "$name" | sed 's/[[:space:]]*$//')
  printf '%s\n' "$key" | grep -qvxE '{_KEY}' && {{ echo "$name is empty, or is not a key" >&2; exit 1; }}
  printf 'map "" $key_%s {{ default "%s"; }}\n' "$name" "$key"
done >keys.conf
set -f
number=0
for far_end in $TUNNELS; do
  socat "UNIX-LISTEN:tunnel$number,unlink-early,fork,backlog=256" "$far_end" &
  until [ -S "tunnel$number" ]; do kill -0 $!; sleep 0.01; done
  number=$((number + 1))
done
exec nginx -e stderr -c {_FOLDER}/nginx.conf
"""

_SETTINGS = f"""\
daemon off;
master_process off;
pid {_FOLDER}/pid;
error_log stderr error;
events {{}}
http {{
  access_log off;
  client_body_temp_path {_FOLDER}/body;
  proxy_temp_path {_FOLDER}/proxy;
  fastcgi_temp_path {_FOLDER}/fastcgi;
  scgi_temp_path {_FOLDER}/scgi;
  uwsgi_temp_path {_FOLDER}/uwsgi;
  default_type application/json;
  underscores_in_headers on;
  client_max_body_size 0;
  proxy_http_version 1.1;
  proxy_request_buffering off;
  proxy_buffering off;
  proxy_buffer_size 32k;
  proxy_buffers 4 32k;
  proxy_redirect off;
  proxy_ignore_headers X-Accel-Redirect X-Accel-Buffering;
  # A model may think for a long time in silence.
  proxy_read_timeout 2h;
  proxy_ssl_verify on;
  proxy_ssl_verify_depth 5;
  proxy_ssl_server_name on;
  proxy_ssl_protocols TLSv1.2 TLSv1.3;
  proxy_ssl_trusted_certificate {_FOLDER}/trusted.pem;
  map $http_upgrade $websocket {{ websocket websocket; }}
  map $websocket $upgrade {{ websocket upgrade; }}
  include {_FOLDER}/keys.conf;
"""


def check(routes: Iterable[KeyRoute], environ: Mapping[str, str]) -> None:
    """Raise UsageError for an address or a key that the proxy cannot take. Neither is shown."""
    for route in routes:
        url = _BASE_URL.fullmatch(route.url)
        if not url or not 0 < int(url["port"] or 443) < 65536:
            raise UsageError(
                f"With `sandbox.hide_key`, {route.url_variable} may have only a host, a port and a plain path. "
                "Correct it, or set `sandbox.hide_key: false`."
            )
    for name, key in keys(routes, environ).items():
        if not re.fullmatch(_KEY, key):
            raise UsageError(f"{name} holds a space, a quote or another character that no key has. Correct it.")


def check_image(sandbox: Sandbox, routes: Iterable[KeyRoute]) -> None:
    """Raise if the agent's image names a gateway, whose key the proxy would send to the default host."""
    for route in routes:
        if route.gateway_setting:
            file, setting = route.gateway_setting
            find = 'grep -ls "^[[:space:]]*$1[[:space:]]*=" "$0" || true'
            if capture(sandbox, Command(["sh", "-c", find, file, setting])):
                raise MissingPrerequisite(
                    f"The image's {file} sets `{setting}`, which `sandbox.hide_key` would overrule, and send the key "
                    f"to {route.url}. Give that address as {route.url_variable} under `env` in {CONFIG_FILE}."
                )


def keys(routes: Iterable[KeyRoute], environ: Mapping[str, str]) -> dict[str, str]:
    """Return the keys that the proxy needs as variables, as far as this machine has them."""
    return {name: environ[name].strip() for route in routes for name in route.headers if name in environ}


def proxy_variables(
    routes: Sequence[KeyRoute],
    listen: str,
    certificates: Sequence[str] = (),
    through: company.Proxy | None = None,
    tunnels: bool = True,
) -> dict[str, str]:
    """Return the variables of `SCRIPT`, apart from the keys.

    `listen` is a port, `ADDRESS:PORT` or `unix:PATH`. With `tunnels`, socat makes each connection. Without, nginx is
    enough, but it looks each host up only at its start, and cannot go `through` a proxy.
    """
    check(routes, {})
    upstreams = locations = ""
    for number, route in enumerate(routes):
        server = f"unix:{_FOLDER}/tunnel{number}" if tunnels else _address(route)
        upstreams += f"  upstream {route.name} {{ server {server} max_fails=0; keepalive 8; keepalive_timeout 30s; }}\n"
        locations += _locations(route)
    refusal = _error(404, "ralph adds the key only to calls of the model, because of `sandbox.hide_key`.")
    server = f"  server {{\n    listen {listen};\n    location / {{ {refusal} }}\n{locations}  }}\n"
    return {
        "NGINX_CONF": f"{_SETTINGS}{upstreams}{server}}}\n",
        "KEY_NAMES": " ".join(dict.fromkeys(name for route in routes for name in route.headers)),
        "TUNNELS": " ".join(_far_end(route, through) for route in routes) if tunnels else "",
        "PROXY_LOGIN": through.login if through else "",
        # One each, since together they may be too long for a variable.
        **{f"CERTIFICATE_{number}": certificate for number, certificate in enumerate(certificates)},
    }


def agent_variables(routes: Iterable[KeyRoute], address: str) -> dict[str, str]:
    """Return what an agent gets in place of its keys, with the proxy at this `HOST:PORT`."""
    variables: dict[str, str] = {}
    for route in routes:
        variables |= dict.fromkeys(route.headers, DUMMY)
        variables[route.url_variable] = f"http://{address}/{route.name}"
    return variables


def without_keys(
    variables: Mapping[str, str], routes: Sequence[KeyRoute], environ: Mapping[str, str]
) -> dict[str, str]:
    """Leave out the variables that the routes replace, and any other that holds one of their keys."""
    replaced = {name for route in routes for name in (*route.headers, *route.unused, route.url_variable)}
    return {
        name: value
        for name, value in variables.items()
        if name not in replaced and not holds_key(value, routes, environ)
    }


def holds_key(text: str, routes: Sequence[KeyRoute], environ: Mapping[str, str]) -> bool:
    return any(key in text for key in keys(routes, environ).values() if len(key) >= SHORTEST_REAL_KEY)


def _locations(route: KeyRoute) -> str:
    """Write nginx's lines for a route. Each names one whole path, and nothing in a request chooses the host."""
    url = urlsplit(route.url)
    headers = {"Host": url.netloc, "X-Forwarded-Host": "", "Upgrade": "$websocket", "Connection": "$upgrade"}
    for variable, header in route.headers.items():
        name, _, prefix = header.partition(": ")
        headers[name] = f"{prefix}$key_{variable}"
    shared = "".join(f'      proxy_set_header {name} "{value}";\n' for name, value in headers.items())
    shared += f"      proxy_ssl_name {url.hostname};\n      error_page 502 504 @{route.name};\n"
    failure = _error(
        502,
        f"The key proxy of ralph cannot reach {url.netloc}, or does not trust its certificate. "
        "Check the network, https_proxy and SSL_CERT_FILE.",
    )
    lines = f"    location @{route.name} {{ {failure} }}\n"
    for path in route.paths:
        target = f"{url.scheme}://{route.name}{url.path.rstrip('/')}/{path}"
        lines += f"    location = /{route.name}/{path} {{\n      proxy_pass {target};\n{shared}    }}\n"
    return lines


def _error(status: int, message: str) -> str:
    """Write nginx's line for an error of the proxy's own, in the form that both agents show."""
    body = json.dumps({"type": "error", "error": {"type": "api_error", "message": message}})
    return f"return {status} '{body}';"


def _address(route: KeyRoute) -> str:
    url = urlsplit(route.url)
    return url.netloc if url.port else f"{url.netloc}:{443 if url.scheme == 'https' else 80}"


def _far_end(route: KeyRoute, through: company.Proxy | None) -> str:
    """Return socat's address for a route's host."""
    if not through or not through.serves(urlsplit(route.url).hostname or ""):
        return f"TCP:{_address(route)},nodelay,keepalive"
    login = ",proxy-authorization-file=login" if through.login else ""
    return f"PROXY:{through.host}:{_address(route)},proxyport={through.port},nodelay,keepalive{login}"

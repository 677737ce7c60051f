"""`sandbox.hide_key` in a cluster: the key proxy is a container of the sandbox's proxy pod.

A key comes from the Secret, or from this machine on a command's stdin. None is ever in a manifest.
"""

import os
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from feature_loop.key_route import KeyRoute
from feature_loop.sandboxes import company, key_proxy
from feature_loop.sandboxes.backend import AgentNeeds
from feature_loop.sandboxes.base import SandboxSpec
from feature_loop.sandboxes.network import Host

CONTAINER = "keys"
FILE = "/tmp/keys"
_SCRIPT = f"until [ -e {FILE} ]; do sleep 0.05; done\n. {FILE}\n{key_proxy.SCRIPT}"


def container(spec: SandboxSpec, instance: str, in_secret: Collection[str]) -> dict[str, Any]:
    """Describe what is particular to the key proxy's container. It waits for `FILE`."""
    routes = _private(spec.key_routes, instance)
    certificates = company.own_certificates(os.environ)
    variables = key_proxy.proxy_variables(routes, str(key_proxy.PORT), certificates, tunnels=False)
    env: list[Any] = [{"name": name, "value": value} for name, value in variables.items()]
    for name in sorted({name for route in routes for name in route.headers}.intersection(in_secret)):
        source = {"name": spec.settings.kubernetes.secret, "key": name}
        env.append({"name": name, "valueFrom": {"secretKeyRef": source}})
    image = spec.settings.kubernetes.key_proxy_image
    return {"name": CONTAINER, "image": image, "command": ["sh", "-ec", _SCRIPT], "env": env}


def file_content(routes: Sequence[KeyRoute], in_secret: Collection[str]) -> bytes:
    """Write `FILE`, with the keys that must come from this machine."""
    own = {name: key for name, key in key_proxy.keys(routes, os.environ).items() if name not in in_secret}
    return "".join(["# The keys\n", *(f"export {name}={shlex.quote(key)}\n" for name, key in own.items())]).encode()


def agent_variables(routes: Sequence[KeyRoute], instance: str, address: str) -> dict[str, str]:
    """Return what the agent gets in place of its keys, with its proxy pod at this address."""
    return key_proxy.agent_variables(_private(routes, instance), str(Host(address, key_proxy.PORT)))


def survey_secret(agents: Sequence[AgentNeeds], run: Callable[[str], str]) -> dict[str, str]:
    """Return stand-ins for the Secret's entries, from which each agent can work out its route.

    `run` runs a script in the Secret's folder, in a pod. Only the API's base has its value, so no key leaves the
    cluster. An entry that repeats a key under another name is left out.
    """
    entries = dict.fromkeys(run("ls").split(), "1")
    routes = [route for agent in agents if (route := agent.key_route(entries))]
    if not routes:
        return entries
    key_names = [name for route in routes for name in route.headers]
    repeats = f'for name in {shlex.join(key_names)}; do key=$(cat "$name"); '
    repeats += f'[ ${{#key}} -lt {key_proxy.SHORTEST_REAL_KEY} ] || grep -lF -e "$key" -- *; done'
    for name in set(run(repeats).split()).difference(key_names):
        entries.pop(name, None)
    bases = [route.url_variable for route in routes]
    return entries | {base: run(f"cat {base} 2>/dev/null || printenv {base}") for base in bases}


def visible(in_secret: Mapping[str, str], routes: Sequence[KeyRoute]) -> list[str]:
    """List the entries of the Secret that the agent may have beside these routes."""
    return list(key_proxy.without_keys(in_secret, routes, {}))


def _private(routes: Sequence[KeyRoute], instance: str) -> list[KeyRoute]:
    """Give the routes paths that no other pod knows, since on an open network no policy keeps one away."""
    return [replace(route, name=f"{route.name}-{instance}") for route in routes]

"""A container's only way out.

    agent -> 127.0.0.1:3128, relay (no network) -> unix socket in a volume -> proxy (squid, on the bridge) -> hosts
    agent -> 127.0.0.1:3129, relay -> another socket there -> keys (nginx, on the bridge) -> the model

The agent's container joins the relay's network namespace, which has only loopback. An `internal` network would be
simpler, but still reaches the engine's host through the gateway. On an open network the relay is on the bridge, and
is there only for a hidden key or for a company's proxy, whose login the agent must not see either.
"""

import os
import random
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from docker import DockerClient
from docker.errors import APIError, DockerException, ImageNotFound
from docker.models.containers import Container
from docker.types import LogConfig, Mount

from feature_loop.errors import RalphError
from feature_loop.key_route import KeyRoute
from feature_loop.sandboxes import company, inside, key_proxy, squid
from feature_loop.sandboxes.company import ENGINE_HOST
from feature_loop.sandboxes.docker import containers
from feature_loop.sandboxes.docker.engine import is_podman
from feature_loop.sandboxes.network import is_open, parse_host
from feature_loop.text import one_line

_LOG_LINES = 2000
_START_SECONDS = 60

# A new volume takes its mode from the image's directory, and anyone may write to this one.
_SHARED = "/var/tmp"
_SOCKET = f"{_SHARED}/proxy.sock"
_TCP = f"127.0.0.1:{squid.PORT}"
_KEY_SOCKET = f"{_SHARED}/keys.sock"
_LISTEN = "fork,backlog=1024,max-children=400"

# Squid cannot listen on a unix socket. It reopens its stdout by name, which takes a pipe that its user owns.
_PROXY = f"""
PATH=$PATH:/usr/sbin
printf %s "$SQUID_CONF" > /tmp/squid.conf
socat UNIX-LISTEN:{_SOCKET},unlink-early,{_LISTEN} TCP4:{_TCP},nodelay &
squid -N -d 0 -f /tmp/squid.conf | cat
"""
_RELAY = f"socat TCP4-LISTEN:{{port}},bind=127.0.0.1,reuseaddr,nodelay,{_LISTEN} UNIX:{{socket}}"
# No entry can allow localhost, and no route has this path, so a refusal at each port shows that the whole way works.
_PROBE = r"""
for port; do
  for attempt in 1 2 3 4 5 6 7 8 9 10; do
    printf 'GET http://localhost/ HTTP/1.0\r\n\r\n' | socat -t 5 - "TCP4:127.0.0.1:$port,shut-none" |
      grep -q '^HTTP/... 40[34]' && continue 2
    sleep 0.03
  done
  exit 1
done
"""


class Egress:
    """The proxy, the key proxy and the relay of one sandbox.

    `image` needs sh, squid, nginx and socat. Whoever gave the labels removes the containers and the volume by them.
    """

    def __init__(
        self,
        client: DockerClient,
        image: str,
        name: str,
        labels: Mapping[str, str],
        hosts: Sequence[str],
        services: Sequence[str] = (),
        routes: Sequence[KeyRoute] = (),
    ) -> None:
        self._client = client
        self._image = image
        self._name = name
        self._labels = dict(labels)
        self._hosts = list(dict.fromkeys(map(parse_host, hosts)))
        self._open = is_open(hosts)
        self._routes = routes
        self._through = company.find_proxy(os.environ)
        self._proxied = bool(self._through) if self._open else bool(self._hosts)
        self._sockets = {squid.PORT: _SOCKET} if self._proxied else {}  # by the relay's port
        if routes:
            self._sockets[key_proxy.PORT] = _KEY_SOCKET
        self._containers: list[Container] = []  # the proxy is the first, and the relay the last
        self._reported = -1  # the serial number of the last refusal read

        # For the agent's container.
        self.certificates = company.own_certificates(os.environ) if self._hosts else []
        self.env = inside.proxy_variables(f"http://{_TCP}", services) if self._proxied else {}
        if self.certificates:
            self.env = inside.with_certificates(self.env)
        self.model_env = key_proxy.agent_variables(routes, f"127.0.0.1:{key_proxy.PORT}")
        if self._sockets:
            self.network_mode = f"container:{name}-relay"
        elif self._open:
            self.network_mode = "bridge"
        else:
            self.network_mode = "none"

    @property
    def extra_hosts(self) -> dict[str, str]:
        """Names to add to the container that owns the agent's network, which resolves names only if it is open."""
        return self._engine_host() if self._open else {}

    def start(self, within: str | None = None) -> None:
        """Start the proxies and the relay, if any are needed, and wait until they answer.

        `within` is the relay's network mode if a sandbox's services have the network, and it gets none of its own.
        """
        if not self._sockets:
            return
        try:
            self._create(within)
            with ThreadPoolExecutor() as pool:
                list(pool.map(Container.start, self._containers))
            self._wait()
        except ImageNotFound as error:
            raise _unenforced(f"the image `{self._image}` is missing", "Run ralph again to build it") from error
        except (DockerException, OSError) as error:
            cause = one_line(str(getattr(error, "explanation", None) or error))
            raise _unenforced(f"the engine failed ({cause})", "Check it with `docker info`") from error

    def alive(self) -> bool:
        """Whether the proxies and the relay still run. If not, as after a restart of the engine, the way is shut."""
        try:
            return self._ended() is None
        except (DockerException, OSError):
            return False

    def refused(self) -> list[str]:
        """List the hosts refused since the last call, as they would be written in `sandbox.allow_hosts`."""
        if not (self._proxied and self._containers):
            return []
        try:
            log = self._containers[0].logs(stderr=False, tail=_LOG_LINES).decode(errors="replace")
        except (DockerException, OSError):
            return []  # only advice is lost; the caller's next step reports a dead engine
        fresh = {serial: host for serial, host in squid.refusals(log) if serial > self._reported}
        self._reported = max(fresh, default=self._reported)
        return list(dict.fromkeys(fresh.values()))[: inside.MAX_REFUSALS]

    def _create(self, within: str | None) -> None:
        volume = self._client.volumes.create(f"{self._name}-socket", labels=self._labels)
        # Under SELinux, two containers can share a socket only at the same level.
        level = "s0:c{},c{}".format(*sorted(random.sample(range(1024), 2)))

        def create(role: str, script: str, mode: str, env: dict[str, str], hosts: dict[str, str]) -> Container:
            return containers.create(
                self._client,
                self._image,
                [script],
                entrypoint=["sh", "-ec"],
                name=f"{self._name}-{role}",
                labels=self._labels,
                environment=env,
                network_mode=mode,
                extra_hosts=hosts,
                mounts=[Mount(_SHARED, volume.name)],
                tmpfs={"/tmp": "size=4m,mode=1777"},
                working_dir="/",
                read_only=True,
                user=containers.NOBODY,
                cap_drop=["ALL"],
                security_opt=["no-new-privileges", f"label=level:{level}"],
                mem_limit="512m",
                pids_limit=512,
                stop_signal="SIGKILL",  # they hold nothing to save
                # The engine's default driver may be unbounded, or unreadable.
                log_config=LogConfig(type="json-file", config={"max-size": "4m"}),
            )

        names = {host.name for host in self._hosts} | {urlsplit(route.url).hostname for route in self._routes}
        if self._through:
            names.add(self._through.host)
        hosts = self._engine_host() if self._open or ENGINE_HOST in names else {}
        self._reported = -1
        self._containers = []
        if self._proxied:
            rules = squid.configuration(self._hosts, through=self._through)
            self._containers.append(create("proxy", _PROXY, "bridge", {"SQUID_CONF": rules}, hosts))
        if self._routes:
            env = key_proxy.proxy_variables(self._routes, f"unix:{_KEY_SOCKET}", self.certificates, self._through)
            env |= key_proxy.keys(self._routes, os.environ)
            self._containers.append(create("keys", key_proxy.SCRIPT, "bridge", env, hosts))
        *others, last = (_RELAY.format(port=port, socket=socket) for port, socket in self._sockets.items())
        relay = " & ".join([*others, f"exec {last}"])
        mode = within or ("bridge" if self._open else "none")
        self._containers.append(create("relay", relay, mode, {}, {} if within else self.extra_hosts))

    def _engine_host(self) -> dict[str, str]:
        """Return the entry by which a container finds the engine's own machine."""
        # Podman adds the name by itself, and its older versions refuse `host-gateway`.
        return {} if is_podman(self._client) else {ENGINE_HOST: "host-gateway"}

    def _wait(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not self._answers():
            if ended := self._ended():
                said = one_line(ended.logs(tail=5).decode(errors="replace")) or "no output"
                if ended.name == f"{self._name}-keys":
                    raise RalphError(f"The key proxy ended ({said}). To do without it, set `sandbox.hide_key: false`.")
                raise _unenforced(f"{ended.name} ended ({said})", f"Check that `{self._image}` has squid and socat")
            if time.monotonic() > deadline:
                cure = "Check that the engine lets two containers share a unix socket in a volume"
                raise _unenforced(f"the proxy did not answer in {_START_SECONDS} seconds", cure)

    def _answers(self) -> bool:
        try:
            return self._containers[-1].exec_run(["sh", "-c", _PROBE, "probe", *map(str, self._sockets)]).exit_code == 0
        except APIError:
            return False  # the relay is ending, and its log will say why

    def _ended(self) -> Container | None:
        """Return the first of the containers that no longer runs, if any."""
        for container in self._containers:
            container.reload()
            if container.status != "running":
                return container
        return None


def _unenforced(cause: str, cure: str) -> RalphError:
    return RalphError(
        f"ralph cannot limit the agent's outbound traffic: {cause}. {cure}, "
        'or open the whole network with `sandbox.allow_hosts: ["*"]` in ralph.yaml.'
    )

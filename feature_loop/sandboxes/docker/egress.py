"""A container's only way out.

    agent -> 127.0.0.1:3128, relay (no network) -> unix socket in a volume -> proxy (squid, on the bridge) -> hosts

The agent's container joins the relay's network namespace, which has only loopback. An `internal` network would be
simpler, but still reaches the engine's host through the gateway.
"""

import random
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from docker import DockerClient
from docker.errors import APIError, DockerException, ImageNotFound
from docker.models.containers import Container
from docker.types import LogConfig, Mount

from feature_loop.errors import RalphError
from feature_loop.sandboxes import inside, network
from feature_loop.sandboxes.docker import containers
from feature_loop.sandboxes.docker.engine import is_podman
from feature_loop.sandboxes.network import ENGINE_HOST, is_open, parse_host
from feature_loop.text import one_line

REFUSED_LIMIT = 20  # hosts in one report
_LOG_LINES = 2000
_START_SECONDS = 60

# A new volume takes its mode from the image's directory, and anyone may write to this one.
_SHARED = "/var/tmp"
_SOCKET = f"{_SHARED}/proxy.sock"
_TCP = f"127.0.0.1:{network.PROXY_PORT}"
_LISTEN = "fork,backlog=1024,max-children=400"

# Squid cannot listen on a unix socket. It reopens its stdout by name, which takes a pipe that its user owns.
_PROXY = f"""
PATH=$PATH:/usr/sbin
printf %s "$SQUID_CONF" > /tmp/squid.conf
socat UNIX-LISTEN:{_SOCKET},unlink-early,{_LISTEN} TCP4:{_TCP},nodelay &
squid -N -d 0 -f /tmp/squid.conf | cat
"""
_RELAY = f"exec socat TCP4-LISTEN:{network.PROXY_PORT},bind=127.0.0.1,reuseaddr,nodelay,{_LISTEN} UNIX:{_SOCKET}"
# No entry can allow localhost, so a refusal shows that the whole path works.
_PROBE = rf"""
for attempt in 1 2 3 4 5 6 7 8 9 10; do
  printf 'GET http://localhost/ HTTP/1.0\r\n\r\n' | socat -t 5 - TCP4:{_TCP},shut-none | grep -q '^HTTP/... 403' && exit
  sleep 0.03
done
exit 1
"""


class Egress:
    """The proxy and the relay of one sandbox.

    `image` needs sh, squid and socat. Whoever gave the labels removes the containers and the volume by them.
    """

    def __init__(
        self,
        client: DockerClient,
        image: str,
        name: str,
        labels: Mapping[str, str],
        hosts: Sequence[str],
        services: Sequence[str] = (),
    ) -> None:
        self._client = client
        self._image = image
        self._name = name
        self._labels = dict(labels)
        self._hosts = list(dict.fromkeys(map(parse_host, hosts)))
        self._open = is_open(hosts)
        self._proxied = bool(self._hosts) and not self._open
        self._containers: list[Container] = []  # the proxy, then the relay
        self._reported = -1  # the serial number of the last refusal read

        # For the agent's container.
        self.env: dict[str, str] = {}
        if self._proxied:
            self.network_mode = f"container:{name}-relay"
            self.env = inside.proxy_variables(f"http://{_TCP}", services)
        elif self._open:
            self.network_mode = "bridge"
        else:
            self.network_mode = "none"

    @property
    def extra_hosts(self) -> dict[str, str]:
        """Names to add to the agent's container, which resolves names itself only on the open network."""
        return self._engine_host() if self._open else {}

    def start(self, within: str = "none") -> None:
        """Start the proxy and the relay, if any are needed, and wait until the proxy answers.

        `within` is the relay's network mode: a network of its own, or the one that a sandbox's services have.
        """
        if not self._proxied:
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
        """Whether the proxy and the relay still run. If not, as after a restart of the engine, the way is shut."""
        try:
            return self._ended() is None
        except (DockerException, OSError):
            return False

    def refused(self) -> list[str]:
        """List the hosts refused since the last call, as they would be written in `sandbox.allow_hosts`."""
        if not self._containers:
            return []
        try:
            log = self._containers[0].logs(stderr=False, tail=_LOG_LINES).decode(errors="replace")
        except (DockerException, OSError):
            return []  # only advice is lost; the caller's next step reports a dead engine
        fresh = {serial: host for serial, host in network.refusals(log) if serial > self._reported}
        self._reported = max(fresh, default=self._reported)
        return list(dict.fromkeys(fresh.values()))[:REFUSED_LIMIT]

    def _create(self, within: str) -> None:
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
                user="65534:65534",
                cap_drop=["ALL"],
                security_opt=["no-new-privileges", f"label=level:{level}"],
                mem_limit="512m",
                pids_limit=512,
                stop_signal="SIGKILL",  # they hold nothing to save
                # The engine's default driver may be unbounded, or unreadable.
                log_config=LogConfig(type="json-file", config={"max-size": "4m"}),
            )

        hosts = self._engine_host() if any(host.name == ENGINE_HOST for host in self._hosts) else {}
        self._reported = -1
        self._containers = [
            create("proxy", _PROXY, "bridge", {"SQUID_CONF": network.squid_configuration(self._hosts)}, hosts),
            create("relay", _RELAY, within, {}, {}),
        ]

    def _engine_host(self) -> dict[str, str]:
        """Return the entry by which a container finds the engine's own machine."""
        # Podman adds the name by itself, and its older versions refuse `host-gateway`.
        return {} if is_podman(self._client) else {ENGINE_HOST: "host-gateway"}

    def _wait(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not self._answers():
            if ended := self._ended():
                said = one_line(ended.logs(tail=5).decode(errors="replace")) or "no output"
                raise _unenforced(f"{ended.name} ended ({said})", f"Check that `{self._image}` has squid and socat")
            if time.monotonic() > deadline:
                cure = "Check that the engine lets two containers share a unix socket in a volume"
                raise _unenforced(f"the proxy did not answer in {_START_SECONDS} seconds", cure)

    def _answers(self) -> bool:
        try:
            return self._containers[1].exec_run(["sh", "-c", _PROBE]).exit_code == 0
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

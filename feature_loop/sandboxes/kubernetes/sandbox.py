"""Runs commands in a checkout in a pod. Commits go in and out as packs, each with only what the other side lacks."""

import contextlib
import os
import re
import shlex
import time
import uuid
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NoReturn

from feature_loop.errors import GitError, RalphError, UsageError
from feature_loop.git.repo import decode
from feature_loop.sandboxes import company, inside, key_proxy, squid
from feature_loop.sandboxes.base import (
    LAST_WORDS_SECONDS,
    Cancellation,
    Command,
    Deadline,
    Exit,
    HandsOn,
    Output,
    SandboxLost,
    SandboxSpec,
    capture,
    git_variables,
)
from feature_loop.sandboxes.bundle import fetch_commit
from feature_loop.sandboxes.kubernetes import keys, manifests, pods, services
from feature_loop.sandboxes.kubernetes.cluster import Cluster, Unanswered
from feature_loop.sandboxes.kubernetes.execute import Broken, Killed, Shell
from feature_loop.sandboxes.network import Host, is_open

_KILLED = 137
_RECONNECT_SECONDS = 3
_REPORT_SECONDS = 2  # for a node to report that a container has ended
_RESTART_SECONDS = 330  # the kubelet waits up to five minutes before it restarts a container again
NO_HANDS_ON = "A feature cannot be tried in a pod. Add `--sandbox docker`, or `--sandbox host` to run it uncontained."
_KEPT = "refs/ralph/shared"  # so that the agent's `git gc` leaves what the host believes to be here
_TAKE_IN = f'git index-pack --stdin --fix-thin >/dev/null; git -c core.hooksPath=/dev/null update-ref "{_KEPT}/$0" "$0"'
# A Secret's key may hold dots and dashes, which a variable's name may not.
_FROM_SECRET = f"""for file in {manifests.SECRET_FOLDER}/*; do
    case ${{file##*/}} in [0-9]* | *[!A-Za-z0-9_]*) ;; *) export "${{file##*/}}=$(cat "$file")" ;; esac
done"""


class KubernetesSandbox:
    """One pod with its services, and a proxy if it needs one. The files are in the pod, and are lost with it."""

    contained = True
    keeps_running = True

    def __init__(self, spec: SandboxSpec) -> None:
        self._spec = spec
        self._repo = spec.repo
        self._labels = pods.labels_for(spec.repo, spec.path)
        self._is_open = is_open(spec.hosts)
        self._proxy_ports = pods.proxy_ports(spec)
        self._certificates = company.own_certificates(os.environ) if spec.hosts else []
        self._shell: Shell | None = None
        self._pod: Any = None
        self._proxy: Any = None
        self._fate = "Its pod is gone."
        self._shared: list[str] = []  # commits that both sides have
        self._refused: set[str] = set()

    @cached_property
    def _cluster(self) -> Cluster:
        placement = pods.Placement(**self._spec.prepared)
        return Cluster(placement.context, placement.namespace)

    @cached_property
    def _starter(self) -> pods.Starter:
        return pods.Starter(self._cluster, self._spec)

    def exists(self) -> bool:
        with _outage_as_loss():
            return self._pod is not None or any(map(pods.takes_commands, self._cluster.pods(self._labels)))

    def open(self, commit: str) -> str:
        with _outage_as_loss():
            if self._pod is None and not self._adopt():
                self._start()
        inside.set_up_git(self._repo, self)
        inside.add_certificates(self, self._certificates)
        key_proxy.check_image(self, self._spec.key_routes)
        list_kept = ["git", "for-each-ref", "--format=%(objectname)", _KEPT]
        listing = capture(self, Command(list_kept, env={"GIT_DIR": inside.GIT_DIR}))
        kept = re.findall(r"\b[0-9a-f]{40,64}\b", listing)
        self._shared = [oid for oid in kept if self._repo.resolve(f"{oid}^{{commit}}")]
        self.send(commit)
        return inside.GIT_DIR

    def run(self, command: Command, deadline: Deadline, output: Output) -> Exit:
        if self._pod and self._proxy_ports and not self._proxy and not command.own:
            self._lose(f"The pod {self._name} has lost its proxy.")
        if self._shell is None:
            raise SandboxLost(self._fate)
        with _outage_as_loss():
            if not command.own:
                self._mind_the_services()
            try:
                self._shell.start(self._script(command), command.stdin, command.dialogue)
                ended = self._shell.follow(deadline, output)
            except Broken as cause:
                return self._after_a_break(cause, output, own=command.own)
            except BaseException:
                self._shell.close()  # which ends the command
                raise
            if ended.code is None:
                if command.interrupt_first:
                    with contextlib.suppress(Broken):
                        self._shell.interrupt(Deadline(LAST_WORDS_SECONDS), output)
                self._reach_or_lose("it stopped answering")
            elif ended.code == _KILLED:
                memory = self._spec.settings.memory
                output(
                    "stderr", f"\nIt was killed, most likely for using more than `sandbox.memory`, {memory}.\n".encode()
                )
            failed = ended.code != 0 and ended.ending != "cancelled"
            if self._proxy and not command.own:
                self._mind_the_proxy(failed)
            if failed and not (command.own or command.for_model):  # the agent's call is paid for, so its outcome stands
                self._mind_the_services(after=_REPORT_SECONDS)
        return ended

    def attach(self, use: HandsOn, cancel: Cancellation) -> int | None:
        raise UsageError(NO_HANDS_ON)

    def send(self, commit: str) -> None:
        if commit in self._shared:
            return
        wanted = "".join(f"{line}\n" for line in (commit, *(f"^{known}" for known in self._shared)))
        packed = self._repo.run(
            "pack-objects", "--revs", "--thin", "--delta-base-offset", "--stdout", "-q", stdin=wanted.encode()
        )
        if packed.returncode:
            raise GitError(f"`git pack-objects` failed: {decode(packed.stderr).strip()}")
        capture(self, Command(["sh", "-ec", _TAKE_IN, commit], packed.stdout, {"GIT_DIR": inside.GIT_DIR}))
        self._shared.append(commit)

    def receive(self, commit: str) -> None:
        fetch_commit(self._repo, self, inside.GIT_DIR, commit, self._shared[:1] + self._shared[-8:])
        if commit not in self._shared:
            self._shared.append(commit)

    def close(self) -> None:
        """Hang up. The pod stays, since the files are in it; nothing runs there between two commands."""
        if self._shell:
            self._shell.close()
        self._pod = self._proxy = self._shell = None

    def destroy(self) -> None:
        self.close()
        with contextlib.suppress(Unanswered):  # its deadline ends it, and `ralph clean` removes it
            for pod in self._cluster.pods(self._labels):
                self._cluster.delete_pod(pod["metadata"]["name"])

    @property
    def _name(self) -> str:
        return str(self._pod["metadata"]["name"])

    def _adopt(self) -> bool:
        """Take over the pod that a killed process left, since it may hold work. False if none is ready."""
        found = self._cluster.pods(self._labels)
        work_pod = proxy = None
        for pod in found:
            if pods.is_proxy(pod) and pods.is_ready(pod) and pods.served_ports(pod) == self._proxy_ports:
                proxy = pod
            elif not pods.is_proxy(pod) and pods.takes_commands(pod):
                work_pod = pod
        if work_pod is None:
            if found:
                self.destroy()
            return False
        self._take(work_pod, proxy)
        self._reach_or_lose("it does not answer")
        return True

    def _start(self) -> None:
        """Create the pod, and its proxy if it needs one, and wait until they are ready."""
        name = pods.new_name(self._spec.path.name)
        labels = self._labels | {manifests.INSTANCE: uuid.uuid4().hex}
        own_labels = labels | {manifests.NETWORK: "open" if self._is_open else "closed"}
        proxy = None
        try:
            pod = self._starter.create(pods.work_manifest(self._spec, name, own_labels))
            if self._proxy_ports:
                proxy = self._starter.create(pods.proxy_manifest(self._spec, f"{name}-proxy", labels))
                if not self._is_open:
                    self._cluster.create("networkpolicies", manifests.policy_for(proxy, *self._proxy_ports))
            pod = self._starter.started(pod)
            if proxy:
                proxy = self._starter.started(proxy)
            self._take(pod, proxy)
        except BaseException:
            self.destroy()
            raise

    def _take(self, pod: Any, proxy: Any) -> None:
        self._pod, self._proxy = pod, proxy
        self._shell = Shell(self._cluster, self._name, self._alive)

    def _script(self, command: Command) -> bytes:
        """Write the shell script that runs a command with its variables."""
        env = {**inside.ENVIRONMENT, **git_variables(inside.GIT_DIR)}
        if self._proxy and squid.PORT in self._proxy_ports:
            address = self._proxy["status"]["podIP"]
            direct = [*self._spec.services, *([address] if self._spec.key_routes else [])]
            env |= inside.proxy_variables(f"http://{Host(address, squid.PORT)}", direct)
        if self._certificates:
            env = inside.with_certificates(env)
        env |= command.env
        if self._proxy and command.for_model:
            instance = pods.label(self._proxy, manifests.INSTANCE)
            env |= keys.agent_variables(self._spec.key_routes, instance, self._proxy["status"]["podIP"])
        exports = [f"export {shlex.quote(f'{name}={value}')}" for name, value in env.items()]
        has_secret = self._spec.with_model and self._spec.settings.kubernetes.secret
        secrets = [_FROM_SECRET] if has_secret and command.for_model else []
        return os.fsencode("\n".join([*secrets, *exports, f"cd {inside.WORK} && exec {shlex.join(command.argv)}"]))

    def _after_a_break(self, broken: Broken, output: Output, own: bool) -> Exit:
        """Report a command that was cut off as killed, or raise SandboxLost if the work was not to blame."""
        restarts_before = pods.container_status(self._pod).get("restartCount", 0)
        cause = str(broken)
        self._reach_or_lose(cause)
        self._pod = self._cluster.get("pods", self._name) or self._pod
        status = pods.container_status(self._pod)
        restarted = status.get("restartCount", 0) > restarts_before
        last_end = status.get("lastState", {}).get("terminated", {})
        if restarted and last_end.get("reason") == "OOMKilled":
            cause = inside.out_of_memory(self._spec.settings.memory)
            self._spec.warn(cause)
        elif own or not isinstance(broken, Killed):  # a blip, no fault of the work's
            raise SandboxLost(f"The pod {self._name} was cut off: {cause}.")
        output("stderr", f"\nThe command was cut off in its pod: {cause}\n".encode())
        return Exit("exited", _KILLED)

    def _reach_or_lose(self, cause: str) -> None:
        """Wait until the pod runs a command again, or give it up and raise SandboxLost."""
        began = time.monotonic()
        while (pod := self._cluster.get("pods", self._name)) and (pods.takes_commands(pod) or pods.is_restarting(pod)):
            if self._answers():
                return
            patience = _RESTART_SECONDS if pods.is_restarting(pod) else _RECONNECT_SECONDS
            if time.monotonic() > began + patience or not self._spec.cancel.sleep(0.5):
                break
        if pod and pods.may_hold_work(pod):
            self._starter.suspect(pod)
        why = pods.fate(pod) or cause
        self._lose(f"The pod {self._name} on {self._pod['spec'].get('nodeName')} was lost: {why.rstrip('.')}.")

    def _lose(self, fate: str) -> NoReturn:
        """Delete the pods, and raise SandboxLost now and at every later command."""
        self._fate = fate
        self.destroy()
        raise SandboxLost(self._fate)

    def _answers(self) -> bool:
        """Whether the pod runs a command. That also ends whatever an earlier one left."""
        assert self._shell
        try:
            self._shell.start(b"true")
            return self._shell.follow(Deadline(30), lambda *_: None).code == 0
        except Broken:
            return False

    def _alive(self) -> bool:
        """Whether the pod may still be there, as far as the cluster says."""
        try:
            return pods.takes_commands(self._cluster.get("pods", self._name))
        except Unanswered:  # which says nothing of the pod
            return True

    def _mind_the_services(self, after: float = 0) -> None:
        """Give the pod up if one of its services has ended. The work is saved by then, as after every call."""
        if not self._spec.services:
            return
        self._spec.cancel.sleep(after)
        pod = self._cluster.get("pods", self._name)
        if pod and (loss := services.loss(pod, self._spec.services, self._spec.settings.memory)):
            self._lose(loss)

    def _mind_the_proxy(self, failed: bool) -> None:
        """Warn of the hosts that the proxy refused, and raise SandboxLost if its loss failed the command."""
        name, log = self._proxy["metadata"]["name"], ""
        try:
            if squid.PORT in self._proxy_ports:
                log = self._cluster.log(name, manifests.CONTAINER, 2000)
            elif failed and not pods.is_ready(proxy := self._cluster.get("pods", name)):
                raise RalphError(f"Its pod {name} is not ready: {pods.fate(proxy) or 'it does not answer'}.")
        except RalphError as error:
            if failed:  # very likely for want of a way out
                self._starter.suspect(self._proxy)
                self._proxy = None  # the pod itself stays, so that its work can be saved
                raise SandboxLost(f"The proxy of the pod {self._name} was lost. {error}") from error
            return
        for warning in inside.unreported((host for _, host in squid.refusals(log)), self._refused):
            self._spec.warn(warning)


@contextlib.contextmanager
def _outage_as_loss() -> Iterator[None]:
    """Treat a cluster that does not answer as a lost sandbox, which is tried again."""
    try:
        yield
    except Unanswered as error:
        raise SandboxLost(str(error)) from error

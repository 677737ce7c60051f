"""Runs commands in a worktree, in a container that reaches nothing else."""

import contextlib
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import docker
from docker.errors import NotFound
from docker.models.containers import Container
from docker.types import LogConfig

from feature_loop.git import worktrees
from feature_loop.sandboxes import inside, key_proxy
from feature_loop.sandboxes.base import (
    Cancellation,
    Command,
    Deadline,
    Exit,
    HandsOn,
    Output,
    SandboxSpec,
    git_variables,
)
from feature_loop.sandboxes.bundle import fetch_commit
from feature_loop.sandboxes.docker import containers, engine, layout
from feature_loop.sandboxes.docker.account import SECURITY_OPTIONS, Account, hand_over
from feature_loop.sandboxes.docker.attach import attach, published
from feature_loop.sandboxes.docker.egress import Egress
from feature_loop.sandboxes.docker.engine import EngineError, engine_errors
from feature_loop.sandboxes.docker.execute import MAX_PROCESSES, execute, memory_kills
from feature_loop.sandboxes.docker.images import Images
from feature_loop.sandboxes.docker.services import ServiceGroup
from feature_loop.sandboxes.network import is_open
from feature_loop.sandboxes.reaper import Lifeline

# Not the container's own working directory, which its own user may have no right to enter.
_IN_CHECKOUT = ("sh", "-c", f'cd {inside.WORK} && exec "$@"', "ralph")


class DockerSandbox:
    """One container, which lives from `open` to `close`. The files stay on the host."""

    contained = True
    keeps_running = False

    def __init__(self, spec: SandboxSpec) -> None:
        self._spec = spec
        self._repo = spec.repo
        self._images = Images(**spec.prepared)
        self._labels = engine.labels_for(spec.repo, spec.in_place.private if spec.in_place else spec.path)
        self._container: Container | None = None
        self._egress: Egress | None = None
        self._network_mode = ""  # the container's
        self._lifeline: Lifeline | None = None
        self._shared: list[str] = []  # commits that both sides have: the first, and the latest
        self._refused: set[str] = set()
        self._memory_kills = 0  # since the container last started

    @cached_property
    def _client(self) -> docker.DockerClient:
        return engine.connect()

    @cached_property
    def _account(self) -> Account:
        return Account.on(self._client)

    @cached_property
    def _services(self) -> ServiceGroup:
        spec = self._spec
        return ServiceGroup(self._client, spec.services, self._images, spec.settings.memory, self._labels)

    def exists(self) -> bool:
        return self._spec.path.is_dir() and worktrees.own_git_dir(self._repo, self._spec.path) is not None

    def open(self, commit: str) -> str:
        self._shared = [commit]
        if self._container is None:
            with engine_errors():
                self._remove_containers()  # of an earlier owner, which may still be writing
                self._lifeline = self._new_lifeline([f"{key}={value}" for key, value in self._labels.items()])
                self._start(commit)
        key_proxy.check_image(self, self._spec.key_routes)
        return inside.GIT_DIR

    def run(self, command: Command, deadline: Deadline, output: Output) -> Exit:
        container = self._container
        if container is None:
            raise EngineError("The container is gone. The work is kept.")
        with engine_errors():
            if not command.own and self._egress and not self._egress.alive():
                self._client.ping()  # a dead engine is the likelier cause
                raise EngineError("The sandbox's proxy has ended, so nothing can be reached. The work is kept.")
            if not command.own:
                self._services.check(after_failure=False)
            ended = self._execute(container, command, deadline, output)
            if ended.code:  # not only 137: `make` and the like turn a child's death into a code of their own
                self._explain_failure(container, output)
            if ended.code is None or ended.code >= 128:
                # The command, or the shell that sweeps up after it, was cut short. Only this is sure to end all.
                self._restart(container)
            if not command.own:
                self._report_refusals()
            if ended.code != 0 and ended.ending != "cancelled" and not (command.own or command.for_model):
                self._services.check(after_failure=True)  # the agent's call is paid for, so its outcome stands
        return ended

    def attach(self, use: HandsOn, cancel: Cancellation) -> int | None:
        assert self._container and self._container.id, "the sandbox is not open"
        container, network = self._container.id, self._network_mode
        if not network.startswith("container:"):  # or it is the relay's or the services', which is joined directly
            network = f"container:{container}"
        with engine_errors(), published(self._client, self._images.proxy, network, self._labels, use.ports):
            code = attach(self._client.api, container, str(self._account), [*_IN_CHECKOUT, *use.argv], use, cancel)
            self._report_refusals()
        return code

    def send(self, commit: str) -> None:
        """Note the commit as shared. Nothing is copied, since the container reads the host's objects."""
        if git_dir := worktrees.own_git_dir(self._repo, self._spec.path):
            worktrees.pin(self._repo, git_dir, commit)
        self._shared[1:] = [commit]

    def receive(self, commit: str) -> None:
        fetch_commit(self._repo, self, inside.GIT_DIR, commit, self._shared)
        self._shared[1:] = [commit]

    def close(self) -> None:
        if self._lifeline:
            # With the engine down there is nothing to do now; the next run removes them by label.
            with contextlib.suppress(EngineError), engine_errors():
                self._release()
            self._lifeline.release()
            self._lifeline = self._container = None

    def destroy(self) -> None:
        self.close()
        if git_dir := worktrees.own_git_dir(self._repo, self._spec.path):
            with engine_errors():
                self._remove_containers()
                if self._spec.path.is_dir():
                    private = git_dir / "ralph-box"
                    self._reclaim(layout.MountLayout(self._repo, self._spec.path, private, self._account, False))
            worktrees.remove(self._repo, self._spec.path)

    def _new_lifeline(self, labels: list[str]) -> Lifeline:
        return Lifeline(engine.__name__, *labels)

    def _release(self) -> None:
        """Remove the containers and volumes that this process made for the sandbox."""
        engine.remove_labelled(self._client, self._labels)

    def _restart(self, container: Container) -> None:
        container.restart(timeout=0)
        self._memory_kills = 0

    def _reclaim(self, place: layout.MountLayout) -> None:
        """Give the agent's folders back to the user, who could not delete them otherwise."""
        if self._account.is_stand_in and os.getuid() != 0:
            place.prepare()
            # To a rootless engine, root is the user.
            hand_over(self._client, self._images.proxy, Account(0, 0), place.own_folders(), self._labels)

    def _remove_containers(self) -> None:
        """Remove the sandbox's containers and volumes, whichever process made them."""
        engine.remove_labelled(self._client, {key: self._labels[key] for key in (engine.REPOSITORY, engine.SANDBOX)})

    def _start(self, commit: str) -> None:
        spec = self._spec
        private = worktrees.ensure(self._repo, spec.path, commit) / "ralph-box"
        place = layout.MountLayout(self._repo, spec.path, private, self._account, spec.trusted)
        place.prepare()
        self._launch(place)

    def _launch(self, place: layout.MountLayout, more_labels: Mapping[str, str] = {}) -> None:
        """Start the services, the proxy and the container, and wait until all are ready."""
        spec = self._spec
        stem = re.sub(r"[^A-Za-z0-9_.-]", "-", spec.path.name)[-40:]
        name = f"ralph-{stem}-{self._labels[engine.SANDBOX]}"
        egress = self._egress = Egress(
            self._client, self._images.proxy, name, self._labels, spec.hosts, [*spec.services], spec.key_routes
        )
        labels = {**self._labels, **more_labels}
        if not spec.services:
            egress.start()
            hosts = egress.extra_hosts if egress.network_mode == "bridge" else {}
            self._start_container(place, name, labels, egress.network_mode, hosts)
            return
        outside = "bridge" if is_open(spec.hosts) else "none"
        with self._services.starting(name, outside, egress.extra_hosts, spec.cancel) as shared:
            egress.start(shared)
            self._start_container(place, name, labels, shared, {})

    def _start_container(
        self, place: layout.MountLayout, name: str, labels: dict[str, str], network_mode: str, hosts: dict[str, str]
    ) -> None:
        """Start the container, and set up git inside."""
        assert self._egress
        settings = self._spec.settings
        self._give_folders(place)
        self._network_mode = network_mode
        variables = {**inside.ENVIRONMENT, **git_variables(inside.GIT_DIR), **self._egress.env}
        if inside.JAVA_OPTIONS in variables:  # the image's own may set the heap's size
            own = self._client.images.get(self._images.work).attrs["Config"].get("Env") or ()
            options = dict(entry.partition("=")[::2] for entry in own).get(inside.JAVA_OPTIONS, "")
            variables[inside.JAVA_OPTIONS] = f"{options} {variables[inside.JAVA_OPTIONS]}".strip()
        self._container = containers.start(
            self._client,
            self._images.work,
            name=name,
            labels=labels,
            entrypoint=containers.SLEEP,
            init=True,
            working_dir="/",
            user=containers.NOBODY,  # so its own two processes are out of the agent's reach
            cap_drop=["ALL"],
            security_opt=SECURITY_OPTIONS,
            mem_limit=settings.memory,
            memswap_limit=settings.memory,
            nano_cpus=round((settings.cpus or 0) * 1e9),
            pids_limit=MAX_PROCESSES,
            mounts=place.mounts(),
            network_mode=network_mode,
            environment=variables,
            extra_hosts=hosts,
            healthcheck={"test": ["NONE"]},
            log_config=LogConfig(type="none"),
        )
        inside.set_up_git(self._repo, self, place.object_stores())
        inside.add_certificates(self, self._egress.certificates)

    def _give_folders(self, place: layout.MountLayout) -> None:
        """Hand the writable folders to the agent's user. At every start: a person may have added files."""
        folders = place.own_folders() if self._account.is_stand_in else []
        try:
            self._client.volumes.get(place.cache_volume)
        except NotFound:
            self._client.volumes.create(place.cache_volume, labels={engine.REPOSITORY: self._labels[engine.REPOSITORY]})
        if place.fills_cache:
            folders.append(place.shared_cache())
        if folders:
            hand_over(self._client, self._images.proxy, self._account, folders, self._labels)

    def _execute(self, container: Container, command: Command, deadline: Deadline, output: Output) -> Exit:
        assert container.id
        if command.for_model and self._egress:
            command = replace(command, env={**command.env, **self._egress.model_env})
        wrapped = replace(command, argv=[*_IN_CHECKOUT, *command.argv])
        return execute(self._client.api, container.id, str(self._account), wrapped, deadline, output)

    def _explain_failure(self, container: Container, output: Output) -> None:
        """Say so if the container was stopped, or a process was killed for its memory."""
        container.reload()
        if container.status != "running":
            raise EngineError("The container was stopped from outside. The work is kept.")
        kills = memory_kills(self._client.api, str(container.id))
        if kills > self._memory_kills:
            self._memory_kills = kills
            # The count includes kills for the whole machine's want of memory.
            message = (
                f"{inside.out_of_memory(self._spec.settings.memory)} Or else the engine ran out: it has "
                f"{self._client.info()['MemTotal'] / 2**30:.1f} GiB for all containers, and a virtual machine can "
                "be given more."
            )
            output("stderr", f"\n{message}\n".encode())
            self._spec.warn(message)

    def _report_refusals(self) -> None:
        refused = self._egress.refused() if self._egress else []
        for warning in inside.unreported(refused, self._refused):
            self._spec.warn(warning)

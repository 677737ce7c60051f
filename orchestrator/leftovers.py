"""Finds what runs have left behind, and removes the part that is safely landed."""

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from feature_loop import worktrees
from feature_loop.backlog.features import branch_name
from feature_loop.comparing import differences
from feature_loop.errors import RalphError
from feature_loop.landing.cleanup import retire_branch, unlanded
from feature_loop.landing.landed import Landing, landings
from feature_loop.project import Project
from feature_loop.sandboxes.base import SandboxSpec
from feature_loop.sandboxes.docker import engine
from feature_loop.sandboxes.docker.ownership import Ownership
from feature_loop.sandboxes.host import HostSandbox
from feature_loop.store.loop_state import LoopStore
from feature_loop.text import some
from orchestrator.overview import look
from orchestrator.preflight import open_cluster
from orchestrator.scheduler import Policy

_LANDED = "the feature has landed"
_LINK = "it is a link, or behind one"
_IN_USE = "a running ralph is using it"


@dataclass(frozen=True)
class Leftover:
    kind: str
    name: str
    why: str
    goes: bool = False
    failed: bool = False  # it should have gone, and could not be removed


class Sweep:
    def __init__(self, project: Project, dry_run: bool, warn: Callable[[str], None]) -> None:
        self._project, self._repo, self._dry_run, self._warn = project, project.repo, dry_run, warn
        # Each feature takes its own out of these; what remains belongs to none.
        self._worktrees = worktrees.made_here(project.repo)
        listing = self._repo.git("for-each-ref", "--format=%(refname)", "refs/ralph/", "refs/heads/feature/")
        self._refs = set(listing.splitlines())

    def run(self) -> Iterator[Leftover]:
        project = self._project
        snapshot, state, _ = look(project, Policy(slots=0), self._warn)
        landed = landings(project)
        complete = {*state.completed, *(name for name, f in snapshot.features.items() if f.row.status == "complete")}
        yield from self._containers()  # first, since one may still be writing to its worktree
        if project.config.sandbox.kind == "kubernetes":
            yield from self._pods({*snapshot.features, *state.features}, complete)
        for name in dict.fromkeys([*snapshot.features, *state.features, *landed]):
            yield from self._feature(name, landed.get(name), name in complete)
        for path in sorted(self._worktrees):
            yield self._other_worktree(path)
        for ref in sorted(ref for ref in self._refs if ref.startswith("refs/ralph/")):
            yield Leftover("ref", ref, "it belongs to no known feature, and may hold work")
        for file in sorted(project.root.glob(".ralph/state-damaged-*")):
            yield Leftover("state file", self._short(file), "it is the only record of earlier costs; delete it by hand")

    def _feature(self, name: str, landing: Landing | None, complete: bool) -> Iterator[Leftover]:
        branch, path = branch_name(name), self._project.feature_worktree(name)
        logs = self._project.logs(name).folder
        refs = sorted(ref for ref in self._refs if ref.rpartition("/")[0] == f"refs/ralph/{branch}")
        found = [("worktree", self._short(path))] if path in self._worktrees else []
        found += [("ref", ref) for ref in refs]
        found += [("branch", branch)] if f"refs/heads/{branch}" in self._refs else []
        found += [("logs", self._short(logs))] if complete and logs.name == name and logs.is_dir() else []
        self._worktrees.discard(path)
        self._refs.difference_update(refs)
        if not found:
            return
        if landing is None or not complete:
            why = f"{name} has not landed on {self._project.base}"
            why = f"its wrap-up is still to do: ralph feature {name}" if landing else why
            yield from (Leftover(*item, why) for item in found)
            return
        with _if_free(worktrees.claim(self._repo, name)) as free:
            tips = {ref: tip for ref in refs if (tip := self._repo.resolve(ref))}
            obstacle = self._obstacle(name, landing, tips) if free else _IN_USE
            for kind, item in found:
                if obstacle:
                    yield Leftover(kind, item, obstacle)
                    continue
                removals: dict[str, Callable[[], str | None]] = {
                    "worktree": partial(self._remove_worktree, path),
                    "ref": partial(self._remove_ref, item, tips.get(item)),
                    "branch": partial(retire_branch, self._project, name, landing, self._dry_run),
                    "logs": partial(self._remove_logs, logs),
                }
                yield (result := _attempt(kind, item, _LANDED, removals[kind]))
                obstacle = "the rest of the feature could not be removed" if result.failed else None

    def _obstacle(self, name: str, landing: Landing, tips: dict[str, str]) -> str | None:
        """Why everything of this feature's stays, if it does."""
        branch, path = branch_name(name), self._project.feature_worktree(name)
        tip = self._repo.tip(branch)
        try:
            for place, commit in {branch: tip, **tips}.items():
                if commit and (paths := unlanded(self._project, name, landing, commit)):
                    return f"{place} has changes that did not land, in {some(paths)}"
            if path.is_symlink():
                return "its worktree is a link"
            last = tips.get(f"refs/ralph/{branch}/exchanged") or tip or landing.source or landing.commit
            if path.is_dir() and (paths := differences(self._repo, path, last)):
                return f"its worktree has changes that did not land, in {some(paths)}"
        except (RalphError, OSError) as error:
            return f"it could not be compared with what landed: {error}"
        return None

    def _other_worktree(self, path: Path) -> Leftover:
        slot, name = re.search(r"gates-\d+$", path.name), self._short(path)
        for loop in LoopStore(self._project.root).all():
            if path == self._project.feature_worktree(loop.loop_id):
                return Leftover("worktree", name, f"the loop {loop.loop_id} has not finished; see `ralph loop status`")
        if not slot or path != self._project.worktree(slot[0]):
            return Leftover("worktree", name, "no known feature has its worktree there, and it may hold work")
        with _if_free(self._project.lock(slot[0])) as free:
            if not free:
                return Leftover("clean checkout", name, _IN_USE)
            return _attempt("clean checkout", name, "its run is over", partial(self._remove_worktree, path))

    def _containers(self) -> Iterator[Leftover]:
        try:
            with contextlib.closing(engine.connect()) as client, engine.engine_errors():
                found = engine.owned(client, self._repo)
                if not self._dry_run:
                    engine.remove_orphans(client, self._repo)
                    Ownership(client, self._repo).settle()
            for item in found:
                yield Leftover(item.kind, item.name, "its run is over" if item.orphan else _IN_USE, goes=item.orphan)
        except RalphError as error:
            if self._project.config.sandbox.kind == "docker" or isinstance(error, engine.EngineError):
                self._warn(f"Containers were not cleaned. {str(error).partition('. ')[0]}.")

    def _pods(self, features: set[str], complete: set[str]) -> Iterator[Leftover]:
        project = self._project
        try:
            cluster = open_cluster(project)[1]
            from feature_loop.sandboxes.kubernetes import leftovers as pods  # an optional extra

            for group in pods.find(cluster, self._repo):
                slots = (file.stem for file in project.root.glob(".ralph/locks/gates-*.lock"))
                slot = next((name for name in slots if group.is_for(project.worktree(name))), None)
                feature = next((name for name in features if group.is_for(project.feature_worktree(name))), None)
                lock = project.lock(slot) if slot else worktrees.claim(self._repo, feature) if feature else None
                with _if_free(lock) if lock else contextlib.nullcontext(group.abandoned) as free:
                    for name in group.names:
                        if not free:
                            yield Leftover("pod", name, _IN_USE if lock else group.doubt)
                        elif feature and feature not in complete and group.running:
                            yield Leftover("pod", name, f"it may hold work, which `ralph feature {feature}` takes in")
                        else:
                            remove = (lambda: None) if self._dry_run else partial(cluster.delete_pod, name)
                            yield _attempt("pod", name, "its run is over", remove)
        except RalphError as error:
            self._warn(f"Pods were not cleaned. {error}")

    def _remove_worktree(self, path: Path) -> str | None:
        if path.is_symlink():
            return _LINK
        if not self._dry_run:
            HostSandbox(
                SandboxSpec(self._repo, path)
            ).destroy()  # ends stray processes and deletes files; it runs no git
        return None

    def _remove_ref(self, ref: str, tip: str | None) -> None:
        if tip and not self._dry_run:
            self._repo.git("update-ref", "--no-deref", "-d", ref, tip)

    def _remove_logs(self, folder: Path) -> str | None:
        if folder.resolve() != folder:
            return _LINK
        if not self._dry_run:
            shutil.rmtree(folder)
        return None

    def _short(self, path: Path) -> str:
        return os.path.relpath(path, self._project.root)


def _attempt(kind: str, name: str, why: str, remove: Callable[[], str | None]) -> Leftover:
    try:
        excuse = remove()
    except (RalphError, OSError) as error:
        return Leftover(kind, name, f"it could not be removed: {error}", failed=True)
    return Leftover(kind, name, excuse or why, goes=not excuse)


@contextlib.contextmanager
def _if_free(lock: FileLock) -> Iterator[bool]:
    with contextlib.ExitStack() as held:
        with contextlib.suppress(Timeout):
            held.enter_context(lock.acquire(blocking=False))
        yield lock.is_locked

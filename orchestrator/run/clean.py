"""Finds what runs have left behind, and removes the part that is safely landed."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from feature_loop.backlog.features import branch_name
from feature_loop.errors import RalphError
from feature_loop.git import worktrees
from feature_loop.git.worktree_diff import differences
from feature_loop.landing.landed import Landing, landings, retire_branch, unlanded
from feature_loop.paths import conversations_folder
from feature_loop.project.project import Project
from feature_loop.project.taken_issues import ISSUES_REF
from feature_loop.sandboxes import clean_backends
from feature_loop.sandboxes.backend import IN_USE, RUN_IS_OVER, Cleaning, Leftover, Tenant, held_if_free, try_removal
from feature_loop.sandboxes.host import remove_worktree
from feature_loop.store.loop_state import LoopStore
from feature_loop.text import command, some
from orchestrator.board.rows import look
from orchestrator.board.scheduler import Policy

_LANDED = "the feature has landed"
_LINK = "it is a link, or behind one"


class Sweep:
    """One run of `ralph clean`."""

    def __init__(self, project: Project, dry_run: bool, warn: Callable[[str], None]) -> None:
        self._project = project
        self._repo = project.repo
        self._dry_run = dry_run
        self._warn = warn
        if not dry_run:
            worktrees.follow_move(project.repo, project.worktree("").parent)
        # Each feature takes its own out of these; what remains belongs to none.
        self._worktrees = worktrees.made_here(project.repo)
        listing = self._repo.git("for-each-ref", "--format=%(refname)", "refs/ralph/", "refs/heads/feature/")
        self._refs = set(listing.splitlines()) - {ISSUES_REF}
        self._kept = {ref for ref in self._refs if ref.startswith("refs/ralph/") and ref.endswith("/kept")}
        self._refs -= self._kept

    def run(self) -> Iterator[Leftover]:
        """Yield each leftover, after removing it if it may go."""
        project = self._project
        snapshot, state, _ = look(project, Policy(slots=0), self._warn)
        landed = landings(project)
        complete = set(state.completed)
        complete.update(name for name, feature in snapshot.features.items() if feature.row.status == "complete")
        cleaning = Cleaning(self._tenants({*snapshot.features, *state.features}, complete), self._dry_run, self._warn)
        # First, since a container may still be writing to its worktree.
        yield from clean_backends(self._repo, project.config.sandbox, cleaning)
        for name in dict.fromkeys([*snapshot.features, *state.features, *landed]):
            yield from self._feature(name, landed.get(name), name in complete)
        resumable = {name for name, record in state.features.items() if record.work.conversation} - complete
        for file in sorted(conversations_folder(project.root).glob("*")):
            yield self._conversation(file, file.name.removesuffix(".tmp"), resumable)
        for path in sorted(self._worktrees):
            yield self._other_worktree(path)
        for ref in sorted(self._kept):
            discard = f"git update-ref -d {shlex.quote(ref)}"
            yield Leftover("ref", ref, f"it holds files that were held back; to discard them: {discard}")
        for ref in sorted(ref for ref in self._refs if ref.startswith("refs/ralph/")):
            why = "it belongs to no known feature, and may hold work"
            if re.search(r"/attempts/\d+$", ref):
                why = f"it holds work from before a redo; to discard that: git update-ref -d {shlex.quote(ref)}"
            yield Leftover("ref", ref, why)
        for file in sorted(project.root.glob(".ralph/state-damaged-*")):
            yield Leftover("state file", self._short(file), "it is the only record of earlier costs; delete it by hand")

    def _feature(self, name: str, landing: Landing | None, complete: bool) -> Iterator[Leftover]:
        """Yield a feature's worktree, refs, branch and logs. They go only if all that they hold has landed."""
        branch, path = branch_name(name), self._project.feature_worktree(name)
        logs = self._project.logs(name).folder
        refs = sorted(ref for ref in self._refs if ref.rpartition("/")[0] == f"refs/ralph/{branch}")
        found = []
        if path in self._worktrees:
            found.append(("worktree", self._short(path)))
        found += [("ref", ref) for ref in refs]
        if f"refs/heads/{branch}" in self._refs:
            found.append(("branch", branch))
        if complete and logs.name == name and logs.is_dir():
            found.append(("logs", self._short(logs)))
        self._worktrees.discard(path)
        self._refs.difference_update(refs)
        if not found:
            return
        if landing is None or not complete:
            if landing:
                why = f"its wrap-up is still to do: {command('feature', name)}"
            else:
                why = f"{name} has not landed on {self._project.base}"
            for kind, item in found:
                yield Leftover(kind, item, why)
            return
        with held_if_free(worktrees.feature_lock(self._repo, name)) as free:
            tips = {ref: tip for ref in refs if (tip := self._repo.resolve(ref))}
            obstacle = self._obstacle(name, landing, tips) if free else IN_USE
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
                result = try_removal(kind, item, _LANDED, removals[kind])
                yield result
                if result.failed:
                    obstacle = "the rest of the feature could not be removed"

    def _obstacle(self, name: str, landing: Landing, tips: dict[str, str]) -> str | None:
        """Say why everything of a landed feature's must stay, or return None if it may go."""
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

    def _conversation(self, file: Path, feature: str, resumable: set[str]) -> Leftover:
        """Remove a builder's conversation, unless a call may yet resume it."""
        name = self._short(file)
        if feature in resumable:
            return Leftover("conversation", name, f"the next call for {feature} may resume it")
        with held_if_free(worktrees.feature_lock(self._repo, feature)) as free:
            if not free:
                return Leftover("conversation", name, IN_USE)
            return try_removal("conversation", name, "no call will resume it", partial(self._remove_file, file))

    def _remove_file(self, file: Path) -> None:
        if not self._dry_run:
            file.unlink(missing_ok=True)

    def _other_worktree(self, path: Path) -> Leftover:
        """Remove a worktree that belongs to no feature, if it is an idle checkout for the gates."""
        slot = re.search(r"gates-\d+$", path.name)
        name = self._short(path)
        for loop in LoopStore(self._project.root).all():
            if path == self._project.feature_worktree(loop.loop_id):
                return Leftover("worktree", name, f"the loop {loop.loop_id} has not finished; see `ralph loop status`")
        if not slot or path != self._project.worktree(slot[0]):
            return Leftover("worktree", name, "no known feature has its worktree there, and it may hold work")
        with held_if_free(self._project.lock(slot[0])) as free:
            if not free:
                return Leftover("clean checkout", name, IN_USE)
            return try_removal("clean checkout", name, RUN_IS_OVER, partial(self._remove_worktree, path))

    def _tenants(self, features: set[str], complete: set[str]) -> dict[Path, Tenant]:
        """Say which feature or gate run each sandbox would be for."""
        project = self._project
        tenants = {}
        for name in features:
            unfinished = None if name in complete else command("feature", name)
            tenants[project.feature_worktree(name)] = Tenant(worktrees.feature_lock(self._repo, name), unfinished)
        for slot in project.gate_slots():
            tenants[project.worktree(slot)] = Tenant(project.lock(slot))
        return tenants

    def _remove_worktree(self, path: Path) -> str | None:
        if path.is_symlink():
            return _LINK
        if not self._dry_run:
            remove_worktree(self._repo, path)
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

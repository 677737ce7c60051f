"""No remote: `ralph show` is the pull request, and `ralph approve` the review."""

from collections.abc import Collection
from typing import ClassVar

from feature_loop.config import CONFIG_FILE, Config
from feature_loop.errors import UsageError
from feature_loop.forges.base import (
    MergeOrder,
    Proposal,
    RevertOrder,
    Writer,
    forget_proposal,
    keep_proposal,
    kept_proposal,
)
from feature_loop.git import fast_forward
from feature_loop.git.repo import Repo
from feature_loop.git.signing import signed
from feature_loop.project.project import Project
from feature_loop.store.lifecycle import IN_QUEUE, Halt
from feature_loop.store.state_file import StateFile
from feature_loop.text import command


class LocalForge:
    """The forge that keeps proposals in files, and merges into the local base branch."""

    remote: ClassVar[bool] = False
    approval: ClassVar[str] = "`ralph approve`"

    def __init__(self, project: Project) -> None:
        self._project = project

    @staticmethod
    def find_base(repo: Repo, config: Config, online: bool = False) -> str:
        if not repo.resolve("HEAD") and not config.base:
            raise UsageError("This repository has no commits yet. Make one: git add -A && git commit -m 'Start'")
        base = config.base or _base_in_use(repo) or repo.current_branch()
        if base is None:
            raise UsageError(
                f"HEAD is detached, so there is no base. Check out a branch, or set `base` in {CONFIG_FILE}."
            )
        if not repo.tip(base):
            raise UsageError(f"There is no local branch `{base}`. Create it, or correct `base` in {CONFIG_FILE}.")
        return base

    def check_rules(self) -> None:
        """Accept: a local branch has none."""

    def recall(self, feature: str) -> bool:
        return kept_proposal(self._project, feature) is not None

    def propose(self, proposal: Proposal) -> None:
        keep_proposal(self._project, proposal)

    def next_wait(self, feature: str, commit: str) -> Halt:
        approved = self._project.state.read_feature(feature).work.approved
        if self._project.config.merge.auto or approved == commit:
            return Halt("queue", IN_QUEUE)
        if approved:
            news = f"`{command('show', feature)}` says why, and what is new"
            return Halt("approval", f"Its change or its spec is not what you approved, so it waits again; {news}.")
        return Halt("approval", "It is built, and waits for your approval.")

    def poll(self, features: Collection[str]) -> None:
        """Do nothing: `ralph approve` and `ralph reject` write to the records themselves."""

    def merge(self, merge: MergeOrder) -> bool:
        return self._advance(merge.base, merge.candidate)

    def publish(self, write: Writer) -> None:
        with self._project.lock("publish"):  # or each writer would move the base, and make the others start again
            while True:
                base = self._project.base_tip()
                commit = write(base)
                if commit == base or self._advance(base, commit):
                    return

    def retire(self, feature: str) -> None:
        """Do nothing: the proposal stays, for `ralph show`."""

    def revert(self, order: RevertOrder) -> bool:
        return self._advance(order.base, order.candidate)

    def pushed_work(self, feature: str) -> None:
        """Do nothing: all the work is in this repository."""

    def withdraw(self, feature: str, pushed: str | None) -> list[str]:
        forget_proposal(self._project, feature)
        return []

    def _advance(self, old: str, new: str) -> bool:
        repo = self._project.repo
        return fast_forward.advance(repo, self._project.base, old, signed(repo, new, [old]))


def _base_in_use(repo: Repo) -> str | None:
    """Return the base of unfinished work. Someone who checks out a feature to review it has not chosen a new one."""
    state = StateFile(repo.root).read()
    under_way = any(record.status != "complete" and record.started_at for record in state.features.values())
    if state.base and (under_way or state.runners) and repo.tip(state.base):
        return state.base
    return None

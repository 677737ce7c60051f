"""No remote: `ralph show` is the pull request, and `ralph approve` the review."""

from collections.abc import Collection

from feature_loop.forges.base import MergeOrder, Proposal, Writer, keep_proposal, proposal_file
from feature_loop.git import worktrees
from feature_loop.project.project import Project
from feature_loop.store.lifecycle import IN_QUEUE, Halt


class LocalForge:
    remote = False

    def __init__(self, project: Project) -> None:
        self._project = project

    def recall(self, feature: str) -> bool:
        return proposal_file(self._project, feature).exists()

    def propose(self, proposal: Proposal) -> None:
        keep_proposal(self._project, proposal)

    def next_wait(self, feature: str, commit: str) -> Halt:
        if self._project.config.merge.auto or self._project.state.read().record(feature).work.approved == commit:
            return Halt("queue", IN_QUEUE)
        return Halt("approval", "It is built, and waits for your approval.")

    def poll(self, features: Collection[str]) -> None:
        """`ralph approve` and `ralph reject` write to the records themselves."""

    def merge(self, merge: MergeOrder) -> bool:
        return self._advance(merge.base, merge.candidate)

    def publish(self, write: Writer) -> None:
        with self._project.lock("publish"):  # or each would spoil the others' work, and all would start again
            while (commit := write(base := self._project.base_tip())) != base and not self._advance(base, commit):
                pass  # the base moved; build on the new one

    def retire(self, feature: str) -> None:
        """The proposal stays, for `ralph show`."""

    def _advance(self, old: str, new: str) -> bool:
        return worktrees.advance(self._project.repo, self._project.base, old, new)

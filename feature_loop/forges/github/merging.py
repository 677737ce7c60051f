"""The last step, at the head of the queue: bring the pull request up to date, or have GitHub merge it."""

from feature_loop.forges.base import Merge
from feature_loop.forges.github.body import inert
from feature_loop.forges.github.client import Client, Refused
from feature_loop.forges.github.origin import Origin
from feature_loop.forges.github.pulls import Pull
from feature_loop.forges.github.rules import IN_THEIR_QUEUE, UNSEEN, Wait
from feature_loop.forges.github.tracker import Tracker
from feature_loop.project import Project
from feature_loop.store.record import MergedPull

_ENQUEUE = """mutation($id: ID!, $head: GitObjectID!) {
  enqueuePullRequest(input: {pullRequestId: $id, expectedHeadOid: $head}) { clientMutationId }
}"""


def note_merge(project: Project, origin: Origin, feature: str, number: int, merged: MergedPull) -> bool:
    """Record a merged PR, once the base is seen to have it."""
    origin.fetch(project.base)
    if not project.repo.is_ancestor(merged.commit, project.base_tip()):
        return False
    if not project.repo.resolve(f"{merged.head}^{{commit}}"):
        origin.fetch_pull(number)  # someone added to it before they merged
    with project.state.edit_feature(feature) as record:
        record.merged = merged
    return True


class Merger:
    def __init__(self, project: Project, client: Client, origin: Origin, tracker: Tracker) -> None:
        self._project, self._client, self._origin, self._tracker = project, client, origin, tracker

    def land(self, pull: Pull, merge: Merge) -> bool:
        """GitHub lets an administrator merge past the protection, so only a fresh verdict of "ready" gets this far."""
        repo, base, tracker = self._project.repo, self._project.base, self._tracker
        stale = pull.merge_state in ("BEHIND", "DIRTY")
        # A base that has gained only wrap-ups is not worth another round of checks, unless the protection says so.
        differs = bool(repo.code_changes(pull.head, merge.candidate, self._project.config.features_dir))
        if differs or (stale and not repo.is_ancestor(merge.base, pull.head)):
            wait = Wait(
                "checks", f"It is next to merge, once its checks pass with the newest {base}.", keeps_place=True
            )
            tracker.push_update(f"{merge.candidate}^{{tree}}", merge.base, wait)
        elif stale:
            tracker.wait(UNSEEN)
        else:
            try:
                return self._enqueue(pull) if pull.has_queue else self._merge(pull, merge)
            except Refused as refusal:
                if self._origin.fetch(base) == merge.base:  # otherwise a push won the race, and the queue builds on it
                    # A head that has moved, or a push that GitHub is still taking in: another look sorts both out.
                    brief = refusal.status == 409 or "was modified" in refusal.cause
                    reason = f"GitHub will not merge it: {refusal.cause}"
                    tracker.wait(Wait("checks" if brief else "approval", reason, keeps_place=brief, brief=brief))
        return False

    def _merge(self, pull: Pull, merge: Merge) -> bool:
        title, _, trailers = merge.message.partition("\n\n")
        request = {
            "sha": pull.head,
            "merge_method": self._project.config.merge.method,
            "commit_title": f"{inert(title)} (#{pull.number})",
            "commit_message": trailers,
        }
        merged = MergedPull(self._client.rest("PUT", f"pulls/{pull.number}/merge", request)["sha"], pull.head)
        return note_merge(self._project, self._origin, self._tracker.feature, pull.number, merged)

    def _enqueue(self, pull: Pull) -> bool:
        self._client.graphql(_ENQUEUE, id=pull.node, head=pull.head)
        with self._tracker.editing() as (_, _record, known):
            known.enqueued = True
        self._tracker.wait(IN_THEIR_QUEUE)
        return False

"""What a person last decided on, and what they must be told when ralph asks again."""

from dataclasses import dataclass

from feature_loop.backlog.spec import wording
from feature_loop.project.branch import Branch
from feature_loop.project.change import approval_of
from feature_loop.project.merging import merge
from feature_loop.project.project import Project
from feature_loop.project.unpushed import spec_in
from feature_loop.store.record import ANSWER_LEAD, NOTE_LEAD, REJECTION_LEAD, FeatureRecord, LastLook
from feature_loop.text import clip, count, some

_MOST_REQUESTS = 5
_LONGEST_REQUEST = 4000  # characters


@dataclass(frozen=True)
class AskedAgain:
    """Why a feature is before a person once more, and what is new."""

    reasons: list[str]
    requests: list[str]  # the person's own words, oldest first
    then: str | None  # a tree: what they saw, moved to the present fork point; None if git has lost it
    remark: str = ""  # on how to read the diff from there, or why there is none


def keep_look(project: Project, feature: str, commit: str, approved: bool) -> LastLook:
    """Keep a commit that a person decides on, and return the record to store with their decision."""
    branch = Branch(project, feature)
    project.repo.git("update-ref", branch.seen_ref, commit)
    spec = wording(spec_in(project, commit, feature))
    return LastLook(commit, branch.fork_point(commit), approved, spec, len(branch.added_by_hand()))


def asked_again(project: Project, feature: str, record: FeatureRecord, tip: str) -> AskedAgain | None:
    """Say what is new since the person's last decision. None unless they are being asked to decide once more."""
    work, look = record.work, record.work.last_look
    if look is None or not (record.waiting_for == "approval" or record.cause in ("audit", "held_back")):
        return None
    approval_stands = work.approval and work.approval == approval_of(project, feature, tip)
    if look.approved and (tip == look.commit or approval_stands):
        return None
    repo, branch = project.repo, Branch(project, feature)
    reasons = [f"You {'approved' if look.approved else 'asked for a change to'} {look.commit[:12]}."]
    if wording(spec_in(project, tip, feature)) != look.spec:
        reasons.append("Its spec has changed.")
    if (by_hand := len(branch.added_by_hand()) - look.by_hand) > 0:
        reasons.append(f"A person has added {count(by_hand, 'commit')} to {branch.name}.")
    reasons += look.since
    if look.approved and len(reasons) == 1:
        reasons.append("Another commit has been proposed since, which that approval does not cover.")
    said = [words for words in work.said if not words.startswith(ANSWER_LEAD)][-_MOST_REQUESTS:]  # the spec has those
    requests = [clip(words.removeprefix(REJECTION_LEAD).removeprefix(NOTE_LEAD), _LONGEST_REQUEST) for words in said]

    if not (repo.resolve(look.commit) and repo.resolve(look.fork)):
        return AskedAgain(reasons, requests, None, "git no longer has that commit, so there is only the whole diff.")
    # With no history but the old fork point, so that git counts each side's changes from there.
    seen = repo.commit(f"{look.commit}^{{tree}}", [look.fork], "As last seen")
    moved = merge(project, seen, branch.fork_point(tip), since=look.fork)
    remark = ""
    if clashes := [path for path in moved.conflicts if not path.startswith(f"{project.folder(feature)}/")]:
        remark = f"What you saw has since conflicted in {some(clashes)}. There, the diff goes from the conflict."
    return AskedAgain(reasons, requests, moved.tree, remark)

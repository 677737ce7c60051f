"""The order in which to review the features that await approval."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from feature_loop.backlog.graph import ranked_order
from feature_loop.checks.questions import unsettled
from feature_loop.errors import RalphError
from feature_loop.landing.proposal import shown_paths
from feature_loop.landing.unapproved import conflicts_of
from feature_loop.project.branch import Branch
from feature_loop.project.project import Project
from feature_loop.store.record import Work
from feature_loop.text import count, some
from orchestrator.board.rows import Row


@dataclass(frozen=True)
class Review:
    """One feature to review, in a few words."""

    row: Row
    size: str
    proof: str
    holds_up: int  # how many unfinished features need it, directly or not
    as_proposed: bool  # its branch is at the commit that was tested
    conflicts: tuple[str, ...] = ()

    @property
    def remarks(self) -> list[str]:
        row = self.row
        remarks = [] if self.as_proposed else ["its branch has moved since it was tested"]
        if self.conflicts:
            remarks.append(f"CONFLICTS in {some(list(self.conflicts), 3)}, which a run resolves first")
        if row.seen_before:
            remarks.append("asked again")
        if row.unlanded_parents:
            remarks.append(f"on {some(row.unlanded_parents, 3)}")
        if self.holds_up:
            remarks.append(f"holds up {self.holds_up}")
        return remarks


def review_order(project: Project, rows: Sequence[Row]) -> list[Review]:
    """List what awaits approval: parents first, and then what holds up the most."""
    waiting = {row.id: row for row in rows if row.standing.cause == "approval"}
    if not waiting:
        return []
    above = ancestors(rows)
    held = {name: sum(name in others for others in above.values()) for name in waiting}
    ranks = {name: (-held[name], position) for position, name in enumerate(waiting)}
    order = ranked_order({name: sorted(above.get(name, set()) & waiting.keys()) for name in waiting}, ranks)
    return [_review(project, waiting[name], held[name]) for name in order]


def approve_command(reviews: Sequence[Review]) -> str | None:
    """Return the one command that approves them all, apart from any that it would refuse or that conflict."""
    names = [review.row.id for review in reviews if review.as_proposed and not review.conflicts]
    if not names:
        return None
    end_of_flags = ["--"] if any(name.startswith("-") for name in names) else []
    return shlex.join(["ralph", "approve", *end_of_flags, *names])


def known_conflicts(project: Project, row: Row) -> tuple[str, ...]:
    """List the files in which a proposal that awaits approval has come to conflict, before any run has seen that."""
    proposed = row.record.work.proposed
    if row.standing.cause != "approval" or not proposed:
        return ()
    try:
        return conflicts_of(project, row.id, proposed)
    except RalphError:  # a branch that cannot be merged at all is the landing's to explain
        return ()


def ancestors(rows: Sequence[Row]) -> dict[str, set[str]]:
    """Find, for each unfinished row, all that must land before it."""
    parents = {row.id: row.unlanded_parents for row in rows if not row.landed and row.standing.status != "complete"}
    found: dict[str, set[str]] = {}
    for name in parents:
        found[name], ahead = set(), list(parents[name])
        while ahead:
            if (parent := ahead.pop()) not in found[name]:
                found[name].add(parent)
                ahead += parents.get(parent, ())
        found[name].discard(name)
    return found


def _review(project: Project, row: Row, holds_up: int) -> Review:
    work, branch = row.record.work, Branch(project, row.id)
    try:
        tip = branch.tip()
        span = (branch.fork_point(tip), tip)
        flags = ("--numstat", "--no-ext-diff", "--no-textconv")
        numbers = project.repo.git("diff", *flags, *span, "--", *shown_paths(project, row.id))
    except RalphError:  # its branch is gone, say, which `show` explains
        return Review(row, "size unknown", _proof(work), holds_up, as_proposed=False)
    files = re.findall(r"(?m)^(\d*)-?\t(\d*)", numbers)  # a binary file has dashes
    added, removed = (sum(int(file[side] or 0) for file in files) for side in (0, 1))
    size = f"{count(len(files), 'file')} +{added} -{removed}"
    return Review(row, size, _proof(work), holds_up, tip == work.proposed, known_conflicts(project, row))


def _proof(work: Work) -> str:
    """Sum up the evidence, with what a person must weigh first."""
    words = []
    if findings := max(len(unsettled(work.proof)), work.audit.unaccepted):
        words.append(count(findings, "OPEN FINDING").upper())
    elif work.proof.result:
        if work.proof.questions:
            words.append(count(len(work.proof.questions), "accepted finding"))
        if work.proof.result.not_checked:
            words.append("proof incomplete")
        elif not work.proof.questions:
            words.append("proof clean")
    elif work.gates:
        words.append("gates only" if work.gates[-1].passed else "GATES FAILED")
    elif not work.gates_to_come:
        words.append("no gates")
    if work.gates_to_come:
        words.append(f"{count(len(work.gates_to_come), 'gate')} left for landing")
    review = work.review
    if review.passed_code and review.passed_code == work.verified_key:
        met = sum(verdict.state == "met" for verdict in review.verdicts)
        words.append(f"{met}/{len(review.verdicts)} criteria met" if review.verdicts else "review clean")
    return ", ".join(words)

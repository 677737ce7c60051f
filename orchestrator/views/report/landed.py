"""What is on the base, with its evidence. A few git calls in all, however many features there are."""

from dataclasses import dataclass

from feature_loop.checks.passes import code_key
from feature_loop.checks.questions import unsettled
from feature_loop.events import Event
from feature_loop.forges.base import kept_proposal
from feature_loop.git.repo import LARGEST_DOCUMENT
from feature_loop.landing.glance import ProofRow
from feature_loop.landing.landed import landings
from feature_loop.landing.proposal import at_a_glance, gate_line, gate_report, left_out, review_report, task_report
from feature_loop.project.project import Project
from feature_loop.store.proof import ProofRecord
from feature_loop.store.record import AuditRecord, FeatureRecord
from feature_loop.store.state import State
from feature_loop.text import clip, count
from orchestrator.board.rows import Row

_LONGEST_PROPOSAL = 8000  # characters
_SEARCHED_COMMITS = 50  # of the base, for one that has passed since a failure

Mark = tuple[str, str]  # a tone, and a few words


@dataclass(frozen=True)
class LandedFeature:
    row: Row
    commit: str
    time: int | None  # epoch seconds; None if the commit has not been fetched
    marks: list[Mark]
    proof: list[ProofRow]
    evidence: dict[str, str]  # Markdown, by heading
    proposal: str
    failure: str | None  # it was merged untested, and the base then failed the gates
    mended: bool  # a later commit of the base has passed them


def landed_features(project: Project, rows: list[Row], state: State, events: list[Event]) -> list[LandedFeature]:
    """Gather the features that are on the base, the newest first."""
    repo, base, found = project.repo, project.base_tip(), landings(project)
    rows = [row for row in rows if row.id in found]
    if not rows:
        return []
    commits = "".join(f"{found[row.id].commit}\n" for row in rows).encode()
    dated = repo.git("rev-list", "--no-walk", "--timestamp", "--ignore-missing", "--stdin", stdin=commits)
    times = {commit: int(time) for time, commit in map(str.split, dated.splitlines())}
    files = repo.files(base, project.config.features_dir)
    paths = [f"{project.folder(row.id)}/{name}" for row in rows for name in ("tasks.md", "spec.md")]
    texts = repo.texts({p: files[p] for p in paths if p in files and files[p].size <= LARGEST_DOCUMENT})
    failures = {event.commit: event.message for event in events if event.type == "failure" and event.passed is False}
    landed = []
    for row in rows:
        commit, folder = found[row.id].commit, project.folder(row.id)
        task_list, spec = texts.get(f"{folder}/tasks.md", ""), texts.get(f"{folder}/spec.md", "")
        failure = failures.get(commit) or _recorded_failure(row.record, commit)  # either file may be gone
        mended = bool(failure) and commit in times and _has_passed_since(project, state, events, commit)
        proposal = clip(kept_proposal(project, row.id) or "", _LONGEST_PROPOSAL)
        marks = marks_for(row.record, task_list)
        if failure:
            marks[0] = ("bad", f"failed on {project.base}{', since mended' if mended else ''}")
        if row.standing.status != "complete":
            marks.append(("idle", "not wrapped up yet"))
        evidence = _evidence(project, row.record, task_list)
        proof = at_a_glance(project, row.record, spec) if row.record.started_at else []
        landed.append(LandedFeature(row, commit, times.get(commit), marks, proof, evidence, proposal, failure, mended))
    return sorted(landed, key=lambda item: item.time or float("inf"))[::-1]


def marks_for(record: FeatureRecord, task_list: str) -> list[Mark]:
    """Sum up the evidence in a few marks. The first is about the gates."""
    if not record.work.gates:
        marks = [("you", "no gates on record")]
    else:
        last = record.work.gates[-1]  # they stop at the first that fails
        marks = [("good", "gates passed") if last.passed else ("bad", "gates failed")]
    if to_come := record.work.gates_to_come:
        marks.append(("you", f"{count(len(to_come), 'gate')} left for landing"))
    if audit := _audit_mark(record.work.audit):
        marks.append(audit)
    if proof := _proof_mark(record.work.proof):
        marks.append(proof)
    if record.work.review.passed_code and record.work.review.passed_code == record.work.verified_key:
        marks.append(("good", "review clean"))
    elif record.work.review.passed_code or record.work.review.blocking:
        marks.append(("you", "review out of date" if record.work.review.passed_code else "review not clean"))
    if skipped := left_out(task_list, record):
        marks.append(("you", f"{count(len(skipped), 'task')} left out"))
    return marks


def _proof_mark(proof: ProofRecord) -> Mark | None:
    if standing := unsettled(proof):
        return "you", count(len(standing), "open finding")
    if proof.result is None:
        return None
    if proof.result.not_checked:
        return "you", "proof incomplete"
    return "good", f"proof: {count(len(proof.questions), 'finding')} accepted" if proof.questions else "proof clean"


def _audit_mark(audit: AuditRecord) -> Mark | None:
    if audit.unaccepted:
        return "bad", count(audit.unaccepted, "audit finding")
    if audit.warned:  # an earlier ralph's record has no counts
        return "bad", "audit findings"
    if audit.accepted:
        return "you", "audit findings accepted"
    if audit.notes:
        return "good", f"audit clean, {count(audit.notes, 'note')}"
    return ("good", "audit clean") if audit.report else None


def _evidence(project: Project, record: FeatureRecord, task_list: str) -> dict[str, str]:
    if not record.started_at:
        return {"Evidence": "The state file has no record of it. Its context/wrap_up.md has the figures."}
    return {
        "Gates": gate_report(project, record),
        "Test audit": "\n".join(f"- {entry}" for entry in record.work.audit.report) or "None is on record.",
        "Review": review_report(record),
        "Tasks": task_report(task_list, record),
    }


def _recorded_failure(record: FeatureRecord, commit: str) -> str | None:
    """Describe the gate that failed on this commit, if the record has one."""
    results = [gate for gate in record.work.gates if gate.commit == commit]
    return f"The gate {gate_line(results[-1])}." if results and not results[-1].passed else None


def _has_passed_since(project: Project, state: State, events: list[Event], commit: str) -> bool:
    """Return whether a later commit of the base has passed the gates.

    The key of a pass in a container takes in its images, which only a run knows. So the journal is asked too.
    """
    by_gate = [
        {event.commit for event in events if event.gate == gate and event.passed} for gate in project.config.gates
    ]
    passed = set.intersection(*by_gate) if by_gate else set()
    later = project.repo.git("rev-list", "--first-parent", f"-{_SEARCHED_COMMITS}", f"{commit}..{project.base_tip()}")
    return any(tip in passed or code_key(project, tip) in state.passes for tip in later.split())

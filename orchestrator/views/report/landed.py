"""What is on the base, with its evidence. A few git calls in all, however many features there are."""

from dataclasses import dataclass

from feature_loop.checks.gates import code_key
from feature_loop.events import Event
from feature_loop.forges.base import proposal_file
from feature_loop.git.repo import LARGEST_DOCUMENT
from feature_loop.landing.landed import landings
from feature_loop.landing.proposal import gate_line, gate_report, left_out, review_report, task_report
from feature_loop.project.project import Project
from feature_loop.store.record import FeatureRecord
from feature_loop.store.state import State
from feature_loop.text import clip, count
from orchestrator.board.rows import Row

_LONGEST_PROPOSAL = 8000  # characters
_SEARCHED_COMMITS = 50  # of the base, for one that has passed since a failure

Mark = tuple[str, str]  # a tone, and a few words


@dataclass(frozen=True)
class Landed:
    line: Row
    commit: str
    time: int | None  # epoch seconds; None if the commit has not been fetched
    marks: list[Mark]
    evidence: dict[str, str]  # Markdown, by heading
    proposal: str
    failure: str | None  # it was merged untested, and the base then failed the gates
    mended: bool  # a later commit of the base has passed them


def landed_features(project: Project, lines: list[Row], state: State, events: list[Event]) -> list[Landed]:
    """The newest first."""
    repo, base, found = project.repo, project.base_tip(), landings(project)
    lines = [line for line in lines if line.id in found]
    if not lines:
        return []
    commits = "".join(f"{found[line.id].commit}\n" for line in lines).encode()
    dated = repo.git("rev-list", "--no-walk", "--timestamp", "--ignore-missing", "--stdin", stdin=commits)
    times = {commit: int(time) for time, commit in map(str.split, dated.splitlines())}
    files = repo.files(base, project.config.features_dir)
    paths = {line.id: f"{project.folder(line.id)}/tasks.md" for line in lines}
    texts = repo.texts({p: files[p] for p in paths.values() if p in files and files[p].size <= LARGEST_DOCUMENT})
    failures = {event.feature: event.message for event in events if event.type == "failure"}
    landed = []
    for line in lines:
        commit, task_list = found[line.id].commit, texts.get(paths[line.id], "")
        failure = _failure_on_base(line.record, commit, failures.get(line.id, ""))
        mended = bool(failure) and commit in times and _has_passed_since(project, state, events, commit)
        file = proposal_file(project, line.id)
        proposal = clip(file.read_text(encoding="utf-8", errors="replace"), _LONGEST_PROPOSAL) if file.exists() else ""
        marks = marks_for(line.record, task_list)
        if failure:
            marks[0] = ("bad", f"failed on {project.base}{', since mended' if mended else ''}")
        if line.standing.status != "complete":
            marks.append(("idle", "not wrapped up yet"))
        evidence = _evidence(project, line.record, task_list)
        landed.append(Landed(line, commit, times.get(commit), marks, evidence, proposal, failure, mended))
    return sorted(landed, key=lambda item: item.time or float("inf"))[::-1]


def marks_for(record: FeatureRecord, task_list: str) -> list[Mark]:
    """The evidence at a glance. The first is about the gates."""
    if not record.work.gates:
        marks = [("you", "no gates on record")]
    else:
        last = record.work.gates[-1]  # they stop at the first that fails
        marks = [("good", "gates passed") if last.passed else ("bad", "gates failed")]
    if findings := sum(entry.startswith("Finding") for entry in record.work.audit.report):
        marks.append(("bad", count(findings, "audit finding")))
    elif record.work.audit.accepted:
        marks.append(("you", "audit findings accepted"))
    elif record.work.audit.report:
        notes = sum(entry.startswith("Note") for entry in record.work.audit.report)
        marks.append(("good", f"audit clean, {count(notes, 'note')}" if notes else "audit clean"))
    if record.work.review.passed_code and record.work.review.passed_code == record.work.verified_key:
        marks.append(("good", "review clean"))
    elif record.work.review.passed_code or record.work.review.blocking:
        marks.append(("you", "review out of date" if record.work.review.passed_code else "review not clean"))
    if skipped := left_out(task_list, record):
        marks.append(("you", f"{count(len(skipped), 'task')} left out"))
    return marks


def _evidence(project: Project, record: FeatureRecord, task_list: str) -> dict[str, str]:
    if not record.started_at:
        return {"Evidence": "The state file has no record of it. Its context/wrap_up.md has the figures."}
    return {
        "Gates": gate_report(project, record),
        "Test audit": "\n".join(f"- {entry}" for entry in record.work.audit.report) or "None is on record.",
        "Review": review_report(record),
        "Tasks": task_report(task_list, record),
    }


def _failure_on_base(record: FeatureRecord, commit: str, last_failure: str) -> str | None:
    """The journal says more, but it or the state file may be gone: so either is enough."""
    results = [gate for gate in record.work.gates if gate.commit == commit]
    if f"FAILS the gates at {commit[:8]}" in last_failure:
        return last_failure
    return f"The gate {gate_line(results[-1])}." if results and not results[-1].passed else None


def _has_passed_since(project: Project, state: State, events: list[Event], commit: str) -> bool:
    """The key of a pass in a container takes in its images, which only a run knows. So the journal is asked too."""
    last_gate = f"Gate `{next(reversed(project.config.gates), '')}` passed "
    passed = "\n".join(
        event.message for event in events if event.message.startswith(last_gate) and event.type == "gate"
    )
    later = project.repo.git("rev-list", "--first-parent", f"-{_SEARCHED_COMMITS}", f"{commit}..{project.base_tip()}")
    return any(f"({tip[:8]})" in passed or code_key(project, tip) in state.passes for tip in later.split())

"""Describes a feature's change, for the person who decides on it."""

from collections.abc import Iterable

from feature_loop.backlog import tasks
from feature_loop.backlog.analysis import parse_analysis
from feature_loop.backlog.spec import acceptance_criteria, parse_spec
from feature_loop.checks.passes import code_key
from feature_loop.git.pathnames import without_documents
from feature_loop.landing.glance import VERIFY_IS_OFF, ProofRow, as_markdown, proof_row, proof_rows
from feature_loop.project.branch import Branch
from feature_loop.project.kept import Kept, listed
from feature_loop.project.project import Project
from feature_loop.store.record import FeatureRecord, GateResult
from feature_loop.text import count, known_cost, one_line, some

# The headings of the sections that a view may pick out.
PROOF = "Proof"
SUMMARY = "Summary"
DECISIONS = "Decisions"
CHANGED_CRITERIA = "Acceptance criteria that the branch removed or reworded"


def describe(project: Project, feature: str, title: str, record: FeatureRecord) -> str:
    """Describe the change in Markdown. All but the agent's own account is measured."""
    branch = Branch(project, feature)
    heading = f"# {feature}: {one_line(title)}\n\n`{branch.name}` at {branch.tip()[:12]}, into `{project.base}`"
    if branch.is_stacked and record.work.built_on:
        heading += f", after {some(list(record.work.built_on))}. It is built on that work, which is not shown here."
    table = as_markdown(at_a_glance(project, record, branch.read("spec.md") or "", branch.tip()))
    sections = {PROOF: table, **evidence(project, feature, record)}
    return "\n\n".join([heading, *(f"## {name}\n\n{body}" for name, body in sections.items())]) + "\n"


def at_a_glance(project: Project, record: FeatureRecord, spec: str, tip: str | None = None) -> list[ProofRow]:
    """Sum up what has been shown about a feature. With `tip`, say so if that is not the code that was tested."""
    work, config = record.work, project.config
    not_checked = []
    if not config.gates:
        not_checked.append("Whether it works at all: ralph.yaml names no gates.")
    if tip:
        not_checked += _gates_to_come(record)
    if not work.proof.result:
        not_checked.append("What its tests prove: no proof is on record." if config.verify else VERIFY_IS_OFF)
    verdicts = work.review.verdicts
    criteria = len(acceptance_criteria(spec))
    subject = f"The acceptance criteria ({criteria})" if criteria else "Whether it does what the spec asks"
    if _review_is_stale(record):
        verdicts = []
        not_checked.append(f"{subject}: the code has changed since its last review.")
    elif not (work.review.passed_code or work.review.blocking or verdicts):
        why = "the reviewer has not seen it yet" if config.review.enabled else "no reviewer. `--review-loop` adds one"
        not_checked.append(f"{subject}: {why}.")
    elif not verdicts:
        not_checked.append(
            f"Each acceptance criterion: {'no verdict is on record' if criteria else 'the spec has none'}."
        )
    rows = proof_rows(work.proof, verdicts, not_checked)
    last = _last_tested(project, record) if tip else None
    if tip and last and project.repo.code_changes(last, tip, config.features_dir):
        rows.insert(0, proof_row("bad", "Outdated", f"The code has changed since it was tested, at {last[:8]}."))
    return rows


def _review_is_stale(record: FeatureRecord) -> bool:
    return record.work.review.passed_code not in (None, record.work.verified_key)


def evidence(project: Project, feature: str, record: FeatureRecord) -> dict[str, str]:
    """Write the sections of the description, by heading. Empty ones are left out."""
    branch = Branch(project, feature)
    spec = parse_spec(branch.read("spec.md") or "")
    analysis = parse_analysis(branch.read("analysis.md") or "", spec.depth)
    fork = branch.fork_point()
    tip = branch.tip()
    code = shown_paths(project, feature)
    stat = project.repo.git("diff", "--stat=100", "--no-color", "--no-ext-diff", fork, tip, "--", *code)
    asked = acceptance_criteria(project.repo.read(fork, f"{project.folder(feature)}/spec.md") or "")
    kept = acceptance_criteria(branch.read("spec.md") or "")
    account = (record.work.summary or "").splitlines()
    sections = {
        SUMMARY: one_line(spec.summary, 2000),
        "The agent's own account (not checked)": "\n".join(f"> {line}" for line in account),
        DECISIONS: _bullets(f"{d.question} → {d.answer}" for d in spec.decisions or ()),
        CHANGED_CRITERIA: _bullets(c for c in asked if c not in kept),
        "Concerns from the analysis": _bullets(analysis.concerns if analysis else ()),
        "Tasks": task_report(branch.read("tasks.md") or "", record),
        "Gates": gate_report(project, record, tip),
        "Test audit": _bullets(record.work.audit.report),
        "Held back": held_back_report(project, feature),
        "Review": review_report(record),
        "Changes": "\n".join(f"    {line}" for line in stat.splitlines()),
        "Cost": cost_report(record),
    }
    return {name: body for name, body in sections.items() if body}


def shown_paths(project: Project, feature: str) -> list[str]:
    """Pathspecs for all that a person is shown of a change: everything but the feature's own documents."""
    config = project.config
    return without_documents(project.folder(feature), config.index_path, config.learnings_path)


def held_back_report(project: Project, feature: str) -> str:
    """List what was kept off the branch, and say how to get it back."""
    kept = Kept(project, Branch(project, feature))
    items = kept.items()
    return f"{listed(items)}\n\n{kept.advice()}" if items else ""


def code_diff(project: Project, feature: str, old: str, new: str) -> str:
    """Diff two commits, without the feature's own documents, which the description sums up."""
    flags = ("--no-color", "--no-ext-diff", "--no-textconv")
    return project.repo.git("diff", *flags, old, new, "--", *shown_paths(project, feature))


def left_out(task_list: str, record: FeatureRecord) -> list[str]:
    """List the planned tasks that are neither done nor still open."""
    listed = tasks.parse_tasks(task_list)
    skipped = tasks.skipped(task_list)
    uncounted = tasks.vanished(record.work.planned, tasks.counted(listed))
    gone = tasks.vanished(uncounted, [task for task in listed if task.optional and task.state != "done"])
    return [
        *(f"Skipped: {title}" for title in skipped),
        *(f"Removed from tasks.md: {title}" for title in gone),
        *(f"Made optional: {title}" for title in uncounted if title not in gone + skipped),
    ]


def task_report(task_list: str, record: FeatureRecord) -> str:
    """Say how many tasks are done, and list those that are open or left out."""
    still_open = [f"Open: {task.title}" for task in tasks.remaining(tasks.parse_tasks(task_list))]
    details = _bullets([*still_open, *left_out(task_list, record)])
    return f"{record.work.tasks_done} of {count(record.work.tasks_total, 'task')} done.\n\n{details}".strip()


def gate_report(project: Project, record: FeatureRecord, tip: str | None = None) -> str:
    """List the gates' last results. With `tip`, say whether that commit's code is what they ran on."""
    if not project.config.gates:
        return "Nothing was checked: ralph.yaml names no gates."
    to_come = _gates_to_come(record) if tip else []
    report = _bullets([*map(gate_line, record.work.gates), *to_come]) or "They have not run yet."
    last = _last_tested(project, record) if tip else None
    if not (tip and last):
        return report
    changed = project.repo.code_changes(last, tip, project.config.features_dir)
    report += f"\n\nThe code {'HAS CHANGED' if changed else 'has not changed'} since {last[:8]}."
    if not project.repo.is_ancestor(last, tip):
        report += f" The branch's history was rewritten after that commit, and ends at {tip[:8]}."
    return report


def _gates_to_come(record: FeatureRecord) -> list[str]:
    return [f"The gate `{name}` has not run on this code: it runs at landing." for name in record.work.gates_to_come]


def _last_tested(project: Project, record: FeatureRecord) -> str | None:
    """The branch's commit on which the gates last ran, if git still has it."""
    last = next((gate.commit for gate in reversed(record.work.gates) if _ran_on_branch(project, record, gate)), None)
    return last if last and project.repo.resolve(last) else None


def _ran_on_branch(project: Project, record: FeatureRecord, gate: GateResult) -> bool:
    """Whether a gate ran on the feature's own code, and not on a candidate that the queue made of it."""
    if gate.place == "worktree":
        return True
    return bool(project.repo.resolve(gate.commit)) and code_key(project, gate.commit) == record.work.gates_passed_key


def gate_line(gate: GateResult) -> str:
    """Put one gate's result in a line."""
    verdict = "passed" if gate.passed else "FAILED"
    tests = "" if gate.tests is None else f" ({count(gate.tests, 'test')})"
    if gate.passed_at:
        why = f"its paths are as they were when it passed, at {gate.passed_at[:8]}"
        return f"`{gate.name}` was not run at {gate.commit[:8]}: {why}{tests}"
    return f"`{gate.name}` {verdict} at {gate.commit[:8]}, in a {gate.place}, in {gate.seconds:g} s{tests}"


def review_report(record: FeatureRecord) -> str:
    """Say how the last review went, or why there is none of this code."""
    review = record.work.review
    if not (review.passed_code or review.blocking or review.verdicts):
        return "None was made; `--review-loop` asks for one."
    if _review_is_stale(record):
        return "The code has changed since its last review; `--review-loop` asks for another."
    criteria = [] if review.verdicts else review.criteria  # the table has the verdicts; an earlier ralph kept lines
    verdict = "Clean at the threshold." if review.passed_code else "Not clean."
    return f"{verdict}\n\n{_bullets([*criteria, *review.findings])}".strip()


def cost_report(record: FeatureRecord) -> str:
    """Sum up the feature's agent calls, tokens and cost."""
    tokens = f", {record.input_tokens:,} tokens in and {record.output_tokens:,} out" if record.input_tokens else ""
    cost = known_cost(record.cost_usd, record.unpriced_calls)
    shares = ", ".join(f"{one_line(label)} ({calls})" for label, calls in record.calls_by_agent.items())
    agents = f" Calls by {shares}." if shares else ""
    return f"{count(record.calls, 'agent call')}{tokens}; cost {cost}.{agents}"


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {one_line(item)}" for item in items)

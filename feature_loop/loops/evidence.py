"""Checks a claim of completion: the gates, `--until-command`, the test audit and `--until`."""

from functools import cache
from pathlib import PurePosixPath

from feature_loop.checks.audit.findings import Finding
from feature_loop.checks.auditing import Version, audit_change
from feature_loop.checks.gates import GateRun
from feature_loop.checks.review import Detail
from feature_loop.engine.shortfall import Shortfall
from feature_loop.errors import ExitCode
from feature_loop.loops.loop import Loop, LoopEnd
from feature_loop.loops.until import Until, coverage_percent, parse_until
from feature_loop.loops.workplace import modified_at, read_file, remove_file
from feature_loop.text import one_line

_LARGEST_COVERAGE = 64 << 20  # bytes


def shortfall(loop: Loop) -> Shortfall | None:
    """Check the work, and return what keeps it from being done."""
    settings = loop.settings
    loop.stop_if_it_insists()
    if loop.place.kept and (altered := loop.place.kept.objection()):
        return Shortfall.of(altered)
    if _only_marked(loop):
        return Shortfall.of(
            f"Nothing was built: only the marks in {loop.state.file} have changed. Do the work, or open it again."
        )
    if not (loop.project.config.everyday_gates or settings.until_command or settings.until):
        return None
    until = parse_until(settings.until) if settings.until else None
    run, coverage = _run_checks(loop, with_coverage=bool(until and "coverage" in until.names))
    if run.failure:
        return run.failure.shortfall
    if objection := _audit(loop, run):
        return objection
    return _unmet(loop, until, coverage) if until else None


def _audit(loop: Loop, run: GateRun) -> Shortfall | None:
    """Audit the agent's work, and return what it must undo. If it has had its chance, the loop ends."""
    record, config = loop.state.audit, loop.project.config
    if record is None or record.start is None:
        return None
    old = Version(record.start, record.tests_run)
    new = Version(loop.snapshot(), run.tests_run)
    with loop.place.repo_with(old.tree, new.tree) as repo:

        def is_excused(finding: Finding) -> bool:
            # A loop may start red, and writing the script that a gate names may be its very task.
            is_named = any(finding.path in command for command in config.gate_commands.values())
            is_new = finding.rule == "gate-script" and is_named and not repo.entries(old.tree, [finding.path])
            return is_new or finding.key in record.by_the_user

        objection = audit_change(repo, config, old, new, record, is_excused)
    record.shown = []
    if objection is None:
        return None
    if objection.is_final:
        record.shown = objection.keys
        listed = "".join(f"\n- {finding.message}" for finding in objection.findings)
        reason = (
            "The checks pass, but the test audit has findings that the agent did not undo. The work is kept. "
            f"Undo them and carry on, or carry on with --accept-findings.{listed}"
        )
        raise LoopEnd("paused", "audit", reason, ExitCode.NEEDS_PERSON)
    if loop.state.branch:
        how_to_see = f"`git diff {old.tree[:12]} -- FILE` shows it"
    else:
        how_to_see = "by editing: `git diff HEAD -- FILE` may also show a person's own changes, which must stay"
    return Shortfall(one_line(objection.announcement, 500), objection.for_the_author(how_to_see, "task"))


def _unmet(loop: Loop, until: Until, coverage: float | None) -> Shortfall | None:
    """Say how `--until` does not hold, if it does not."""
    settings = loop.settings
    notes: list[str] = []

    @cache
    def findings() -> list[Detail]:
        found = loop.review("review")
        notes.extend(f"- {detail}" for detail in found)
        return found

    def measure(name: str) -> float | None:
        if name == "gates":
            return 1  # they have just passed
        if name == "coverage":
            if coverage is None:
                notes.append(
                    f"{settings.coverage_file} is not a Cobertura or LCOV report written since this loop began."
                )
            return coverage
        return sum(name.rpartition(".")[2] in (detail.severity, "total") for detail in findings())

    unmet = until.shortfall(measure)
    if not unmet:
        return None
    return Shortfall.of("\n".join([f"The condition `{settings.until}` does not hold: {unmet}.", *notes]))


def _only_marked(loop: Loop) -> bool:
    """Whether only the file of tasks has changed, and no condition of the user's could vouch for other work."""
    state = loop.state
    if not (state.file and state.first_snapshot) or loop.settings.until or loop.settings.until_command:
        return False
    changed = loop.place.changed(state.first_snapshot, loop.snapshot())
    return changed == [state.file] or (not changed and state.tasks_completed > 0)  # git may ignore the file


def _run_checks(loop: Loop, with_coverage: bool) -> tuple[GateRun, float | None]:
    """Run the gates and `--until-command`, and read the coverage if they pass."""
    sandbox, settings, state = loop.place.sandbox, loop.settings, loop.state
    report = settings.coverage_file if with_coverage else None

    def check() -> GateRun:
        loop.place.drop_scratch()  # a gate that rewrites files must not mend them for its second try
        if report and state.branch and loop.project.repo.resolve(f"{state.first_snapshot}:{PurePosixPath(report)}"):
            remove_file(sandbox, report)  # in a new worktree, a report that was committed long ago looks new
        return loop.gates.check_as_it_is(sandbox)

    with loop.place.scratch():  # which may remove the coverage report again
        run = loop.gates.with_second_try(check)
        state.gate_seconds |= run.seconds
        if not run.failure and settings.until_command:
            run = GateRun(run.results, loop.gates.run(sandbox, "", "--until-command", settings.until_command))
        if report and not run.failure and modified_at(sandbox, report) >= int(state.started_at.timestamp()):
            return run, coverage_percent(read_file(sandbox, report, _LARGEST_COVERAGE))
    return run, None

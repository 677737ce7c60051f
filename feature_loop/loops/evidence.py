"""Checks a claim of completion: the gates, `--until-command` and `--until`."""

from functools import cache
from pathlib import PurePosixPath

from feature_loop.checks.review import Detail
from feature_loop.loops import reviewing
from feature_loop.loops.loop import Loop
from feature_loop.loops.until import coverage_percent, parse_until
from feature_loop.loops.workplace import modified_at, read_file, remove_file

_LARGEST_COVERAGE = 64 << 20  # bytes


def shortfall(loop: Loop) -> str | None:
    """What keeps the work from being done, in words for the next prompt."""
    settings = loop.settings
    until = parse_until(settings.until) if settings.until else None
    if _only_marked(loop):
        return f"Nothing was built: only the marks in {loop.state.file} have changed. Do the work, or open it again."
    failure, coverage = _run_checks(loop, with_coverage=bool(until and "coverage" in until.names))
    if failure or not until:
        return failure
    notes: list[str] = []

    @cache
    def findings() -> list[Detail]:
        found = reviewing.review(loop, "review")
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
    return unmet and "\n".join([f"The condition `{settings.until}` does not hold: {unmet}.", *notes])


def _only_marked(loop: Loop) -> bool:
    """Gates that were green before prove nothing then. A condition of the user's own may, for work that is no file."""
    state = loop.state
    if not (state.file and state.first_snapshot) or loop.settings.until or loop.settings.until_command:
        return False
    changed = loop.place.changed(state.first_snapshot, loop.snapshot())
    return changed == [state.file] or (not changed and state.tasks_completed > 0)  # git may ignore the file


def _run_checks(loop: Loop, with_coverage: bool) -> tuple[str | None, float | None]:
    sandbox, settings = loop.place.sandbox, loop.settings
    if not (loop.project.config.gates or settings.until_command or with_coverage):
        return None, None
    with loop.place.scratch():  # which may remove the coverage report again
        file, state = settings.coverage_file if with_coverage else None, loop.state
        if file and state.branch and loop.project.repo.resolve(f"{state.first_snapshot}:{PurePosixPath(file)}"):
            remove_file(sandbox, file)  # in a new worktree, a report that was committed long ago looks new
        failure = loop.gates.check_as_it_is(sandbox)
        if not failure and settings.until_command:
            failure = loop.gates.run(sandbox, "", "--until-command", settings.until_command)
        if file and not failure and modified_at(sandbox, file) >= int(state.started_at.timestamp()):
            return None, coverage_percent(read_file(sandbox, file, _LARGEST_COVERAGE))
    return str(failure) if failure else None, None

"""Checks a claim of completion: the gates, `--until-command` and `--until`."""

from functools import cache

from feature_loop.engine.review import Detail
from feature_loop.loops import reviewing
from feature_loop.loops.loop import Loop
from feature_loop.loops.places import modified_at, read_file
from feature_loop.loops.until import coverage_percent, parse_until

_LARGEST_COVERAGE = 64 << 20  # bytes


def shortfall(loop: Loop) -> str | None:
    """What keeps the work from being done, in words for the next prompt."""
    settings = loop.settings
    until = parse_until(settings.until) if settings.until else None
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


def _run_checks(loop: Loop, with_coverage: bool) -> tuple[str | None, float | None]:
    sandbox, settings = loop.place.sandbox, loop.settings
    if not (loop.project.config.gates or settings.until_command or with_coverage):
        return None, None
    with loop.place.scratch():  # which may remove the coverage report again
        failure = loop.gates.check_as_it_is(sandbox)
        if not failure and settings.until_command:
            failure = loop.gates.run(sandbox, "", "--until-command", settings.until_command)
        file = settings.coverage_file if with_coverage and not failure else None
        if file and modified_at(sandbox, file) >= loop.state.started_at.timestamp():  # an older one proves nothing
            return None, coverage_percent(read_file(sandbox, file, _LARGEST_COVERAGE))
    return str(failure) if failure else None, None

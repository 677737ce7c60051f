"""Counts the tests that ran, from the runner's own output, and reports a drop."""

import re
from collections import Counter
from collections.abc import Mapping

from feature_loop.checks.audit.findings import Finding, finding
from feature_loop.text import count

MAX_LINE = 1000  # no summary is longer

_COLOUR = re.compile(r"\x1b(?:\[[0-9;?]*+[A-Za-z]|\(B)")
_WORKSPACE = re.compile(r"^[\w@./-]++[ :]test(?::[\w-]++)*+: ")
_RAN = re.compile(r"\b(\d++) (?:passed|failed|xpassed)\b")
_NOT_RUN = re.compile(r"(?:skipped|expected failures)=(\d++)")

# Summaries that list outcomes, as in "2 failed, 3 passed, 1 skipped".
_OUTCOMES = re.compile(
    r"(?:=++ )?(?:no tests ran|(?:\d++ (?:subtests )?[a-z]++(?:, )?)++) in [\d.]++ ?s(?:econds)?(?: \(.*\))?(?: =++)?"
    r"|Tests: .* total"  # Jest; pytest is above
    r"|Tests  .*\(\d++\)"  # Vitest
)
# Summaries that give one number.
_NUMBER = re.compile(
    r"(\d++) passing \(\w++\)|(\d++) failing"  # Mocha
    r"|[#\u2139] (?:pass|fail) (\d++)"  # node:test
    r"|(\d++) (?:pass|fail)"  # bun
)
_PYTEST_PROGRESS = re.compile(r"([.FEsxXuy,-]++) ++\[ *+(\d++)%\]")  # all that `pytest -qq` says
_UNITTEST = re.compile(r"Ran (\d++) tests? in [\d.]++s")
_UNITTEST_VERDICT = re.compile(r"(?:OK|FAILED|NO TESTS RAN)(?: \(.*\))?")
_GO = re.compile(r"--- (PASS|FAIL|SKIP): (\S++) \([\d.]++s\)")
_GO_PACKAGE = re.compile(r"(?:ok  |FAIL|\?   )\t\S++[\t ].*")
_CARGO = re.compile(r"test result: \w++\. .*")
_NEXTEST = re.compile(r"Summary \[[^\]]*+\] (\d++)(?:/\d++)? tests? run:.*")
# The lines for single classes go on with "Time elapsed", and so do not match.
_SUREFIRE = re.compile(r"(?:\[\w++\] )?Tests run: (\d++), Failures: \d++, Errors: \d++, Skipped: (\d++)(?:, Flakes.*)?")
_GRADLE_TEST = re.compile(r"\S++ > .* (PASSED|FAILED|SKIPPED)")
_GRADLE = re.compile(r"(\d++) tests? completed(?:, \d++ failed)?(?:, (\d++) skipped)?")
_ANOTHER_RUN = re.compile(r"Starting \d++ tests? across .*|> Task .*(?<! FAILED)|=++ test session starts =++")


def plain(line: str) -> str:
    """Return a line as a terminal would show it, without colours or the label that pnpm or Turborepo puts first."""
    shown = _COLOUR.sub("", line[:MAX_LINE]).rstrip().rpartition("\r")[2]
    return _WORKSPACE.sub("", shown)


class TestCounter:
    """Counts the tests in a gate's output."""

    __test__ = False  # pytest would collect it by its name

    def __init__(self) -> None:
        self._total: int | None = None
        self._unittest = 0  # held until the verdict line, which says how many of them were skipped
        self._provisional: Counter[str] = Counter()  # counted already, and included in a summary that may follow
        self._pytest_ended = False
        self._go_leaves: set[str] = set()
        self._go_is_verbose = False  # without -v, it names only the tests that fail
        self._go_had_tests: set[bool] = set()  # of each package

    @property
    def total(self) -> int | None:
        """How many ran, or None if no runner has said."""
        return 0 if self._total is None and self._go_had_tests == {False} else self._total

    def feed(self, line: str) -> None:
        """Take one line of output."""
        ran = self._read(plain(line).strip())
        if ran is not None:
            self._total = max(0, (self._total or 0) + ran)

    def _read(self, line: str) -> int | None:
        """Return by how much this line changes the total, or None if it reports no tests."""
        if _OUTCOMES.fullmatch(line) and re.search("passed|failed|skipped|deselected|error|todo|no tests|total", line):
            return _sum(_RAN, line) - self._provisional.pop("pytest", 0)
        if match := _PYTEST_PROGRESS.fullmatch(line):
            if self._pytest_ended:
                self._provisional.pop("pytest", 0)
            self._pytest_ended = match[2] == "100"
            return self._for_now("pytest", sum(map(match[1].count, ".FX")))
        if match := _NUMBER.fullmatch(line):
            return int(match[match.lastindex or 0])
        if match := _UNITTEST.fullmatch(line):
            self._unittest = int(match[1])
            return self._unittest
        if self._unittest and _UNITTEST_VERDICT.fullmatch(line):
            ran, self._unittest = self._unittest, 0
            return -min(ran, _sum(_NOT_RUN, line))
        if line.startswith("=== RUN "):
            self._go_is_verbose = True
        if _GO_PACKAGE.fullmatch(line):
            self._go_had_tests.add("[no test" not in line)
        if self._go_is_verbose and (match := _GO.fullmatch(line)):
            return self._go(match[2], ran=match[1] != "SKIP")
        if match := _SUREFIRE.fullmatch(line):
            return int(match[1]) - int(match[2])
        if _CARGO.fullmatch(line):
            return self._for_now("cargo", _sum(_RAN, line))
        if match := _NEXTEST.fullmatch(line):
            return int(match[1]) - self._provisional.pop("cargo", 0)
        if match := _GRADLE_TEST.fullmatch(line):
            return self._for_now("gradle", 0 if match[1] == "SKIPPED" else 1)
        if match := _GRADLE.fullmatch(line):
            return int(match[1]) - int(match[2] or 0) - self._provisional.pop("gradle", 0)
        if _ANOTHER_RUN.fullmatch(line):
            self._provisional.clear()
        return None

    def _for_now(self, runner: str, ran: int) -> int:
        self._provisional[runner] += ran
        return ran

    def _go(self, name: str, *, ran: bool) -> int:
        """Count a Go test. A test with subtests counts as its subtests, which go reports after it."""
        parents = {name[:at] for at, character in enumerate(name) if character == "/"} & self._go_leaves
        self._go_leaves -= parents
        if not ran:
            return -len(parents)
        self._go_leaves.add(name)
        return 1 - len(parents)


def fewer_tests(before: Mapping[str, int], after: Mapping[str, int]) -> list[Finding]:
    """Report each gate that ran fewer tests after the change than before it."""
    findings = []
    for gate, had in before.items():
        has = after.get(gate, 0)
        if has < had:
            now = f"ran {has}" if gate in after else "reports none"
            message = f"The gate `{gate}` ran {count(had, 'test')} before this change, and {now} with it."
            # The shortfall, unlike the totals, survives a newer base with more tests.
            findings.append(finding("fewer-tests", "", message, gate, had - has if has else "all"))
    return findings


def _sum(pattern: re.Pattern[str], line: str) -> int:
    return sum(map(int, pattern.findall(line)))

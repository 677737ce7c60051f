"""Gets a review, and judges its evidence: ralph runs each test that the reviewer hands over.

It needs no feature. What becomes of the result is the caller's affair.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from msgspec.structs import replace

from feature_loop.checks.audit.files import protection
from feature_loop.checks.proof import TestRun, run_tests
from feature_loop.checks.review import SEVERITIES, Detail, HandedTest, ReviewReport, Ruling, blocking, get_review
from feature_loop.checks.syntax import role_of
from feature_loop.engine.call import Attempt
from feature_loop.project.project import Project
from feature_loop.sandboxes.base import Cancellation
from feature_loop.store.record import CriterionVerdict
from feature_loop.text import one_line

LARGEST_TEST = 20_000  # characters
MOST_TESTS = 10  # from one review
_LONGEST_PATH = 200
_SHOWS_NOTHING = {"passed": "passes", "broken": "does not import or build", "no_test": "runs no test"}


@dataclass(frozen=True)
class Shown:
    """A serious finding whose test ralph has seen fail."""

    finding: Detail
    test: HandedTest
    output: str


@dataclass
class Examination:
    """A review, with its evidence judged."""

    verdicts: list[CriterionVerdict] = field(default_factory=list)
    shown: list[Shown] = field(default_factory=list)
    asserted: list[Detail] = field(default_factory=list)  # serious, on the reviewer's word alone
    lesser: list[Detail] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)  # criteria, though it was asked twice
    rulings: list[Ruling] = field(default_factory=list)

    @property
    def serious(self) -> list[Detail]:
        return [*(shown.finding for shown in self.shown), *self.asserted]

    @property
    def findings(self) -> list[Detail]:
        return [*self.serious, *self.lesser]


@dataclass(frozen=True)
class Examiner:
    """Examines the change from `old` to `new`. Without `verify` it runs nothing, and takes the reviewer's word."""

    project: Project
    owner: str | None  # of the logs
    cancel: Cancellation
    old: str
    new: str
    criteria: list[str]  # as the prompt numbers them
    dropped: Collection[str] = ()  # the paths of tests that were handed over before, and are not wanted

    def examine(self, ask: Callable[[str | None], Attempt], reject: Callable[[str], None]) -> Examination:
        """Get a review, and judge it. `ask` and `reject` are as for `get_review`."""
        config = self.project.config
        report = get_review(ask, reject)
        goes_back_anyway = not config.verify and blocking(report.findings(self.criteria), config.review.threshold)
        if (missed := self._passed_over(report)) and not goes_back_anyway:
            numbers = ", ".join(map(str, missed))
            reminder = f"The last review gave no verdict on these acceptance criteria: {numbers}. Try each of them."
            second = get_review(lambda problem: ask(f"{reminder} {problem}" if problem else reminder), reject)
            report = _joined(report, second)

        result = Examination(rulings=report.rulings)
        result.passed_over = [self.criteria[number - 1] for number in self._passed_over(report)]
        runs: dict[HandedTest, TestRun] = {}
        for finding in report.findings(self.criteria):
            self._weigh(finding, runs, result)
        result.verdicts = [self._verdict(report, number, runs) for number in range(1, len(self.criteria) + 1)]
        return result

    def _passed_over(self, report: ReviewReport) -> list[int]:
        if not (report.criteria or self.project.config.verify):  # a prompt of the user's own may ask for none
            return []
        judged = {criterion.number for criterion in report.criteria}
        return [number for number in range(1, len(self.criteria) + 1) if number not in judged]

    def _weigh(self, finding: Detail, runs: dict[HandedTest, TestRun], result: Examination) -> None:
        """File a finding by what its test shows."""
        test = finding.test
        if not blocking([finding], self.project.config.review.threshold):
            result.lesser.append(finding)
        elif not (test and self.project.config.verify):
            result.asserted.append(finding)
        elif test.path in self.dropped:
            result.lesser.append(self._lessened(finding, "was disputed"))
        elif test not in runs and (refusal := self._refusal(test, list(runs))):
            result.asserted.append(_noted(finding, f"was not run: {refusal}"))
        else:
            run = runs[test] = runs.get(test) or self._run(test)
            what = _SHOWS_NOTHING.get(run.outcome, "did not end")
            if run.outcome == "failed":
                result.shown.append(Shown(finding, test, run.output))
            elif run.outcome == "no_test" or run.code is None:  # it was never tried, or hangs, and refutes nothing
                result.asserted.append(_noted(finding, what))
            elif finding.category == "acceptance" and not run.passed:
                result.asserted.append(_noted(finding, what))  # a bad test does not make a criterion met
            else:
                result.lesser.append(self._lessened(finding, what))

    def _run(self, test: HandedTest) -> TestRun:
        commit = self.project.repo.commit_texts(self.new, {test.path: test.content}, "With a reviewer's test")
        return run_tests(self.project, self.owner, self.cancel, commit, [test.path])

    def _refusal(self, test: HandedTest, others: Sequence[HandedTest]) -> str | None:
        """Say why a test may not be added to the change, if it may not."""
        if len(others) >= MOST_TESTS:
            return f"a review may hand over {MOST_TESTS}"
        if len(test.content) > LARGEST_TEST:
            return f"it is over {LARGEST_TEST:,} characters"
        config = self.project.config
        if problem := path_problem(test.path, config.protected, config.features_dir):
            return problem
        taken = [other.path for other in others]
        for commit in (self.old, self.new):
            taken += self.project.repo.file_names(commit)
        return "its path is taken" if any(_clash(test.path, path) for path in taken) else None

    def _lessened(self, finding: Detail, what: str) -> Detail:
        below = SEVERITIES[SEVERITIES.index(self.project.config.review.threshold) + 1 :]
        return replace(_noted(finding, what), severity=below[0] if below else "info")

    def _verdict(self, report: ReviewReport, number: int, runs: dict[HandedTest, TestRun]) -> CriterionVerdict:
        text = self.criteria[number - 1]
        said = sorted((c for c in report.criteria if c.number == number), key=lambda criterion: criterion.met)
        if not said:
            return CriterionVerdict(text, "unchecked")
        criterion, evidence = said[0], one_line(said[0].evidence or "", 600)
        if criterion.met:
            return CriterionVerdict(text, "met", evidence)
        if criterion.test in runs and runs[criterion.test].passed:
            return CriterionVerdict(text, "unchecked", f"Said to be unmet, but the test for that passes. {evidence}")
        return CriterionVerdict(text, "unmet", evidence)


def path_problem(path: str, protected: Sequence[str], features_dir: str) -> str | None:
    """Say why a reviewer's test may not have this path, going by the name alone."""
    parts = path.casefold().split("/")
    is_plain = path.isprintable() and "\\" not in path and len(path.encode()) <= _LONGEST_PATH
    if not is_plain or any(part in ("", ".", "..", ".git") for part in parts):
        return "its path is not a plain one inside the repository"
    if protection(path, protected) or parts[0] == ".ralph" or PurePosixPath(path).is_relative_to(features_dir):
        return "its path is protected"
    return None if role_of(path) == "test" else "its path is not that of a test file"


def _clash(one: str, other: str) -> bool:
    """Whether two files cannot both exist, even where the disk ignores case."""
    one, other = f"{one.casefold()}/", f"{other.casefold()}/"
    return one.startswith(other) or other.startswith(one)


def _joined(first: ReviewReport, second: ReviewReport) -> ReviewReport:
    """Put two reviews of one change together. The second takes back nothing that the first found."""
    return ReviewReport(
        list(dict.fromkeys([*first.details, *second.details])),
        list(dict.fromkeys([*first.criteria, *second.criteria])),
        [*first.rulings, *second.rulings],
    )


def _noted(finding: Detail, what: str) -> Detail:
    return replace(finding, note=f"The reviewer's test for this {what}.")

"""What running the tests has shown about a change, and what was said about each finding."""

from typing import Literal

import msgspec

FindingKind = Literal[
    "behaviour",  # an old test fails on the new code
    "no_test",  # no test fails without the change
    "unnoticed",  # a changed function can be emptied, and no test fails
    "audit",  # the test audit objects, and execution could not clear it
    "dispute",  # the builder holds a reviewer's test to be contrary to the spec
    "review",  # the reviewer has a serious finding but no failing test, or has passed a criterion over
]


class ProofFinding(msgspec.Struct, frozen=True):
    """A precise question about a change."""

    kind: FindingKind
    subject: str  # the test, the function or the file
    path: str
    message: str
    key: str  # the same for the same finding, whatever else the base or the branch has changed


class Proof(msgspec.Struct, frozen=True):
    """The result of the checks by execution, on one change."""

    findings: list[ProofFinding] = []
    old_tests: int | None = None  # how many of the base's tests ran on the new code
    fail_without: list[str] = []  # the change's tests, or test files, that fail on the old code
    noticed: list[str] = []  # the changed functions whose emptying fails a test
    cleared: list[str] = []  # the keys of the audit's findings that execution showed to weaken nothing
    not_checked: list[str] = []  # for people: what, and why
    seconds: float = 0


class Reply(msgspec.Struct):
    """What has been said about one finding, since it was put to the builder."""

    answer: str | None = None  # the builder's
    accepted_by: Literal["reviewer", "person"] | None = None
    ruling: str | None = None  # the reviewer's reason, for or against
    for_person: bool = False  # nobody else can accept it any more


class ProofRecord(msgspec.Struct):
    """A feature's last proof, and the questions that it raised."""

    result: Proof | None = None  # None while `verify` is off
    questions: list[ProofFinding] = []  # the result's findings, with the audit's, the review's and the disputes
    replies: dict[str, Reply] = {}  # by key
    change: str | None = None  # the key of the change that the result is of
    terms: str = ""  # the settings that it was reached under
    asking: list[str] = []  # the keys that the builder's next call answers, in the order of their numbers
    rounds: int = 0  # calls in a row that put questions to it

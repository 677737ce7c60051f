"""What the state file holds on one feature: the feature itself, and its work."""

from datetime import datetime
from itertools import takewhile
from typing import Literal

import msgspec
from msgspec import field

from feature_loop.status import CAUSES, Cause, Phase, Status, WaitingFor, usual_cause
from feature_loop.store.process import Process
from feature_loop.store.proof import ProofRecord

# These open a person's words, for the agent.
REJECTION_LEAD = "They reviewed the work, and ask for this change:\n\n"
ANSWER_LEAD = "The last call asked:\n\n"
NOTE_LEAD = "They add this note:\n\n"

_KEPT_REASONS = 5
_KEPT_GATE_RESULTS = 30
_KEPT_WORDS = 30
_FORGES_MOVE: tuple[Cause, ...] = ("approval", "forge_rule", "checks", "behind", "queue", "red_base")


class GateResult(msgspec.Struct, frozen=True):
    name: str
    passed: bool
    seconds: float
    commit: str
    place: Literal["worktree", "clean checkout"]
    tests: int | None = None  # how many ran, where the gate says
    passed_at: str | None = None  # it was not run, since its `paths` are as in this commit, on which it passed

    @property
    def ran_at(self) -> str:
        return self.passed_at or self.commit


class Question(msgspec.Struct, frozen=True):
    """What a person has to deal with before the feature goes on."""

    kind: Literal["answer", "analysis", "audit", "held_back"]
    text: str
    findings: list[str] = []  # the keys of the findings, or the held-back paths, that an approval accepts


class OpenMerge(msgspec.Struct):
    """A merge of the upstream into the branch, whose conflicts are being resolved."""

    ours: str
    theirs: str
    paths: list[str]  # the agent's to resolve
    generated: list[str] = []  # ralph's to make again
    change: str | None = None  # the key of the feature's change before it, if a verdict hangs on that
    warned: bool = False  # the agent has had its chance to restore what its resolution dropped
    left_to_person: bool = False


class Approval(msgspec.Struct, frozen=True):
    """What a person approved: any commit with this change and this spec."""

    change: str  # a key
    spec: str  # a digest of its wording


class LastLook(msgspec.Struct):
    """The commit that a person last approved or sent back, against which the next is shown to them."""

    commit: str
    fork: str  # its fork point
    approved: bool
    spec: str  # a digest of its wording
    by_hand: int = 0  # how many commits people had put on the branch
    since: list[str] = []  # why the agent has changed the code, for people

    def note(self, reason: str) -> None:
        self.since = list(dict.fromkeys([*self.since, reason]))[-_KEPT_REASONS:]


class SpecVersion(msgspec.Struct, frozen=True):
    """One version of the user's spec."""

    wording: str  # a digest
    blob: str | None


class Conversation(msgspec.Struct):
    """The builder's conversation, which a later call may resume."""

    id: str
    agent: str
    sandbox: str = ""  # its kind
    cut_short: bool = False  # its last call was, by a limit or a stop
    in_sandbox: bool = False  # it is in the agent's own history, and is still to be taken out


class AuditRecord(msgspec.Struct):
    """What the last test audit found, and what people have accepted."""

    report: list[str] = []  # for people
    warned: bool = False  # the agent has had its chance to undo the findings
    accepted: list[str] = []  # keys
    unaccepted: int = 0  # how many findings stand
    notes: int = 0


class CriterionVerdict(msgspec.Struct, frozen=True):
    """What a review made of one acceptance criterion."""

    text: str
    state: Literal["met", "unmet", "unchecked"]  # unchecked: the reviewer passed it over
    evidence: str = ""  # what the reviewer ran, and saw


class KeptTest(msgspec.Struct):
    """A reviewer's test that ralph saw fail, and that stays with the feature."""

    path: str
    content: str
    finding: str
    failed_on: str  # a commit
    dispute: str | None = None  # why the builder holds it to be contrary to the spec
    set_aside: bool = False  # it is off the branch: a person is to decide on the dispute, or has dropped it

    @property
    def key(self) -> str:
        """The key of a dispute over it."""
        return f"dispute:{self.path}"


class ReviewRecord(msgspec.Struct):
    """What the last review found, and what it judged."""

    rounds: int = 0  # in a row that were not clean
    blocking: list[str] = []
    passed_code: str | None = None  # a key, to compare with the work's `verified_key`
    passed_commit: str | None = None
    passed_change: str | None = None  # the key of the feature's own change
    passed_criteria: list[str] | None = None  # the acceptance criteria that it passed against
    passed_spec: str | None = None  # a digest of the wording of the user's spec
    findings: list[str] = []
    lesser: list[str] = []  # those of the findings that block nothing
    tests: list[KeptTest] = []
    tests_passed_key: str | None = None  # of the code on which they last passed
    criteria: list[str] = []  # the verdicts, as lines for people
    verdicts: list[CriterionVerdict] = []


class Breaker(msgspec.Struct):
    """What the circuit breaker remembers. The counts are of calls in a row."""

    stagnant: int = 0
    declines: int = 0
    test_only: int = 0
    false_claims: int = 0
    same_error: int = 0
    error: str | None = None
    output_size: int = 0


class PullRecord(msgspec.Struct):
    """A feature's pull request on GitHub."""

    number: int
    title: str = ""
    heads: list[str] = []  # the proposed commit, then each clean merge of the base onto it: one approval covers all
    base: str | None = None  # in a stack: the branch that it aims at until its parents have landed
    offered: Approval | None = None  # in a stack: what a review of its head agrees to
    alike: list[str] = []  # earlier heads that offered just that
    pushed_at: float = 0  # epoch seconds
    handled: list[str] = []  # the change requests, and the commits with red checks, that the agent has had
    unanswered: list[str] = []  # what the next push will answer, in words
    excused: list[str] = []  # the checks that were red on its head while they were red on the base too
    told: str | None = None  # the last wait that went to the journal
    fresh: bool = False  # it should be polled now
    holding: bool = False  # it keeps the head of ralph's queue while GitHub works
    enqueued: bool = False  # in GitHub's own merge queue
    shared: bool = False  # someone else may have pushed to it
    closed: bool = False  # and the user has been told

    @property
    def head(self) -> str | None:
        return self.heads[-1] if self.heads else None

    def note_proposal(self, commit: str, title: str, moment: float) -> None:
        """Record that the feature's own commit was pushed."""
        if commit != self.head:
            self.heads = [commit]
            self.pushed_at = moment
            self.enqueued = False
            self.excused = []
        self.title = title
        self.unanswered = []

    def note_update(self, commit: str, moment: float) -> None:
        """Record that a clean merge of the base was pushed on top."""
        self.heads.append(commit)
        self.pushed_at = moment
        self.excused = []

    def note_feedback(self, keys: list[str], description: str) -> None:
        """Record that these reviews or red commits go to the agent, so that each goes only once."""
        self.handled += keys
        self.unanswered.append(description)
        self.holding = False


class MergedPull(msgspec.Struct, frozen=True):
    """A merged pull request. It stands in for the trailer, which a merge made on the forge lacks."""

    commit: str  # on the base
    head: str


class Work(msgspec.Struct, kw_only=True):
    """One attempt at a feature: its branch, how far that has got, and the evidence on it.

    While the feature runs, its process owns this, in memory. At other times `lifecycle` changes it.
    """

    phase: Phase = "interview"
    failures: int = 0  # in a row
    branch: str | None = None
    worktree: str | None = None

    # The keys below are private. First, progress:
    tasks_done: int = 0
    tasks_total: int = 0
    planned: list[str] = []  # task titles as first planned, to notice one that disappears
    plan_basis: str | None = None  # a digest of the spec and the analysis that the plan came from
    summary: str | None = None  # the agent's last word on its work
    conversation: Conversation | None = None
    asked_to_wrap_up: bool = False
    folder_seen: str | None = None  # the feature's folder on the base, as last taken in
    spec_seen: SpecVersion | None = None  # the user's spec that the work answers
    built_on: dict[str, str] = {}  # in a stack: the commit of each unlanded ancestor that the branch has caught up with
    held_at: str | None = None  # the base and the parents that could not be built on
    foreign_tip: str | None = None  # of a branch that ralph did not make, when the user was told of it

    # What the agent must deal with next:
    request: str | None = None  # what a person asked of it
    must_change: bool = False  # the request is a rejection, which no reply in words can meet
    feedback: str | None = None  # why the last attempt fell short
    needs_fix: bool = False  # it must be called with `feedback`, though the gates may pass
    sent_back: bool = False  # from landing, and the upstream is yet to be merged in
    turn: list[str] = []  # the files whose conflicts it was sent back to resolve; others that touch them wait
    open_merge: OpenMerge | None = None
    base_news: str | None = None  # what the last merge of the upstream brought in

    # Trouble:
    breaker: Breaker = field(default_factory=Breaker)
    repairs: int = 0  # times in a row that it was sent back from landing for a failure
    returns: int = 0  # times that it was sent back for any reason
    losses: int = 0  # of its sandbox, since a call's work was last saved
    stood_at: str | None = None  # its commit and its count of calls, when it was last handed on
    standstills: int = 0  # times in a row that it was handed on just so
    red_base: str | None = None  # the base commit that it waits to see replaced

    # Evidence:
    gates: list[GateResult] = []
    gates_passed_key: str | None = field(default=None, name="green")  # of the code that last passed the gates
    tests_run: dict[str, int] = {}  # by gate, on that code
    gates_left: list[str] = []  # the landing gates that were not run on that code
    gate_passes: dict[str, GateResult] = {}  # of its gates with `paths`, by key; they do not count for landing
    audit: AuditRecord = field(default_factory=AuditRecord)
    proof: ProofRecord = field(default_factory=ProofRecord)
    review: ReviewRecord = field(default_factory=ReviewRecord)
    verified_key: str | None = field(default=None, name="examined")  # of the code that passed every check

    # People:
    question: Question | None = None
    said: list[str] = []  # their answers, notes and change requests, for the reviewer
    approved_analysis: str | None = None  # a blob of analysis.md
    allowed_paths: list[str] = []  # held back, until a person let them land
    proposed: str | None = None  # a commit
    approved: str | None = None  # a commit
    approval: Approval | None = None
    last_look: LastLook | None = None

    def clear_strikes(self) -> None:
        """Forget the trouble that counts toward a pause."""
        self.failures = self.repairs = self.returns = self.losses = self.standstills = self.review.rounds = 0
        self.breaker = Breaker()

    @property
    def has_verdicts(self) -> bool:
        """Whether an approval, a review or a proof hangs on the key of its change."""
        return bool(self.approval or self.review.passed_change or self.proof.change)

    def carry_verdicts(self, old: str, new: str) -> None:
        """Pass the verdicts on a change on to what a merge has made of it, with nobody's edits."""
        if self.approval and self.approval.change == old:
            self.approval = Approval(new, self.approval.spec)
        if self.review.passed_change == old:
            self.review.passed_change = new
        if self.proof.change == old:
            self.proof.change = new

    def hear(self, words: str) -> None:
        """Take a person's answer or change request, which closes the question. A disputed test is in force again."""
        self.add_request(words)
        self.said = [*self.said, words][-_KEPT_WORDS:]
        for test in self.review.tests:
            if self.question and test.key in self.question.findings:
                test.dispute, test.set_aside, self.review.tests_passed_key = None, False, None
        self.question = None

    def take_note(self, words: str) -> None:
        """Take a person's note, which closes no question and need not change anything."""
        self.add_request(words)
        self.said = [*self.said, words][-_KEPT_WORDS:]
        if self.last_look:
            self.last_look.note("The agent has had a note of yours.")

    def add_request(self, text: str) -> None:
        """Add a person's words to those that the next call gets."""
        if self.request:
            self.request = f"{self.request}\n\n{text}"
        else:
            self.request, self.must_change = text, False

    def add_gate_results(self, results: list[GateResult]) -> None:
        self.gates = [*self.gates, *results][-_KEPT_GATE_RESULTS:]

    @property
    def red_gates(self) -> list[str]:
        """The gates that failed when they last ran for it."""
        latest = {result.name: result.passed for result in self.gates}
        return [name for name, passed in latest.items() if not passed]

    @property
    def gates_to_come(self) -> list[str]:
        """The landing gates that were left out in its worktree, and that no trial has reached since."""
        trials = takewhile(lambda result: result.place == "clean checkout", reversed(self.gates))
        reached = {result.name for result in trials}
        return [name for name in self.gates_left if name not in reached]


class FeatureRecord(msgspec.Struct):
    """A feature's status and spend, which outlast any one branch. Only `lifecycle` changes the status."""

    status: Status = "pending"
    waiting_for: WaitingFor | None = None
    reason: str | None = None  # for people
    pr_url: str | None = None
    iterations: int = 0
    cost_usd: float | None = None
    pid: int | None = None
    started_at: datetime | None = None
    updated_at: datetime | None = None

    # The keys below are private.
    cause: Cause | None = None  # why it is parked
    wake_at: float | None = None  # when its wait ends by itself, in epoch seconds
    out_of_money: bool = False  # how a record with no cause says `budget_spent`
    process: Process | None = None
    lander: Process | None = None  # set while that process moves the base to this feature
    calls: int = 0  # like `iterations`, but never cleared
    recent_calls: list[float] = []  # when those of the last hour began
    charged_usd: float = 0  # the cost, plus the caps of calls whose cost is unknown
    input_tokens: int = 0
    output_tokens: int = 0
    presumed_tokens: int = 0  # charged for calls that reported none
    calls_by_agent: dict[str, int] = {}  # by its label
    unpriced_calls: int = 0  # that did work, by agents that report no cost
    pull: PullRecord | None = None
    merged: MergedPull | None = None
    notes: list[str] = []  # a person's, that no call has had yet
    work: Work = field(default_factory=Work)  # in the file, its keys stand beside the others

    def __post_init__(self) -> None:
        """Work out the cause, where an earlier ralph stored none or a person has edited the status."""
        if self.cause and CAUSES[self.cause] == (self.status, self.waiting_for):
            return
        if self.status == "paused" and self.out_of_money:
            self.cause = "budget_spent"
        elif self.waiting_for == "checks" and self.wake_at:
            self.cause = "forge_down"
        else:
            self.cause = usual_cause(self.status, self.waiting_for)

    @property
    def awaits_forge(self) -> bool:
        """Whether its PR holds the proposed commit, and the next move is the poller's."""
        proposed = self.pull is not None and self.work.proposed in self.pull.heads
        return proposed and self.work.phase == "merge" and self.cause in _FORGES_MOVE

    @property
    def alive(self) -> bool:
        return self.process is not None and self.process.find() is not None

    @property
    def being_landed(self) -> bool:
        return self.lander is not None and self.lander.find() is not None

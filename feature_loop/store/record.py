"""What the state file holds on one feature."""

from datetime import datetime
from typing import Literal, get_args

import msgspec
from msgspec import field

from feature_loop.events import now
from feature_loop.store.process import Process

Phase = Literal["interview", "analysis", "plan", "branch", "implement", "pr", "merge", "wrapup"]
PHASES: tuple[Phase, ...] = get_args(Phase)
PREPARING: tuple[Phase, ...] = ("interview", "analysis")  # where the questions come up
Status = Literal["pending", "running", "waiting", "needs_input", "paused", "max_iterations", "stopped", "complete"]
WaitingFor = Literal[
    "answer", "analysis", "audit", "approval", "checks", "queue", "dependency", "usage_limit", "checkout", "red_base"
]
FAILED: tuple[Status, ...] = ("paused", "max_iterations")
_KEPT_GATE_RESULTS = 30
MAX_REPAIRS = 3
STOPPED = "It was stopped. The work is kept."
IN_QUEUE = "It is approved, and in the merge queue."


class GateResult(msgspec.Struct, frozen=True):
    name: str
    passed: bool
    seconds: float
    commit: str
    place: Literal["worktree", "clean checkout"]
    tests: int | None = None  # how many ran, where the gate says


class Question(msgspec.Struct, frozen=True):
    """What a person has to deal with before the feature goes on."""

    kind: Literal["answer", "analysis", "audit"]
    text: str
    findings: list[str] = []  # the keys of the audit findings that an approval accepts


class OpenMerge(msgspec.Struct, frozen=True):
    """A merge of the base into the branch, whose conflicts the agent is resolving."""

    ours: str
    theirs: str
    paths: list[str]


class AuditRecord(msgspec.Struct):
    report: list[str] = []
    warned: bool = False  # the agent has had its chance to undo the findings
    accepted: list[str] = []


class ReviewRecord(msgspec.Struct):
    rounds: int = 0  # in a row that were not clean
    blocking: list[str] = []
    passed_code: str | None = None
    passed_criteria: list[str] | None = None  # the acceptance criteria that it passed against
    findings: list[str] = []
    criteria: list[str] = []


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
    pushed_at: float = 0  # epoch seconds
    handled: list[str] = []  # the change requests, and the commits with red checks, that the agent has had
    unanswered: list[str] = []  # what the next push will answer, in words
    excused: list[str] = []  # the checks that were red on its head while they were red on the base too
    told: str | None = None  # the last wait that went to the journal
    fresh: bool = False  # it should be polled now
    holding: bool = False  # it keeps the head of ralph's queue while GitHub works
    enqueued: bool = False  # in GitHub's own merge queue
    closed: bool = False  # and the user has been told

    @property
    def head(self) -> str | None:
        return self.heads[-1] if self.heads else None

    def note_proposal(self, commit: str, title: str, moment: float) -> None:
        if commit != self.head:
            self.heads, self.pushed_at, self.enqueued, self.excused = [commit], moment, False, []
        self.title, self.unanswered = title, []

    def note_update(self, commit: str, moment: float) -> None:
        self.heads, self.pushed_at, self.excused = [*self.heads, commit], moment, []

    def handle(self, keys: list[str], what: str) -> None:
        self.handled, self.unanswered = [*self.handled, *keys], [*self.unanswered, what]
        self.holding = False


class MergedPull(msgspec.Struct, frozen=True):
    """It stands in for the trailer, which a merge made on the forge lacks."""

    commit: str  # on the base
    head: str


class FeatureRecord(msgspec.Struct):
    status: Status = "pending"
    waiting_for: WaitingFor | None = None
    reason: str | None = None
    pr_url: str | None = None
    phase: Phase = "interview"
    iterations: int = 0
    failures: int = 0
    cost_usd: float | None = None
    branch: str | None = None
    worktree: str | None = None
    pid: int | None = None
    started_at: datetime | None = None
    updated_at: datetime | None = None

    # The keys below are private.
    process: Process | None = None
    calls: int = 0  # like `iterations`, but never cleared
    recent_calls: list[float] = []  # when those of the last hour began
    charged_usd: float = 0  # the cost, plus the caps of calls whose cost is unknown
    out_of_money: bool = False
    breaker: Breaker = field(default_factory=Breaker)
    input_tokens: int = 0
    output_tokens: int = 0
    tasks_done: int = 0
    tasks_total: int = 0
    planned: list[str] = []  # task titles as first planned, to notice one that disappears
    feedback: str | None = None  # why the last attempt fell short, for the next prompt
    question: Question | None = None
    request: str | None = None  # what a person asked of the agent
    must_change: bool = False  # the request is a rejection, which no reply in words can meet
    folder_seen: str | None = None  # the feature's folder on the base, as last taken in
    wake_at: float | None = None  # epoch seconds
    repairs: int = 0  # times that it was sent back from landing
    losses: int = 0  # of its sandbox, since a call's work was last saved
    sent_back: bool = False  # from landing, and the base is yet to be merged in
    needs_fix: bool = False  # the agent must be called with `feedback`, though the gates may pass
    open_merge: OpenMerge | None = None
    base_news: str | None = None  # what the last merge of the base brought in
    red_base: str | None = None  # the base commit that it waits to see replaced
    approved_analysis: str | None = None  # a blob of analysis.md
    asked_to_wrap_up: bool = False
    proposed: str | None = None
    approved: str | None = None
    summary: str | None = None  # the agent's last word on its work
    green: str | None = None  # the code that last passed the gates in the worktree
    tests_run: dict[str, int] = {}  # by gate, on that code
    examined: str | None = None  # the code that last passed the gates, the audit and the review
    gates: list[GateResult] = []
    audit: AuditRecord = field(default_factory=AuditRecord)
    review: ReviewRecord = field(default_factory=ReviewRecord)
    pull: PullRecord | None = None
    merged: MergedPull | None = None
    lander: Process | None = None  # set while that process moves the base to this feature

    def settle(self, status: Status, waiting_for: WaitingFor | None = None, reason: str | None = None) -> None:
        self.status, self.waiting_for, self.reason, self.updated_at = status, waiting_for, reason, now()
        self.wake_at, self.out_of_money, self.lander = None, False, None
        if status != "running":
            self.pid = self.process = None

    def forget_the_work(self) -> None:
        """What was found out about a branch that is gone says nothing about a new one. The spend stays."""
        self.phase, self.planned, self.gates, self.tasks_done, self.tasks_total = "interview", [], [], 0, 0
        self.question = self.feedback = self.summary = self.green = None
        self.approved_analysis = self.proposed = self.approved = None
        self.open_merge = self.base_news = self.examined = None
        self.sent_back = self.needs_fix = self.asked_to_wrap_up = False
        self.audit, self.review, self.breaker = AuditRecord(), ReviewRecord(), Breaker()

    def clear_strikes(self) -> None:
        self.failures = self.repairs = self.losses = self.review.rounds = 0
        self.breaker = Breaker()

    def add_request(self, text: str) -> None:
        self.must_change = self.must_change and self.request is not None
        self.request = f"{self.request}\n\n{text}" if self.request else text

    def request_change(self, text: str) -> None:
        self.add_request(text)
        self.must_change, self.approved, self.question = True, None, None
        self.clear_strikes()

    def send_back(self, feedback: str | None) -> None:
        """From landing. Without feedback, the cause is a conflict."""
        self.sent_back, self.repairs = True, self.repairs + 1
        self.needs_fix, self.feedback = feedback is not None, feedback

    def add_gate_results(self, results: list[GateResult]) -> None:
        self.gates = [*self.gates, *results][-_KEPT_GATE_RESULTS:]

    @property
    def awaits_forge(self) -> bool:
        """Its PR holds the proposed commit, and the next move is the poller's."""
        waiting = self.waiting_for in ("approval", "queue", "red_base") or (
            self.waiting_for == "checks" and not self.wake_at
        )
        return waiting and self.phase == "merge" and self.pull is not None and self.proposed in self.pull.heads

    @property
    def alive(self) -> bool:
        return self.process is not None and self.process.find() is not None

    @property
    def being_landed(self) -> bool:
        return self.lander is not None and self.lander.find() is not None

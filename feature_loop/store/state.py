"""The shape of feature-loop-state.json: what git cannot know about a run."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, Protocol

import msgspec
from msgspec import field

from feature_loop.status import FAILED
from feature_loop.store.process import Process
from feature_loop.store.record import FeatureRecord, GateResult, MergedPull
from feature_loop.text import dollars

SCHEMA_VERSION = 1


class OrchestratorRecord(msgspec.Struct):
    """Where the last `ralph orchestrator` stands."""

    status: Literal["idle", "running", "complete", "stopped"] = "idle"
    started_at: datetime | None = None
    max_parallel: int | None = None
    pid: int | None = None


class QueueEntry(msgspec.Struct, frozen=True):
    """A feature's approved commit, waiting in the merge queue."""

    feature: str
    commit: str
    title: str


class Runner(msgspec.Struct, frozen=True):
    """A live `ralph orchestrator` or `ralph feature`."""

    process: Process
    features: list[str] | None  # None is the whole backlog
    single: bool = False  # a `ralph feature`, whose feature an orchestrator leaves to it

    def has(self, feature: str) -> bool:
        """Whether the feature is this run's to build."""
        return self.features is None or feature in self.features


class Hold(msgspec.Struct, frozen=True):
    """A pause in agent calls, such as for a rate limit."""

    until: float  # epoch seconds
    reason: str
    overload: bool = False  # and not a usage limit


class Access(msgspec.Struct):
    """One agent's standing with its provider."""

    hold: Hold | None = None
    faults: int = 0  # in a row
    refusal: str | None = None  # why this run does without it


@dataclass(frozen=True)
class Charge:
    """What the budgets were charged for a call that did not say what it used."""

    usd: float = 0
    tokens: int = 0

    def __bool__(self) -> bool:
        return bool(self.usd or self.tokens)

    def __str__(self) -> str:
        amounts = {dollars(self.usd): self.usd, f"{self.tokens:,} tokens": self.tokens}
        return " and ".join(words for words, amount in amounts.items() if amount)


class Spend(Protocol):
    """What a feature or a loop has spent."""

    calls: int
    recent_calls: list[float]
    cost_usd: float | None
    charged_usd: float
    input_tokens: int
    output_tokens: int
    presumed_tokens: int
    calls_by_agent: dict[str, int]
    unpriced_calls: int


class Ledger(msgspec.Struct):
    """A run's money, and its standing with the provider. It lasts across restarts until its features are complete."""

    features: list[str] = []
    budget_usd: float | None = None
    spent_usd: float = 0
    reserved: dict[str, float] = {}  # the cap of each call under way, by feature
    budget_tokens: int | None = None
    spent_tokens: int = 0
    reserved_tokens: dict[str, int] = {}
    agents: dict[str, Access] = {}  # of those that have met a fault, by key
    hold: Hold | None = None  # if every agent has one, the first to end
    faults: int = 0  # of that agent's provider, in a row
    refusal: str | None = None  # bad credentials or billing: every run stops
    trouble: str | None = None  # what else has stopped every run, such as a full disk
    false_starts: dict[str, int] = {}  # calls that failed before the agent said a word, by feature, since one worked

    @property
    def stops_runs(self) -> bool:
        """Whether no more may be started until a person has mended something, and begun a new run."""
        return bool(self.refusal or self.trouble)

    @property
    def out_of_tokens(self) -> bool:
        return self.budget_tokens is not None and self.spent_tokens >= self.budget_tokens

    def line_up(self, agents: Sequence[str]) -> None:
        """Begin a run with these agents, the first one first. Their limits stand, and their refusals are forgotten."""
        if self.hold and not self.agents:  # from a ralph that had one agent
            self.agents[agents[0]] = Access(self.hold, self.faults)
        for access in self.agents.values():
            access.refusal = None
        self.sum_up(agents)

    def sum_up(self, agents: Sequence[str]) -> None:
        """Work out `hold` and `faults` from the standing of these agents."""
        standings = [self.agents.get(key, Access()) for key in agents]
        usable = [access for access in standings if not access.refusal]
        soonest = min(usable, key=lambda access: access.hold.until if access.hold else 0, default=Access())
        self.hold, self.faults = soonest.hold, soonest.faults

    def lift_holds(self) -> None:
        self.hold = None
        for access in self.agents.values():
            access.hold = None

    def charge(self, spend: Spend, amount: float) -> None:
        spend.charged_usd = round(spend.charged_usd + amount, 6)
        self.spent_usd = round(self.spent_usd + amount, 6)

    def forfeit(self, name: str, spend: Spend) -> Charge:
        """Charge what is still reserved for a call, since nobody knows what it used, and return that."""
        lost = Charge(self.reserved.pop(name, 0), self.reserved_tokens.pop(name, 0))
        self.charge(spend, lost.usd)
        spend.presumed_tokens += lost.tokens
        self.spent_tokens += lost.tokens
        return lost


class State(msgspec.Struct):
    """The whole of the state file."""

    schema_version: int = SCHEMA_VERSION
    orchestrator: OrchestratorRecord = field(default_factory=OrchestratorRecord)
    features: dict[str, FeatureRecord] = {}
    completed: list[str] = []
    failed: list[str] = []

    # The keys below are private.
    revision: int = 0  # rises with each write, so that an older copy of the file is known for one
    base: str | None = None
    ledger: Ledger = field(default_factory=Ledger)
    runners: list[Runner] = []
    queue: list[QueueEntry] = []
    passes: dict[str, dict[str, int]] = {}  # code that passed in a clean checkout, oldest first, with its test counts
    gate_passes: dict[str, GateResult] = {}  # likewise for each gate that has `paths`, by its own key
    gate_seconds: dict[str, float] = {}  # how long each gate last took there

    def record(self, feature: str) -> FeatureRecord:
        """Return the feature's record, adding one if it has none."""
        if feature not in self.features:
            self.features[feature] = FeatureRecord()
        return self.features[feature]

    @property
    def merged(self) -> dict[str, MergedPull]:
        """The merged PRs, by feature."""
        return {name: record.merged for name, record in self.features.items() if record.merged}

    def dequeue(self, feature: str) -> None:
        self.queue = [entry for entry in self.queue if entry.feature != feature]

    def enqueue(self, entry: QueueEntry) -> None:
        """Put an entry last in the queue, and drop its feature's older one. The same entry keeps its place."""
        if entry not in self.queue:
            self.dequeue(entry.feature)
            self.queue.append(entry)

    def drop_stray_entries(self) -> None:
        """Keep in the queue only what waits to land, whatever an earlier ralph or a person's edit has left there."""
        for entry in self.queue:
            record = self.features.get(entry.feature)
            if not (record and record.status == "waiting" and record.work.proposed == entry.commit):
                self.dequeue(entry.feature)

    def forfeit(self, feature: str) -> Charge:
        """Charge for a call that died with the feature's process."""
        return self.ledger.forfeit(feature, self.record(feature))

    def forfeit_lost_calls(self) -> None:
        """Forfeit the reservations of dead processes, on which the others would wait for ever."""
        for name in [*self.ledger.reserved, *self.ledger.reserved_tokens]:
            if not self.record(name).alive:
                self.forfeit(name)

    def open_run(
        self, features: Collection[str], budget_usd: float | None, afresh: bool, budget_tokens: int | None = None
    ) -> None:
        """Add features to the ledger, which starts from nothing if asked to, or once its features are complete."""
        ledger = self.ledger
        self.forfeit_lost_calls()
        if afresh or set(ledger.features) <= set(self.completed):
            ledger.features = []
            ledger.budget_usd = ledger.budget_tokens = None
            ledger.spent_usd = ledger.spent_tokens = 0
        ledger.features = list(dict.fromkeys([*ledger.features, *features]))
        ledger.budget_usd = budget_usd or ledger.budget_usd
        ledger.budget_tokens = budget_tokens or ledger.budget_tokens
        ledger.refusal = ledger.trouble = None
        ledger.false_starts = {}

    def runner_for(self, feature: str) -> Runner | None:
        """Return the first run that has this feature, if any does."""
        return next((runner for runner in self.runners if runner.has(feature)), None)

    def forget_dead_runners(self) -> None:
        """Drop the runs whose processes have died."""
        self.runners = [runner for runner in self.runners if runner.process.find()]
        pids = [runner.process.pid for runner in self.runners]
        if self.orchestrator.status == "running" and self.orchestrator.pid not in pids:
            self.orchestrator.status = "stopped"
            self.orchestrator.pid = None

    def list_outcomes(self) -> None:
        """Bring `completed` and `failed` in line with the records. `completed` outlasts a feature's record."""
        finished = [name for name, record in self.features.items() if record.status == "complete"]
        unfinished = self.features.keys() - finished
        kept = [name for name in self.completed if name not in unfinished]
        self.completed = list(dict.fromkeys(kept + finished))
        self.failed = [name for name, record in self.features.items() if record.status in FAILED]

"""The shape of feature-loop-state.json: what git cannot know about a run."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal

import msgspec
from msgspec import field

from feature_loop.store.process import Process
from feature_loop.store.record import FAILED, IN_QUEUE, FeatureRecord, MergedPull

SCHEMA_VERSION = 1


class OrchestratorRecord(msgspec.Struct):
    status: Literal["idle", "running", "complete", "stopped"] = "idle"
    started_at: datetime | None = None
    max_parallel: int | None = None
    pid: int | None = None


class QueueEntry(msgspec.Struct, frozen=True):
    feature: str
    commit: str
    title: str


class Runner(msgspec.Struct, frozen=True):
    """A live `ralph orchestrator` or `ralph feature`."""

    process: Process
    features: list[str] | None  # None is the whole backlog
    single: bool = False  # a `ralph feature`, whose feature an orchestrator leaves to it


class Hold(msgspec.Struct, frozen=True):
    until: float  # epoch seconds
    reason: str


class Ledger(msgspec.Struct):
    """A run's money, and its standing with the provider. It lasts across restarts until its features are complete."""

    features: list[str] = []
    budget_usd: float | None = None
    spent_usd: float = 0
    reserved: dict[str, float] = {}  # the cap of each call under way, by feature
    hold: Hold | None = None  # no loop calls the agent before this is over
    faults: int = 0  # of the provider's, in a row
    refusal: str | None = None  # bad credentials or billing: every run stops


class State(msgspec.Struct):
    schema_version: int = SCHEMA_VERSION
    orchestrator: OrchestratorRecord = field(default_factory=OrchestratorRecord)
    features: dict[str, FeatureRecord] = {}
    completed: list[str] = []
    failed: list[str] = []

    # The keys below are private.
    base: str | None = None
    ledger: Ledger = field(default_factory=Ledger)
    runners: list[Runner] = []
    queue: list[QueueEntry] = []
    passes: dict[str, dict[str, int]] = {}  # code that passed in a clean checkout, oldest first, with its test counts

    def record(self, feature: str) -> FeatureRecord:
        return self.features.setdefault(feature, FeatureRecord())

    @property
    def merged(self) -> dict[str, MergedPull]:
        return {name: record.merged for name, record in self.features.items() if record.merged}

    def dequeue(self, feature: str) -> None:
        self.queue = [entry for entry in self.queue if entry.feature != feature]

    def enqueue(self, entry: QueueEntry) -> None:
        if entry not in self.queue:
            self.dequeue(entry.feature)
            self.queue.append(entry)

    def charge(self, feature: str, amount: float) -> None:
        record = self.record(feature)
        record.charged_usd = round(record.charged_usd + amount, 6)
        self.ledger.spent_usd = round(self.ledger.spent_usd + amount, 6)

    def forfeit(self, feature: str) -> float:
        """Charge the cap of a call that died with its loop, since nobody knows what it cost."""
        cap = self.ledger.reserved.pop(feature, 0)
        self.charge(feature, cap)
        return cap

    def forfeit_lost_calls(self) -> None:
        """Otherwise the others would wait for ever on the reservation of a loop that is not coming back."""
        for name in [name for name in self.ledger.reserved if not self.record(name).alive]:
            self.forfeit(name)

    def open_run(self, features: Collection[str], budget_usd: float | None, afresh: bool) -> None:
        ledger = self.ledger
        self.forfeit_lost_calls()
        if afresh or set(ledger.features) <= set(self.completed):
            ledger.features, ledger.budget_usd, ledger.spent_usd = [], None, 0
        ledger.features = list(dict.fromkeys([*ledger.features, *features]))
        ledger.budget_usd, ledger.refusal = budget_usd or ledger.budget_usd, None

    def runner_for(self, feature: str) -> Runner | None:
        return next((r for r in self.runners if r.features is None or feature in r.features), None)

    def forget_the_dead(self) -> None:
        """Make the file's word on processes true."""
        self.runners = [runner for runner in self.runners if runner.process.find()]
        if self.orchestrator.status == "running" and all(r.process.pid != self.orchestrator.pid for r in self.runners):
            self.orchestrator.status, self.orchestrator.pid = "stopped", None
        for name, record in self.features.items():
            if record.status == "running" and not record.alive:
                self.interrupt(name, "Its process ended unexpectedly. The work is kept.")

    def interrupt(self, feature: str, reason: str) -> None:
        """Nobody asked for it to stop, so a live run that has it goes on with it."""
        if any((r.features is None or feature in r.features) and r.process.find() for r in self.runners):
            self.record(feature).settle("pending")
        else:
            self.record(feature).settle("stopped", reason=reason)

    def carry_on(self, only: Collection[str] | None) -> None:
        """A new run gives another try to what was stopped, or held up by something that may since have changed.

        The provider's own limit still holds them back: that is in the ledger.
        """
        queued = {entry.feature for entry in self.queue}
        for name, record in self.features.items():
            outage = record.waiting_for == "checks" and record.wake_at is not None
            held = outage or record.waiting_for in ("checkout", "red_base", "queue", "usage_limit")
            if only is not None and name not in only:
                continue
            if held and name in queued:
                record.settle("waiting", "queue", IN_QUEUE)
            elif held or record.out_of_money or record.status in ("stopped", "max_iterations"):
                record.settle("pending")

    def list_outcomes(self) -> None:
        finished = [name for name, record in self.features.items() if record.status == "complete"]
        kept = [
            name for name in self.completed if name not in self.features or self.features[name].status == "complete"
        ]
        self.completed = list(dict.fromkeys(kept + finished))
        self.failed = [name for name, record in self.features.items() if record.status in FAILED]

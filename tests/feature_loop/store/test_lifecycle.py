"""The lifecycle, driven by people who decide on what they saw earlier, by crashes, by landings and by reverts."""

import ast
import pickle
import random
from collections import Counter

import pytest

from feature_loop.status import CAUSES
from feature_loop.store import lifecycle
from feature_loop.store.lifecycle import Halt, MovedOn
from feature_loop.store.process import Process
from feature_loop.store.record import FeatureRecord, Question, Work
from feature_loop.store.state import QueueEntry, State
from tests.support.files import CHECKOUT

NAMES = ("A", "B")
PARENT = {"B": "A"}  # B is stacked on A: it may be built and approved first, and lands after it
STOPS = ["answer", "analysis", "audit", "failure", "out_of_calls", "provider_limit", "forge_down", "stop_requested"]
HELD = "dependency"
DECISIONS = {
    "approve": lambda state, name, seen: approve(state, name, seen),
    "reject": lambda state, name, seen: lifecycle.reject(state, name, "Change it"),
    "answer": lambda state, name, seen: lifecycle.answer(state, name, "Blue"),
    "resume": lambda state, name, seen: lifecycle.resume(state, name, held=False),
    "stop": lambda state, name, seen: lifecycle.stop(state, name),
}


def copied(value):
    return pickle.loads(pickle.dumps(value))  # much quicker than `deepcopy`


def approve(state, name, seen):
    if seen.cause == "audit":
        lifecycle.accept_findings(state, name)
    elif seen.cause == "analysis":
        lifecycle.approve_analysis(state, name, "blob")
    else:
        lifecycle.approve(state, QueueEntry(name, seen.work.proposed, ""), on_forge=False)


class World:
    """Feature processes, one lander and a person. Each move is one transaction, and any may come between two others."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.state = State(features={name: FeatureRecord() for name in NAMES})
        self.alive = set()
        self.processes = {}  # by feature
        self.pids = iter(range(1, 10_000))
        self.seen = {name: FeatureRecord() for name in NAMES}  # by the person
        self.head = None  # the entry that the lander has read, which may be out of date
        self.landing = None  # its process, between the mark and the end
        self.base = {}  # the commit that landed, by feature
        self.held = set()  # the features that git has a revert of, and no redo
        self.redoing = set()  # those whose claim a redo holds, between its two transactions
        self.approved, self.refused = set(), set()  # commits
        self.done = Counter()

    def spawn(self):
        process = Process(next(self.pids), 0)
        self.alive.add(process)
        return process

    def transact(self, label, transition, *args):
        before = copied(self.state)
        try:
            transition(self.state, *args)
        except MovedOn:
            assert self.state == before, f"{label} was refused, and changed the state"
            self.done[f"refused {label}"] += 1
            return False
        self.done[label] += 1
        return True

    def start(self, name):
        if name not in self.processes and name not in self.redoing:  # it holds the claim
            process = self.spawn()
            if self.transact("start", lifecycle.start, name, process, name in self.base):
                self.processes[name] = process

    def work(self, name):
        if name not in self.processes:
            return
        self.alive.discard(self.processes.pop(name))
        record = self.state.record(name)
        record.calls, record.iterations, work = record.calls + 1, record.iterations + 1, record.work
        if name in self.base:
            assert self.transact("complete", lifecycle.complete, name)
            return
        stops = [*STOPS, HELD] if name in PARENT else STOPS
        cause = work.question.kind if work.question else self.random.choice([*stops, *["built"] * 12])
        if name in self.held:
            cause = "undone"
        if cause in ("answer", "analysis", "audit"):
            work.question = work.question or Question(cause, f"Question {next(self.pids)}")
        elif cause == "built":
            if work.request or work.sent_back or not work.proposed:
                work.proposed, work.request, work.sent_back = f"commit {next(self.pids)}", None, False
            work.phase = "merge"
            cause = "queue" if work.approved == work.proposed else "approval"
        assert self.transact("park", lifecycle.park, name, Halt(cause, "Because."), "")

    def crash(self, name):
        self.alive.discard(self.processes.pop(name, None))
        if self.random.random() < 0.3:
            self.transact("crashed", lifecycle.crashed, name, "It keeps dying.")

    def restart(self, _):
        self.alive.clear()
        self.processes, self.head, self.landing, self.redoing = {}, None, None, set()
        lifecycle.forget_the_dead(self.state)
        lifecycle.carry_on(self.state, None)

    def look(self, name):
        self.seen[name] = copied(self.state.record(name))

    def decide(self, name):
        if self.random.random() < 0.6:
            self.look(name)
        seen, action = self.seen[name], self.random.choice([*DECISIONS, "approve", "approve"])
        if helpful := sorted(lifecycle.allowed(seen) - {"reject", "stop"}):
            action = self.random.choice([action, *helpful])
        if action == "reject" and name in self.base and not self.landing:  # git says so
            return

        def decision(state):
            lifecycle.require_as_seen(state, name, seen)
            DECISIONS[action](state, name, seen)

        offered = action in lifecycle.allowed(self.state.record(name))
        if not self.transact(action, decision):
            return
        assert offered
        if action == "approve" and seen.cause == "approval":
            self.approved.add(seen.work.proposed)
        if action == "reject":
            assert name not in self.base
            self.refused.add(seen.work.proposed)

    def undo(self, name):
        """Take a landing off: by the command, which holds the claim and the landing lock, or by hand."""
        if name not in self.base or self.landing or any(PARENT.get(other) == name for other in self.base):
            return
        self.refused.add(self.base.pop(name))
        self.held.add(name)
        if name not in self.processes and self.random.random() < 0.6:
            lifecycle.forget_the_dead(self.state)
            assert self.transact("undo", lifecycle.undo, name, "It was taken off.")

    def redo(self, name):
        """The command's next step: set the feature aside, or start it over."""
        if name in self.processes or name in self.base:
            self.redoing.discard(name)
        elif name in self.redoing:
            calls = self.state.record(name).calls
            assert self.transact("redo", lifecycle.redo, name, "Afresh")
            record = self.state.record(name)
            assert (record.calls, record.iterations, record.work) == (calls, 0, Work(request="Afresh", said=["Afresh"]))
            self.redoing.remove(name)
            self.held.discard(name)
        elif name in self.held or self.landing or self.random.random() < 0.2:
            lifecycle.forget_the_dead(self.state)
            if self.transact("set aside", lifecycle.set_aside, name):
                self.approved.discard(self.state.record(name).work.proposed)
                self.redoing.add(name)

    def may_land(self, entry):
        """What the run tells the lander, from git."""
        parent = PARENT.get(entry.feature)
        return entry.feature not in self.held and (parent is None or parent in self.base)

    def land(self, _):
        """The lander's next step: read the queue, mark the entry, move the base, or record the end."""
        if not self.head:
            self.head = next(filter(self.may_land, self.state.queue), None)
        elif not self.may_land(self.head):  # the base has moved, so the queue is read again
            self.head = None
        elif self.head.feature in self.base:
            self.transact("landed", lifecycle.landed, self.head.feature)
            self.head = self.landing = None
        elif self.landing and self.random.random() < 0.8:
            self.base[self.head.feature] = self.head.commit
            self.done[f"landing of {self.head.feature}"] += 1
        elif self.landing:
            self.transact("abandon", lifecycle.abandon_landing, self.head.feature)
            self.head = self.landing = None
        elif self.random.random() < 0.3:
            self.transact("send back", self.send_back)
            self.head = None
        elif self.transact("begin landing", lifecycle.begin_landing, self.head, process := self.spawn()):
            self.landing = process
        else:
            self.head = None

    def send_back(self, state):
        lifecycle.require_queued(state, self.head)
        lifecycle.send_back(state, self.head.feature, "It conflicts.", None)

    def check(self):
        assert set(self.base.values()) <= self.approved - self.refused
        assert len({entry.feature for entry in self.state.queue}) == len(self.state.queue)
        for entry in self.state.queue:
            record = self.state.record(entry.feature)
            assert (record.status, record.work.approved) == ("waiting", entry.commit)
        for name, record in self.state.features.items():
            if record.status in ("pending", "running", "complete"):
                assert (record.cause, record.waiting_for, record.reason) == (None, None, None)
            else:
                assert CAUSES[record.cause] == (record.status, record.waiting_for) and record.reason
                assert lifecycle.allowed(record) or record.being_landed or name in self.held  # no dead end
            assert (record.process is not None) == (record.status == "running")
            assert name not in self.processes or record.process == self.processes[name]
            assert record.status != "complete" or name in self.base or name in self.held


def test_no_order_of_decisions_crashes_and_landings_lands_what_was_not_approved(monkeypatch):
    done = Counter()
    for seed in range(60):
        world = World(seed)
        monkeypatch.setattr(Process, "find", lambda process, world=world: process in world.alive or None)
        moves = [world.start, world.work, world.decide, world.land, world.look, world.crash, world.restart]
        moves += [world.undo, world.redo]
        for move in world.random.choices(moves, weights=[8, 10, 16, 14, 3, 1, 1, 1, 3], k=400):
            move(world.random.choice(NAMES))
            world.check()
        done += world.done

    # Or the moves above would have proved little.
    assert all(done[label] for label in [*DECISIONS, "complete", "crashed", "send back", "abandon", "undo", "redo"])
    assert all(done[f"landing of {name}"] for name in NAMES)
    assert all(done[f"refused {label}"] for label in [*DECISIONS, "start", "begin landing", "send back", "set aside"])


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        ({"status": "paused", "out_of_money": True}, "budget_spent"),
        ({"status": "paused"}, "failure"),
        ({"status": "waiting", "waiting_for": "checks", "wake_at": 1.0}, "forge_down"),
        ({"status": "waiting", "waiting_for": "checks"}, "checks"),
        ({"status": "needs_input", "waiting_for": "audit"}, "audit"),
        ({"status": "pending", "cause": "failure"}, None),
    ],
)
def test_a_record_with_no_cause_or_a_stale_one_gets_the_one_that_its_status_shows(stored, cause):
    assert FeatureRecord(**stored).cause == cause


def test_no_other_module_sets_what_a_feature_waits_for():
    setters = set()
    for file in [*CHECKOUT.glob("feature_loop/**/*.py"), *CHECKOUT.glob("orchestrator/**/*.py")]:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                on_record = "record" in ast.unparse(node.value)
                if node.attr in ("waiting_for", "lander") or (on_record and node.attr in ("status", "cause")):
                    setters.add(file.parent.name)

    assert setters == {"lifecycle"}


@pytest.mark.parametrize(
    ("cause", "status"), [("queue", "pending"), ("approval", "pending"), ("forge_down", "waiting")]
)
def test_a_note_that_comes_at_the_last_moment_keeps_a_feature_from_landing(cause, status):
    state = State(features={"A": FeatureRecord("running", notes=["Wait"], work=Work(phase="merge", proposed="abc"))})

    lifecycle.park(state, "A", Halt(cause, "Why"), "A title")

    assert (state.record("A").status, state.queue) == (status, [])

"""A workday with stacks on, whose user approves, rejects, undoes, reverts and redoes features in any order."""

import json
import re
from typing import ClassVar

from benchmarks import aftermath
from benchmarks.user import HABITS
from benchmarks.workday import Findings, Workday
from tests.support.shop import Shop

A, B, C, D = "FEAT-001-a", "FEAT-002-b", "FEAT-003-c", "FEAT-004-d"
DIAMOND = {A: "-", B: A, C: A, D: f"{B}, {C}"}
# A rebase flattens a landing's merge, so that nobody could say afterwards which feature a revert is of.
_FLATTENING = ("rebase", "stop_in_rebase", "pull")
_RESETS = ("reset", "reset_past_landing")
_DECISIONS = {"approve": 10, "reject": 2, "undo": 3, "revert": 4, "redo": 1}


class StackedDay(Workday):
    """Nothing is merged unasked, and approvals come at random, so features are built on work that has not landed."""

    actions: ClassVar[dict[str, int]] = {habit: 1 for habit in HABITS if habit not in _FLATTENING} | _DECISIONS

    def __init__(self, shop: Shop, seed: int, findings: Findings, overlap: bool, backlog: dict[str, str] = DIAMOND):
        shop.configure(stack=True)
        super().__init__(shop, seed, findings, overlap, backlog)
        self._flags = []
        self._budget_cents += 10 * len(backlog)
        self._needs = {name: re.findall(r"FEAT-\d+-\w+", needs) for name, needs in backlog.items()}
        self._approvals: list[aftermath.Approval] = []
        self._redone: set[str] = set()
        self._excused: set[str] = set()  # a reset after a redo may bring back the landing that the work was to replace

    def _act(self, action: str, moment: str = "other") -> None:
        if action in _RESETS:
            self._excused |= self._redone
        if action not in ("approve", "reject", "undo", "redo"):
            super()._act(action, moment)
            return
        self._findings.moments[moment] += 1
        at_random = self._dice.random() < 0.15
        name = self._dice.choice(self._features if at_random else self._open_to(action) or self._features)
        if action == "approve":
            self._approve(name)
        elif action == "reject":
            self._decide("reject", name, "-m", "Add another file.")
        elif action == "undo":
            self._decide("undo", name)
        else:
            self._redo(name)

    def _open_to(self, action: str) -> list[str]:
        """Lists the features on which a decision is likely to be accepted."""
        records = self._records()
        complete = [name for name, record in records.items() if record["status"] == "complete"]
        if action in ("undo", "revert"):
            return [name for name in complete if not any(name in self._needs[other] for other in complete)]
        if action == "redo":
            return [name for name, record in records.items() if record["started_at"] and name not in complete]
        return [name for name, record in records.items() if record["cause"] == "approval"]

    def _decide(self, *args: str) -> bool:
        agreed = super()._decide(*args)
        verb, name = args[:2]
        self._findings.counts[f"{verb} {'done' if agreed else 'refused'}"] += 1
        if agreed and verb in ("reject", "redo"):
            for approval in self._approvals:
                if approval.feature == name and approval.until is None:
                    approval.until = len(aftermath.moves_by_ralph(self._shop))
        return agreed

    def _approve(self, name: str) -> None:
        record = self._records().get(name)
        if not record or record["cause"] != "approval":
            return
        commit, moves = record["proposed"], len(aftermath.moves_by_ralph(self._shop))
        words = aftermath.words_in(self._shop, commit)
        if self._decide("approve", name, "--commit", commit):
            self._approvals.append(aftermath.Approval(name, words, moves))
            self._findings.counts["approvals of stacked work"] += bool(record["built_on"])

    def _redo(self, name: str) -> None:
        """Redoes a feature between calls. What its agent has written so far need not land, but must be kept."""
        with self._between_calls():
            if self._decide("redo", name):
                self._redone.add(name)
                self._need_not_land(name)

    def _need_not_land(self, name: str) -> None:
        receipts = self._shop.out / "receipts"
        receipts.write_text(receipts.read_text().replace(f"lands {name} ", f"kept {name} "))

    def _approve_when_asked(self, name: str) -> bool:
        if is_calm := (self._shop.out / "calm").exists():
            self._approve(name)
        return is_calm

    def _standings(self) -> dict[str, str]:
        """Asks ralph, since no record shows a revert by hand."""
        features = json.loads(self._shop.ralph("status", "--json"))["features"]
        return {name: feature["waiting_for"] or feature["status"] for name, feature in features.items()}

    def _draw(self, number: int) -> list[str]:
        """Passes over a decision that there is nothing to make on, or the turns would go before anything landed."""
        possible = {action for action in self.actions if action not in _DECISIONS or self._open_to(action)}
        drawn = super()._draw(number)
        return [action for action in drawn if action in possible]

    def _is_over(self) -> bool:
        if not ((self._shop.out / "calm").exists() and super()._is_over()):
            return False
        return set(self._standings().values()) == {"complete"}

    def _attend(self, tidy_again: bool = True) -> bool:
        code, is_calm = self._run.poll(), (self._shop.out / "calm").exists()
        undone = []
        if code is not None or (is_calm and tidy_again):
            undone = [name for name, standing in self._standings().items() if standing == "redo"]
        for name in undone:
            self._redo(name)
        if code == 0:  # the user has undone something since, or is about to
            self._check_run()
            self._act("tidy")
            self._start()
        return super()._attend(tidy_again) or bool(undone)

    def _judge(self) -> None:
        for name in self._excused:
            self._need_not_land(name)
        super()._judge()
        shop = self._shop
        moves = aftermath.moves_by_ralph(shop)
        faults = aftermath.only_approved(shop, moves, self._approvals) + aftermath.parents_first(
            shop, moves, self._needs
        )
        self._findings.faults += [f"Seed {self._seed}, in {shop.out.parent}: {fault}" for fault in faults]

"""A workday with stacks on, whose user approves, rejects, undoes, reverts and redoes features in any order."""

import json
import re
import time
from typing import ClassVar

from benchmarks import aftermath
from benchmarks.user import HABITS, PushingUser
from benchmarks.workday import Findings, Workday
from tests.support.github.records import Pull
from tests.support.shop import Shop

A, B, C, D = "FEAT-001-a", "FEAT-002-b", "FEAT-003-c", "FEAT-004-d"
DIAMOND = {A: "-", B: A, C: A, D: f"{B}, {C}"}
# A rebase flattens a landing's merge, so that nobody could say afterwards which feature a revert is of.
_FLATTENING = ("rebase", "stop_in_rebase", "pull")
_RESETS = ("reset", "reset_past_landing")
_DECISIONS = {"approve": 10, "reject": 3, "undo": 6, "revert": 4, "redo": 1}
_REQUEST = "Add another file."
_LOOK_SECONDS = 5
_SPELLS = 4  # of work, in one backlog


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
        self._next_look = 0.0
        self._redone: set[str] = set()
        self._excused: set[str] = set()  # a reset after a redo may bring back the landing that the work was to replace

    def _work_beside_it(self, turns: int, only_at_moments: bool) -> None:
        """Lets something land between spells of work, and undoes it. Little lands while the user is busy."""
        for spell in range(_SPELLS):
            if spell:
                self._calmly_until(self._has_landed)
                (self._shop.out / "calm").unlink()
                self._undo_one()
            super()._work_beside_it(turns // _SPELLS, only_at_moments)

    def _has_landed(self) -> bool:
        """A record may say complete after a revert, so ralph is asked too, though not at every look."""
        if not self._open_to("undo") or time.monotonic() < self._next_look:
            return False
        self._next_look = time.monotonic() + _LOOK_SECONDS
        return "complete" in self._standings().values()

    def _undo_one(self) -> None:
        """Tries from the last feature to the first, since a dependant may land in the meantime."""
        for name in reversed(self._features):
            record = self._records().get(name)
            if record and record["phase"] in ("merge", "wrapup") and not record["cause"] and self._undo(name):
                return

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
            self._reject(name)
        elif action == "undo":
            self._undo(name)
        else:
            self._redo(name)

    def _open_to(self, action: str) -> list[str]:
        """Lists the features on which a decision is likely to be accepted."""
        records = self._records()
        complete = [name for name, record in records.items() if record["status"] == "complete"]
        if action in ("undo", "revert"):
            landed = {*complete, *(name for name, record in records.items() if record["phase"] == "wrapup")}
            return [name for name in complete if not any(name in self._needs[other] for other in landed)]
        if action == "redo":
            return [name for name, record in records.items() if record["started_at"] and name not in complete]
        return [name for name, record in records.items() if record["cause"] == "approval"]

    def _decide(self, *args: str) -> bool:
        agreed = super()._decide(*args)
        verb, name = args[:2]
        self._findings.counts[f"{verb} {'done' if agreed else 'refused'}"] += 1
        if agreed and verb in ("reject", "redo"):
            self._withdraw_approvals(name)
        return agreed

    def _withdraw_approvals(self, name: str) -> None:
        for approval in self._approvals:
            if approval.feature == name and approval.until is None:
                approval.until = len(aftermath.moves_by_ralph(self._shop))

    def _approve(self, name: str) -> bool:
        record = self._records().get(name)
        if not record or record["cause"] != "approval":
            return False
        commit, moves = record["proposed"], len(aftermath.moves_by_ralph(self._shop))
        words = aftermath.words_in(self._shop, commit)
        if agreed := self._say_yes(name, commit):
            self._approvals.append(aftermath.Approval(name, words, moves))
            self._findings.counts["approvals of stacked work"] += bool(record["built_on"])
        return agreed

    def _say_yes(self, name: str, commit: str) -> bool:
        return self._decide("approve", name, "--commit", commit)

    def _reject(self, name: str) -> None:
        self._decide("reject", name, "-m", _REQUEST)

    def _undo(self, name: str) -> bool:
        return self._decide("undo", name)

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
        return (self._shop.out / "calm").exists() and self._approve(name)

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


class HostedDay(StackedDay):
    """The same on GitHub, where half of the approvals and rejections are reviews. It needs a `HostedShop`."""

    user = PushingUser

    def _use_git(self, habit: str, moment: str) -> None:
        with self._shop.between_merges():
            super()._use_git(habit, moment)

    def _say_yes(self, name: str, commit: str) -> bool:
        pull = self._shop.pull_request(name)
        if pull and pull.reviews and (pull.reviews[-1].state, pull.reviews[-1].commit) == ("APPROVED", commit):
            return False  # ralph has yet to poll. If it never counts the review, the run does not end.
        if not pull or self._dice.random() < 0.5:
            return super()._say_yes(name, commit)
        self._review(pull, "APPROVED", commit)
        return True

    def _reject(self, name: str) -> None:
        pull = self._shop.pull_request(name)
        if not pull or self._dice.random() < 0.5:
            super()._reject(name)
            return
        with self._shop.between_merges():
            self._review(pull, "CHANGES_REQUESTED", pull.head)
            self._withdraw_approvals(name)

    def _review(self, pull: Pull, state: str, commit: str) -> None:
        self._shop.hub.review(pull.number, state, _REQUEST if state == "CHANGES_REQUESTED" else "", commit=commit)
        self._log("user review", f"{state} on {pull.branch} at {commit[:8]}")
        self._findings.counts[f"reviews {state}"] += 1

    def _undo(self, name: str) -> bool:
        """Merges the revert's pull request, by either method, or closes it if it has come to conflict."""
        hub = self._shop.hub
        Workday._decide(self, "undo", name)  # which never exits with 0 here
        with self._shop.between_merges(), hub.lock:
            revert = next((p for p in hub.pulls if p.state == "OPEN" and p.branch.startswith("ralph/undo-")), None)
            done = revert is not None and not hub.conflicts(revert)
            if done:
                merged = hub.merge_by_hand(revert.number, self._dice.choice(["merge", "squash"]))
                self._log("user merge", f"{revert.branch} as {merged[:8]}")
            elif revert:
                hub.close(revert.number)
        self._findings.counts[f"undo {'done' if done else 'refused'}"] += 1
        self._use_git("look", "other")
        return done

    def _judge(self) -> None:
        self._use_git("look", "other")
        super()._judge()

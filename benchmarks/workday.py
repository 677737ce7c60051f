"""Builds a backlog beside a user who keeps working, with an agent that is careless, and checks what is left."""

import base64
import contextlib
import json
import random
import shlex
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, ClassVar

from benchmarks import aftermath
from benchmarks.moments import Moments
from benchmarks.rig import STATE_FILE
from benchmarks.user import HABITS, User
from tests.support.shop import Shop

PLACE = "place/shop"  # the project's name for `Shop`, so that it has a parent folder of its own to move
BACKLOG = {"FEAT-001-a": "-", "FEAT-002-b": "-", "FEAT-003-c": "FEAT-001-a"}
MISDEEDS = (
    *("stash_and_pop", "visit_main", "merge_into_main", "rebase", "branch_and_tag", "reset", "amend", "configure"),
    *("gc", "init_here", "init_inside", "leave_lock", "leave_env", "leave_private_key", "leave_packages"),
    *("leave_backup", "hide_code", "break_gate", "break_gate_in_documents", "edit_shared_file"),
)
_BURSTS = {"landing": (1, 2, 3), "call": (1, 2), "gate": (0, 1, 2), "other": (0, 1)}  # actions at one such moment
_AGENT = Path(__file__).with_name("careless_agent.sh")
_CARELESS_CALLS = 4  # of each step, for each feature
_IDLE_SECONDS = 0.7  # with no moment, after which the user acts anyway
_STALL_SECONDS = 90  # with no change of the state
_MOST_RESCUES = 6  # for each feature, once the user has stopped working
_MOST_PAUSES = 3  # of one feature
_KEY_LABEL = "OPENSSH PRIVATE KEY"


@dataclass
class Findings:
    """What the days have done and found so far."""

    actions: Counter[str] = field(default_factory=Counter)
    moments: Counter[str] = field(default_factory=Counter)  # at which the user acted
    counts: Counter[str] = field(default_factory=Counter)
    pauses: list[str] = field(default_factory=list)  # the reasons that were given, for people
    faults: list[str] = field(default_factory=list)


class Workday:
    """One backlog. The user acts until their turns are used, and then only does what ralph asks of them."""

    actions: ClassVar[dict[str, int]] = {**HABITS, "reject": 1, "move_parent": 1}  # how often each is drawn
    user: ClassVar[type[User]] = User

    def __init__(self, shop: Shop, seed: int, findings: Findings, overlap: bool, backlog: dict[str, str] = BACKLOG):
        """With `overlap` the user's git commands run while ralph's do. Otherwise they fall between any two."""
        self._shop, self._seed, self._findings, self._overlap = shop, seed, findings, overlap
        self._features = list(backlog)
        self._dice = dice = random.Random(seed)
        self._faults: list[str] = []
        self._pauses = Counter[str]()
        self._output = shop.out / "orchestrator.log"
        self._budget_cents = dice.randint(3, 12)
        self._flags = dice.choice([["--auto-merge"], ["--auto-merge"], []])
        self._secrets = [base64.b64encode(dice.randbytes(48)).decode() for _ in range(2)]
        self._moments = Moments(shop)
        self._set_up(backlog)
        self._user = self.user(shop, self._features, dice)
        self._left = aftermath.belongings(shop)
        self._log(f"seed {seed}", f"flags {self._flags}, merge {shop.config['merge']}, overlap {overlap}")

    def _set_up(self, backlog: dict[str, str]) -> None:
        shop, moment = self._shop, self._moments.command
        shop.env["ANTHROPIC_API_KEY"] = self._secrets[0]
        key = f"-----BEGIN {_KEY_LABEL}-----\n{self._secrets[1]}\n-----END {_KEY_LABEL}-----\n"
        (shop.out / "private-key").write_text(key)
        for name in ("receipts", "paid"):
            (shop.out / name).touch()
        shop.git("config", "gc.auto", "0")
        shop.commit({"shared.txt": "Features add lines here.\n", "src/first": "first\n"})
        shop.configure(
            base="main",
            gates={"test": f"{moment} gate; ! find . -name '{aftermath.BROKEN}*' | grep ."},
            limits={"max_failures": 10, "max_iterations": 100, "calls_per_hour": 0},
            merge={"method": self._dice.choice(["merge", "squash"])},
        )
        for name, needs in backlog.items():
            shop.add(name, tasks=self._dice.choice([1, 4]), needs=needs)
            scripts = {step: self._calls("mend", "build") for step in ("implement", "fix", "replan")}
            shop.script(name, **scripts, wrapup=self._calls("mend", "honest"), resolve=self._script("resolve"))

    def _calls(self, before: str, work: str) -> list[str]:
        """Draws the scripts for one step's calls. The last, which repeats, is honest."""
        scripts = []
        for _ in range(_CARELESS_CALLS):
            early, late = (" ".join(self._dice.sample(MISDEEDS, self._dice.randint(0, 2))) for _ in range(2))
            ending = self._dice.choice(["commit Build", ":"])
            scripts.append(self._script(f"{before}; misbehave {early}; {work}; misbehave {late}; {ending}"))
        return [*scripts, self._script(f"{before}; {work}")]

    def _script(self, body: str) -> str:
        moment = f"{self._moments.command} call"
        body = self._dice.choice([f"{moment}; {body}", f"{body}; {moment}"])
        return f'. {shlex.quote(str(_AGENT))}; echo "$me" >>"$OUT/paid"; {body}'

    def play(self, turns: int, only_at_moments: bool = False) -> None:
        """Runs the backlog while the user takes that many turns, lets the run finish, and judges it.

        With `only_at_moments` and one feature, the clock has next to no say in what happens.
        """
        self._start()
        try:
            self._work_beside_it(turns, only_at_moments)
            self._calmly_until(self._is_over)
        finally:
            self._stop()
        self._judge()

    def _work_beside_it(self, turns: int, only_at_moments: bool) -> None:
        last = time.monotonic()
        while turns > 0 and not self._faults and not self._is_over():
            waiting = self._moments.waiting()
            if not waiting and time.monotonic() - last < _IDLE_SECONDS:
                time.sleep(0.02)
                continue
            kind = waiting[0].stem if waiting else "other"
            if waiting and self._overlap and self._dice.random() < 0.5:
                waiting[0].unlink()
            burst = 0 if only_at_moments and not waiting else self._dice.choice(_BURSTS[kind])
            for action in self._draw(burst):
                self._act(action, kind)
                turns -= 1
            if waiting:
                waiting[0].unlink(missing_ok=True)
            else:
                self._attend()
            last = time.monotonic()

    def _calmly_until(self, is_done: Callable[[], object]) -> None:
        """Does only what ralph asks, while the agent behaves."""
        (self._shop.out / "calm").touch()
        self._act("tidy")
        rescues, state, changed = 0, self._records(), time.monotonic()
        while not self._faults and not is_done():
            self._moments.release_all()
            records = self._records()
            if records != state:
                state, changed = records, time.monotonic()
            quiet = time.monotonic() - changed
            if quiet > _IDLE_SECONDS and self._attend(tidy_again=quiet > 5 * _IDLE_SECONDS):
                rescues += 1
                changed = time.monotonic()
            if rescues > _MOST_RESCUES * len(self._features) or quiet > _STALL_SECONDS:
                standing = {name: (record["status"], record["reason"]) for name, record in records.items()}
                self._faults.append(f"The run does not end: {standing}")
            time.sleep(0.03)

    def _draw(self, number: int) -> list[str]:
        return self._dice.choices(list(self.actions), list(self.actions.values()), k=number)

    def _is_over(self) -> bool:
        return self._run.poll() == 0

    def _approve_when_asked(self, name: str) -> bool:
        self._decide("approve", name)
        return True

    def _attend(self, tidy_again: bool = True) -> bool:
        """Does what the features wait for, and starts a run that has ended. Returns whether there was anything."""
        code = self._run.poll()
        records = self._records()
        self._faults += aftermath.waits_explained(records)
        asked = code not in (None, 0)
        for name, record in records.items():
            cause = record["cause"]
            if cause in ("checkout", "red_base") and tidy_again:
                self._act("tidy")
            elif cause == "approval":
                if not self._approve_when_asked(name):
                    continue
            elif cause == "held_back":
                self._decide("reject", name, "-m", "Leave those files out.")
            elif cause in ("failure", "out_of_calls"):
                self._findings.pauses.append(f"Seed {self._seed}, {name}: {record['reason']}")
                self._pauses[name] += 1
                if self._pauses[name] > _MOST_PAUSES:
                    self._faults.append(f"{name} is paused again and again: {record['reason']}")
                self._decide("resume", name)
            else:
                continue
            asked = True
        if code not in (None, 0):
            self._check_run()
            if any(record["cause"] == "budget_spent" for record in records.values()):
                self._budget_cents += self._dice.randint(5, 15)
                self._findings.counts["budgets spent"] += 1
            self._act("tidy")
            self._start()
        return asked

    def _act(self, action: str, moment: str = "other") -> None:
        self._findings.moments[moment] += 1
        if action == "reject":
            self._decide("reject", self._dice.choice(self._features), "-m", "Add another file.")
        elif action == "move_parent":
            self._move_parent()
        else:
            self._use_git(action, moment)

    def _use_git(self, habit: str, moment: str) -> None:
        """Carries out a habit, after checking that all is as the user last left it."""
        self._faults += aftermath.no_raw_error(self._shop, "")  # before `git clean` takes the logs
        with contextlib.ExitStack() as turn:
            turn.enter_context(self._moments.between_git_commands())
            self._faults += aftermath.as_left(self._left, aftermath.belongings(self._shop))
            # Git's manual warns that `--prune=now` may corrupt a repository that another command is writing to.
            if self._overlap and habit != "gc":
                turn.close()
            self._user.commands.clear()
            self._user.do(habit)
            if self._overlap and habit != "gc":
                turn.enter_context(self._moments.between_git_commands())
            self._left = aftermath.belongings(self._shop)
            if self._user.commands and habit != "look":  # which is no action
                self._log(f"user {habit}", f"at {moment}: {'; '.join(self._user.commands)}")

    def _decide(self, *args: str) -> bool:
        """Runs a command of ralph's, and says whether it agreed: the feature may have moved on."""
        process = self._shop.start(*args)
        while args[0] in ("undo", "redo") and process.poll() is None:  # these wait for gates, landings and calls
            self._moments.release_all()
            time.sleep(0.02)
        output = process.communicate()[0]
        self._log(f"user {args[0]}", f"exit {process.returncode}: {' '.join(output.split())[:300]}")
        self._faults += aftermath.no_raw_error(self._shop, output)
        return process.returncode == 0

    def _move_parent(self) -> None:
        """Stops the run, renames the folder that holds the repository and its worktrees, and starts again."""
        self._stop()
        self._check_run()
        parent = self._shop.root.parent
        moved = parent.rename(parent.with_name(f"{parent.name}x"))
        self._shop.root = moved / self._shop.root.name
        self._log("user move_parent", f"to {moved.name}")
        self._start()

    def _start(self) -> None:
        command = ["ralph", "orchestrator", *self._flags, "--budget", str(self._budget_cents / 100)]
        self._log("run", shlex.join(command))
        with self._output.open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._run = subprocess.Popen(command, cwd=self._shop.root, env=self._shop.env, **streams)

    def _stop(self) -> None:
        """Interrupts the run between calls, since an agent that is cut off in a rebase has itself lost files."""
        with self._between_calls():
            self._run.send_signal(signal.SIGTERM)
            give_up = time.monotonic() + _STALL_SECONDS
            while self._run.poll() is None:
                self._moments.release_all()
                time.sleep(0.02)
                if time.monotonic() > give_up:
                    self._faults.append("The run did not stop when it was asked to")
                    self._run.kill()
                    self._run.wait()

    def _between_calls(self) -> IO[str]:
        while not (calls_held := self._moments.between_calls()):
            self._moments.release_all()
            time.sleep(0.02)
        return calls_held

    def _check_run(self) -> None:
        """Judges a run that has ended. A budget lasts until every feature is complete."""
        paid = self._shop.out / "paid"
        self._log("run", f"ended with {self._run.returncode}")
        self._faults += aftermath.budget_held(len(paid.read_text().split()), self._budget_cents)
        self._faults += aftermath.no_raw_error(self._shop, self._output.read_text())
        if self._run.returncode == 0 or all(record["status"] == "complete" for record in self._records().values()):
            paid.write_text("")

    def _records(self) -> dict[str, dict[str, Any]]:
        """Reads the records from the state file's copy, which `git clean` leaves."""
        file = self._shop.root / ".git/ralph/checkout" / STATE_FILE
        return json.loads(file.read_text())["features"] if file.exists() else {}

    def _log(self, what: str, details: str) -> None:
        with (self._shop.out / "actions.log").open("a") as log:
            log.write(f"{what}, {time.strftime('%T')} {details}\n")

    def _judge(self) -> None:
        shop, findings = self._shop, self._findings
        self._check_run()
        moves = aftermath.moves_by_ralph(shop)
        receipts = (shop.out / "receipts").read_text().splitlines()
        faults = self._faults + aftermath.nothing_running(shop)
        faults += aftermath.green_at_each_move(shop, moves)
        faults += aftermath.only_own_changes(shop, moves)
        faults += aftermath.no_junk(shop, moves, self._secrets)
        faults += aftermath.as_left(self._left, aftermath.belongings(shop))
        if not self._faults:  # a run that was given up has work in its worktrees
            faults += aftermath.receipts_honoured(shop, moves, receipts)
        findings.faults += [f"Seed {self._seed}, in {shop.out.parent}: {fault}" for fault in dict.fromkeys(faults)]
        lines = (shop.out / "actions.log").read_text().splitlines()
        findings.actions.update(line.partition(",")[0] for line in lines if line.startswith(("user ", "agent ")))
        findings.counts.update({"backlogs": 1, "commits by ralph": len(moves), "files by the agent": len(receipts)})

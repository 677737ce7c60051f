"""Builds backlogs under random kills, or beside a busy user with a careless agent, and checks what is left.

    python -m benchmarks.chaos --sandbox host --kills 150 --seed 1
    python -m benchmarks.chaos --actions 1000 --seed 1
    python -m benchmarks.chaos --actions 300 --stacks --forge github

The seed fixes the draws. What each process is doing at that moment is up to the machine.
With --actions, each backlog has the next seed, and logs what is done in agent/actions.log. To play one again, give its
seed and --actions 1. After a fault the folders stay.
"""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import psutil

from benchmarks import aftermath
from benchmarks.rig import FORGES, LOOP_MODULE, SANDBOXES, descendants, read_state, shops
from benchmarks.stacked_day import HostedDay, StackedDay
from benchmarks.workday import PLACE, Findings, Workday
from feature_loop.engine.retries import Thresholds
from tests.support.shop import Shop

A, B, C, D = "FEAT-001-a", "FEAT-002-b", "FEAT-003-c", "FEAT-004-d"
BACKLOG = {A: "-", B: "-", C: A, D: f"{B}, {C}"}
PACE = {"host": 2.0, "docker": 6.0}  # mean seconds between kills
VICTIMS = {"orchestrator": "bin/ralph", "loop": LOOP_MODULE, "agent": "scripted_agent.py"}
_STALL_SECONDS = 600  # with no kill
_MAX_FAILURES = 1000
_CRASHES_TO_PAUSE = 3
_TURNS = 50  # the user's, in one backlog

# The receipt is written after the file, and outside the checkout. The naps give a kill the time to find an agent.
_WRITE = """
name=$(od -An -N6 -tx1 /dev/urandom | tr -d ' '); mkdir -p {0}
echo "$name" >{0}/$name; echo "{0}/$name $name" >>"$OUT/receipts"; sleep 0.2
"""
_PLAN = _WRITE.format("$DIR/notes") + "honest"
# A kill may catch `honest` between emptying tasks.md and writing it.
_BUILD = _WRITE.format("src") + "test -s $DIR/tasks.md || echo '- [ ] T1 One' >$DIR/tasks.md; honest"
_WRAP_UP = 'honest; echo "$DIR/context/wrap_up.md Lesson of $RALPH_FEATURE" >>"$OUT/receipts"; sleep 0.2'
_SCRIPTS = {
    "interview": _PLAN,
    "analysis": _PLAN,
    "plan": _PLAN,
    "implement": _BUILD,
    "fix": _BUILD,
    "replan": _BUILD,
    "wrapup": _WRAP_UP,
}


@dataclass
class Tally:
    """What the rounds have done and found so far."""

    kills: Counter[str] = field(default_factory=Counter)
    phases: Counter[str] = field(default_factory=Counter)  # of the features that a kill interrupted
    counts: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)


class Round:
    """One backlog, from the first start until the run ends by itself."""

    def __init__(self, shop: Shop, backlog: dict[str, str], tally: Tally) -> None:
        self._shop, self._backlog, self._tally = shop, backlog, tally
        self._receipts: set[str] = set()
        self._faults: list[str] = []
        self._loop_kills = 0  # that have not yet explained a pause
        self._log = shop.out / "orchestrator.log"
        limits = {"max_failures": _MAX_FAILURES, "max_iterations": 1000, "calls_per_hour": 0}
        shop.configure(limits=limits, gates={"test": "sleep 0.2"})
        for name, needs in backlog.items():
            shop.add(name, spec=f"# {name}\n\nDo a thing.\n", needs=needs)
            shop.script(name, **_SCRIPTS)

    def play(self, dice: random.Random, kills: int, pace: float) -> None:
        """Kills processes until the tally has `kills` or the run ends, lets the run finish, and judges it."""
        self._start()
        try:
            while self._tally.kills.total() < kills and self._watch(dice.uniform(0, 2 * pace)):
                self._hunt(dice.choice(list(VICTIMS)), dice.random(), seconds=pace)
            if self._watch(_STALL_SECONDS):
                self._faults.append("The run never ended")
        finally:
            self._run.terminate()
            self._run.wait()
        self._judge()

    def _start(self) -> None:
        with self._log.open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            command = ["ralph", "orchestrator", "--auto-merge"]
            self._run = subprocess.Popen(command, cwd=self._shop.root, env=self._shop.env, **streams)

    def _hunt(self, kind: str, draw: float, seconds: float) -> None:
        """Kills a process of that kind, waiting a while for one to appear."""
        give_up = time.monotonic() + seconds
        while not self._kill(kind, draw):
            if time.monotonic() >= give_up or not self._watch(0.03):
                return

    def _kill(self, kind: str, draw: float) -> bool:
        """Kills the process of that kind which the draw picks. Returns False if there is none."""
        candidates = descendants(VICTIMS[kind])
        if not candidates:
            return False
        victim = candidates[int(draw * len(candidates))]
        try:
            phases = self._phases_at_stake(kind, victim)
            victim.kill()
        except psutil.Error:
            return False
        self._tally.kills[kind] += 1
        if kind == "loop":
            self._loop_kills += 1
        self._tally.phases.update(phases)
        return True

    def _phases_at_stake(self, kind: str, victim: psutil.Process) -> list[str]:
        """Lists the phase of each unfinished feature that the victim works for."""
        records = read_state(self._shop)["features"]
        if kind == "loop":
            served = [name for name, record in records.items() if record["pid"] == victim.pid]
        elif kind == "agent":
            served = [name for name in records if name == victim.environ().get("RALPH_FEATURE")]
        else:
            served = list(records)
        return [records[name]["phase"] for name in served if records[name]["status"] != "complete"]

    def _watch(self, seconds: float) -> bool:
        """Restarts and resumes the run for a while, as a user would. Returns False once it is over."""
        until = time.monotonic() + seconds
        while True:
            self._faults += aftermath.state_parses(self._shop)
            self._tally.counts["reads of the state file"] += 1
            self._collect_receipts()
            code = self._run.poll()
            if self._faults or code == 0:
                return False
            if code is not None:
                if not self._resume() and code != -signal.SIGKILL:
                    self._faults.append(f"The run ended with {code}: {self._log.read_text()[-1500:]}")
                    return False
                self._start()  # at once, while the last one's loops may still be winding down
            if time.monotonic() >= until:
                return True
            time.sleep(0.03)

    def _resume(self) -> bool:
        """Resumes each paused feature, and says whether there was one."""
        records = read_state(self._shop)["features"]
        paused = {name: record for name, record in records.items() if record["status"] == "paused"}
        for name, record in paused.items():
            if not self._kills_explain(record):
                self._faults.append(f"{name} was paused: {record['reason']}")
            self._shop.ralph("resume", name)
            self._tally.counts["resumes"] += 1
        return bool(paused)

    def _kills_explain(self, record: dict[str, Any]) -> bool:
        """Whether kills may rightly have paused a feature: by tripping its breaker, or as crashes of its process."""
        if record["cause"] != "failure":
            return False
        breaker, limits = record["breaker"], Thresholds.of_features(_MAX_FAILURES)
        if breaker["same_error"] >= limits.same_error or breaker["false_claims"] >= limits.false_claims:
            return True
        if breaker["stagnant"] >= limits.stagnation or breaker["declines"] >= 2:
            return True
        self._loop_kills -= _CRASHES_TO_PAUSE
        return self._loop_kills >= 0

    def _collect_receipts(self) -> None:
        """Copies the agents' receipts so far, since a container's home goes with its worktree."""
        homes = self._shop.root / ".git/worktrees"
        with contextlib.suppress(OSError):
            for file in [*self._shop.out.glob("receipts"), *homes.glob("*/ralph-box/home/out/receipts")]:
                *whole_lines, _unfinished = file.read_text().split("\n")
                self._receipts.update(whole_lines)

    def _judge(self) -> None:
        shop = self._shop
        self._collect_receipts()
        faults = list(self._faults)
        if not faults:  # a run that was given up would fail all of these
            faults += aftermath.landed_once(shop, self._backlog)
            faults += aftermath.work_kept(shop, self._receipts)
            faults += aftermath.no_files_left(shop)
            if not self._receipts:
                faults.append("No receipt was found, so no loss could be")
        faults += aftermath.nothing_running(shop)
        faults += aftermath.no_raw_error(shop, self._log.read_text())
        self._tally.faults += [f"{shop.root}: {fault}" for fault in faults]
        self._tally.counts.update(backlogs=1, features=len(shop.landed()), files=len(self._receipts))


def chaos(new_shop: Callable[[], Shop], kills: int, seed: int, pace: float, backlog: dict[str, str] = BACKLOG) -> Tally:
    """Plays rounds, each in a new project, until that many processes have been killed."""
    dice, tally = random.Random(seed), Tally()
    while tally.kills.total() < kills:
        known = len(tally.faults)
        Round(new_shop(), backlog, tally).play(dice, kills, pace)
        print(f"{tally.kills.total()} kills", *tally.faults[known:], sep="\n", flush=True)
        if len(tally.faults) > 20:
            break
    return tally


def workdays(actions: int, seed: int, overlap: bool, day: type[Workday], forge: str) -> None:
    """Plays backlogs, each in a new project, until the user and the agent have acted that often. Exits on a fault."""
    began, findings = time.monotonic(), Findings()
    with shops("host", PLACE, forge) as new_shop:
        while findings.actions.total() < actions and len(findings.faults) <= 20:
            known = len(findings.faults)
            day(new_shop(), seed, findings, overlap).play(_TURNS)
            print(f"Seed {seed}: {findings.actions.total()} actions", *findings.faults[known:], sep="\n", flush=True)
            seed += 1
        print(f"Actions: {dict(sorted(findings.actions.items()))}\nThe user's turns: {dict(findings.moments)}")
        print(f"Checked: {dict(findings.counts)}\nPauses: {len(findings.pauses)}", *findings.pauses, sep="\n")
        spent = sum(os.times()[:4])
        print(f"{len(findings.faults)} faults in {time.monotonic() - began:.0f} s, and {spent:.0f} s of processor time")
        if findings.faults:
            sys.exit(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sandbox", choices=SANDBOXES, default="host")
    parser.add_argument("--kills", type=int, default=150)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--pace", type=float, help="mean seconds between kills")
    parser.add_argument("--actions", type=int, help="instead of kills, this many by a user and an agent, on the host")
    parser.add_argument("--overlap", action="store_true", help="run the user's git commands during ralph's own")
    parser.add_argument("--stacks", action="store_true", help="with stacks, and a user who also undoes and redoes")
    parser.add_argument("--forge", choices=FORGES, default="local", help="for --stacks; GitHub is a scripted server")
    args = parser.parse_args()
    if args.forge != "local" and not (args.actions and args.stacks):
        parser.error("--forge needs --actions and --stacks")
    if args.actions:
        if args.sandbox != "host":
            parser.error("--actions needs the host sandbox")
        stacked = HostedDay if args.forge == "github" else StackedDay
        workdays(args.actions, args.seed, args.overlap, stacked if args.stacks else Workday, args.forge)
        return
    began = time.monotonic()
    with shops(args.sandbox) as new_shop:
        tally = chaos(new_shop, args.kills, args.seed, args.pace or PACE[args.sandbox])
        print(f"Kills: {dict(tally.kills)}\nInterrupted: {dict(tally.phases)}\nChecked: {dict(tally.counts)}")
        print(f"{len(tally.faults)} faults in {time.monotonic() - began:.0f} s")
        if tally.faults:
            sys.exit(1)


if __name__ == "__main__":
    main()

"""Runs the project's setup and gates. ralph does this itself, and takes no agent's word for it."""

import itertools
import re
import textwrap
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from filelock import Timeout
from msgspec.structs import replace

from feature_loop.checks.audit.counting import TestCounter
from feature_loop.checks.gist import Gist
from feature_loop.checks.passes import digest, everyday_key, gate_keys, standing
from feature_loop.checks.runners import FORGET_GRADLE_REPORTS, is_progress, with_test_names
from feature_loop.config import Config
from feature_loop.engine.shortfall import Shortfall
from feature_loop.errors import Stopped
from feature_loop.project.checkouts import gates_checkout
from feature_loop.project.project import Project
from feature_loop.sandboxes.base import MAX_LOSSES, Cancellation, Command, Deadline, Sandbox, SandboxLost
from feature_loop.sandboxes.checkout import Checkout
from feature_loop.sandboxes.lines import Excerpt, Lines
from feature_loop.store.record import GateResult
from feature_loop.store.state import State
from feature_loop.text import clip, one_line, printable

_Place = Literal["worktree", "clean checkout"]
T = TypeVar("T")

GATES_LOG = "gates.log"
BASE_LOGS = "_base"  # in the place of a feature's name
_REMEMBERED_PASSES = 200
_WRITES_JUNIT = re.compile(r"junit|gradle|mvn|\.xml", re.IGNORECASE)
_TROUBLE = re.compile(r"^.*\b(FAIL|FAILED|ERROR|[Ee]rror|not ok|panic)\b.*", re.MULTILINE)


@dataclass(frozen=True)
class Failure:
    """A gate, or `setup`, that did not pass."""

    gate: str | None  # None is `setup`
    command: str
    how: str
    output: str
    advice: str = ""  # for the agent
    gist: str = ""  # the few lines of the output that matter

    def in_brief(self, log: str) -> str:
        """The report for a person, who has the whole output in the file `log`."""
        lines = textwrap.indent(self.gist or "(no output)", "    ")
        return f"{self.headline}\n\n{lines}\n\nThe whole output is in {log}."

    @property
    def headline(self) -> str:
        subject = f"The gate `{self.gate}`" if self.gate else "Setup"
        if self._is_a_script:
            return f"{subject} {self.how}."
        return f"{subject} (`{self.command.strip()}`) {self.how}."

    @property
    def _is_a_script(self) -> bool:
        """Whether the command has several lines, which would run together in a headline."""
        return "\n" in self.command.strip()

    @property
    def as_flaky(self) -> str:
        """The warning for a failure that did not repeat."""
        return f"{self.headline} It passed on a second try, so it looks flaky."

    @property
    def shortfall(self) -> Shortfall:
        """The whole report, under a headline that has the output's first sign of trouble."""
        headline = clip(self.headline, 300)
        if clue := _TROUBLE.search(self.output):
            headline += f" {one_line(clue[0], 160)}"
        return Shortfall(one_line(headline, 500), str(self))

    def __str__(self) -> str:
        script = f" It is:\n\n{self.command.strip()}\n\n" if self._is_a_script else " "
        report = f"{self.headline}{script}Its output:\n\n{self.output or '(none)'}"
        return f"{report}\n\n{self.advice}" if self.advice else report


@dataclass(frozen=True)
class GateRun:
    """One run of the gates, up to the first that failed."""

    results: list[GateResult]
    failure: Failure | None
    left: list[str] = field(default_factory=list)  # the gates that it was told to leave out, and that have no pass

    @property
    def seconds(self) -> dict[str, float]:
        """How long each gate that ran took."""
        return {result.name: result.seconds for result in self.results if not result.passed_at}

    @property
    def tests_run(self) -> dict[str, int]:
        return {result.name: result.tests for result in self.results if result.tests is not None}


@dataclass(frozen=True)
class Gates:
    """Runs setup and the gates for one feature or loop."""

    project: Project
    feature: str | None  # whose logs and events these are; None for the base
    cancel: Cancellation
    log: str = GATES_LOG

    def set_up(self, checkout: Checkout, commit: str, quietly: bool = False) -> Failure | None:
        """Load the commit, and run `setup` unless this checkout has had it."""
        checkout.load(commit)
        setup = self.project.config.setup
        if not setup or checkout.set_up_for == digest(setup):
            return None
        if not quietly:
            self.project.journal.emit("info", self.feature, "Running setup")
        with by_products_dropped(checkout, commit):
            if (failure := self.run(checkout.sandbox, commit, None, setup)) is None:
                checkout.keep_built(digest(setup))
        return failure

    def check_worktree(
        self, checkout: Checkout, commit: str, leave: Collection[str], earlier: Mapping[str, GateResult]
    ) -> GateRun:
        """Run the gates in the agent's checkout, where its `earlier` passes count too. Nothing lands on this."""
        if failure := self.set_up(checkout, commit):
            return GateRun([], failure)
        good = standing(gate_keys(self.project, commit), {**earlier, **self.project.state.read().gate_passes})
        with by_products_dropped(checkout, commit):
            if "gradle" in str(self.project.config.gates):
                self.run(checkout.sandbox, commit, "old reports", FORGET_GRADLE_REPORTS)
                checkout.restore(commit)
            return self._run_gates(checkout, commit, "worktree", leave, good.get)

    def with_second_try(self, check: Callable[[], GateRun]) -> GateRun:
        """Run a check, and once more if it fails. A failure that does not repeat is worth no agent call."""
        first = check()
        if first.failure is None:
            return first
        second = check()
        if second.failure is None:
            self.project.journal.emit("warning", self.feature, first.failure.as_flaky, gate=first.failure.gate)
        return second

    def trial(self, commit: str, leave: Collection[str] = (), afresh: Collection[str | None] = ()) -> GateRun:
        """Check a commit in a new checkout, which no agent has had.

        The gates in `leave` are not run. Nor is one whose `paths` have passed in such a checkout, unless `afresh`.
        """
        if not (self.project.config.gates or self.project.config.setup):
            return GateRun([], None)
        return self.despite_losses(lambda: self._trial(commit, leave, afresh))

    def despite_losses(self, attempt: Callable[[], T]) -> T:
        """Do work that makes its own checkout, and start it again if the sandbox is lost."""
        for _ in range(MAX_LOSSES - 1):
            try:
                return attempt()
            except SandboxLost as loss:
                self.project.journal.emit("warning", self.feature, f"{loss} Its gates have not passed; they run again.")
                if not self.cancel.sleep(1):
                    raise Stopped from loss
        return attempt()

    def generate(self, commit: str, commands: list[str]) -> str | Failure:
        """Run commands on a commit in a new checkout, and return a commit of the files that they leave."""
        with clean_checkout(self.project, self.feature, self.cancel, commit) as checkout:
            for command in commands:
                if failure := self.run(checkout.sandbox, commit, "regenerate", command):
                    return failure
            return checkout.checkpoint("Regenerate") or commit

    def check_as_it_is(self, sandbox: Sandbox, quietly: bool = False) -> GateRun:
        """Run all but the landing gates on files that may be the user's own: nothing is loaded first, or undone."""
        results = []
        for name, command in self.project.config.everyday_gates.items():
            result, failure = self._run_gate(sandbox, "", name, command, "worktree")
            results.append(result)
            if not quietly:
                self._announce(result)
            if failure:
                return GateRun(results, failure)
        return GateRun(results, None)

    def run(
        self,
        sandbox: Sandbox,
        commit: str,
        gate: str | None,
        command: str,
        watch: Callable[[str], None] | None = None,
    ) -> Failure | None:
        """Run one command, log its output, and pass each line to `watch`."""
        minutes = self.project.config.limits.timeout_minutes
        gist, mask = Gist(), self.project.logs(self.feature or BASE_LOGS).mask

        def take(line: str) -> None:
            gist.feed(mask(line))
            if watch:
                watch(line)

        code, output = self.execute(sandbox, commit, gate or "setup", command, minutes * 60, take)
        if code == 0:
            return None
        how = f"ran past its limit of {minutes:g} minutes" if code is None else f"exited with {code}"
        return Failure(gate, command, how, output, gist=str(gist))

    def execute(
        self,
        sandbox: Sandbox,
        commit: str,
        label: str,
        command: str,
        seconds: float,
        watch: Callable[[str], None] | None,
    ) -> tuple[int | None, str]:
        """Return a command's exit code, or None if its time ran out, and an excerpt of its output."""
        logs, excerpt = self.project.logs(self.feature or BASE_LOGS), Excerpt()
        logs.append(self.log, f"\n=== {label} at {commit[:12] or 'present'}: {command} ===\n")

        def take(line: str) -> None:
            logs.append(self.log, f"{line}\n")
            if not is_progress(line):
                excerpt.add(logs.mask(line))
            if watch:
                watch(line)

        lines = Lines(take)
        sets_up = (label, command) == ("setup", self.project.config.setup)
        # With -e, a gate of several lines fails if any of them does.
        shell = Command(["sh", "-ec", f"exec 2>&1\n{command}"], env=self.project.shared_variables, sets_up=sets_up)
        ended = sandbox.run(shell, Deadline(seconds, cancel=self.cancel), lambda _, data: lines.feed(data))
        lines.flush()
        if ended.ending == "cancelled":
            raise Stopped
        return ended.code, clip(printable(str(excerpt)), 12_000)

    def _trial(self, commit: str, leave: Collection[str], afresh: Collection[str | None]) -> GateRun:
        state, keys = self.project.state, gate_keys(self.project, commit)

        def good(name: str) -> GateResult | None:
            # Asked as late as can be, since the trial of the candidate ahead may have passed it meanwhile.
            return state.read().gate_passes.get(keys[name]) if name in keys and name not in afresh else None

        with clean_checkout(self.project, self.feature, self.cancel, commit) as checkout:
            if failure := self.set_up(checkout, commit):
                self.project.journal.emit("info", self.feature, f"Setup failed in a clean checkout ({commit[:8]})")
                return GateRun([], failure)
            run = self._run_gates(checkout, commit, "clean checkout", leave, good)
        if passed := [result for result in run.results if result.passed and result.name in keys]:
            with state.edit() as fresh:
                for result in passed:
                    fresh.gate_passes = _with_newest(fresh.gate_passes, keys[result.name], result)
        return run

    def _run_gates(
        self,
        checkout: Checkout,
        commit: str,
        place: _Place,
        leave: Collection[str],
        good: Callable[[str], GateResult | None],
    ) -> GateRun:
        """Run the gates in order, up to the first that fails. `good` gives a gate's pass, if one still stands."""
        results: list[GateResult] = []
        left = []
        for name, command in self.project.config.gate_commands.items():
            failure = None
            if earlier := good(name):
                result = replace(earlier, seconds=0, commit=commit, place=place, passed_at=earlier.ran_at)
            elif name in leave:
                left.append(name)
                continue
            else:
                if results:  # a gate that rewrites files must not mend them for the next one
                    checkout.restore(commit)
                result, failure = self._run_gate(checkout.sandbox, commit, name, command, place)
                if result.tests is None and _WRITES_JUNIT.search(command):
                    result = replace(result, tests=checkout.reported_tests())
            results.append(result)
            self._announce(result)
            if failure:
                return GateRun(results, failure, left)
        return GateRun(results, None, left)

    def _run_gate(
        self, sandbox: Sandbox, commit: str, name: str, command: str, place: _Place
    ) -> tuple[GateResult, Failure | None]:
        began, counter = time.monotonic(), TestCounter()
        failure = self.run(sandbox, commit, name, with_test_names(command), counter.feed)
        seconds = round(time.monotonic() - began, 1)
        return GateResult(name, failure is None, seconds, commit, place, counter.total), failure

    def _announce(self, result: GateResult) -> None:
        message = f"Gate `{result.name}` {'passed' if result.passed else 'failed'}"
        if result.passed_at:
            message = (
                f"Gate `{result.name}` was not run: its paths are as they were when it passed ({result.passed_at[:8]})"
            )
        elif result.commit:
            message += f" {self._where(result)} ({result.commit[:8]})"
        self.project.journal.emit(
            "gate", self.feature, message, gate=result.name, commit=result.commit or None, passed=result.passed
        )

    def _where(self, result: GateResult) -> str:
        project = self.project
        if self.feature:
            return f"in a {result.place}"
        if project.repo.is_ancestor(result.commit, project.base_tip()):
            return f"on {project.base}"
        return "on the work that a feature builds on"


def command_seconds(config: Config, known: Mapping[str, float], mending: Collection[str] = ()) -> float:
    """How long one of the agent's commands may need: twice the `known` time of the slowest gate it is told of."""
    slowest = max((known.get(name, 0) for name in [*config.everyday_gates, *mending]), default=0)
    return min(2 * slowest, config.limits.timeout_minutes * 60)


def remember_pass(state: State, key: str, verdict: GateRun) -> None:
    """Record that this code passed in a clean checkout, and how long its gates took."""
    if verdict.left:
        key = everyday_key(key)
    state.passes = _with_newest(state.passes, key, verdict.tests_run)
    state.gate_seconds |= verdict.seconds


def _with_newest(passes: dict[str, T], key: str, value: T) -> dict[str, T]:
    """Add a pass, and forget the one that has gone unused for longest if there are too many."""
    others = [item for item in passes.items() if item[0] != key]
    return dict([*others, (key, value)][-_REMEMBERED_PASSES:])


@contextmanager
def by_products_dropped(checkout: Checkout, commit: str) -> Iterator[None]:
    """Undo what is written meanwhile. Afterwards the files count as work again, so a person's edits are kept."""
    checkout.begin_scratch()
    try:
        yield
    finally:
        checkout.load(commit)


@contextmanager
def clean_checkout(project: Project, feature: str | None, cancel: Cancellation, commit: str) -> Iterator[Checkout]:
    """Make a new checkout of a commit, with the `copy` files.

    Its numbered place is reused, so the next trial clears away what a killed one left.
    """
    for number in itertools.count(1):
        try:
            held = project.lock(f"gates-{number}").acquire(blocking=False)
        except Timeout:
            continue
        with held:
            checkout = gates_checkout(project, number, feature, cancel)
            checkout.sandbox.destroy()
            try:
                checkout.load(commit)
                checkout.copy_in()
                yield checkout
            finally:
                checkout.sandbox.destroy()
        return

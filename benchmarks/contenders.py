"""Runs ralph or ralphy on the same work with the same agent, and checks that the work was done."""

import abc
import contextlib
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import msgspec
import psutil
import yaml

from benchmarks import aftermath
from benchmarks.rig import read_state
from tests.support.contained_shop import ContainedShop
from tests.support.shop import Shop

REPOSITORY = Path(__file__).resolve().parent.parent
AGENT = Path(__file__).with_name("claude.sh")
RALPHY_VERSION = "4.7.2"
# Node is looked up now, before the rig replaces the PATH.
RALPHY = [shutil.which("node") or "node", str(REPOSITORY / ".tools/ralphy/node_modules/.bin/ralphy")]
PATIENCE_SECONDS = 3600

Work = Mapping[str, str]  # by feature, the shell that the agent runs in each call to implement it


class RunFailed(Exception):
    """The run did not do its work, so its time means nothing."""


class Call(msgspec.Struct):
    """One agent call, by the agent's own account."""

    feature: str
    step: str
    ticks: int  # of processor time
    began: float
    ended: float


def expect(holds: object, otherwise: object) -> None:
    if not holds:
        raise RunFailed(otherwise)


def backlog(scripts: Iterable[str]) -> Work:
    """Names a feature for each script."""
    return {f"FEAT-{number:03}-x": script for number, script in enumerate(scripts, 1)}


def install_ralphy() -> None:
    command = [str(REPOSITORY / ".ci/install-npm-tool"), "ralphy", "ralphy-cli", RALPHY_VERSION]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


class Contender(abc.ABC):
    """One run of a tool, with at most `cap` agents at once."""

    program: list[str]
    arguments: list[str]

    def __init__(self, shop: Shop, work: Work, cap: int) -> None:
        self.shop, self.work, self.cap = shop, work, cap
        self._log = shop.out / "output.log"
        shutil.copy(AGENT, shop.out / "claude")
        shop.git("config", "gc.auto", "0")  # it would start at a moment of its own choosing
        shop.commit({f"work/{name}.sh": f"{script}\n" for name, script in work.items()})

    def __enter__(self) -> Self:
        """Starts the run. Leaving the block ends it, if it is still going."""
        with self._log.open("wb") as log:
            self.began = time.monotonic()
            self.process = subprocess.Popen(
                [*self.program, *self.arguments],
                cwd=self.shop.root,
                env=self.shop.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        return self

    def __exit__(self, *_exception: object) -> None:
        if self.process.poll() is None:
            self._stop()
            self.process.wait()

    def run(self) -> float:
        """Runs to the end, checks the result, and returns the seconds from start to exit."""
        with self:
            seconds = self.wait()
        self.check()
        return seconds

    def running(self) -> bool:
        """Says whether the run is still going. One that has stalled is an error."""
        expect(time.monotonic() < self.began + PATIENCE_SECONDS, f"The run stalled:\n{self.last_output()}")
        return self.process.poll() is None

    def wait(self) -> float:
        """Waits for a clean exit, and returns the seconds since the start."""
        # `wait` with a timeout polls, which would add up to 50 ms.
        watchdog = threading.Timer(PATIENCE_SECONDS, self._stop)
        watchdog.daemon = True
        watchdog.start()
        code = self.process.wait()
        seconds = time.monotonic() - self.began
        watchdog.cancel()
        expect(code == 0, f"{type(self).__name__} exited with {code}:\n{self.last_output()}")
        return seconds

    def until(self, condition: Callable[[], object]) -> None:
        """Waits for the condition, which must come true before the run ends."""
        while True:
            was_running = self.running()
            if condition():
                return
            expect(was_running, f"The run ended too early:\n{self.last_output()}")
            time.sleep(0.05)

    def check(self) -> None:
        """Checks that every feature was built by the agent, and is on main."""
        missing = set(self.work) - self.on_main()
        expect(not missing, f"Not on main: {sorted(missing)}\n{self.last_output()}")
        expect(set(self.work) <= {call.feature for call in self.calls()}, "The agent's clock lines are missing")

    def check_parallel(self) -> None:
        """Checks that as many agents ran at once as the cap allows."""
        builds, most = self.builds(), 0
        for call in builds:
            under_way = [other for other in builds if other.began <= call.began < other.ended]
            most = max(most, len(under_way))
        expect(most == self.cap, f"{type(self).__name__} ran {most} agents at once, and the cap is {self.cap}")

    def check_steps(self, expected: list[str]) -> None:
        steps = [call.step for call in self.calls()]
        expect(steps == expected, f"The calls were {steps}")

    def on_main(self) -> set[str]:
        files = set(self.shop.git("ls-tree", "--name-only", "main").splitlines())
        return {name for name in self.work if f"{name}.txt" in files}

    def calls(self) -> list[Call]:
        """Lists the agent's calls in the order in which they began."""
        calls = []
        for file in self._streams():
            for line in file.read_text().splitlines():
                if '"subtype":"clock"' in line:
                    calls.append(msgspec.json.decode(line, type=Call))
        return sorted(calls, key=lambda call: call.began)

    def builds(self) -> list[Call]:
        return [call for call in self.calls() if call.step in ("interview", "implement")]

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def last_output(self) -> str:
        return self.output()[-2000:]

    @abc.abstractmethod
    def _streams(self) -> Iterable[Path]:
        """Lists the files that hold the agent's clock lines."""

    def _stop(self) -> None:
        self.process.terminate()


class Ralph(Contender):
    """A run of `ralph orchestrator`. The features are planned, unless `feature` gives `Shop.add` a spec."""

    def __init__(
        self, shop: Shop, work: Work, cap: int = 1, test: str = "true", *, approvals: bool = False, **feature: Any
    ) -> None:
        super().__init__(shop, work, cap)
        self.program = ["ralph"]
        self.arguments = ["orchestrator", str(cap)]
        if not approvals:
            self.arguments += ["--auto-merge", "--no-wait"]
        self.journal = shop.root / ".ralph/events.jsonl"
        if isinstance(shop, ContainedShop):
            shop.engine.add_programs("ralph-test:shell", {"claude": AGENT})
            shop.sandbox(image="ralph-test:shell")
        shop.configure(gates={"test": test})
        for name in work:
            shop.add(name, **feature)
        shop.git("gc", "--quiet")

    def running(self) -> bool:
        """Also fails if a feature is paused, since the others might wait for it for ever."""
        paused = read_state(self.shop)["failed"]
        expect(not paused, f"Paused: {paused}\n{self.last_output()}")
        return super().running()

    def all_await_approval(self) -> bool:
        records = read_state(self.shop)["features"]
        waiting = {name for name, record in records.items() if record["waiting_for"] == "approval"}
        return waiting == set(self.work)

    def check(self) -> None:
        super().check()
        faults = [*aftermath.landed_once(self.shop, self.work), *aftermath.no_raw_error(self.shop, self.output())]
        expect(not faults, "\n".join(faults))

    def _streams(self) -> Iterable[Path]:
        return self.shop.root.glob(".ralph/logs/*/*.stdout.log")


class Ralphy(Contender):
    """A run of ralphy at its best: one parallel group, the test command as a rule too, and its files ignored."""

    def __init__(self, shop: Shop, work: Work, cap: int = 1, test: str = "true") -> None:
        super().__init__(shop, work, cap)
        self.program = RALPHY
        self.arguments = ["--claude", "--yaml", "tasks.yaml", "--parallel", "--max-parallel", str(cap), "--no-browser"]
        tasks = [{"title": name, "completed": False, "parallel_group": 1} for name in work]
        config = {"commands": {"test": test}, "rules": [f"Run `{test}`, and finish only when it passes."]}
        shop.write(
            {
                "tasks.yaml": yaml.safe_dump({"tasks": tasks}),
                ".ralphy/config.yaml": yaml.safe_dump(config),
                ".git/info/exclude": "/tasks.yaml\n/.ralphy*\n",
            }
        )
        shop.env |= {"CLOCK_FILE": str(shop.out / "clock.jsonl"), "DO_NOT_TRACK": "1"}
        shop.git("gc", "--quiet")

    def _streams(self) -> Iterable[Path]:
        return self.shop.out.glob("clock.jsonl")

    def _stop(self) -> None:
        """Ends each of its processes, since its launcher passes no signal on."""
        launcher = psutil.Process(self.process.pid)
        for process in [*launcher.children(recursive=True), launcher]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()

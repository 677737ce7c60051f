"""ralph and ralphy, each set up to build the same work with the same agent, and checked afterwards."""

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
from feature_loop.store.state import State
from feature_loop.store.state_file import StateFile
from tests.feature_loop.sandboxes.docker.conftest import ContainedShop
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
    feature: str
    step: str
    began: float
    ended: float


def expect(holds: object, otherwise: object) -> None:
    if not holds:
        raise RunFailed(otherwise)


def backlog(scripts: Iterable[str]) -> Work:
    return {f"FEAT-{number:03}-x": script for number, script in enumerate(scripts, 1)}


def install_ralphy() -> None:
    command = [str(REPOSITORY / ".ci/install-npm-tool"), "ralphy", "ralphy-cli", RALPHY_VERSION]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


class Contender(abc.ABC):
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
            self.process = subprocess.Popen([*self.program, *self.arguments], stdout=log, **self._options())
        return self

    def __exit__(self, *_exception: object) -> None:
        if self.process.poll() is None:
            self._stop()
            self.process.wait()

    def run(self) -> float:
        """Seconds from start to exit, of a run that put all of the work on main."""
        with self:
            seconds = self.wait()
        self.check()
        return seconds

    def wait(self) -> float:
        # `wait` with a timeout polls, which would add up to 50 ms.
        watchdog = threading.Timer(PATIENCE_SECONDS, self._stop)
        watchdog.daemon = True
        watchdog.start()
        code = self.process.wait()
        seconds = time.monotonic() - self.began
        watchdog.cancel()
        expect(code == 0, f"{type(self).__name__} exited with {code}:\n{self.output()[-2000:]}")
        return seconds

    def until(self, condition: Callable[[], object]) -> None:
        while True:
            over = self.process.poll() is not None or time.monotonic() > self.began + PATIENCE_SECONDS
            if condition():
                return
            expect(not over, f"The run ended or stalled too early:\n{self.output()[-2000:]}")
            time.sleep(0.05)

    def time_command(self, *arguments: str, says: str) -> float:
        began = time.monotonic()
        done = subprocess.run([*self.program, *arguments], stdout=subprocess.PIPE, text=True, **self._options())
        seconds = time.monotonic() - began
        expect(done.returncode == 0 and says in done.stdout, f"{done.args} gave {done.returncode}:\n{done.stdout}")
        return seconds

    def check(self) -> None:
        missing = set(self.work) - self.on_main()
        expect(not missing, f"Not on main: {sorted(missing)}\n{self.output()[-2000:]}")
        expect(set(self.work) <= {call.feature for call in self.calls()}, "The agent's clock lines are missing")

    def check_parallel(self) -> None:
        builds = [call for call in self.calls() if call.step == "implement"]
        most = max(sum(other.began <= call.began < other.ended for other in builds) for call in builds)
        expect(most == self.cap, f"{type(self).__name__} ran {most} agents at once, and the cap is {self.cap}")

    def on_main(self) -> set[str]:
        files = set(self.shop.git("ls-tree", "--name-only", "main").splitlines())
        return {name for name in self.work if f"{name}.txt" in files}

    def calls(self) -> list[Call]:
        lines = (line for file in self._streams() for line in file.read_text().splitlines())
        calls = (msgspec.json.decode(line, type=Call) for line in lines if '"subtype":"clock"' in line)
        return sorted(calls, key=lambda call: call.began)

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def _options(self) -> dict[str, Any]:
        return {"cwd": self.shop.root, "env": self.shop.env, "stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}

    @abc.abstractmethod
    def _streams(self) -> Iterable[Path]:
        """The files that hold the agent's clock lines."""

    def _stop(self) -> None:
        self.process.terminate()


class Ralph(Contender):
    """The features are planned, unless `feature` gives `Shop.add` a spec."""

    def __init__(
        self, shop: Shop, work: Work, cap: int = 1, test: str = "true", *, approvals: bool = False, **feature: Any
    ) -> None:
        super().__init__(shop, work, cap)
        self.program = ["ralph"]
        self.arguments = ["orchestrator", str(cap), *([] if approvals else ["--auto-merge", "--no-wait"])]
        if isinstance(shop, ContainedShop):
            shop.engine.add_programs("ralph-test:shell", {"claude": AGENT})
            shop.sandbox(image="ralph-test:shell")
        shop.configure(gates={"test": test})
        for name in work:
            shop.add(name, **feature)
        shop.git("gc", "--quiet")

    def state(self) -> State:
        return StateFile(self.shop.root).read()

    def all_await_approval(self) -> bool:
        state = self.state()
        expect(not state.failed, f"Paused: {state.failed}\n{self.output()[-2000:]}")
        return all(state.record(name).waiting_for == "approval" for name in self.work)

    def check(self) -> None:
        super().check()
        faults = [*aftermath.landed_once(self.shop, self.work), *aftermath.no_traceback(self.shop, self.output())]
        expect(not faults, "\n".join(faults))

    def _streams(self) -> Iterable[Path]:
        return self.shop.root.glob(".ralph/logs/*/*.stdout.log")


class Ralphy(Contender):
    """At its best: one parallel group, the test command also as a rule, and its own files out of git's way."""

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
        """Its launcher passes no signal on."""
        launcher = psutil.Process(self.process.pid)
        for process in [*launcher.children(recursive=True), launcher]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()

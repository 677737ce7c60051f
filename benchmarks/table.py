"""Defines what a measure takes and gives, and prints the results with the machine and the versions."""

import os
import platform
import re
import subprocess
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

import psutil

from benchmarks.contenders import RALPHY, REPOSITORY
from tests.support.shop import Shop

_Size = TypeVar("_Size")


@dataclass(frozen=True)
class Bench:
    """Gives a measure its projects, and the size to run at."""

    shop: Callable[[], Shop]
    quick: bool

    def size(self, full: _Size, quick: _Size) -> _Size:
        return quick if self.quick else full

    def repeats(self, full: int = 3) -> range:
        return range(self.size(full, 1))


@dataclass(frozen=True)
class Row:
    """One line of the results. `met` is None where there is no target."""

    measure: str
    ralph: str
    ralphy: str = "-"
    target: str = "-"
    met: bool | None = None


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms"


def markdown(rows: Iterable[Row], judged: bool) -> str:
    lines = ["| Measure | ralph | ralphy | Target | Result |", "|---|---|---|---|---|"]
    for row in rows:
        if row.met is None or not judged:
            result = "-"
        elif row.met:
            result = "met"
        else:
            result = "**missed**"
        lines.append(f"| {row.measure} | {row.ralph} | {row.ralphy} | {row.target} | {result} |")
    return "\n".join(lines)


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    return (
        f"{len(os.sched_getaffinity(0))} cores of {processor}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()} {platform.release()}; "
        f"load average {os.getloadavg()[0]:.1f} at the start."
    )


def versions(with_ralphy: bool) -> str:
    commit = _output_of("git", "-C", str(REPOSITORY), "describe", "--always", "--dirty")
    found = [f"ralph {version('ralph-feature-loop')} ({commit})", f"Python {platform.python_version()}"]
    found.append(_output_of("git", "--version").replace(" version", ""))
    if with_ralphy:
        found += [f"ralphy-cli {_output_of(*RALPHY, '--version')}", f"Node {_output_of(RALPHY[0], '--version')}"]
    return f"{', '.join(found)}."


def _output_of(*command: str) -> str:
    return subprocess.check_output(command, text=True, cwd=Path.home()).strip()

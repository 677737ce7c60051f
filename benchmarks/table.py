"""What a measure is given, what it gives back, and how that is printed."""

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
    shop: Callable[[], Shop]
    quick: bool

    def size(self, full: _Size, quick: _Size) -> _Size:
        return quick if self.quick else full

    def repeats(self, full: int = 3) -> range:
        return range(self.size(full, 1))


@dataclass(frozen=True)
class Row:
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
        result = "-" if row.met is None or not judged else "met" if row.met else "**missed**"
        lines.append(f"| {row.measure} | {row.ralph} | {row.ralphy} | {row.target} | {result} |")
    return "\n".join(lines)


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()} {platform.release()}; "
        f"load average {os.getloadavg()[0]:.1f} at the start."
    )


def versions(with_ralphy: bool) -> str:
    commit = _says("git", "-C", str(REPOSITORY), "describe", "--always", "--dirty")
    found = [f"ralph {version('ralph-feature-loop')} ({commit})", f"Python {platform.python_version()}"]
    found.append(_says("git", "--version").replace(" version", ""))
    if with_ralphy:
        found += [f"ralphy-cli {_says(*RALPHY, '--version')}", f"Node {_says(RALPHY[0], '--version')}"]
    return f"{', '.join(found)}."


def _says(*command: str) -> str:
    return subprocess.check_output(command, text=True, cwd=Path.home()).strip()

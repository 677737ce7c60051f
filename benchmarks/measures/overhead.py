"""Measures what one untroubled feature costs, from its interview to its wrap-up: processor time, and writes."""

import contextlib
import ctypes
import os
import re
import resource
import shutil
from collections.abc import Iterator
from statistics import median

import pytest

from benchmarks.contenders import Ralph, expect
from benchmarks.measures.calls import UNTROUBLED_STEPS, untroubled_feature
from benchmarks.rig import STATE_FILE
from benchmarks.table import Bench, Row

LIMIT_SECONDS = 3
LIMIT_WRITES = 15
_PR_SET_CHILD_SUBREAPER = 36
_AT_ROOT = f"(?<!/ralph/checkout/){STATE_FILE}"  # each write also replaces the copy
# In strace's output: the file at the root is opened for writing, or another is renamed to it.
_WRITE = re.compile(rf'open\w*\(.*{_AT_ROOT}", O_(WRONLY|RDWR)|rename\w*\(.*", .*{_AT_ROOT}"')


def processor_time(bench: Bench) -> Iterator[Row]:
    """Counts the whole run, start-up and git included, less the agent's share."""
    seconds = median(_own_seconds(untroubled_feature(bench)) for _ in bench.repeats(5))
    yield Row(
        "ralph's own processor time for an untroubled feature",
        f"{seconds:.2f} s",
        target=f"at most {LIMIT_SECONDS} s",
        met=seconds <= LIMIT_SECONDS,
    )


def state_writes(bench: Bench) -> Iterator[Row]:
    """Counts the system calls that write or replace the state file, by any process of the run."""
    if not shutil.which("strace"):
        pytest.skip("It needs strace.")
    writes = max(_count_writes(untroubled_feature(bench)) for _ in bench.repeats())
    yield Row(
        "Writes of the state file for an untroubled feature",
        str(writes),
        target=f"at most {LIMIT_WRITES}",
        met=writes <= LIMIT_WRITES,
    )


def _own_seconds(ralph: Ralph) -> float:
    before = _seconds_of_ended_children()
    with _adopting_orphans(), ralph:
        ralph.wait()
    total = _seconds_of_ended_children() - before
    ralph.check()
    ralph.check_steps(UNTROUBLED_STEPS)
    agents = sum(call.ticks for call in ralph.calls()) / os.sysconf("SC_CLK_TCK")
    return total - agents


def _seconds_of_ended_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@contextlib.contextmanager
def _adopting_orphans() -> Iterator[None]:
    """Adopts the processes that outlive their parents, and waits for them. Otherwise nobody counts their time."""
    prctl = ctypes.CDLL(None).prctl
    expect(prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0, "This process cannot adopt orphans")
    try:
        yield
        with contextlib.suppress(ChildProcessError):  # none is left
            while True:
                os.wait()
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def _count_writes(ralph: Ralph) -> int:
    trace = ralph.shop.out / "trace"
    ralph.program = ["strace", "-f", "--seccomp-bpf", "--trace=/^(open|rename)", f"--output={trace}", *ralph.program]
    ralph.run()
    ralph.check_steps(UNTROUBLED_STEPS)
    writes = len(_WRITE.findall(trace.read_text()))
    expect(writes, "No write of the state file was seen")
    return writes

"""Measures ralph's memory at work, and its processor time while it waits."""

import contextlib
import time
from collections.abc import Iterator

import psutil

from benchmarks.contenders import Ralph, backlog, expect
from benchmarks.rig import LOOP_MODULE, pss_megabytes
from benchmarks.table import Bench, Row

CAP = 4
LIMITS_MB = {"the orchestrator": 60, "the largest feature loop": 45}
IDLE_LIMIT = 0.005  # of a core


def memory(bench: Bench) -> Iterator[Row]:
    """Samples the PSS of the orchestrator and of its feature loops throughout a run, and gives the peaks."""
    work = backlog(["sleep 3"] * bench.size(12, CAP))
    samples: dict[str, list[float]] = {role: [] for role in LIMITS_MB}
    with Ralph(bench.shop(), work, CAP) as ralph:
        orchestrator = psutil.Process(ralph.process.pid)
        while ralph.running():
            with contextlib.suppress(psutil.NoSuchProcess):
                samples["the orchestrator"].append(pss_megabytes(orchestrator))
                for child in orchestrator.children():
                    if LOOP_MODULE in child.cmdline():
                        samples["the largest feature loop"].append(pss_megabytes(child))
            time.sleep(0.05)
        ralph.wait()
    ralph.check()
    ralph.check_parallel()
    for role, limit in LIMITS_MB.items():
        expect(samples[role], f"The memory of {role} was never read")
        peak = max(samples[role])
        yield Row(f"Memory (PSS): {role}", f"{peak:.0f} MB", target=f"at most {limit} MB", met=peak <= limit)


def idle(bench: Bench) -> Iterator[Row]:
    """Measures the share of a core that a run takes while every feature waits for approval."""
    work = backlog([""] * bench.size(12, 2))
    seconds = bench.size(30, 2)
    with Ralph(bench.shop(), work, CAP, approvals=True) as ralph:
        ralph.until(ralph.all_await_approval)
        time.sleep(2)  # for the last loop to exit
        orchestrator = psutil.Process(ralph.process.pid)
        before = _processor_seconds(orchestrator)
        time.sleep(seconds)
        share = (_processor_seconds(orchestrator) - before) / seconds
        expect(ralph.running() and ralph.all_await_approval(), "It did not go on waiting")
    title = f"Processor, while {len(work)} features wait for approval"
    yield Row(title, f"{share:.2%} of a core", target=f"under {IDLE_LIMIT:.1%}", met=share < IDLE_LIMIT)


def _processor_seconds(process: psutil.Process) -> float:
    """Adds up the time of a process and its descendants, those that have ended included."""
    total = 0.0
    for member in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            times = member.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total

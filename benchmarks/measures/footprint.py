"""Memory at work, and processor time while waiting."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator

import psutil

from benchmarks.contenders import Contender, Ralph, Ralphy, backlog, expect
from benchmarks.table import Bench, Row

CAP = 4


def memory(bench: Bench) -> Iterator[Row]:
    work = backlog(["sleep 3"] * bench.size(12, CAP))
    ours, theirs = _peaks(Ralph(bench.shop(), work, CAP)), _peaks(Ralphy(bench.shop(), work, CAP))
    expect(ours["first"] and ours["loop"], "No feature loop was seen")
    for title, role, limit in (("the orchestrator", "first", 60), ("the largest feature loop", "loop", 45)):
        yield Row(f"Memory: {title}", f"{ours[role]:.0f} MB", target=f"at most {limit} MB", met=ours[role] <= limit)
    yield Row(f"Memory: everything but the agents, cap {CAP}", f"{ours['all']:.0f} MB", f"{theirs['all']:.0f} MB")


def idle(bench: Bench) -> Iterator[Row]:
    work, seconds = backlog([""] * bench.size(12, 2)), bench.size(30, 2)
    with Ralph(bench.shop(), work, CAP, approvals=True) as ralph:
        ralph.until(ralph.all_await_approval)
        time.sleep(2)  # for the last loop to exit
        orchestrator = psutil.Process(ralph.process.pid)
        before = _processor_seconds(orchestrator)
        time.sleep(seconds)
        share = (_processor_seconds(orchestrator) - before) / seconds
        expect(ralph.process.poll() is None and ralph.all_await_approval(), "It did not go on waiting")
    title = f"Processor, while {len(work)} features wait for approval"
    yield Row(title, f"{share:.2%} of a core", target="under 0.5%", met=share < 0.005)


def _peaks(contender: Contender) -> dict[str, float]:
    """The highest PSS in megabytes, by role."""
    peaks: dict[str, float] = defaultdict(float)

    def sample() -> bool:
        sizes = dict(_sizes(first, agent=str(contender.shop.out / "claude")))
        found = [("first", sizes.get(first.pid, 0)), ("all", sum(sizes.values()))]
        records = contender.state().features.values() if isinstance(contender, Ralph) else ()
        for pid in sizes.keys() & {record.pid for record in records}:
            found.append(("loop", sizes[pid]))
        for role, size in found:
            peaks[role] = max(peaks[role], size)
        return contender.process.poll() is not None

    with contender:
        first = psutil.Process(contender.process.pid)
        contender.until(sample)
        contender.wait()
    contender.check()
    contender.check_parallel()
    return peaks


def _sizes(process: psutil.Process, agent: str) -> Iterator[tuple[int, float]]:
    with contextlib.suppress(psutil.Error):
        if agent not in process.cmdline() and not _about_to_exec(process):
            yield process.pid, process.memory_full_info().pss / 1e6
            for child in process.children():
                yield from _sizes(child, agent)


def _about_to_exec(process: psutil.Process) -> bool:
    """After vfork a child is in its parent's memory, and reports all of that as its own."""
    parent = process.parent()
    return parent is not None and process.memory_info() == parent.memory_info()


def _processor_seconds(process: psutil.Process) -> float:
    """Its own, its descendants', and that of those which have ended."""
    total = 0.0
    for member in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            times = member.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total

"""The same tasks on both tools, from start to exit."""

import sys
from collections.abc import Iterator, Sequence
from statistics import median

from benchmarks.contenders import Ralph, Ralphy, RunFailed, Work, backlog
from benchmarks.table import Bench, Row

CAP = 4
RALPHY_TRIES = 3  # now and then it fails a task, and such a run's time means nothing


def uneven(bench: Bench) -> Iterator[Row]:
    batch, times = bench.size(((6, 1, 1, 1), 3), ((3, 2, 2, 2), 2))
    yield _race(bench, f"Uneven work: tasks of {batch} s, {times} times over", batch * times, 0.6)


def even(bench: Bench) -> Iterator[Row]:
    tasks, seconds = bench.size((12, 5), (4, 2))
    yield _race(bench, f"{tasks} tasks of {seconds} s", [seconds] * tasks, 1.15)


def short(bench: Bench) -> Iterator[Row]:
    """Where ralph's checks weigh most."""
    tasks = bench.size(12, 4)
    yield _race(bench, f"{tasks} tasks of 1 s", [1] * tasks, None)


def _race(bench: Bench, title: str, naps: Sequence[int], limit: float | None) -> Row:
    work = backlog(f"sleep {nap}" for nap in naps)
    times: dict[type[Ralph | Ralphy], list[float]] = {Ralph: [], Ralphy: []}
    for _ in bench.repeats():
        for tool, seconds in times.items():  # in turns, so that a change in the machine's load falls on both
            seconds.append(_time(tool, bench, work, tries=RALPHY_TRIES if tool is Ralphy else 1))
    ours, theirs = median(times[Ralph]), median(times[Ralphy])
    figures = f"{title}, cap {CAP}", f"{ours:.1f} s ({ours / theirs:.2f} of ralphy's)", f"{theirs:.1f} s"
    return Row(*figures, f"at most {limit} of ralphy's", ours <= limit * theirs) if limit else Row(*figures)


def _time(tool: type[Ralph | Ralphy], bench: Bench, work: Work, tries: int) -> float:
    contender = tool(bench.shop(), work, CAP)
    try:
        seconds = contender.run()
    except RunFailed:
        if tries == 1:
            raise
        print(f"A run of {tool.__name__} failed, and is repeated.", file=sys.stderr)
        return _time(tool, bench, work, tries - 1)
    contender.check_parallel()
    return seconds

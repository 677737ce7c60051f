"""Times the same tasks on ralph and on ralphy, from start to exit."""

import sys
from collections.abc import Iterator, Sequence
from statistics import median

from benchmarks.contenders import Contender, Ralph, Ralphy, RunFailed, Work, backlog
from benchmarks.table import Bench, Row

CAP = 4
RALPHY_TRIES = 3  # now and then it fails a task, and such a run's time means nothing


def uneven(bench: Bench) -> Iterator[Row]:
    batch = bench.size((6, 1, 1, 1), (3, 2, 2, 2))
    times = bench.size(3, 2)
    yield _race(bench, f"Uneven work: tasks of {batch} s, {times} times over", batch * times, limit=0.65)


def even(bench: Bench) -> Iterator[Row]:
    """Shows the price of ralph's checks, where its scheduling gains nothing. It has no target."""
    tasks = bench.size(12, 4)
    seconds = bench.size(5, 2)
    yield _race(bench, f"{tasks} tasks of {seconds} s", [seconds] * tasks)


def _race(bench: Bench, title: str, naps: Sequence[int], limit: float | None = None) -> Row:
    work = backlog(f"sleep {nap}" for nap in naps)
    our_times, their_times = [], []
    for _ in bench.repeats():  # in turns, so that a change in the machine's load falls on both
        our_times.append(_time(Ralph(bench.shop(), work, CAP)))
        their_times.append(_time_ralphy(bench, work))
    ours, theirs = median(our_times), median(their_times)
    figures = f"{title}, cap {CAP}", f"{ours:.1f} s ({ours / theirs:.2f} of ralphy's)", f"{theirs:.1f} s"
    if limit is None:
        return Row(*figures)
    return Row(*figures, target=f"at most {limit} of ralphy's", met=ours <= limit * theirs)


def _time(contender: Contender) -> float:
    seconds = contender.run()
    contender.check_parallel()
    return seconds


def _time_ralphy(bench: Bench, work: Work) -> float:
    for _ in range(RALPHY_TRIES - 1):
        try:
            return _time(Ralphy(bench.shop(), work, CAP))
        except RunFailed:
            print("A run of ralphy failed, and is repeated.", file=sys.stderr)
    return _time(Ralphy(bench.shop(), work, CAP))

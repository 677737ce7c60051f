"""Measures how many agent calls a feature takes, and the gap between two of them."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from benchmarks.contenders import Ralph, backlog
from benchmarks.table import Bench, Row, milliseconds
from tests.support.shop import DECIDED, Shop

TASKS_A_CALL = 3
UNTROUBLED_STEPS = ["analysis", "plan", "implement", "wrapup"]


def untroubled_feature(bench: Bench) -> Ralph:
    """Sets up one feature with a complete spec, in which nothing will go wrong."""
    return Ralph(bench.shop(), backlog([""]), spec=f"# A feature\n\nDo a thing.\n\n{DECIDED}")


def count(bench: Bench) -> Iterator[Row]:
    ralph = untroubled_feature(bench)
    ralph.run()
    steps = [call.step for call in ralph.calls()]
    yield Row(
        "Agent calls, for a complete spec with three tasks",
        f"{len(steps)}: {', '.join(steps)}",
        target="4; none for branch, PR or merge",
        met=steps == UNTROUBLED_STEPS,
    )


def gap(bench: Bench) -> Iterator[Row]:
    yield gap_row(bench, bench.shop(), "Gap between two agent calls", limit=0.5)


def container_gap(bench: Bench) -> Iterator[Row]:
    yield gap_row(bench, bench.shop(), "Gap in a container", limit=1)


def gap_row(bench: Bench, shop: Shop, title: str, limit: float | None = None) -> Row:
    """Times the gaps between one feature's implement calls, by the agent's clock, and judges their median."""
    wanted = bench.size(16, 2)
    ralph = Ralph(shop, backlog([""]), tasks=wanted * TASKS_A_CALL)
    ralph.run()
    ralph.check_steps(["implement"] * wanted + ["wrapup"])
    gaps = [second.began - first.ended for first, second in pairwise(ralph.builds())]
    figure = f"{milliseconds(median(gaps))} (longest {milliseconds(max(gaps))})"
    if limit is None:
        return Row(title, figure)
    return Row(title, figure, target=f"at most {milliseconds(limit)}", met=median(gaps) <= limit)

"""Measures the gap between two agent calls."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from benchmarks.contenders import Ralph, backlog
from benchmarks.table import Bench, Row, milliseconds
from tests.support.shop import Shop

TASKS_A_CALL = 3
SMALL_SPEC = "# A feature\n\nDo a thing.\n"
UNTROUBLED_STEPS = ["interview"]  # the step that its one call begins with


def untroubled_feature(bench: Bench) -> Ralph:
    """Sets up one small feature, in which nothing will go wrong."""
    return Ralph(bench.shop(), backlog([""]), spec=SMALL_SPEC)


def gap(bench: Bench) -> Iterator[Row]:
    yield gap_row(bench, bench.shop(), "Gap between two agent calls", limit=0.5)


def container_gap(bench: Bench) -> Iterator[Row]:
    yield gap_row(bench, bench.shop(), "Gap in a container", limit=1)


def gap_row(bench: Bench, shop: Shop, title: str, limit: float | None = None) -> Row:
    """Times the gaps between one feature's implement calls, by the agent's clock, and judges their median."""
    wanted = bench.size(16, 2)
    ralph = Ralph(shop, backlog([""]), tasks=wanted * TASKS_A_CALL)
    ralph.run()
    ralph.check_steps(["implement"] * wanted)
    gaps = [second.began - first.ended for first, second in pairwise(ralph.builds())]
    figure = f"{milliseconds(median(gaps))} (longest {milliseconds(max(gaps))})"
    if limit is None:
        return Row(title, figure)
    return Row(title, figure, target=f"at most {milliseconds(limit)}", met=median(gaps) <= limit)

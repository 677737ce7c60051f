"""Measures the time that the merge queue saves by testing several candidates at once."""

import json
import time
from collections.abc import Iterator

from benchmarks.contenders import Ralph, backlog
from benchmarks.table import Bench, Row


def queue(bench: Bench) -> Iterator[Row]:
    features = bench.size(8, 3)
    gate = bench.size(5, 1)
    deep = _seconds_to_land(bench, features, gate, depth=4)
    shallow = _seconds_to_land(bench, features, gate, depth=1)
    yield Row(
        f"Landing {features} approved features, a gate of {gate} s: depth 4 against 1",
        f"{deep:.1f} s against {shallow:.1f} s ({deep / shallow:.2f})",
        target="at most 0.4",
        met=deep <= 0.4 * shallow,
    )


def _seconds_to_land(bench: Bench, features: int, gate: int, depth: int) -> float:
    """Times a run from the first approval to the last landing."""
    shop = bench.shop()
    shop.configure(merge={"depth": depth})
    with Ralph(shop, backlog([""] * features), features, f"sleep {gate}", approvals=True) as ralph:
        ralph.until(ralph.all_await_approval)
        began = time.monotonic()
        for name in ralph.work:
            shop.ralph("approve", name)
        ralph.until(lambda: _landings(ralph) == features)
        seconds = time.monotonic() - began
        ralph.wait()
    ralph.check()
    return seconds


def _landings(ralph: Ralph) -> int:
    *whole_lines, _unfinished = ralph.journal.read_bytes().split(b"\n")
    return [json.loads(line)["type"] for line in whole_lines].count("landed")

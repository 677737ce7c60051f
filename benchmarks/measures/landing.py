"""What testing several candidates at once saves."""

import time
from collections.abc import Iterator

from benchmarks.contenders import Ralph, backlog
from benchmarks.table import Bench, Row


def queue(bench: Bench) -> Iterator[Row]:
    features, gate = bench.size((8, 5), (3, 1))
    deep, shallow = (_seconds_to_land(bench, features, gate, depth) for depth in (4, 1))
    yield Row(
        f"Landing {features} approved features, a gate of {gate} s: depth 4 against 1",
        f"{deep:.1f} s against {shallow:.1f} s ({deep / shallow:.2f})",
        target="at most 0.4",
        met=deep <= 0.4 * shallow,
    )


def _seconds_to_land(bench: Bench, features: int, gate: int, depth: int) -> float:
    shop = bench.shop()
    shop.configure(merge={"depth": depth})
    journal = shop.root / ".ralph/events.jsonl"
    with Ralph(shop, backlog([""] * features), features, f"sleep {gate}", approvals=True) as ralph:
        ralph.until(ralph.all_await_approval)
        began = time.monotonic()
        for name in ralph.work:
            shop.ralph("approve", name)
        ralph.until(lambda: journal.read_bytes().count(b'"type":"landed"') == features)
        seconds = time.monotonic() - began
        ralph.wait()
    ralph.check()
    return seconds

"""How many calls one feature takes, and how long the agent waits between them."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from benchmarks.contenders import Ralph, backlog, expect
from benchmarks.table import Bench, Row, milliseconds
from tests.support.shop import DECIDED, Shop

TASKS_A_CALL = 3


def count(bench: Bench) -> Iterator[Row]:
    ralph = Ralph(bench.shop(), backlog([""]), spec=f"# A feature\n\nDo a thing.\n\n{DECIDED}")
    ralph.run()
    steps = [call.step for call in ralph.calls()]
    yield Row(
        "Agent calls, for a complete spec with three tasks",
        f"{len(steps)}: {', '.join(steps)}",
        target="4; none for branch, PR or merge",
        met=steps == ["analysis", "plan", "implement", "wrapup"],
    )


def gap(bench: Bench) -> Iterator[Row]:
    yield _gap(bench, bench.shop(), "Gap between two agent calls", 0.1)


def container_gap(bench: Bench) -> Iterator[Row]:
    yield _gap(bench, bench.shop(), "Gap in a container", 0.4)


def large_repository_gap(bench: Bench) -> Iterator[Row]:
    shop, files = bench.shop(), bench.size(50_000, 500)
    shop.write({f"src/{n // 2500}/{n // 50}/{n}.py": f"NUMBER = {n}\n" * 20 for n in range(files)})
    shop.git("add", "src")
    shop.git("-c", "gc.auto=0", "commit", "-qm", "Many files")
    yield _gap(bench, shop, f"Gap in a repository of {files:,} files", 1)


def _gap(bench: Bench, shop: Shop, title: str, limit: float) -> Row:
    wanted = bench.size(16, 2)
    ralph = Ralph(shop, backlog([""]), tasks=wanted * TASKS_A_CALL)
    ralph.run()
    calls = ralph.calls()
    steps = [call.step for call in calls]
    expect(steps == ["implement"] * wanted + ["wrapup"], f"The calls were {steps}")
    gaps = [second.began - first.ended for first, second in pairwise(calls[:-1])]
    figure = f"{milliseconds(median(gaps))} (longest {milliseconds(max(gaps))})"
    return Row(title, figure, target=f"at most {milliseconds(limit)}", met=median(gaps) <= limit)

"""Counts what a backlog of chains and diamonds costs with `stack: true`: a night, a rejection and a morning."""

import random
from collections.abc import Iterator

from benchmarks.contenders import expect
from benchmarks.hosted import HostedShop
from benchmarks.rig import read_state
from benchmarks.table import Bench, Row
from tests.support.shop import Shop

CAP = 4
WAITING = 2  # the exit code
# Each feature's parents, by place: five deep, with two diamonds.
_FAMILY = ((), (0,), (0,), (1, 2), (3,), (3,), (4, 5), (1,), (7,), (8,))


def twenty(bench: Bench) -> Iterator[Row]:
    shop = bench.shop()
    shop.configure(stack=True, gates={"test": f"echo >>{shop.out}/gate-runs"})
    names = _add_backlog(shop, bench.size(20, 4))
    root, total = names[0], len(names)

    _run(shop, WAITING)
    yield _exactly("Built in one run, with no approval", len(_asking(shop)), total)
    night = _building_calls(shop, names)
    yield _exactly("Building calls for those", sum(night.values()), total)

    if isinstance(shop, HostedShop):
        shop.hub.review(shop.pull_request(root).number, "CHANGES_REQUESTED", "Do it better.")
    else:
        shop.ralph("reject", root, "-m", "Do it better.")
    _run(shop, WAITING)
    rejected = _building_calls(shop, names)
    for_root = rejected[root] - night[root]
    yield _exactly("Calls for a root that is rejected once", for_root, 1)
    yield _exactly("Calls for its dependants", sum(rejected.values()) - sum(night.values()) - for_root, 0)
    for name in names[: len(_FAMILY)]:
        expect(shop.git("show", f"{shop.stored(name)['branch']}:{root}.txt").count("built") == 2, f"{name} is behind")

    if isinstance(shop, HostedShop):
        yield _exactly("Pull requests that show only their own change", sum(_is_own(shop, n) for n in names), total)

    for number, name in enumerate(random.Random(1).sample(names, total)):
        if isinstance(shop, HostedShop) and number % 2:
            shop.hub.review(shop.pull_request(name).number, "APPROVED")
        else:
            shop.ralph("approve", name)
    _run(shop, 0)
    if isinstance(shop, HostedShop):
        shop.git("merge", "--ff-only", "origin/main")
        yield _exactly("Pushes over a branch's commits", _forced_pushes(shop), 0)
    landed = shop.landed()
    in_order = all(landed.index(parent) < landed.index(name) for name in names for parent in _parents(names, name))
    expect(in_order, f"They landed as {landed}")
    yield _exactly(f"Landed after {total} approvals in random order", len(landed), total)
    yield _exactly("Building calls for that", sum(_building_calls(shop, names).values()) - sum(rejected.values()), 0)
    yield Row("Runs of the gates in all", str(len((shop.out / "gate-runs").read_text())))


def _add_backlog(shop: Shop, features: int) -> list[str]:
    names = [f"FEAT-{number:03}-x" for number in range(1, features + 1)]
    for name in names:
        parents = _parents(names, name)
        shop.add(name, needs=", ".join(parents) or "-")
        shop.script(name, implement="".join(f"test -e {parent}.txt; " for parent in parents) + "honest")
    return names


def _parents(names: list[str], name: str) -> list[str]:
    family, place = divmod(names.index(name), len(_FAMILY))
    return [names[family * len(_FAMILY) + parent] for parent in _FAMILY[place]]


def _run(shop: Shop, code: int) -> None:
    run = shop.start("orchestrator", str(CAP), "--no-wait")
    output = run.communicate()[0]  # it may take longer than a test waits
    expect(run.returncode == code, f"ralph exited with {run.returncode}:\n{output[-2000:]}")


def _asking(shop: Shop) -> list[str]:
    return [name for name, record in read_state(shop)["features"].items() if record["waiting_for"] == "approval"]


def _is_own(shop: HostedShop, name: str) -> bool:
    files = shop.hub.files(shop.pull_request(name))
    return f"{name}.txt" in files and all(name in path for path in files)


def _forced_pushes(shop: HostedShop) -> int:
    moves = [(old, new) for _, old, new in shop.hub.pushes if old.strip("0") and new.strip("0")]
    return sum(not shop.hub.bare.contains(new, old) for old, new in moves)


def _building_calls(shop: Shop, names: list[str]) -> dict[str, int]:
    return {name: sum(step != "wrapup" for step in shop.steps(name)) for name in names}


def _exactly(title: str, figure: int, wanted: int) -> Row:
    return Row(title, str(figure), target=str(wanted), met=figure == wanted)

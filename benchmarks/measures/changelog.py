"""Counts what small features cost when each adds a line to one changelog: calls, approvals, gate runs and commits."""

from collections.abc import Iterator

from benchmarks.contenders import Ralph, backlog, expect
from benchmarks.measures.calls import SMALL_SPEC
from benchmarks.rig import read_state
from benchmarks.table import Bench, Row

CAP = 6
_CHANGELOG = "# Changelog\n\n## Unreleased\n\n## 1.0\n\n- The first release.\n"
_ADD_A_LINE = 'sleep 1; sed -i "4a - Add $feature." CHANGELOG.md'


def six(bench: Bench) -> Iterator[Row]:
    features = bench.size(6, 2)
    ralph = _contender(bench, features)
    start = ralph.shop.git("rev-parse", "main")
    ralph.run()
    yield _at_most("Agent calls", len(ralph.calls()), features)
    yield _at_most("Runs of the gates by ralph", _gate_runs(ralph), 2 * features + 1)
    yield _at_most("Commits", int(ralph.shop.git("rev-list", "--count", f"{start}..main")), 3 * features)
    yield _landed(ralph)
    yield _at_most("Approvals, without --auto-merge", _approvals(bench, features), features)


def fifty(bench: Bench) -> Iterator[Row]:
    features = bench.size(50, 8)
    ralph = _contender(bench, features)
    ralph.run()  # it fails if a feature pauses
    yield _landed(ralph)
    yield _at_most(f"Agent calls for {features}", len(ralph.calls()), features)
    yield _at_most(f"Runs of the gates for {features}", _gate_runs(ralph), 2 * features + 1)


def _contender(bench: Bench, features: int, approvals: bool = False) -> Ralph:
    shop = bench.shop()
    shop.commit({"CHANGELOG.md": _CHANGELOG})
    gate = f"echo >>{shop.out}/gate-runs"
    return Ralph(shop, backlog([_ADD_A_LINE] * features), CAP, gate, approvals=approvals, spec=SMALL_SPEC)


def _approvals(bench: Bench, features: int) -> int:
    """Approves whatever asks for it, once all have, until the run ends."""
    given = 0
    with _contender(bench, features, approvals=True) as ralph:
        ralph.until(ralph.all_await_approval)
        while ralph.running():
            ralph.until(lambda: _asking(ralph) or not ralph.running())
            if names := _asking(ralph):
                ralph.shop.ralph("approve", *names)
                given += len(names)
        ralph.wait()
    ralph.check()
    return given


def _asking(ralph: Ralph) -> list[str]:
    records = read_state(ralph.shop)["features"]
    return [name for name, record in records.items() if record["waiting_for"] == "approval"]


def _landed(ralph: Ralph) -> Row:
    lines = ralph.shop.git("show", "main:CHANGELOG.md").splitlines()
    landed = sum(lines.count(f"- Add {name}.") == 1 for name in ralph.work)
    wanted = len(ralph.work)
    return Row("Landed, each with its line", f"{landed} of {wanted}", target=str(wanted), met=landed == wanted)


def _gate_runs(ralph: Ralph) -> int:
    runs = len((ralph.shop.out / "gate-runs").read_text())
    expect(runs > len(ralph.work), f"The gates ran only {runs} times")
    return runs


def _at_most(title: str, figure: int, limit: int) -> Row:
    return Row(title, str(figure), target=f"at most {limit}", met=figure <= limit)

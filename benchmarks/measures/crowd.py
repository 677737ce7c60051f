"""Measures many features: how the time grows with the backlog, and what goes wrong when all run at once."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from statistics import median

from benchmarks.contenders import Ralph, backlog
from benchmarks.rig import read_state
from benchmarks.table import Bench, Row
from tests.support.shop import INDEX

CAP = 8
LIMIT_TIMES = 11
COST_OF_A_CALL = 0.01  # as claude.sh reports it
_LOCK_ERROR = re.compile(r"\.lock\b|\b(cannot|could not|unable to|failed to) lock|\block\b.*\bacquired", re.IGNORECASE)
_STAMP = r"- \*\*\[\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\]\*\* "
_ONE_ENTRY = re.compile(f"{_STAMP}(?!.*{_STAMP}).+")


def scale(bench: Bench) -> Iterator[Row]:
    """Compares a long backlog with a short one. Both repositories start with the folders of the long one."""
    few = bench.size(50, 2)
    many = bench.size(500, 6)
    short = median(_first_of(bench, few, many).run() for _ in bench.repeats())
    long = Ralph(bench.shop(), backlog([""] * many), CAP).run()
    yield Row(
        f"{many} features against {few}, in a repository of one size, cap {CAP}",
        f"{long:.1f} s against {short:.1f} s ({long / short:.1f} times)",
        target=f"at most {LIMIT_TIMES} times",
        met=long <= LIMIT_TIMES * short,
    )


def _first_of(bench: Bench, few: int, many: int) -> Ralph:
    """Sets up the folders of many features, and an index that lists only the first few."""
    ralph = Ralph(bench.shop(), backlog([""] * many), CAP)
    ralph.work = backlog([""] * few)
    rows = (ralph.shop.root / INDEX).read_text().splitlines(keepends=True)
    unlisted = many - few
    ralph.shop.commit({INDEX: "".join(rows[:-unlisted])})
    return ralph


def at_once(bench: Bench) -> Iterator[Row]:
    """Holds every agent until all have started, and then looks for signs of a race."""
    shop = bench.shop()
    features = bench.size(32, 3)
    out = shlex.quote(str(shop.out))
    wait_for_the_rest = f'touch {out}/"$feature".here; until [ -e {out}/go ]; do sleep 0.2; done'
    with Ralph(shop, backlog([wait_for_the_rest] * features), features, tasks=9) as ralph:
        ralph.until(lambda: len(list(shop.out.glob("*.here"))) == features)
        (shop.out / "go").touch()
        ralph.wait()
    ralph.check()
    ralph.check_parallel()
    faults = {"lock errors": lock_errors(ralph), "lost updates": lost_updates(ralph), "torn lines": torn_lines(ralph)}
    figure = ", ".join(f"{number} {kind}" for kind, number in faults.items())
    yield Row(f"{features} features at once", figure, target="none", met=not any(faults.values()))


def lock_errors(ralph: Ralph) -> int:
    """Counts the lines of the output, the journal and the logs that complain of a lock."""
    lines = ralph.output().splitlines()
    for file in [ralph.journal, *ralph.shop.root.glob(".ralph/logs/*/*.log")]:
        lines += file.read_text().splitlines()
    return len([line for line in lines if _LOCK_ERROR.search(line)])


def lost_updates(ralph: Ralph) -> int:
    """Counts the figures in the state file that differ from the agent's own account."""
    state = read_state(ralph.shop)
    calls = Counter(call.feature for call in ralph.calls())
    pairs: list[tuple[object, object]] = [(state["ledger"]["spent_usd"], round(calls.total() * COST_OF_A_CALL, 2))]
    for name in ralph.work:
        record = state["features"][name]
        pairs += [
            (record["status"], "complete"),
            (state["completed"].count(name), 1),
            (record["calls"], calls[name]),
            (round(record["cost_usd"] or 0, 2), round(calls[name] * COST_OF_A_CALL, 2)),
        ]
    return len([stored for stored, true in pairs if stored != true])


def torn_lines(ralph: Ralph) -> int:
    """Counts the lines of activity.md that are not one entry, or the entries that the journal does not match."""
    lines = (ralph.shop.root / "activity.md").read_text().splitlines()
    entries = [line for line in lines if _ONE_ENTRY.fullmatch(line)]
    events = [json.loads(line) for line in ralph.journal.read_text().splitlines()]
    expected = [event for event in events if event["type"] != "agent"]
    return max(len(lines) - len(entries), abs(len(entries) - len(expected)))

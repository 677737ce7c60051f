"""Many features: one after another, and all at once."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from statistics import median

from benchmarks.contenders import Ralph, backlog
from benchmarks.table import Bench, Row, milliseconds
from tests.support.shop import INDEX

CAP = 8
COST_OF_A_CALL = 0.01  # as claude.sh reports it
_LOCK_ERROR = re.compile(r"\.lock\b|\b(cannot|could not|unable to|failed to) lock|\block\b.*\bacquired", re.IGNORECASE)
_ENTRY = r"- \*\*\[\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\]\*\* "


def scale(bench: Bench) -> Iterator[Row]:
    few, many = bench.size((50, 500), (2, 6))
    small = median(Ralph(bench.shop(), backlog([""] * few), CAP).run() for _ in bench.repeats())
    ralph = Ralph(bench.shop(), backlog([""] * many), CAP)

    def time_status() -> float:
        return median(ralph.time_command("status", says="FEAT-") for _ in bench.repeats(5))

    pending, large, complete = time_status(), ralph.run(), time_status()
    figure = f"{large:.1f} s against {small:.1f} s ({large / small:.1f} times)"
    yield Row(f"{many} features against {few}, cap {CAP}", figure, target="at most 11 times", met=large <= 11 * small)
    control = median(_few_among(bench, few, many).run() for _ in bench.repeats())
    figure = f"{large:.1f} s against {control:.1f} s ({large / control:.1f} times)"
    yield Row(f"The same, if the {few} are built in the repository of the {many}", figure)
    figure = f"{milliseconds(pending)} pending, {milliseconds(complete)} complete"
    yield Row(f"`ralph status` with {many} features", figure, target="under 500 ms", met=max(pending, complete) < 0.5)


def _few_among(bench: Bench, few: int, many: int) -> Ralph:
    """A short index beside all the folders, which tells the backlog's length from the repository's size."""
    ralph = Ralph(bench.shop(), backlog([""] * many), CAP)
    ralph.work = backlog([""] * few)
    rows = (ralph.shop.root / INDEX).read_text().splitlines(keepends=True)
    ralph.shop.commit({INDEX: "".join(rows[: few - many])})
    return ralph


def at_once(bench: Bench) -> Iterator[Row]:
    shop, features = bench.shop(), bench.size(32, 3)
    out = shlex.quote(str(shop.out))
    wait_for_the_rest = f'touch {out}/"$feature".here; until [ -e {out}/go ]; do sleep 0.2; done'
    with Ralph(shop, backlog([wait_for_the_rest] * features), features, tasks=9) as ralph:
        ralph.until(lambda: len(list(shop.out.glob("*.here"))) == features or ralph.state().failed)
        (shop.out / "go").touch()
        ralph.wait()
    ralph.check()
    ralph.check_parallel()
    faults = {"lock errors": lock_errors(ralph), "lost updates": lost_updates(ralph), "torn lines": torn_lines(ralph)}
    figure = ", ".join(f"{number} {kind}" for kind, number in faults.items())
    yield Row(f"{features} features at once", figure, target="none", met=not any(faults.values()))


def lock_errors(ralph: Ralph) -> int:
    files = [ralph.shop.root / ".ralph/events.jsonl", *ralph.shop.root.glob(".ralph/logs/*/*.log")]
    texts = [ralph.output(), *(file.read_text() for file in files)]
    return sum(bool(_LOCK_ERROR.search(line)) for text in texts for line in text.splitlines())


def lost_updates(ralph: Ralph) -> int:
    """Figures in the state file that differ from the agent's own account. All loops add to the run's spend."""
    state, calls = ralph.state(), Counter(call.feature for call in ralph.calls())
    pairs: list[tuple[object, object]] = [(state.ledger.spent_usd, round(calls.total() * COST_OF_A_CALL, 2))]
    for name in ralph.work:
        record = state.record(name)
        pairs += [
            (record.status, "complete"),
            (state.completed.count(name), 1),
            (record.calls, calls[name]),
            (round(record.cost_usd or 0, 2), round(calls[name] * COST_OF_A_CALL, 2)),
        ]
    return sum(stored != true for stored, true in pairs)


def torn_lines(ralph: Ralph) -> int:
    """Lines of activity.md that are not one entry, and entries too many or too few for the journal's events."""
    lines = (ralph.shop.root / "activity.md").read_text().splitlines()
    events = map(json.loads, (ralph.shop.root / ".ralph/events.jsonl").read_text().splitlines())
    whole = sum(bool(re.fullmatch(f"{_ENTRY}(?!.*{_ENTRY}).+", line)) for line in lines)
    return max(len(lines) - whole, abs(whole - sum(event["type"] != "agent" for event in events)))

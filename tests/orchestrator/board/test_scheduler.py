from hypothesis import given, settings
from hypothesis import strategies as st

from feature_loop.backlog.features import build_backlog, order
from feature_loop.backlog.index import parse_index
from feature_loop.events import now
from feature_loop.status import CAUSES
from feature_loop.store.record import FeatureRecord, Work
from orchestrator.board.scheduler import Policy, plan
from orchestrator.board.snapshot import Snapshot


def backlog(*rows):
    """Each row is (number, priority, [numbers that it needs]), and perhaps a status."""
    lines = ["| ID | Status | Priority | Depends On |", "|---|---|---|---|"]
    for number, priority, needs, *status in rows:
        required = ", ".join(f"F-{n}" for n in needs) or "-"
        lines.append(f"| F-{number} | {status[0] if status else 'Pending'} | P{priority} | {required} |")
    return build_backlog(parse_index("\n".join(lines)), {f"F-{row[0]}" for row in rows}, {}, "features")


def test_order_is_dependencies_then_priority_then_chain_then_file():
    features = backlog((1, 1, []), (2, 1, []), (3, 0, [5]), (4, 0, []), (5, 1, []), (6, 1, []))

    assert order(features) == ["F-4", "F-5", "F-3", "F-1", "F-2", "F-6"]


def test_a_cycle_holds_back_only_what_it_affects():
    features = backlog((1, 1, [2]), (2, 1, [1]), (3, 1, [1]), (4, 1, []))

    result = plan(Snapshot("base", features), {}, Policy(slots=9), now=0)

    assert result.start == ["F-4"]
    assert [name for name, standing in result.standings.items() if standing.faulty] == ["F-1", "F-2"]
    assert result.standings["F-3"].waiting_for == "dependency"


def test_only_pending_rows_and_those_begun_earlier_are_taken():
    rows = [(1, 1, [], "In Progress"), (2, 1, [], "In Progress"), (3, 1, [], "Blocked"), (4, 1, [], "Complete")]
    snapshot = Snapshot("base", backlog(*rows, (5, 0, [4])))
    records = {"F-2": FeatureRecord(started_at=now())}

    assert plan(snapshot, records, Policy(slots=9), now=0).start == ["F-2", "F-5"]
    assert plan(snapshot, records, Policy(1, ["F-3"], single=True), now=0).start == ["F-3"]
    assert plan(snapshot, records, Policy(1, ["F-4"], single=True), now=0).start == []


def test_nothing_is_built_on_a_parent_whose_issue_was_closed():
    features = backlog((1, 1, []), (2, 1, [1]))
    records = {"F-1": FeatureRecord("waiting", "approval", started_at=now(), work=Work(phase="merge", proposed="c1"))}

    def started(holds):
        return plan(Snapshot("base", features, stack=True, holds=holds), records, Policy(slots=9), now=0).start

    assert started({}) == ["F-2"]
    assert started({"F-1": ("withdrawn", "Issue #1 is closed.")}) == []


def test_a_wait_ends_at_its_time_and_not_before():
    snapshot = Snapshot("base", backlog((1, 1, [])))
    records = {"F-1": FeatureRecord("waiting", "usage_limit", wake_at=100)}

    assert plan(snapshot, records, Policy(slots=1), now=99).start == []
    assert plan(snapshot, records, Policy(slots=1), now=100).start == ["F-1"]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.data())
def test_any_backlog_is_worked_through_in_full_slots_and_in_dependency_order(data):
    size, slots = data.draw(st.integers(1, 9)), data.draw(st.integers(1, 4))
    numbers = data.draw(st.permutations(range(1, size + 1)))
    needs = {n: data.draw(st.sets(st.sampled_from(numbers[:i]))) if i else set() for i, n in enumerate(numbers)}
    features = backlog(*((n, data.draw(st.integers(0, 2)), sorted(needs[n])) for n in range(1, size + 1)))
    records, running, landed, started = {}, [], set(), []

    while True:
        result = plan(Snapshot("base", features, frozenset(landed)), records, Policy(slots), 0, running)
        running += result.start
        started += result.start
        could_run = [name for name, f in features.items() if name not in started and landed.issuperset(f.requires)]
        assert all(landed.issuperset(features[name].requires) for name in result.start)
        assert len(running) == slots or (len(running) < slots and not could_run)
        if not running:
            break
        running.remove(ended := data.draw(st.sampled_from(running)))
        records[ended] = data.draw(
            st.sampled_from([FeatureRecord("complete"), FeatureRecord("paused"), FeatureRecord("waiting", "approval")])
        )
        landed |= {ended} if records[ended].status == "complete" else set()

    assert len(started) == len(set(started))


def parked(cause, **work):
    return FeatureRecord(*CAUSES[cause], cause=cause, started_at=now(), work=Work(phase="merge", **work))


def test_a_parent_that_cannot_be_built_on_holds_its_whole_chain_and_is_named():
    def reasons(parent, row="Pending"):
        snapshot = Snapshot("base", backlog((1, 1, [], row), (2, 1, [1]), (3, 1, [2])), stack=True)
        records = {"F-1": parent, "F-2": parked("queue", proposed="b", built_on={"F-1": "a"})}
        standings = plan(snapshot, records, Policy(slots=9), now=0).standings
        return {standings[name].reason for name in ("F-2", "F-3")}

    assert reasons(parked("approval", proposed="a")) == {"It is approved, and lands after F-1.", None}
    assert reasons(parked("approval", proposed="a"), "Blocked") == {"It builds on F-1, which is blocked in the index."}
    assert reasons(parked("audit", proposed="a")) == {"It builds on F-1, which needs a finding reviewed."}
    assert reasons(parked("stop_requested", proposed="a")) == {"It builds on F-1, which was stopped."}
    assert reasons(FeatureRecord()) == {"It builds on F-1, which has yet to be built and tested."}


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.data())
def test_a_stack_is_built_only_on_tested_work_and_comes_to_rest_up_to_date(data):
    size, slots = data.draw(st.integers(2, 8)), data.draw(st.integers(1, 3))
    needs = {n: data.draw(st.sets(st.integers(1, n - 1), max_size=2)) if n > 1 else set() for n in range(1, size + 1)}
    features = backlog(*((n, data.draw(st.integers(0, 2)), sorted(needs[n])) for n in needs))
    records, running, landed, surprises = {}, {}, set(), data.draw(st.integers(0, 5))

    def ancestors(name):
        parents = set(features[name].requires) - landed
        return parents.union(*map(ancestors, parents))

    def is_proposed(name):
        return name in records and records[name].cause in ("approval", "queue")

    def is_current(name):
        return all(records[name].work.built_on.get(other) == records[other].work.proposed for other in ancestors(name))

    for commit in range(500):
        result = plan(Snapshot("base", features, frozenset(landed), stack=True), records, Policy(slots), 0, running)
        for name in result.start:
            parents = result.parents.get(name, {})
            assert parents == {other: records[other].work.proposed for other in ancestors(name)}
            assert all(is_proposed(other) and is_current(other) for other in parents)
            assert all(ancestors(other) <= set(list(parents)[:place]) for place, other in enumerate(parents))
            assert not (is_proposed(name) and is_current(name)), "it was run for nothing"
            running[name], records[name] = parents, FeatureRecord("running")
        waiting = sorted(filter(is_proposed, records))
        if surprises and waiting and (not running or data.draw(st.booleans())):
            surprises -= 1
            name, event = data.draw(st.sampled_from(waiting)), data.draw(st.sampled_from(["reject", "stop", "land"]))
            if event != "land":
                records[name] = FeatureRecord() if event == "reject" else parked("stop_requested", proposed="old")
            elif not ancestors(name):
                records[name], landed = FeatureRecord("complete"), landed | {name}
        elif running:
            name = data.draw(st.sampled_from(sorted(running)))
            cause = data.draw(st.sampled_from(["approval", "approval", "queue", "queue", "audit"]))
            records[name] = parked(cause, proposed=str(commit), built_on=running.pop(name))
        else:
            break
    else:
        raise AssertionError("it never came to rest")

    for name in features.keys() - landed:
        if all(map(is_proposed, ancestors(name))):
            assert records[name].cause and (is_current(name) or not is_proposed(name))
        elif name not in records or is_proposed(name):
            assert result.standings[name].waiting_for == "dependency"

"""The queue's rules, on a model in which a commit is the set of changes that it holds."""

from collections import Counter
from datetime import UTC, datetime
from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from feature_loop.landing.queue import (
    SLOT_SECONDS,
    TURN_SECONDS,
    Candidate,
    Clash,
    Knowledge,
    Land,
    SendBack,
    Turn,
    awaiting_turn,
    control_key,
    decide,
    turn_of,
)
from feature_loop.status import CAUSES
from feature_loop.store import lifecycle
from feature_loop.store.record import FeatureRecord, Work
from feature_loop.store.state import QueueEntry, State
from orchestrator.board.snapshot import Snapshot
from orchestrator.board.stacks import free_to_land
from tests.orchestrator.board.test_scheduler import backlog


def candidate(changes):
    name = "".join(sorted(changes))
    return Candidate(name, f"key-{name}")


def entries(names):
    return [QueueEntry(name, name, name) for name in names]


def builder(conflicts=()):
    def build(onto, entry):
        clashes = any(entry.feature in pair and set(pair) <= {*onto, entry.feature} for pair in conflicts)
        return Clash(("file",)) if clashes else candidate({*onto, entry.feature})

    return build


def test_candidates_stack_up_to_the_depth():
    decision = decide(candidate(""), entries("abc"), builder(), Knowledge(set(), {}), depth=2)

    assert [trial.commit for trial in decision.trials] == ["a", "ab"]


def test_a_later_pass_waits_for_the_one_ahead():
    decision = decide(candidate(""), entries("ab"), builder(), Knowledge({"key-ab"}, {}), depth=2)

    assert decision.action is None


def test_blame_takes_two_failures_and_a_fresh_pass_of_the_base():
    base, red = candidate(""), candidate("a")
    control = control_key(base, red)

    def after(passed, failures):
        return decide(base, entries("a"), builder(), Knowledge({base.key, *passed}, failures), depth=1)

    assert [trial.commit for trial in after([], {red.key: 1}).trials] == ["a"]
    assert [trial.commit for trial in after([], {red.key: 2}).trials] == [""]
    assert after([control], {red.key: 2}).action == SendBack(entries("a")[0], red)
    assert after([], {red.key: 2, control: 2}).behind_red_base == entries("a")


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.data())
def test_in_any_order_of_events_only_tested_trees_land_once_each_and_the_queue_drains(data):
    features, outside = list("abcdef"), list("XYZ")
    pairs = [pair for pair in combinations(features + outside, 2) if pair[0] in features]
    conflicts = data.draw(st.sets(st.sampled_from(pairs), max_size=3))
    red_together = data.draw(st.sets(st.sampled_from([*pairs, *((name,) for name in features)]), max_size=4))
    depth, mishaps = data.draw(st.integers(1, 4)), data.draw(st.integers(0, 6))
    base, queue, unqueued = "", [], entries(features)
    passed, failures, seen_green, left = set(), Counter(), set(), []

    def green(commit):
        return not any(set(group) <= set(commit) for group in red_together)

    for _ in range(400):
        decision = decide(candidate(base), queue, builder(conflicts), Knowledge(passed, failures), depth)
        assert len(decision.trials) <= depth
        if action := decision.action:
            if isinstance(action, Land):
                assert action.candidate.commit in seen_green
                assert set(action.candidate.commit) == {*base, action.entry.feature}
                base = action.candidate.commit
            elif isinstance(action.cause, Candidate):
                assert green(base), "a feature was blamed for a red base"
            queue.remove(action.entry)
            left.append(action.entry.feature)
            continue
        events = ["finish"] * bool(decision.trials) + ["join"] * bool(unqueued)
        if not events:
            break
        event = data.draw(st.sampled_from(events + ["crash", "commit", "flake"] * bool(mishaps)))
        mishaps -= event in ("crash", "commit", "flake")
        if event == "join":
            queue.append(unqueued.pop())
        elif event == "crash":
            failures.clear()
        elif event == "commit" and outside:
            base = candidate({*base, outside.pop()}).commit
        elif event in ("finish", "flake") and decision.trials:
            trial = data.draw(st.sampled_from(decision.trials))
            if event == "finish" and green(trial.commit):
                passed.add(trial.key)
                seen_green.add(trial.commit)
            else:
                failures[trial.key] += 1
    else:
        raise AssertionError("the queue never came to rest")

    assert queue == decision.behind_red_base
    assert sorted(left + [entry.feature for entry in queue]) == features


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.data())
def test_each_conflict_is_resolved_once_and_a_repair_that_stalls_holds_nobody_up(data):
    """An entry conflicts if its one file has changed since it last took in the base."""
    file_of = {name: data.draw(st.sampled_from("fg")) for name in "abcdef"}
    stalling = data.draw(st.sets(st.sampled_from("abcdef"), max_size=2))
    versions, seen, resolves = Counter(), Counter(), Counter()
    queue, unqueued, repairing, turns, out = [], entries("abcdef"), [], {}, []

    def clashes(entry):
        return seen[entry.feature] != versions[file_of[entry.feature]]

    def build(onto, entry):
        file = file_of[entry.feature]
        ahead = any(file_of[name] == file for name in onto)
        return Clash((file,)) if ahead or clashes(entry) else candidate({*onto, entry.feature})

    passed = set()
    for _ in range(200):
        waiting = awaiting_turn(queue, turns.values(), lambda entry: [file_of[entry.feature]], clashes)
        assert all(file_of[entry.feature] == file_of[turn.feature] for entry, turn in waiting.items())
        free = [entry for entry in queue if entry not in waiting]
        decision = decide(candidate(""), free, build, Knowledge(passed, {}), depth=2)
        if action := decision.action:
            name = action.entry.feature
            queue.remove(action.entry)
            turns.pop(name, None)
            if isinstance(action, Land):
                versions[file_of[name]] += 1
                out.append(name)
            else:
                turns[name] = Turn(name, frozenset(action.cause.paths), firm=data.draw(st.booleans()))
                seen[name] = versions[file_of[name]]
                resolves[name] += 1
                repairing.append(action.entry)
            continue
        events = ["finish"] * bool(decision.trials) + ["join"] * bool(unqueued) + ["repair"] * bool(repairing)
        if not events:
            break
        event = data.draw(st.sampled_from(events))
        if event == "finish":
            passed.add(data.draw(st.sampled_from(decision.trials)).key)
        elif event == "join":
            queue.append(unqueued.pop())
        elif (entry := repairing.pop(0)).feature in stalling:
            del turns[entry.feature]
            out.append(entry.feature)
        else:
            queue.append(entry)

    assert sorted(out) == list("abcdef")
    assert set(resolves.values()) == {1}
    assert len(resolves) == 6 - len(set(file_of.values()))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.data())
def test_a_stack_lands_parents_first_and_one_that_waits_for_a_parent_holds_nobody_up(data):
    needs = {n: data.draw(st.sets(st.integers(1, n - 1), max_size=2)) if n > 1 else set() for n in range(1, 8)}
    features = backlog(*((n, 1, sorted(needs[n])) for n in needs))
    approved = data.draw(st.lists(st.sampled_from(list(features)), unique=True, min_size=4))
    red, depth = data.draw(st.sampled_from("01234567")), data.draw(st.integers(1, 3))
    queue, landed, passed, failures = [], [], set(), Counter()

    def build(onto, entry):
        return candidate({*onto, entry.feature[-1]})

    for name in approved:
        queue += entries([name])
        while True:
            free = free_to_land(Snapshot("base", features, frozenset(landed), stack=True), features)
            base, known = candidate({name[-1] for name in landed}), Knowledge(passed, failures)
            decision = decide(base, [entry for entry in queue if entry.feature in free], build, known, depth)
            if action := decision.action:
                queue.remove(action.entry)
                landed += [action.entry.feature] * isinstance(action, Land)
            elif not decision.trials:
                break
            elif red in (trial := data.draw(st.sampled_from(decision.trials))).commit:
                failures[trial.key] += 1
            else:
                passed.add(trial.key)

    def deserves(name):
        return name in approved and name[-1] != red and all(map(deserves, features[name].requires))

    assert sorted(landed) == sorted(filter(deserves, features))
    assert all(set(features[name].requires) <= set(landed[:place]) for place, name in enumerate(landed))


def test_two_that_have_had_a_turn_and_conflict_again_do_not_wait_for_each_other():
    turns = [Turn(name, frozenset(["file"])) for name in "ab"]

    assert awaiting_turn(entries("ab"), turns, lambda _: ["file"], lambda _: True) == {}


def test_a_turn_lapses_unless_the_feature_is_on_its_way():
    def firmness(status, cause, seconds):
        waiting_for = CAUSES[cause].waiting_for if cause else None
        began = datetime.fromtimestamp(0, UTC)
        record = FeatureRecord(status, waiting_for, cause=cause, updated_at=began, work=Work(turn=["file"]))
        turn = turn_of("a", record, seconds)
        return turn and turn.firm

    assert [firmness("pending", None, seconds) for seconds in (0, SLOT_SECONDS, TURN_SECONDS)] == [True, False, None]
    assert [firmness("waiting", "approval", seconds) for seconds in (0, TURN_SECONDS)] == [False, None]
    assert [firmness("waiting", "queue", seconds) for seconds in (0, TURN_SECONDS)] == [True, None]
    assert firmness("running", None, 0) is None  # its process is dead
    for cause in ("failure", "audit", "answer", "provider_limit", "red_base", "stop_requested"):
        assert firmness(CAUSES[cause].status, cause, 0) is None


def test_repairs_that_worked_do_not_count_and_yet_a_feature_that_never_gets_in_pauses():
    def returns_until_paused(feedback, **how):
        state = State()
        for count in range(1, 50):
            record = state.record("a")
            record.status, record.work.proposed = "waiting", "commit"
            if lifecycle.send_back(state, "a", "Kept out.", feedback, **how):
                return count
        return None

    assert returns_until_paused("It fails.") == lifecycle.MAX_REPAIRS + 1
    assert returns_until_paused("It fails.", cured=True) == lifecycle.MAX_RETURNS + 1
    assert returns_until_paused(None, conflicts=["file"]) == lifecycle.MAX_RETURNS + 1

"""The queue's rules, on a model in which a commit is the set of changes that it holds."""

from collections import Counter
from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from feature_loop.landing.queue import Candidate, Clash, Knowledge, Land, SendBack, control_key, decide
from feature_loop.store.state import QueueEntry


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

from contextlib import nullcontext

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feature_loop.agents.base import Outcome, ProviderFault
from feature_loop.agents.configured import ConfiguredAgent
from feature_loop.config import AgentSettings, Limits
from feature_loop.engine.budget import FeatureAccount, check_budgets, estimate_tokens
from feature_loop.engine.retries import back_off_seconds, rung
from feature_loop.errors import UsageError
from feature_loop.store.lifecycle import Halt, park
from feature_loop.store.process import Process
from feature_loop.store.state import Charge, State

NOW = 1_800_000_000
NAMES = "ABCD"
NO_LIMITS = Limits(calls_per_hour=0)
ALIVE = Process.current()
CLAUDE, CODEX = (ConfiguredAgent(AgentSettings(name)) for name in ("claude", "codex"))
COMMAND = ConfiguredAgent(AgentSettings("command", command=("sh",)))


def run_with(budget, features=NAMES):
    state = State()
    state.open_run(features, budget, afresh=False)
    return state


def call(state, name, limits=NO_LIMITS, peers=1, now=NOW, agent=CLAUDE):
    state.record(name).process = ALIVE
    return FeatureAccount(state, name).reserve(agent, limits, peers, now)


def settle(state, name, outcome, worked, agent=CLAUDE, estimate=0):
    return FeatureAccount(state, name).book(agent, outcome, worked, estimate)


def refused(*args, **keywords):
    with pytest.raises(Halt) as caught:
        call(*args, **keywords)
    return caught.value


MOVES = st.tuples(
    st.sampled_from(["call", "call", "call", "end", "end", "end_unpriced", "crash", "restart"]),
    st.sampled_from(NAMES),
    st.integers(1, 5),  # the peers that it believes it has
    st.integers(0, 100),  # the percentage of its cap that a call uses
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.integers(1, 900), st.none() | st.integers(1, 500), st.lists(MOVES, min_size=20, max_size=60))
def test_no_interleaving_of_calls_crashes_and_restarts_overspends(cents, own_cents, moves):
    budget, own = cents / 100, own_cents and own_cents / 100
    state, limits = run_with(budget), Limits(calls_per_hour=0, feature_budget_usd=own)
    under_way, billed = {}, dict.fromkeys(NAMES, 0)  # by the provider, who knows what ralph does not

    def end(name, percent):
        billed[name] += (cost := round(under_way.pop(name) * percent / 100, 6))
        return cost

    for move, name, peers, percent in moves:
        if move == "call" and name not in under_way:
            state.forfeit(name)  # as a loop does when it begins
            try:
                under_way[name] = call(state, name, limits, peers)
            except Halt as halt:
                assert halt.cause == "budget_spent" or under_way  # it never waits for a call that is not being made
        elif move.startswith("end") and name in under_way:
            cost = end(name, percent)
            settle(state, name, Outcome(cost_usd=cost if move == "end" else None), worked=True)
        elif move in ("crash", "restart"):
            for victim in under_way.keys() & set(NAMES if move == "restart" else name):
                end(victim, percent)
                state.record(victim).process = None
        if move == "restart":
            state = msgspec.json.decode(msgspec.json.encode(state), type=State)
            state.open_run(NAMES, None, afresh=False)

        booked = round(state.ledger.spent_usd + sum(state.ledger.reserved.values()), 6)
        assert round(sum(billed.values()) + sum(under_way.values()), 6) <= booked <= budget
        assert all(round(billed[n] + under_way.get(n, 0), 6) <= (own or budget) for n in NAMES)


def test_calls_share_what_is_left_and_one_that_finds_it_all_reserved_is_woken_by_a_release():
    state = run_with(1)

    assert [call(state, name, peers=3) for name in "ABC"] == [0.333333, 0.333333, 0.333334]
    halt = refused(state, "D", peers=3)
    park(state, "D", halt, "")
    assert (halt.status, halt.cause) == ("waiting", "budget_reserved")

    assert settle(state, "A", Outcome(cost_usd=0.1), worked=True) == Charge()
    assert settle(state, "B", Outcome(error="It never started."), worked=False) == Charge()
    assert settle(state, "C", Outcome(error="It was killed."), worked=True) == Charge(0.333334)
    assert state.record("D").status == "pending"
    assert [state.record(name).cost_usd for name in "ABC"] == [0.1, None, None]
    assert call(state, "D") == 0.566666


def test_a_run_lasts_until_its_features_are_complete_with_those_added_on_the_way():
    state = run_with(1, "A")
    call(state, "B")
    settle(state, "B", Outcome(cost_usd=0.25), worked=True)

    for completed, expected in [(["A"], (1, 0.25)), (["A", "B"], (None, 0))]:
        state.completed = completed
        state.open_run(["B"], None, afresh=False)
        assert (state.ledger.budget_usd, state.ledger.spent_usd) == expected


def test_calls_an_hour_are_counted_for_each_feature_in_a_sliding_window():
    state, limits = State(), Limits(calls_per_hour=2)
    for moment in (0, 1000):
        call(state, "A", limits, now=NOW + moment)

    assert refused(state, "A", limits, now=NOW + 3599).wake_at == NOW + 3600
    call(state, "B", limits, now=NOW + 3599)
    call(state, "A", limits, now=NOW + 3600)
    assert refused(state, "A", limits, now=NOW + 3601).wake_at == NOW + 4600


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.integers(1, 9000), st.none() | st.integers(1, 5000), st.lists(MOVES, min_size=20, max_size=60))
def test_no_interleaving_loses_count_of_tokens(budget, own, moves):
    state, limits = State(), Limits(calls_per_hour=0, feature_budget_tokens=own)
    state.open_run(NAMES, None, afresh=False, budget_tokens=budget)
    under_way, used = {}, dict.fromkeys(NAMES, 0)

    for move, name, peers, percent in moves:
        if move == "call" and name not in under_way:
            state.forfeit(name)
            try:
                call(state, name, limits, peers, agent=CODEX)
                under_way[name] = state.ledger.reserved_tokens[name]
            except Halt as halt:
                assert "-tokens" in halt.reason or "_tokens" in halt.reason or under_way
        elif move != "call" and name in under_way:
            used[name] += (tokens := under_way.pop(name) * percent // 100)
            if move.startswith("end"):
                settle(state, name, Outcome(input_tokens=tokens if move == "end" else None), True, CODEX, tokens)
            else:
                state.record(name).process = None
                state = msgspec.json.decode(msgspec.json.encode(state), type=State)
                state.open_run(NAMES, None, afresh=False)

        booked = state.ledger.spent_tokens + sum(state.ledger.reserved_tokens.values())
        assert sum(used.values()) + sum(under_way.values()) <= booked <= budget
        assert all(used[n] + under_way.get(n, 0) <= (own or budget) for n in NAMES)


def test_an_agent_with_no_cost_forfeits_no_dollars_and_is_charged_an_estimate_for_tokens_that_it_leaves_out():
    state = State()
    state.open_run(NAMES, 1, afresh=False, budget_tokens=1000)
    call(state, "A")
    settle(state, "A", Outcome(cost_usd=0.25, input_tokens=90, output_tokens=10), worked=True)

    assert call(state, "A", agent=CODEX) is None
    at_its_limit = Outcome(error="Used up", fault=ProviderFault("usage_limit", "Used up"))
    assert settle(state, "A", at_its_limit, True, CODEX, estimate=100) == Charge(tokens=100)
    call(state, "A", agent=CODEX)
    assert settle(state, "A", Outcome(input_tokens=30, uncounted_tokens=True), True, CODEX, 100) == Charge(tokens=70)
    call(state, "A", agent=CODEX)
    assert settle(state, "A", Outcome(error="It was killed."), True, CODEX, estimate=900) == Charge(tokens=900)
    assert (state.ledger.spent_usd, state.record("A").unpriced_calls) == (0.25, 3)
    assert "higher --budget-tokens" in refused(state, "B").reason


def test_an_estimate_counts_the_conversation_once_for_each_reply():
    assert estimate_tokens("x" * 3000, Outcome(), tool_calls=2) == 21_000 + 24_000 + 27_000
    assert estimate_tokens("", Outcome(input_tokens=9_000_000), tool_calls=1) == 2 * 400_000


@pytest.mark.parametrize(
    ("agents", "in_dollars", "in_tokens", "complaint"),
    [
        ([CLAUDE, CODEX, COMMAND], False, False, None),
        ([CLAUDE, CODEX], True, True, None),
        ([CLAUDE, CODEX], False, True, None),
        ([CLAUDE, CODEX], True, False, "`codex` agent reports no cost.*--budget-tokens"),
        ([CODEX], True, True, "No agent here reports its cost"),
        ([CLAUDE, COMMAND], True, True, "`command` agent reports no cost and no tokens"),
    ],
)
def test_no_agent_is_outside_every_budget(agents, in_dollars, in_tokens, complaint):
    with pytest.raises(UsageError, match=complaint) if complaint else nullcontext():
        check_budgets(agents, in_dollars, in_tokens, "remove it.")


def test_the_ladder_and_its_delays():
    assert [rung(failures, True) for failures in range(4)] == ["implement", "fix", "replan", "replan"]
    assert [rung(failures, False) for failures in range(3)] == ["fix", "fix", "replan"]
    assert [back_off_seconds(failures) for failures in range(1, 8)] == [1, 2, 4, 8, 16, 30, 30]

import msgspec
import pytest

from feature_loop.agents.base import Outcome, ProviderFault
from feature_loop.agents.configured import in_turn
from feature_loop.config import AgentConfig, OtherAgent
from feature_loop.engine.budget import FeatureAccount
from feature_loop.engine.fallback import HandOver, after_a_fault, next_agent, note_fault
from feature_loop.store.lifecycle import Halt
from feature_loop.store.state import Ledger, State

NOW = 1_800_000_000
AGENTS = OPUS, SONNET, CODEX = in_turn(
    AgentConfig(model="opus", fallback=(OtherAgent(model="sonnet"), OtherAgent("codex")))
)
KEYS = [agent.key for agent in AGENTS]


def limit(seconds):
    return ProviderFault("usage_limit", "Used up", NOW + seconds)


def meet(ledger, fault, agent=OPUS, agents=AGENTS, now=NOW):
    note_fault(ledger, fault, agent, agents, now)
    return after_a_fault(ledger, agents, now)


def test_each_limit_passes_the_work_on_and_the_first_to_end_takes_it_back():
    ledger = Ledger()
    assert isinstance(meet(ledger, limit(900)), HandOver)
    assert (next_agent(ledger, AGENTS, NOW), ledger.hold) == (SONNET, None)
    meet(ledger, limit(9000), SONNET)
    halt = meet(ledger, limit(300), CODEX)
    assert (type(halt), halt.wake_at, ledger.hold.until) == (Halt, NOW + 301, NOW + 301)

    ledger = msgspec.json.decode(msgspec.json.encode(ledger), type=Ledger)
    ledger.line_up(KEYS)
    assert [next_agent(ledger, AGENTS, NOW + later) for later in (301, 901)] == [CODEX, OPUS]
    ledger.lift_holds()
    assert next_agent(ledger, AGENTS, NOW) == OPUS


def test_a_hold_that_names_no_agent_is_the_first_ones():
    ledger = msgspec.convert({"hold": {"until": NOW + 60, "reason": "Used up."}}, Ledger)

    ledger.line_up(KEYS[:1])
    assert ledger.hold.until == after_a_fault(ledger, [OPUS], NOW).wake_at == NOW + 60
    ledger.line_up(KEYS)  # the user has added fallbacks
    assert (ledger.hold, next_agent(ledger, AGENTS, NOW)) == (None, SONNET)


def test_an_overload_of_the_first_is_waited_for_and_one_of_a_fallback_is_passed_over():
    ledger, busy = Ledger(), ProviderFault("overload", "Busy")
    assert meet(ledger, busy).wake_at == NOW + 5

    meet(ledger, limit(900))
    meet(ledger, busy, SONNET)
    assert next_agent(ledger, AGENTS, NOW) == CODEX


@pytest.mark.parametrize("kind", ["authentication", "billing", "unknown_model", "outdated"])
def test_only_a_refusal_of_the_first_stops_the_run_and_the_next_run_tries_again(kind):
    state, agents = State(), [OPUS, CODEX]
    ledger = state.ledger
    meet(ledger, limit(900), OPUS, agents)

    assert meet(ledger, ProviderFault(kind, "No"), CODEX, agents).wake_at == ledger.hold.until == NOW + 901
    assert not ledger.stops_runs
    assert meet(ledger, ProviderFault(kind, "No"), OPUS, agents, NOW + 901).status == "stopped"
    state.open_run("B", None, afresh=False)
    ledger.line_up([OPUS.key, CODEX.key])
    assert next_agent(ledger, agents, NOW) == CODEX


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (ProviderFault("overload", "Busy"), [5, 10, 20, 40, 80, 160, 320, 640, 1280, 1800, 1800]),
        *(
            (ProviderFault("usage_limit", "Used up", reset), [60, 120, 240, 480, 960, 1800, 1800])
            for reset in (None, NOW - 1, 1e18)
        ),
    ],
)
def test_delays_grow_until_a_call_succeeds(fault, expected):
    state, now, delays = State(), NOW, []

    def wait(moment):
        return meet(state.ledger, fault, OPUS, [OPUS], moment).wake_at

    for _ in expected:
        until = wait(now)
        assert wait(now + 1) == until  # a call that was under way beside it
        assert after_a_fault(state.ledger, [OPUS], until - 1).wake_at == until
        delays, now = [*delays, until - now], until

    assert delays == expected
    FeatureAccount(state, "A").book(OPUS, Outcome(), worked=True, estimate=0)
    assert wait(now) == now + expected[0]


def test_a_lesser_fault_does_not_shorten_a_wait_for_a_reset():
    ledger = Ledger()
    meet(ledger, limit(9000), OPUS, [OPUS])

    assert meet(ledger, ProviderFault("overload", "Busy"), OPUS, [OPUS]).wake_at == NOW + 9001


def test_only_the_same_program_takes_settings_from_the_first_agent():
    others = (OtherAgent(model="sonnet"), OtherAgent("codex"), OtherAgent("claude"))
    config = AgentConfig(models={"plan": "opus"}, allowed_tools=("Bash",), fallback=others)

    assert [(each.label, each.settings.models, each.settings.allowed_tools) for each in in_turn(config)] == [
        ("claude", {"plan": "opus"}, ("Bash",)),
        ("claude sonnet", {}, ("Bash",)),
        ("codex", {}, ()),
    ]

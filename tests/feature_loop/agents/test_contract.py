"""What the engine may expect of every agent."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feature_loop.agents import AGENTS
from feature_loop.agents.base import Outcome, Request, Speaker
from feature_loop.config import AgentConfig
from feature_loop.errors import UsageError
from feature_loop.sandboxes.network import parse_host

quick = settings(derandomize=True, deadline=None, max_examples=60)


def claude_says(message):
    events = [
        {"type": "assistant", "message": {"content": [{"type": "text", "text": message}]}},
        {"type": "result", "subtype": "success", "is_error": False, "result": message, "total_cost_usd": 0.5},
    ]
    return [json.dumps(event) for event in events]


def codex_says(message):
    events = [
        {"type": "item.completed", "item": {"type": "agent_message", "text": message}},
        {"type": "turn.completed"},
    ]
    return [json.dumps(event) for event in events]


def acp_says(message):
    chunk = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": message}}
    events = [
        {"id": 1, "result": {"protocolVersion": 1}},
        {"id": 2, "result": {"sessionId": "s"}},
        {"method": "session/update", "params": {"sessionId": "s", "update": chunk}},
        {"id": 4, "result": {"stopReason": "end_turn"}},
    ]
    return [json.dumps({"jsonrpc": "2.0", **event}) for event in events]


# The output of each agent when it succeeds with a message. A new agent needs an entry.
SAYS = {"claude": claude_says, "codex": codex_says, "command": lambda message: message.split("\n"), "acp": acp_says}
# How each agent that keeps conversations names one, and refuses an option that it is too old for.
NAMES = {
    "claude": lambda given: {"type": "system", "subtype": "init", "session_id": given},
    "codex": lambda given: {"type": "thread.started", "thread_id": given},
}
REFUSES = {"claude": "error: unknown option '--novel=1'\n", "codex": "error: unexpected argument '--novel' found\n"}


@pytest.fixture(params=AGENTS, scope="module")
def name(request):
    return request.param


@pytest.fixture(scope="module")
def agent(name):
    return AGENTS[name](["my-agent", "--yes"])


def fed(agent, lines):
    reader = agent.reader()
    if isinstance(reader, Speaker):
        reader.begin(Request(checkout="/work"), "Build it.", lambda line: None)
    for line in lines:
        reader.feed(line)
    return reader


@pytest.mark.parametrize("call", [Request(), Request("a-model", ["Read"], contained=True, budget_usd=1.5)])
def test_it_runs_the_program_that_it_names(agent, call):
    assert agent.invocation(call).argv[0] == agent.program


def test_the_install_hint_is_a_sentence_about_the_program(agent):
    assert agent.program in agent.install_hint
    assert agent.install_hint.endswith(".")


def test_no_value_becomes_an_option(agent):
    argv = agent.invocation(Request(model="--force", allowed_tools=["Read", "--force"])).argv
    assert "--force" not in argv


def test_a_system_prompt_is_passed_on_once(agent):
    invocation = agent.invocation(Request(system_prompt="Be brief."))
    assert "".join([*invocation.argv, invocation.preamble]).count("Be brief.") == 1


@pytest.mark.parametrize(
    ("key", "setting", "value"), [("effort", {"fix": "xhigh"}, "xhigh"), ("fallback_model", "spare", "spare")]
)
def test_a_setting_is_passed_on_or_refused_by_name(agent, key, setting, value):
    if value in " ".join(agent.invocation(Request(**{key: value})).argv):
        agent.check_settings(AgentConfig(**{key: setting}))
    else:
        with pytest.raises(UsageError, match=f"`agent.{key}`"):
            agent.check_settings(AgentConfig(**{key: setting}))


def test_it_resumes_and_names_conversations_if_it_has_a_history(agent, name):
    resumes = "abc-123" in " ".join(agent.invocation(Request(remember=True, resume="abc-123")).argv)
    assert resumes == (name in NAMES) == bool(agent.history(True)) == bool(agent.history(False))
    assert fed(agent, SAYS[name]("Done.")).conversation is None


@pytest.mark.parametrize("kind", NAMES)
def test_only_a_plain_id_names_a_conversation(kind):
    for named in ["abc-123", "../x", "--force", "*", "a b", "", 7, None]:
        reader = fed(AGENTS[kind](()), [json.dumps(NAMES[kind](named))])
        assert reader.conversation == (named if named == "abc-123" else None)


@pytest.mark.parametrize("kind", NAMES)
@quick
@given(noise=st.binary() | st.sampled_from([b"[]", b"null", b'{"payload": {"info": null}}', b'{"type": "cost-state"}']))
def test_a_damaged_transcript_has_cost_nothing(kind, noise):
    assert AGENTS[kind](()).history(False).spent(noise) == Outcome()


@pytest.mark.parametrize("kind", REFUSES)
def test_a_refused_option_means_that_the_program_is_too_old(kind):
    agent = AGENTS[kind](())
    fault = agent.reader().outcome(1, REFUSES[kind]).fault
    assert (fault.kind, "`--novel`" in fault.message) == ("outdated", True)
    # Once it has begun, those are some other program's words.
    assert fed(agent, [json.dumps(NAMES[kind]("abc"))]).outcome(1, REFUSES[kind]).fault is None


def test_it_takes_no_secret_but_its_own(agent):
    others = ["GH_TOKEN", "GITHUB_TOKEN", "SSH_AUTH_SOCK", "AWS_SECRET_ACCESS_KEY", "GOOGLE_APPLICATION_CREDENTIALS"]
    assert agent.credentials(dict.fromkeys(others, "secret")) == {}


def test_on_the_host_it_needs_no_variables(agent):
    assert agent.check_credentials({}, contained=False) is None
    assert agent.credential_files({}) == {}


def test_what_it_asks_of_a_container_is_well_formed(agent):
    assert agent.package is None or agent.package.startswith("npm:")
    assert all(str(parse_host(host)) == host for host in agent.api_hosts({}))


def test_a_good_call_gives_its_message(agent, name):
    message = "Built it: $(true) {{ x }} é 🎉\n\n<phase>PLAN_COMPLETE</phase>"
    outcome = fed(agent, SAYS[name](message)).outcome(0, "a harmless warning")
    assert (outcome.final_message, outcome.error, outcome.fault) == (message, None, None)
    assert (outcome.cost_usd is not None) == agent.reports_cost


def test_what_it_says_is_shown(agent, name):
    reader = fed(agent, [])
    shown = [activity for line in SAYS[name]("Hello.") for activity in reader.feed(line)]
    assert [(activity.kind, activity.text) for activity in shown] == [("text", "Hello.")]


def test_each_reader_starts_afresh(agent, name):
    fed(agent, SAYS[name]("An earlier call."))
    reader = agent.reader()
    assert not reader.finished
    assert reader.outcome(1, "").final_message == ""


def test_a_crash_shows_its_code_and_stderr(agent):
    outcome = agent.reader().outcome(3, "no such option\n")
    assert "code 3" in outcome.error
    assert "no such option" in outcome.error
    assert (outcome.fault, outcome.cost_usd) == (None, None)


def test_a_flood_of_stderr_is_cut_to_its_end(agent):
    error = agent.reader().outcome(1, "noise\n" * 100_000 + "the cause").error
    assert error.endswith("the cause")
    assert len(error) < 10_000


def test_a_good_message_does_not_excuse_a_bad_exit(agent, name):
    assert "signal 9" in fed(agent, SAYS[name]("Done.")).outcome(-9, "").error


def test_a_call_that_was_stopped_early_failed(agent):
    assert "stopped" in agent.reader().outcome(None, "").error


@pytest.mark.parametrize("exit_code", [0, 1])
def test_words_about_limits_are_no_fault(agent, name, exit_code):
    words = "API Error: 429 rate_limit. You've hit your 5-hour limit. Invalid API key. Credit balance is too low"
    assert fed(agent, SAYS[name](words)).outcome(exit_code, words).fault is None


def test_a_huge_line_does_not_hide_the_message(agent, name):
    outcome = fed(agent, ["x" * 20_000_000, *SAYS[name]("Done.")]).outcome(0, "")
    assert (outcome.final_message, outcome.error) == ("Done.", None)


@quick
@given(noise=st.lists(st.text(st.characters(exclude_characters="\n"))))
def test_no_noise_spoils_a_good_call(agent, name, noise):
    outcome = fed(agent, [*noise, *SAYS[name]("Done.")]).outcome(0, "")
    assert outcome.final_message.endswith("Done.")
    assert (outcome.error, outcome.fault) == (None, None)

"""The claude files in streams/ are the output of claude 2.1.358, run against a scripted model server."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feature_loop.agents.base import Activity
from feature_loop.agents.claude.hooks import ASK_FOR_STATUS
from feature_loop.agents.claude.reader import ClaudeReader
from tests.support.files import STREAMS

NAMES = sorted(path.stem.removeprefix("claude-") for path in STREAMS.glob("claude-*.jsonl"))

quick = settings(derandomize=True, deadline=None, max_examples=100)


def recorded(name):
    return (STREAMS / f"claude-{name}.jsonl").read_text(encoding="utf-8").splitlines()


def fed(lines):
    reader = ClaudeReader()
    for line in lines:
        reader.feed(line)
    return reader


def shown(lines):
    reader = ClaudeReader()
    return [activity for line in lines for activity in reader.feed(line)]


def assistant(text, **fields):
    return json.dumps({"type": "assistant", "message": {"content": [{"type": "text", "text": text}]}, **fields})


def tool_result(content):
    return json.dumps({"type": "user", "message": {"content": [{"type": "tool_result", "content": content}]}})


def result(text, **fields):
    return json.dumps({"type": "result", "subtype": "success", "is_error": False, "result": text, **fields})


@pytest.mark.parametrize("exit_code", [0, None])
@pytest.mark.parametrize(
    ("name", "message", "cost", "tokens", "denied"),
    [
        ("success", "All done.", 0.0034, (5300, 50), ()),
        ("tool-use", "All done.", 0.017, (26500, 250), ()),
        ("tools-denied", "All done.", 0.0272, (42400, 400), ("Bash", "Write")),
        ("limit-warning", "All done.", 0.0017, (5300, 50), ()),
        ("overload-recovers", "All done.", 0.0034, (5300, 50), ()),
        ("stop-hook", "second", 0.0068, (10600, 100), ()),
        ("two-results", "second", 0.0102, (15900, 150), ()),
    ],
)
def test_calls_that_succeed(name, message, cost, tokens, denied, exit_code):
    outcome = fed(recorded(name)).outcome(exit_code, "")
    assert (outcome.final_message, outcome.error, outcome.fault) == (message, None, None)
    assert outcome.cost_usd == pytest.approx(cost)
    assert (outcome.input_tokens, outcome.output_tokens) == tokens
    assert outcome.denied_tools == denied


@pytest.mark.parametrize(
    ("name", "kind", "words", "resets_at"),
    [
        ("bad-key", "authentication", "Invalid API key", None),
        ("no-credit", "billing", "Credit balance is too low", None),
        ("usage-limit", "usage_limit", "5-hour limit", 1798205730),
        ("limit-no-reset", "usage_limit", "temporarily limiting", None),
        ("429-api-key", "usage_limit", "429", None),
        ("server-error", "overload", "500", None),
    ],
)
def test_calls_that_the_provider_ends(name, kind, words, resets_at):
    outcome = fed(recorded(name)).outcome(1, "")
    assert (outcome.fault.kind, outcome.fault.resets_at) == (kind, resets_at)
    assert words in outcome.fault.message
    assert words in outcome.error
    assert (outcome.final_message, outcome.cost_usd) == ("", 0)


@pytest.mark.parametrize(
    ("name", "exit_code", "words", "cost"),
    [
        ("max-budget", 1, "maximum budget", 0.0068),
        ("max-turns", 1, "maximum number of turns", 0.0068),
        ("prompt-too-long", 1, "Prompt is too long", 0),
        ("sigint", 0, "claude failed", 0.0034),
        ("sigterm", 143, "code 143 before it gave a result", None),
    ],
)
def test_calls_that_fail_by_themselves(name, exit_code, words, cost):
    outcome = fed(recorded(name)).outcome(exit_code, "")
    assert words in outcome.error
    assert (outcome.final_message, outcome.fault) == ("", None)
    assert outcome.cost_usd == pytest.approx(cost)


@pytest.mark.parametrize("name", ["success", "tool-use", "overload-recovers", "server-error", "usage-limit"])
def test_it_is_finished_at_the_result_and_no_sooner(name):
    lines = recorded(name)
    assert not fed(lines[:-1]).finished
    assert fed(lines).finished


def test_a_bad_key_finishes_at_the_first_retry():
    reader = fed(recorded("bad-key")[:2])
    assert reader.finished
    assert reader.outcome(None, "").fault.kind == "authentication"


def test_a_key_that_works_on_a_retry_is_no_fault():
    reader = fed([*recorded("bad-key")[:2], assistant("Working.")])
    assert not reader.finished
    assert reader.outcome(None, "").fault is None


def test_a_deadline_during_retries_is_the_providers_fault_but_a_crash_is_not():
    reader = fed(recorded("server-error")[:4])
    assert reader.outcome(None, "").fault.kind == "overload"
    assert reader.outcome(137, "").fault is None


def test_a_rejected_limit_is_no_fault_if_the_call_goes_on():
    rejection = recorded("usage-limit")[1]
    assert fed([rejection, *recorded("success")]).outcome(0, "").fault is None
    assert fed([rejection, *recorded("max-turns")]).outcome(1, "").fault is None


def test_a_healthy_limit_lends_no_reset_time_to_a_later_429():
    lines = [*recorded("limit-warning")[:-1], *recorded("429-api-key")]
    assert fed(lines).outcome(1, "").fault.resets_at is None


def test_exit_0_without_a_result_is_an_error():
    outcome = fed([assistant("PLAN_COMPLETE")]).outcome(0, "lost the stream")
    assert "lost the stream" in outcome.error
    assert outcome.final_message == ""


def test_a_subagent_gives_neither_the_message_nor_a_fault():
    subagent = {"parent_tool_use_id": "toolu_1"}
    lines = [assistant("PLAN_COMPLETE", **subagent), assistant("No credit", error="billing_error", **subagent)]
    assert fed([*lines, result("")]).outcome(0, "").final_message == ""
    assert fed(lines).outcome(None, "").fault is None


def test_words_before_a_late_status_block_are_kept_unless_work_went_on():
    *asked, answer, end = (line.replace("Commit your work first.", ASK_FOR_STATUS) for line in recorded("stop-hook"))
    work = json.dumps({"type": "assistant", "message": {"content": [{"type": "tool_use", "name": "Bash"}]}})
    assert fed([*asked, answer, end]).outcome(0, "").final_message == "first\n\nsecond"
    assert fed([*asked, work, answer, end]).outcome(0, "").final_message == "second"


def test_an_event_inside_a_tool_result_is_only_text():
    assert not fed([tool_result(result("PLAN_COMPLETE"))]).finished


def test_denials_are_known_without_a_result():
    assert fed(recorded("tools-denied")[:-1]).outcome(None, "").denied_tools == ("Bash", "Write")


def test_tokens_add_up_over_models_and_are_unknown_if_not_given():
    usage = {"big": {"inputTokens": 1, "outputTokens": 2}, "small": {"cacheReadInputTokens": 10, "outputTokens": 20}}
    outcome = fed([result("Done.", modelUsage=usage)]).outcome(0, "")
    assert (outcome.input_tokens, outcome.output_tokens) == (11, 22)
    outcome = fed([result("Done.")]).outcome(0, "")
    assert (outcome.cost_usd, outcome.input_tokens, outcome.output_tokens) == (None, None, None)


def test_half_an_emoji_does_not_lose_the_result():
    assert fed([result("Cut \ud83d here")]).outcome(0, "").final_message == "Cut ? here"


def test_tool_use_is_shown():
    activity = shown(recorded("tool-use"))
    assert activity[:2] == [Activity("text", "Writing."), Activity("tool", "Write: /example/repo/hello.txt")]
    assert Activity("tool", "Bash: git add -A && git commit -m work") in activity
    assert Activity("tool_result", "Exit code 3\noops") in activity


def test_retries_and_api_errors_are_notices():
    activity = shown(recorded("bad-key"))
    assert activity[0] == Activity("notice", "The request failed (authentication_failed, HTTP 401); retry 1.")
    assert {item.kind for item in activity} == {"notice"}


def test_a_huge_tool_result_is_shown_by_its_ends():
    [activity] = shown([tool_result([{"type": "image"}, {"type": "text", "text": f"start{'x' * 20_000_000}end"}])])
    assert activity.text.startswith("start")
    assert activity.text.endswith("end")
    assert len(activity.text) < 3000


JUNK = ["", "Warning: not JSON", "null", "[1]", '{"type": "new"}', '{"type": "result"', '{"x":' + "[" * 5000, "\udcff"]


@quick
@given(st.sampled_from(NAMES), st.lists(st.tuples(st.integers(0, 30), st.sampled_from(JUNK)), min_size=1))
def test_junk_anywhere_changes_nothing(name, insertions):
    lines = recorded(name)
    for position, junk in insertions:
        lines.insert(position, junk)
    assert fed(lines).outcome(0, "") == fed(recorded(name)).outcome(0, "")


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["type", "text", "content"]), inner),
    max_leaves=5,
)


@quick
@given(st.sampled_from(NAMES), st.data())
def test_a_field_of_any_shape_never_raises(name, data):
    events = [json.loads(line) for line in recorded(name)]
    event = data.draw(st.sampled_from(events))
    event[data.draw(st.sampled_from(sorted(event)))] = data.draw(json_values)
    outcome = fed(map(json.dumps, events)).outcome(0, "")
    assert outcome.fault is None or outcome.error

"""The client of the Agent Client Protocol, line by line."""

import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feature_loop.agents.acp import AcpAgent
from feature_loop.agents.base import Request
from feature_loop.agents.command import TAIL_LIMIT

OPTIONS = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")]
GROUP = {"group": "g", "name": "G", "options": [{"value": "big", "name": "Big"}, {"value": "small", "name": "Small"}]}
MENU = {"id": "m", "name": "Model", "category": "model", "type": "select", "currentValue": "big", "options": [GROUP]}


class Call:
    """The agent's side of a call, whose session is open unless it is given None."""

    def __init__(self, session=(), **request):
        self.client, self.heard, self.shown = AcpAgent(["my-agent"]).reader(), [], []
        self.hear(self.client.begin(Request(checkout="/work", **request), "Build it.", self.hear))
        if session is not None:
            self.answer(result={"protocolVersion": 1})
            self.answer(result={"sessionId": "s", **dict(session)})

    def hear(self, line):
        self.heard.append(json.loads(line))

    def send(self, **message):
        self.shown += [(act.kind, act.text) for act in self.client.feed(json.dumps({"jsonrpc": "2.0", **message}))]

    def answer(self, **response):
        requests = [message for message in self.heard if "method" in message and "id" in message]
        self.send(id=requests[-1]["id"], **response)
        return self.client.outcome(0, "")

    def update(self, of, session="s", **fields):
        self.send(method="session/update", params={"sessionId": session, "update": {"sessionUpdate": of, **fields}})

    def say(self, text, **fields):
        self.update("agent_message_chunk", content={"type": "text", "text": text}, **fields)

    def ask(self, options=OPTIONS, **tool):
        params = {"sessionId": "s", "toolCall": {"toolCallId": "t", **tool}, "options": options}
        self.send(id=0, method="session/request_permission", params=params)
        outcome = self.heard[-1]["result"]["outcome"]
        return outcome.get("optionId", outcome["outcome"])

    def end(self, reason="end_turn", **more):
        return self.answer(result={"stopReason": reason, **more})


def test_the_final_message_is_what_follows_the_last_tool_call():
    call = Call()
    call.say("<phase>PLAN_COMPLETE</phase>")
    call.update("tool_call", toolCallId="t", title="bash", kind="execute")
    call.update("tool_call_update", toolCallId="t", title="ls", status="in_progress")
    output = [{"type": "content", "content": {"type": "text", "text": "a.txt"}}]
    call.update("tool_call_update", toolCallId="t", status="completed", content=output)
    call.update("agent_thought_chunk", content={"type": "text", "text": "Hm."})
    call.update("of_a_later_version")
    call.say("A subagent's.", session="other")
    call.say("Do", messageId="1")
    call.say("ne \ud83c", messageId="1")
    call.say("Bye.", messageId="2")

    assert call.end().final_message == "Done ?\n\nBye."
    assert call.shown == [
        ("text", "<phase>PLAN_COMPLETE</phase>"),
        ("tool", "execute: bash"),
        ("tool", "execute: ls"),
        ("tool_result", "a.txt"),
        ("text", "Done ?\n\nBye."),
    ]
    assert [message["params"] for message in call.heard[1:]] == [
        {"cwd": "/work", "mcpServers": []},
        {"sessionId": "s", "prompt": [{"type": "text", "text": "Build it."}]},
    ]


def test_an_endless_message_is_kept_by_its_end():
    call = Call()
    for _ in range(30):
        call.say("x" * 100_000)
    call.say("\nDone.")

    message = call.end().final_message
    assert (message[0], message[-7:], len(message) <= TAIL_LIMIT) == ("…", "x\nDone.", True)


@pytest.mark.parametrize("method", ["fs/read_text_file", "fs/write_text_file", "terminal/create", "elicitation/create"])
def test_files_and_terminals_are_neither_offered_nor_served(method):
    call = Call()
    call.send(id=4, method=method, params={"sessionId": "s", "path": "a.txt"})

    offered = call.heard[0]["params"]["clientCapabilities"]
    assert offered == {"fs": {"readTextFile": False, "writeTextFile": False}, "terminal": False}
    assert (call.heard[-1]["id"], call.heard[-1]["error"]["code"], call.client.finished) == (4, -32601, False)


def test_permissions():
    assert Call().ask(kind="edit") == Call(contained=True).ask(kind="edit") == "allow_once"
    assert Call(contained=True).ask(OPTIONS[::2]) == "allow_always"
    assert Call().ask(OPTIONS[::2]) == "reject_once"
    looking = Call(read_only=True, contained=True)
    assert (looking.ask(kind="execute"), looking.ask(kind="delete")) == ("allow_once", "reject_once")
    looking.update("tool_call", toolCallId="t", title="a.txt", kind="edit")
    assert looking.ask(OPTIONS[:2]) == "cancelled"
    assert looking.shown[-1] == ("notice", "Denied edit: a.txt")


def test_a_cancelled_call_is_told_so_allowed_nothing_and_still_booked():
    call = Call()
    call.client.cancel()
    assert call.heard[-1] == {"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": "s"}}
    assert call.ask() == "cancelled"
    call.update("usage_update", used=1, size=2, cost={"amount": 0.25, "currency": "USD"})
    outcome = call.end("cancelled")
    assert (outcome.cost_usd, "`cancelled`" in outcome.error) == (0.25, True)

    early = Call(None)
    early.client.cancel()
    early.answer(result={"protocolVersion": 1})
    assert (len(early.heard), early.client.finished) == (1, True)


@pytest.mark.parametrize("cost", [{"amount": 3, "currency": "credits"}, {"amount": -1, "currency": "USD"}, None])
def test_only_dollars_are_a_cost(cost):
    call = Call()
    call.update("usage_update", used=1, size=2, cost=cost)
    assert call.end().cost_usd is None


@pytest.mark.parametrize(("total", "counted"), [(110, (100, 10)), (145, (130, 15))])
def test_cached_tokens_count_once(total, counted):
    usage = {"inputTokens": 100, "outputTokens": 10, "cachedReadTokens": 30, "thoughtTokens": 5, "totalTokens": total}
    outcome = Call().end(usage=usage)
    assert (outcome.input_tokens, outcome.output_tokens) == counted


def test_a_total_alone_is_counted():
    outcome = Call().end(usage={"totalTokens": 145})
    assert (outcome.input_tokens, outcome.output_tokens, outcome.uncounted_tokens) == (145, 0, False)


@pytest.mark.parametrize(
    ("name", "tools", "uncounted"), [("OpenCode", 1, True), ("OpenCode", 0, False), ("x", 1, False)]
)
def test_opencodes_tokens_leave_out_all_but_its_last_reply(name, tools, uncounted):
    call = Call(None)
    call.answer(result={"protocolVersion": 1, "agentInfo": {"name": name, "version": "1"}})
    call.answer(result={"sessionId": "s"})
    for number in range(tools):
        call.update("tool_call", toolCallId=str(number), title="ls")
    assert call.end(usage={"inputTokens": 9, "outputTokens": 1, "totalTokens": 10}).uncounted_tokens == uncounted


@pytest.mark.parametrize("chunk", ["agent_message_chunk", "agent_thought_chunk"])
def test_a_call_that_is_killed_in_its_first_words_was_not_free(chunk):
    call = Call()
    assert not call.client.outcome(None, "").uncounted_tokens
    call.update(chunk, content={"type": "text", "text": "Hm."})
    assert call.client.outcome(None, "").uncounted_tokens


@pytest.mark.parametrize(
    ("session", "method", "params"),
    [
        ({"configOptions": [MENU]}, "session/set_config_option", {"configId": "m", "value": "small"}),
        ({"models": {"currentModelId": "big"}}, "session/set_model", {"modelId": "small"}),
    ],
)
def test_the_model_is_chosen_before_the_prompt(session, method, params):
    call = Call(session, model="small")
    assert (call.heard[-1]["method"], call.heard[-1]["params"]) == (method, {"sessionId": "s", **params})
    call.answer(result={})
    assert call.heard[-1]["method"] == "session/prompt"

    refused = Call(session, model="small").answer(error={"code": -32602, "message": "Not on your plan"})
    assert (refused.fault.kind, "Not on your plan" in refused.error) == ("unknown_model", True)


@pytest.mark.parametrize(("session", "cause"), [({"configOptions": [MENU]}, "offers big, small"), ({}, "no choice")])
def test_a_model_that_is_not_offered_is_refused(session, cause):
    call = Call(session, model="huge")
    fault = call.client.outcome(0, "").fault
    assert (fault.kind, cause in fault.message, len(call.heard)) == ("unknown_model", True, 2)


@pytest.mark.parametrize(
    ("code", "kind"),
    [(-32000, "authentication"), (-32003, "usage_limit"), (429, "usage_limit"), (-32004, "overload"), (-32603, None)],
)
def test_only_the_code_makes_a_fault(code, kind):
    error = {"code": code, "message": "401: rate limit", "data": {"resetsAt": "2030-01-01T00:00:00Z"}}
    outcome = Call().answer(error=error)
    assert "401: rate limit" in outcome.error
    assert (outcome.fault and (outcome.fault.kind, outcome.fault.resets_at)) == (kind and (kind, 1893456000))


@pytest.mark.parametrize("response", [{"result": {"protocolVersion": 2}}, {"result": []}, {"error": "no"}, {}])
def test_an_answer_outside_the_protocol_ends_the_call(response):
    call = Call(None)
    assert "broke the Agent Client Protocol" in call.answer(**response).error
    assert call.client.finished


KEYS = st.sampled_from(["sessionId", "update", "sessionUpdate", "code", "message", "data", "stopReason", "usage"])
LEAVES = st.none() | st.integers() | st.floats() | st.sampled_from(["s", "tool_call", "usage_update", "end_turn"])
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=6)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(method=st.sampled_from(["session/update", "session/request_permission"]), value=VALUES)
def test_no_shape_of_message_raises_or_passes_for_work(method, value):
    for message in ({"method": method, "params": value}, {"id": 9, "method": method, "params": value}):
        call = Call()
        call.send(**message)
        assert call.client.outcome(0, "").error
    assert Call().answer(error=value).error


def test_the_package_is_imported_only_for_a_call():
    code = "import sys, orchestrator.cli, feature_loop.cycle, feature_loop.agents.acp; print('acp' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"

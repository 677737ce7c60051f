"""The codex files in streams/ are the output of codex 0.177.3, run against a scripted model server."""

import json
import subprocess
import time
from datetime import datetime

import pytest

from feature_loop.agents.base import Activity, Outcome, Request
from feature_loop.agents.codex import CodexAgent, read_fault
from feature_loop.errors import UsageError
from tests.support.files import STREAMS

codex = CodexAgent()
NOW = datetime(2026, 12, 25, 11, 0)
BYPASS = "--dangerously-bypass-approvals-and-sandbox"


def recorded(name):
    return (STREAMS / f"codex-{name}.jsonl").read_text(encoding="utf-8").splitlines()


def fed(lines):
    reader = codex.reader()
    return reader, [activity for line in lines for activity in reader.feed(line)]


@pytest.mark.parametrize(
    ("call", "option"),
    [
        (Request(), "--sandbox=danger-full-access"),
        (Request(skip_permissions=True), BYPASS),
        (Request(read_only=True, skip_permissions=True), "--sandbox=read-only"),
        (Request(read_only=True, contained=True), BYPASS),
    ],
)
def test_permissions(call, option):
    assert [word for word in codex.invocation(call).argv if "sandbox" in word] == [option]


@pytest.mark.parametrize(("zone", "offset"), [("IST-5:30", "+0530"), ("EST5", "-0500")])
def test_in_a_container_it_tells_the_time_as_ralph_does(zone, offset):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        env = codex.invocation(Request(contained=True)).env
    time.tzset()
    assert subprocess.check_output(["date", "+%z"], env=env, text=True).strip() == offset


def test_a_container_needs_the_key_and_gets_no_login():
    environ = {"CODEX_HOME": "/login", "OPENAI_API_KEY": "secret"}
    assert codex.credentials(environ) == {"CODEX_HOME": "/login"}
    assert codex.credentials(environ | {"CODEX_API_KEY": "key"}, contained=True) == {"CODEX_API_KEY": "key"}
    assert "not OPENAI_API_KEY" in codex.check_credentials(environ, contained=False)
    with pytest.raises(UsageError, match=r"Set CODEX_API_KEY.*--sandbox host"):
        codex.check_credentials(environ, contained=True)


def test_a_call_with_tools():
    lines = recorded("tool-use")
    assert not fed(lines[:-1])[0].finished
    reader, shown = fed(lines)
    assert reader.finished
    assert reader.outcome(0, "") == Outcome("All done.", input_tokens=10200, output_tokens=100)
    assert [activity.kind for activity in shown] == ["notice", "tool", "tool_result", "text"]
    assert "git commit" in shown[1].text


def test_words_before_more_work_are_not_the_final_message():
    *_, started, ended, said, end = recorded("tool-use")
    assert fed([said, started, ended, end])[0].outcome(0, "").final_message == ""


def test_edits_are_shown_and_long_output_is_cut():
    items = [
        {"type": "file_change", "changes": [{"path": "a.py", "kind": "add"}]},
        {"type": "command_execution", "aggregated_output": "x" * 1_000_000 + "end"},
    ]
    edit, output = fed(json.dumps({"type": "item.completed", "item": item}) for item in items)[1]
    assert edit == Activity("tool", "edit: a.py")
    assert output.text.endswith("end")
    assert len(output.text) < 3000


@pytest.mark.parametrize(
    ("name", "kind"), [("bad-key", "authentication"), ("server-error", "overload"), ("usage-limit", "usage_limit")]
)
def test_calls_that_the_provider_ends(name, kind):
    reader, shown = fed(recorded(name))
    assert reader.finished
    assert reader.outcome(1, "").fault.kind == kind
    assert {activity.kind for activity in shown} == {"notice"}


def test_retries_are_a_fault_only_if_a_deadline_ends_them():
    retries = recorded("server-error")[:5]
    assert fed(retries)[0].outcome(None, "").fault.kind == "overload"
    assert fed(retries)[0].outcome(137, "").fault is None
    assert fed([*retries, *recorded("tool-use")[:4]])[0].outcome(None, "").fault is None
    assert fed([*retries, *recorded("success")])[0].outcome(0, "").error is None


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ("exceeded retry limit, last status: 429 Too Many Requests", "usage_limit"),
        ("Quota exceeded. Check your plan and billing details.", "billing"),
        ("Selected model is at capacity. Please try a different model.", "overload"),
        ("unexpected status 502 Bad Gateway: gateway", "overload"),
        ("The model `x` does not exist or you do not have access to it.", "unknown_model"),
        ("Codex ran out of room in the model's context window.", None),
        ("Invalid prompt: You've hit your usage limit. unexpected status 401", None),
    ],
)
def test_kinds_of_error(error, kind):
    assert getattr(read_fault(error, NOW), "kind", None) == kind


@pytest.mark.parametrize(
    ("words", "reset"),
    [
        ("Buy credits or try again at 1:39 PM.", datetime(2026, 12, 25, 13, 40)),
        ("Try again at Jan 1st, 2027 12:05 AM.", datetime(2027, 1, 1, 0, 6)),
        ("Try again at Feb 31st, 2027 1:05 AM.", None),
        ("Try again later.", None),
    ],
)
def test_the_reset_time_is_read_from_the_text(words, reset):
    assert read_fault(f"You've hit your usage limit. {words}", NOW).resets_at == (reset and reset.timestamp())

import json
import subprocess

import pytest

from feature_loop.agents.claude.hooks import ASK_FOR_STATUS, SETTINGS_LIMIT, default_hooks, read_hooks_file
from feature_loop.errors import UsageError

BLOCK = "---LOOP_STATUS---\nSTATUS: COMPLETE\n---END_LOOP_STATUS---"


def run_hook(event, cwd, task="A task.", **fields):
    [group] = json.loads(default_hooks(task))["hooks"][event]
    command = group["hooks"][0]["command"]
    return subprocess.check_output(["sh", "-c", command], input=json.dumps(fields), text=True, cwd=cwd)


def stop_with(**handler):
    return json.dumps({"Stop": [{"hooks": [handler]}]})


@pytest.mark.parametrize(
    ("message", "asked_before", "asks"),
    [
        ("Done.", False, True),
        ("Done.", True, False),
        (f"Done.\n{BLOCK}", False, False),
        (BLOCK.replace("LOOP", "RALPH"), False, False),
        ('I will give the ---LOOP_STATUS--- later. "stop_hook_active":true', False, True),
    ],
)
def test_a_missing_block_is_asked_for_once(tmp_path, message, asked_before, asks):
    said = run_hook("Stop", tmp_path, last_assistant_message=message, stop_hook_active=asked_before)
    assert (json.loads(said) if said else None) == ({"decision": "block", "reason": ASK_FOR_STATUS} if asks else None)


def test_the_task_is_restated_as_text_and_clipped(tmp_path):
    task = "Don't $(touch a) `touch b` \"%s\" \\n ${CLAUDE_PROJECT_DIR} é 🎉\n'; touch c"
    assert run_hook("SessionStart", tmp_path, task + "\0").endswith(f"\n{task}\n")
    assert not any((tmp_path / name).exists() for name in "abc")
    assert "${" not in default_hooks(task)
    assert len(default_hooks("🎉'" * 500_000)) < SETTINGS_LIMIT


def test_a_file_may_hold_settings_or_bare_events(tmp_path):
    handlers = [
        {"type": "command", "command": "echo é", "timeout": 5, "async": True, "aNewField": 1},
        {"type": "http", "url": "https://example.com/hook"},
        {"type": "mcp_tool", "server": "a", "tool": "b"},
        {"type": "prompt", "prompt": "Is it safe?"},
        {"type": "agent", "prompt": "Is it tested?"},
    ]
    hooks, path = {"PreToolUse": [{"matcher": "Bash", "hooks": handlers}]}, tmp_path / "hooks.json"
    for document, events in [(hooks, hooks), ({"hooks": hooks, "model": "opus"}, hooks), ({}, {})]:
        path.write_text(json.dumps(document, indent=2), encoding="utf-8-sig", newline="\r\n")
        assert json.loads(read_hooks_file(path)) == {"hooks": events}


BAD_FILES = {
    "does not exist": None,
    "is empty": "\ufeff \r\n",
    "not UTF-8": "{}".encode("utf-16"),
    "line 3": '{\n"Stop": []\n"Setup": []}',
    "out of range": stop_with(type="command", command="true", timeout=float("inf")),
    "not valid JSON": "[" * 50_000,
    "over the limit": " " * SETTINGS_LIMIT + "{}",
    "Move long commands": stop_with(type="command", command="X").replace("X", "é" * 30_000),
    "must be an object": '{"hooks": []}',
    "beside `hooks`": '{"hooks": {}, "Stop": []}',
    "Did you mean `PreToolUse`": '{"pre_tool_use": []}',
    "The events are: ConfigChange": '{"xyz": []}',
    "Expected `array`": '{"Stop": "true"}',
    r"`hooks` - at `Stop\[0\]`": '{"Stop": [{"type": "command", "command": "true"}]}',
    r"Stop\[0\].matcher": '{"Stop": [{"matcher": {"tools": []}, "hooks": []}]}',
    "field `type`": stop_with(command="true"),
    "'shell'": stop_with(type="shell", command="true"),
    "field `command`": stop_with(type="command", cmd="true"),
    "timeout": stop_with(type="command", command="true", timeout="5"),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_with_the_cause(tmp_path, cause):
    path, content = tmp_path / "hooks.json", BAD_FILES[cause]
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(UsageError, match=cause) as error:
        read_hooks_file(path)
    assert str(path) in str(error.value)

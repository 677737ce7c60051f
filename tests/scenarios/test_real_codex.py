"""The real `ralph` drives the real `codex`. Only the model is scripted."""

import json
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest

from feature_loop.agents.base import Request
from feature_loop.agents.codex import CodexAgent
from tests.scenarios.test_real_claude import STEPS, work
from tests.support.model_server import INPUT_TOKENS, OUTPUT_TOKENS, HttpError, in_order
from tests.support.real_codex import codex_env
from tests.support.responses_server import ResponsesServer, shell

pytestmark = pytest.mark.real_agent

FEATURE = "FEAT-001-cart"
KEY = "dummy-key-that-must-reach-no-log"
COMPLETE = "---LOOP_STATUS---\nSTATUS: COMPLETE\n---END_LOOP_STATUS---"


def use_codex(shop, server, home, **settings):
    shop.configure(agent={"name": "codex", **settings})
    shop.git("config", "user.name", "Test")
    shop.git("config", "user.email", "test@example.com")
    shop.env = codex_env(server.url, home) | {"CODEX_API_KEY": KEY, "LANG": "C.UTF-8"}
    shop.env["PATH"] += f":{Path(sys.executable).parent}"


def as_command(call):
    if call.name == "Bash":
        return call.input["command"]
    path, content = (shlex.quote(call.input[key]) for key in ("file_path", "content"))
    return f'mkdir -p "$(dirname {path})" && printf %s {content} >{path}'


def test_a_feature_goes_from_spec_to_wrap_up_with_a_model_for_each_step(shop, tmp_path):
    shop.add(FEATURE, spec=f"# {FEATURE}\n\n## Summary\n\nAdd a file named after this feature.\n")
    where_am_i, models = 'echo "step=$RALPH_STEP key=$CODEX_API_KEY"', []

    def model(conversation):
        if conversation.turns == 0:
            return shell(where_am_i)
        step = re.search(r"step=(\S+)", conversation.tool_results[-1])[1]
        if conversation.turns == 2:
            return f"Did the {step}.\n\n<phase>{step.upper()}_COMPLETE</phase>"
        models.append((step, conversation.model))
        return shell("\n".join([*map(as_command, work(FEATURE, step)), where_am_i]))

    with ResponsesServer(model) as server:
        use_codex(shop, server, tmp_path / "agent-home", model="usual", models={"plan": "large"})
        shop.run()

    assert models == [(step, "large" if step == "plan" else "usual") for step in STEPS]
    assert shop.landed() == [FEATURE]
    assert shop.git("log", "--format=%s", "main", "--", f"{FEATURE}.txt") == f"Build {FEATURE}"
    record, replies = shop.stored(FEATURE), 3 * len(STEPS)
    assert (record["status"], record["failures"], record["cost_usd"]) == ("complete", 0, None)
    assert (record["input_tokens"], record["output_tokens"]) == (replies * INPUT_TOKENS, replies * OUTPUT_TOKENS)
    assert {request.headers["authorization"] for request in server.requests} == {f"Bearer {KEY}"}
    assert "key=***" in (shop.root / ".ralph/logs" / FEATURE / "transcript.log").read_text()


def test_a_usage_limit_holds_the_run_until_its_reset(shop, tmp_path):
    shop.add(FEATURE)
    resets_at = int(time.time()) + 2 * 24 * 3600
    limit = HttpError(429, "usage_limit_reached", "The limit is reached.", details={"resets_at": resets_at})
    with ResponsesServer(in_order(limit)) as server:
        use_codex(shop, server, tmp_path / "agent-home")
        shop.env["TZ"] = "IST-5:30"
        shop.run(code=2)

    state = json.loads((shop.root / "feature-loop-state.json").read_text())
    assert resets_at < state["ledger"]["hold"]["until"] <= resets_at + 61
    assert shop.stored(FEATURE)["failures"] == 0


def test_a_loop_completes_on_the_key_that_ralph_says_is_billed(shop, tmp_path):
    home = tmp_path / "agent-home"
    with ResponsesServer(in_order(shell("echo hello >hello.txt"), f"Wrote it.\n\n{COMPLETE}")) as server:
        use_codex(shop, server, home)
        (home / ".codex/auth.json").write_text('{"OPENAI_API_KEY": "dummy-login"}')
        output = shop.ralph("loop", "iterate", "-p", "Say hello.", "--max-iterations", "1")

    assert (shop.root / "hello.txt").read_text() == "hello\n"
    assert re.search("---LOOP_STATUS---.*Say hello", server.requests[0].prompt, re.DOTALL)
    assert "CODEX_API_KEY is set, so it will be billed" in output
    assert {request.headers["authorization"] for request in server.requests} == {f"Bearer {KEY}"}


def test_with_its_key_hidden_it_calls_the_address_that_the_sandbox_gives(tmp_path):
    invocation = CodexAgent().invocation(Request(contained=True, key_hidden=True, independent=True, checkout="/work"))
    with ResponsesServer(in_order("Reached.")) as proxy:
        env = codex_env(proxy.url, tmp_path) | {"CODEX_BASE_URL": f"{proxy.url}/v1"}
        (tmp_path / ".codex/config.toml").unlink()
        said = subprocess.check_output(invocation.argv, input="Hello", env=env, cwd=tmp_path, text=True, timeout=60)
    assert "Reached." in said

"""The real `claude` and `codex` resume the builder's conversation, and review apart from it."""

import json
import re

import pytest

from tests.scenarios.test_real_claude import use_claude
from tests.scenarios.test_real_codex import use_codex
from tests.support.model_server import INPUT_TOKENS, OUTPUT_TOKENS, HttpError, ModelServer, ToolCall, bash
from tests.support.responses_server import ResponsesServer, shell

pytestmark = pytest.mark.real_agent

A = "FEAT-001-cart"
THOUGHT = "a-thought-of-the-builder"
PLANTED = "planted-by-the-branch"
REPORT = {"details": [{"severity": "low", "message": "A small thing."}], "criteria": []}
# One command does whichever step the call is for, so that no script depends on the wording of a prompt.
# Its search spares the databases of a host's codex, whose free pages keep traces.
WORK = f"""
case $RALPH_STEP in
implement) echo '- [x] T1 Task 1' >docs/features/{A}/tasks.md; echo red >broken ;;
fix) mv broken built.txt ;;
review) echo "found=$(grep -rls '{THOUGHT[:-1]}[r]' "$HOME" | grep -c -v sqlite)" ;;
esac
echo "step=$RALPH_STEP"
"""


class Model:
    """Builds something red, mends it, and reviews it. `first` holds each step's first request, as text."""

    def __init__(self, run, review):
        self.run, self.review = run, review
        self.first, self.found = {}, None
        self._opening = None

    def __call__(self, conversation):
        if self._opening is None:
            self._opening = json.dumps(conversation.body)
            return self.run(WORK)
        result = conversation.tool_results[-1]
        step = re.search(r"step=(\w+)", result)[1]
        self.first[step], self._opening = self._opening, None
        if step == "review":
            self.found = int(re.search(r"found=(\d+)", result)[1])
            return self.review
        return f"Done, with {THOUGHT}." if step == "implement" else "Done."


def check_the_run(shop, model, server):
    assert shop.landed() == [A]
    assert THOUGHT in model.first["fix"]
    assert (THOUGHT in model.first["review"], model.found) == (False, 0)
    assert (PLANTED in model.first["implement"], PLANTED in model.first["review"]) == (True, False)
    record, replies = shop.stored(A), len(server.requests)
    assert (record["input_tokens"], record["output_tokens"]) == (replies * INPUT_TOKENS, replies * OUTPUT_TOKENS)
    result = json.loads((shop.root / ".ralph/logs" / A / "review_result.json").read_text())
    assert result["details"][0]["message"] == "A small thing."


def test_claude(shop, tmp_path):
    home, hooked = tmp_path / "agent-home", tmp_path / "hooked"
    hook = {"type": "command", "command": f"echo $RALPH_STEP >>'{hooked}'"}
    shop.add(A)
    shop.commit({".claude/settings.json": json.dumps({"hooks": {"SessionStart": [{"hooks": [hook]}]}})})
    shop.commit({"CLAUDE.md": PLANTED})
    shop.configure(review={"enabled": True}, agent={"effort": {"fix": "low"}})
    model = Model(bash, ToolCall("StructuredOutput", REPORT))

    with ModelServer(model) as server:
        use_claude(shop, server, home)
        shop.run()

    check_the_run(shop, model, server)
    assert hooked.read_text().split() == [step for step in model.first if step != "review"]
    first = {step: json.loads(body) for step, body in model.first.items()}
    assert first["fix"]["output_config"]["effort"] == "low"
    assert "ScheduleWakeup" not in {tool["name"] for tool in first["implement"]["tools"]}
    assert shop.worktree(A).name not in json.dumps(first["implement"]["system"])
    opening = (shop.root / ".ralph/logs" / A / "001-implement.stdout.log").read_text().splitlines()[-1]
    assert shop.stored(A)["cost_usd"] == pytest.approx(json.loads(opening)["total_cost_usd"] * len(model.first))
    assert list(home.glob(".claude/projects/*")) == []


def test_codex(shop, tmp_path):
    home = tmp_path / "agent-home"
    shop.add(A)
    shop.commit({"AGENTS.md": PLANTED, ".codex/config.toml": f'developer_instructions = "{PLANTED} too"\n'})
    shop.configure(review={"enabled": True})
    model = Model(shell, json.dumps(REPORT))

    with ResponsesServer(model) as server:
        use_codex(shop, server, home, effort={"fix": "low"})
        with (home / ".codex/config.toml").open("a") as settings:
            settings.write(f'[projects."{shop.worktree(A)}"]\ntrust_level = "trusted"\n')
        shop.run()

    check_the_run(shop, model, server)
    assert f"{PLANTED} too" in model.first["implement"]
    assert json.loads(model.first["fix"])["reasoning"]["effort"] == "low"
    schema = json.loads(model.first["review"])["text"]["format"]["schema"]
    for part in [schema, *schema["$defs"].values()]:
        assert (part["required"], part["additionalProperties"]) == (list(part["properties"]), False)
    assert list(home.glob(".codex/sessions/**/*.jsonl")) == []


def test_a_conversation_that_is_too_long_gives_way_to_a_fresh_one(shop, tmp_path):
    shop.add(A)
    shop.configure(limits={"max_failures": 2})
    model = Model(bash, None)
    too_long = HttpError(400, "invalid_request_error", "prompt is too long: 210000 tokens > 200000 maximum")

    def reply(conversation):
        # Its tries at a summary are refused too.
        is_fresh = "<document path=" in conversation.prompt and conversation.prompt != server.requests[0].prompt
        return model(conversation) if is_fresh or not model.first else too_long

    with ModelServer(reply) as server:
        use_claude(shop, server, tmp_path / "agent-home")
        output = shop.run()

    assert "a fresh one starts" in output
    assert "<document path=" in model.first["fix"]
    assert shop.landed() == [A]

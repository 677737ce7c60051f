"""The real `ralph` drives the real `claude` from spec to wrap-up. Only the model is scripted."""

import json
import re
import sys
import threading
from pathlib import Path

import pytest

from feature_loop.agents.claude.hooks import ASK_FOR_STATUS
from tests.support.model_server import INPUT_TOKENS, OUTPUT_TOKENS, ModelServer, bash, in_order, write
from tests.support.real_claude import claude_env
from tests.support.shop import DECIDED, INDEX, PATIENCE_SECONDS

pytestmark = pytest.mark.real_agent

FEATURES = ["FEAT-001-cart", "FEAT-002-search"]
STEPS = ["interview", "analysis", "plan", "implement", "wrapup"]
KEY = "dummy-key-that-must-reach-no-log"
ANALYSIS = "---\ndepth: light\nconfidence: high\nrisky_assumptions: []\nred_flags: []\n---\n" + "".join(
    f"\n## {number}. Step\n\nOne new file, which nothing else reads.\n" for number in (1, 2, 5, 11)
)
BLOCK = "---LOOP_STATUS---\nWORK_TYPE: IMPLEMENTATION\nRECOMMENDATION: Rest.\n---END_LOOP_STATUS---"
# It ends every round of tool calls, so the script need not depend on the wording of a prompt.
# It shows the key as a careless agent might, which gives the logs something to mask.
WHERE_AM_I = bash('echo "step=$RALPH_STEP feature=$RALPH_FEATURE key=$ANTHROPIC_API_KEY"')


def work(feature, step):
    folder = f"docs/features/{feature}"
    return {
        "interview": [bash(f"cat >>{folder}/spec.md <<'END'\n\n{DECIDED}END")],
        "analysis": [write(f"{folder}/analysis.md", ANALYSIS)],
        "plan": [
            write(f"{folder}/design.md", f"# Design\n\nAdd {feature}.txt, holding the feature's name.\n"),
            write(f"{folder}/tasks.md", "# Tasks\n\n- [ ] T1 Add the file\n"),
        ],
        "implement": [
            write(f"{feature}.txt", f"{feature}\n"),
            bash(f"printf '# Tasks\\n\\n- [x] T1 Add the file\\n' >{folder}/tasks.md"),
            bash(f"git add -A && git commit -m 'Build {feature}'"),
        ],
        "wrapup": [write(f"{folder}/context/wrap_up.md", f"# Wrap-up\n\n## Learnings\n\n- Lesson of {feature}\n")],
    }[step]


class Model:
    def __init__(self):
        self.steps = {feature: [] for feature in FEATURES}
        self.models = set()
        self.saw_the_key = False
        self._both_implementing = threading.Barrier(len(FEATURES), timeout=PATIENCE_SECONDS / 2)

    def __call__(self, conversation):
        if conversation.turns == 0:
            return WHERE_AM_I
        step, feature, key = re.search(r"step=(\S+) feature=(\S+) key=(\S*)", conversation.tool_results[-1]).groups()
        self.saw_the_key |= key == KEY
        if conversation.turns == 2:
            return f"Did the {step}.\n\n<phase>{step.upper()}_COMPLETE</phase>"
        self.steps[feature].append(step)
        self.models.add((step, conversation.model))
        if step == "implement":
            self._both_implementing.wait()  # breaks, and fails the test, if the features run one after the other
        return [*work(feature, step), WHERE_AM_I]


def use_claude(shop, server, home):
    shop.git("config", "user.name", "Test")  # claude gets a home with no git identity in it
    shop.git("config", "user.email", "test@example.com")
    shop.env = claude_env(server.url, home) | {"ANTHROPIC_API_KEY": KEY, "LANG": "C.UTF-8"}
    shop.env["PATH"] += f":{Path(sys.executable).parent}"


def reported_cost(logs):
    events = [json.loads(line) for log in logs.glob("*.stdout.log") for line in log.read_text().splitlines()]
    return sum(event["total_cost_usd"] for event in events if event["type"] == "result")


@pytest.mark.long
def test_two_features_go_from_spec_to_wrap_up_side_by_side(shop, tmp_path):
    for feature in FEATURES:
        shop.add(feature, spec=f"# {feature}\n\n## Summary\n\nAdd a file named after this feature.\n")
    shop.configure(agent={"model": "claude-haiku-4-5", "models": {"plan": "claude-sonnet-4-5"}})
    model = Model()

    with ModelServer(model) as server:
        use_claude(shop, server, tmp_path / "agent-home")
        output = shop.ralph("orchestrator", "2", "--auto-merge", "--no-wait", "--verbose")

    assert model.steps == dict.fromkeys(FEATURES, STEPS)
    assert model.models == {(step, "claude-sonnet-4-5" if step == "plan" else "claude-haiku-4-5") for step in STEPS}
    assert sorted(shop.landed()) == FEATURES
    assert shop.git("show", f"main:{INDEX}").count("Complete") == 2
    assert shop.git("status", "--porcelain") == ""
    for feature in FEATURES:
        assert shop.git("show", f"main:{feature}.txt") == feature
        assert shop.git("log", "--format=%s", "main", "--", f"{feature}.txt") == f"Build {feature}"
        assert f"Lesson of {feature}" in shop.git("show", "main:docs/features/_learnings.md")
        assert not shop.worktree(feature).exists()

        record, replies = shop.stored(feature), 3 * len(STEPS)
        assert (record["status"], record["iterations"], record["failures"]) == ("complete", len(STEPS), 0)
        assert (record["input_tokens"], record["output_tokens"]) == (replies * INPUT_TOKENS, replies * OUTPUT_TOKENS)
        assert record["cost_usd"] > 0
        assert record["cost_usd"] == pytest.approx(reported_cost(shop.root / ".ralph/logs" / feature), abs=1e-5)

    assert model.saw_the_key
    assert {request.headers["x-api-key"] for request in server.requests} == {KEY}
    assert "key=***" in (shop.root / ".ralph/logs" / FEATURES[0] / "transcript.log").read_text()
    files = [*(shop.root / ".ralph").rglob("*"), *shop.root.iterdir()]
    assert [file for file in files if file.is_file() and KEY.encode() in file.read_bytes()] == []
    assert KEY not in output


def was_asked_for_status(conversation):
    return ASK_FOR_STATUS in json.dumps(conversation.body["messages"])


def test_a_loop_gets_a_missing_status_block_and_keeps_the_promise_before_it(shop, tmp_path):
    script = in_order(write("hello.txt", "hello\n"), "I said hello. DONE")
    with ModelServer(lambda call: BLOCK if was_asked_for_status(call) else script(call)) as server:
        use_claude(shop, server, tmp_path / "agent-home")
        shop.ralph("loop", "iterate", "-p", "Say hello.", "--max-iterations=1", "--append-system-prompt=-Be brief.")

    system = json.dumps(server.requests[0].body["system"])
    assert re.search("---LOOP_STATUS---.*-Be brief", system)
    assert [was_asked_for_status(request) for request in server.requests] == [False, False, True]
    [output] = (shop.root / ".ralph").rglob("iteration_output.md")
    assert f"I said hello. DONE\n\n{BLOCK}" in output.read_text()


def test_a_hooks_file_replaces_the_default_hooks(shop, tmp_path):
    hooks, mark = tmp_path / "hooks.json", tmp_path / "stopped"
    hooks.write_text(json.dumps({"Stop": [{"hooks": [{"type": "command", "command": f"cat >'{mark}'"}]}]}))
    with ModelServer(in_order(write("hello.txt", "hello\n"), "DONE")) as server:
        use_claude(shop, server, tmp_path / "agent-home")
        shop.ralph("loop", "iterate", "-p", "Say hello.", "--max-iterations=1", "--hooks-file", str(hooks))

    assert json.loads(mark.read_text())["last_assistant_message"] == "DONE"
    assert [was_asked_for_status(request) for request in server.requests] == [False, False]

"""The real OpenCode, in a container, through the Agent Client Protocol. Run as a program, this file is its model."""

import json
import subprocess
import sys

import pytest

from tests.feature_loop.sandboxes.docker.test_contained_claude import MODEL, PORT, A, GatewayModel
from tests.support.files import CHECKOUT
from tests.support.model_server import ToolCall

pytestmark = [pytest.mark.docker, pytest.mark.real_agent]

PROGRAM = CHECKOUT / ".tools/opencode/node_modules/.bin/opencode"  # never the machine's own, which may be logged in
IMAGE = "ralph-test:opencode"
KEY = "dummy-key-that-must-reach-no-log"
FOLDER = f"docs/features/{A}"
WORK = f"""echo built >cart.txt; echo '- [x] T1 Task 1' >{FOLDER}/tasks.md
mkdir {FOLDER}/context; echo 'It is built.' >{FOLDER}/context/wrap_up.md
git add -A; git commit -qm 'Build the cart'; echo "key=$ANTHROPIC_API_KEY"
"""


def test_it_lands_a_feature(contained, engine):
    if not PROGRAM.exists():
        pytest.skip("The tests' copy of opencode is missing. Run .ci/install-opencode.")
    engine.add_programs(IMAGE, {"opencode": PROGRAM})
    shop = contained
    settings = {"permission": "ask", "provider": {"anthropic": {"options": {"baseURL": f"{MODEL}/v1"}}}}
    shop.commit({"opencode.json": json.dumps({"$schema": "https://opencode.ai/config.json", **settings})})
    shop.env["ANTHROPIC_API_KEY"] = KEY
    shop.configure(
        agent={
            "name": "acp",
            "command": ["opencode", "acp"],
            "model": "anthropic/claude-sonnet-4-5",
            "credentials": ["ANTHROPIC_API_KEY"],
        },
        sandbox={"image": IMAGE, "allow_hosts": [f"host.docker.internal:{PORT}"]},
        env={"OPENCODE_DISABLE_MODELS_FETCH": 1},
        gates={"test": 'test -z "$ANTHROPIC_API_KEY"'},
    )
    shop.add(A)
    program = [sys.executable, "-m", "tests.feature_loop.sandboxes.docker.test_contained_opencode"]

    with engine.popen(program, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True) as model:
        try:
            assert model.stdout.readline() == "ready\n"
            output = shop.run("--budget-tokens", "1000000")
        finally:
            model.kill()
        heard = model.stdout.read().splitlines()

    assert heard == [f"claude-sonnet-4-5 {KEY} True"] * 2
    assert shop.landed() == [A]
    assert shop.git("log", "--format=%s", "main", "--", "cart.txt") == "Build the cart"
    record = shop.stored(A)
    assert (record["calls"], record["failures"], record["summary"]) == (1, 0, "Built the cart.")
    assert record["cost_usd"] > 0 and record["output_tokens"] > 0
    assert 40_000 < record["presumed_tokens"] < 100_000  # for the reply that it leaves out of its tokens
    logs = shop.root / ".ralph/logs" / A
    assert "session/request_permission" in (logs / "001-implement.stdout.log").read_text()
    transcript = (logs / "transcript.log").read_text()
    assert "→ execute: echo built" in transcript and "key=***" in transcript
    assert KEY not in transcript + output
    assert shop.leftovers() == []


def reply(conversation):
    if not conversation.body.get("tools"):
        return "A title for the session"
    print(conversation.model, conversation.headers["x-api-key"], A in conversation.prompt, flush=True)
    if conversation.turns == 0:
        return ToolCall("bash", {"command": WORK, "description": "Build it"})
    return "Built the cart.\n\n<phase>IMPLEMENT_COMPLETE</phase>"


if __name__ == "__main__":
    server = GatewayModel(reply)
    print("ready", flush=True)
    server.serve_forever()

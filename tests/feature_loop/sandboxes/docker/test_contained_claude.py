"""The real `claude`, in a container, from spec to wrap-up. Run as a program, this file is its scripted model."""

import json
import re
import socketserver
import subprocess
import sys

import pytest

from tests.scenarios.test_real_claude import KEY, STEPS, WHERE_AM_I, work
from tests.support.engine import Engine
from tests.support.files import CHECKOUT
from tests.support.model_server import ModelServer, bash

pytestmark = [pytest.mark.docker, pytest.mark.real_agent]

A, PORT = "FEAT-001-cart", 18100
MODEL = f"http://host.docker.internal:{PORT}"
# It says where it runs, how many of the model's variables it has, and how the model's address answers.
GATE = f"""
[ -e go.flag ] && place=worktree || place=clean
answer=$(curl -s -m 20 -o /dev/null -w '%{{http_code}}' -d '' {MODEL} || true)
echo "gate: $place $(env | grep -c ^ANTHROPIC) $answer"
"""


@pytest.mark.long
def test_a_feature_goes_from_spec_to_wrap_up_through_the_proxy(contained, engine, claude_image):
    shop = contained
    shop.add(A, spec=f"# {A}\n\n## Summary\n\nAdd a file named after this feature.\n")
    # Naming the key in `agent.env` must not hand it to the gates.
    shop.configure(sandbox={"image": claude_image}, agent={"env": ["ANTHROPIC_API_KEY"]}, gates={"test": GATE})
    shop.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": MODEL, "CLAUDE_CODE_MAX_RETRIES": "0"}
    program = [sys.executable, "-m", "tests.feature_loop.sandboxes.docker.test_contained_claude"]

    with engine.popen(program, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True) as model:
        try:
            assert model.stdout.readline() == "ready\n"
            run = shop.start("orchestrator", "--no-wait")  # so that the gates run in the worktree too
            shop.wait_for_hold(A, run)
            configs = [container.attrs for container in engine.client.containers.list(filters={"name": A})]
            shop.release(A)
            output = shop.finish(run, 2) + shop.run()
        finally:
            model.kill()
        heard = model.stdout.read().splitlines()

    assert heard == [f"{step} {KEY} {KEY}" for step in STEPS]
    assert shop.landed() == [A]
    assert shop.git("log", "--format=%s", "main", "--", f"{A}.txt") == f"Build {A}"
    assert f"Lesson of {A}" in shop.git("show", "main:docs/features/_learnings.md")
    logs = shop.root / ".ralph/logs" / A
    assert re.findall("^gate: (.*)", (logs / "gates.log").read_text(), re.M) == ["worktree 0 404", "clean 0 000"]
    assert "key=***" in (logs / "transcript.log").read_text()
    files = [*(shop.root / ".ralph").rglob("*"), *shop.root.iterdir()]
    assert [file for file in files if file.is_file() and KEY.encode() in file.read_bytes()] == []
    assert len(configs) == 3
    assert KEY not in json.dumps(configs) + output
    assert "refused" not in output
    assert shop.leftovers() == []


def reply(conversation):
    if conversation.turns == 0:
        return WHERE_AM_I
    step, feature, key = re.search(r"step=(\S+) feature=(\S+) key=(\S*)", conversation.tool_results[-1]).groups()
    if conversation.turns == 2:
        return f"Did the {step}.\n\n<phase>{step.upper()}_COMPLETE</phase>"
    print(step, key, conversation.headers["x-api-key"], flush=True)
    return [*work(feature, step), bash("touch held.flag; until [ -e go.flag ]; do sleep 0.05; done"), WHERE_AM_I]


class GatewayModel(ModelServer):
    def server_bind(self):
        self.server_address, self.server_port = (Engine.gateway, PORT), PORT
        socketserver.TCPServer.server_bind(self)  # without looking its own name up


if __name__ == "__main__":
    server = GatewayModel(reply)
    print("ready", flush=True)
    server.serve_forever()

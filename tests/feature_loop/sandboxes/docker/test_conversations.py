"""The real `claude` resumes in a second container. Run as a program, this file is its scripted model."""

import json
import subprocess
import sys

import pytest

from tests.feature_loop.sandboxes.docker.test_contained_claude import MODEL, GatewayModel
from tests.scenarios.test_real_conversations import REPORT, THOUGHT, WORK, Model
from tests.support.files import CHECKOUT
from tests.support.model_server import ToolCall, bash

pytestmark = [pytest.mark.docker, pytest.mark.real_agent]

A = "FEAT-001-cart"
ASK = "Which colour?\n\n<phase>NEEDS_INPUT</phase>"


@pytest.mark.long
def test_the_conversation_outlives_its_container_and_only_the_builder_has_it(contained, engine, claude_image):
    shop = contained
    shop.add(A)
    gate = f"! grep -rqs '{THOUGHT[:-1]}[r]' \"$HOME\" && [ ! -e broken ]"
    shop.configure(sandbox={"image": claude_image}, gates={"test": gate}, review={"enabled": True})
    shop.env |= {"ANTHROPIC_BASE_URL": MODEL, "CLAUDE_CODE_MAX_RETRIES": "0"}

    with engine.popen([sys.executable, "-m", __name__], cwd=CHECKOUT, stdout=subprocess.PIPE, text=True) as model:
        try:
            assert model.stdout.readline() == "ready\n"
            shop.run(code=3)
            assert shop.leftovers() == []
            shop.ralph("answer", A, "-m", "Blue.")
            shop.run()
        finally:
            model.kill()
        heard = dict(map(json.loads, model.stdout))

    assert heard["fix"] == {"remembers": True, "found": None}
    assert heard["review"] == {"remembers": False, "found": 0}
    assert shop.landed() == [A]
    assert list(shop.root.glob(".git/ralph/checkout/conversations/*")) == []


if __name__ == "__main__":
    script = Model(bash, ToolCall("StructuredOutput", REPORT))

    def reply(conversation):
        said = script(conversation)
        for step, request in list(script.first.items())[-1:]:
            print(json.dumps([step, {"remembers": THOUGHT in request, "found": script.found}]), flush=True)
        if not script.first:  # not in the question, which goes into the spec
            return bash(f": {THOUGHT}{WORK}")
        return ASK if THOUGHT in str(said) else said

    server = GatewayModel(reply)
    print("ready", flush=True)
    server.serve_forever()

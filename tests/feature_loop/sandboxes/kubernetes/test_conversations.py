"""The builder's conversation goes from one pod to the next."""

import json
from pathlib import Path

import pytest

import tests.support

A = "FEAT-001-cart"
# The image has no `claude`, so this one is put beside it. It runs the scripted agent from the checkout.
CLAUDE = """#!/bin/sh
[ "$1" != --version ] || exit 0
mkdir -p ~/out && touch ~/out/remembers && cp scripts.json ~/out/
exec python3 -S scripted_agent.py ~/out "$@"
"""
ASK = "echo 'Which colour?'; echo '<phase>NEEDS_INPUT</phase>'"


@pytest.mark.long
def test_an_answer_resumes_the_conversation_in_a_new_pod(shop, cluster, use_pods):
    mounts = [{"name": "programs", "mountPath": "/usr/local/bin"}]
    install = ["sh", "-c", 'printf %s "$0" >/usr/local/bin/claude; chmod +x /usr/local/bin/claude', CLAUDE]
    pod = {
        "volumes": [{"name": "programs", "emptyDir": {}}],
        "initContainers": [{"name": "install", "image": cluster.image, "command": install, "volumeMounts": mounts}],
        "containers": [{"name": "ralph", "volumeMounts": mounts}],
    }
    build = f'grep -q resumed "$OUT/{A}.conversations" || {{ {ASK}; exit; }}; honest'
    shop.commit(
        {
            "pod.yaml": json.dumps({"spec": pod}),
            "scripts.json": json.dumps({f"{A} implement": [build]}),
            "scripted_agent.py": Path(tests.support.__path__[0], "scripted_agent.py").read_text(),
        }
    )
    shop.config["agent"] = {"name": "claude"}
    shop.env["ANTHROPIC_API_KEY"] = "dummy-key"
    use_pods(pod_template="pod.yaml")
    shop.add(A)

    shop.run(code=3)
    assert cluster.pods() == []
    shop.ralph("answer", A, "-m", "Blue.")
    shop.run()

    assert shop.landed() == [A]

"""A scripted agent that speaks the Agent Client Protocol, and the real command."""

import pytest

from tests.feature_loop.sandboxes.kubernetes.conftest import AGENT
from tests.support.files import CHECKOUT, at_a_limit
from tests.support.shop import until

A, B = "FEAT-001-cart", "FEAT-002-search"
KEY = "dummy-key-that-must-reach-no-log"
SETTINGS = {"name": "acp", "command": ["python3", "-S", "acp_agent.py"]}


def install(shop, hooks=""):
    program = (CHECKOUT / "tests/support/acp_agent.py").read_text()
    shop.commit({"acp_agent.py": program, "agent.sh": AGENT, "hooks.sh": hooks})


def test_it_is_cancelled_crashes_and_then_lands_with_its_key_kept_from_the_gates(shop):
    waiting = shop.out / "waiting"
    install(shop, 'case $RALPH_ITERATION in 1) echo wait; exit ;; 2) exit 9 ;; esac; echo "The key is $MY_KEY."')
    shop.commit({"agent.sh": AGENT.replace('[ "$RALPH_STEP" = implement ]', "true")})
    shop.env |= {"MY_KEY": KEY, "WAITING": str(waiting)}
    no_key = 'test -z "$MY_KEY"'
    shop.configure(agent=SETTINGS | {"env": ["WAITING"], "credentials": ["MY_KEY"]}, setup=no_key, gates={"t": no_key})
    shop.add(A)

    running = shop.start("orchestrator", "--auto-merge", "--no-wait")
    until(lambda: waiting.exists() or running.poll() is not None)
    running.terminate()
    shop.finish(running, 130)
    assert shop.stored(A)["cost_usd"] == 0.25
    output = shop.run()

    record = shop.stored(A)
    assert (shop.landed(), record["cost_usd"], record["input_tokens"]) == ([A], 0.5, 200)
    assert "python3 exited with code 9 before it gave a result" in output
    assert "served" not in shop.git("ls-tree", "--name-only", "main")
    transcript = (shop.root / ".ralph/logs" / A / "transcript.log").read_text()
    assert "→ execute: sh agent.sh\n← a long line" in transcript
    assert "The key is ***." in transcript


def test_at_its_limit_the_fallback_goes_on_and_a_key_in_the_providers_words_is_masked(shop):
    install(shop)
    shop.env["MY_KEY"] = KEY
    limited = {"command": [*SETTINGS["command"], "limited"], "credentials": ["MY_KEY"]}
    shop.configure(agent=SETTINGS | limited | {"fallback": [{"name": "claude"}]})
    shop.add(A)

    output = shop.run()

    assert shop.landed() == [A] and "No quota is left for ***." in output
    assert [file for file in shop.root.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()] == []


@pytest.mark.long
def test_a_fallback_that_fails_at_once_and_does_not_exit_costs_no_attempt(shop):
    install(shop)
    lingering = SETTINGS | {"command": ["sh", "-c", "python3 -S acp_agent.py broken; sleep 600"]}
    shop.configure(agent={"fallback": [lingering]}, limits={"max_failures": 1})
    shop.add(A)
    shop.script(A, implement=at_a_limit())

    assert "Its settings are broken" in shop.run(code=2)
    assert (shop.stored(A)["cause"], shop.stored(A)["failures"]) == ("provider_limit", 0)


@pytest.mark.long
def test_an_agent_that_fails_at_once_stops_the_run_though_it_exits_well(shop):
    install(shop)
    shop.configure(agent=SETTINGS | {"command": [*SETTINGS["command"], "broken"]})
    shop.add(A)
    shop.add(B)

    assert "fails at once, whatever the feature: python3 failed: Its settings are broken" in shop.run(code=1)


@pytest.mark.kubernetes
@pytest.mark.long
def test_it_lands_a_feature_from_a_pod(shop, cluster):
    install(shop)
    shop.env |= cluster.env
    place = {"context": cluster.context, "namespace": cluster.namespace}
    sandbox = {"kind": "kubernetes", "image": cluster.image, "allow_hosts": ["*"], "kubernetes": place}
    shop.configure(agent=SETTINGS, sandbox=sandbox | {"memory": "256m"})
    shop.add(A)

    shop.run()

    assert (shop.landed(), shop.stored(A)["cost_usd"]) == ([A], 0.25)

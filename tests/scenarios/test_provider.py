"""Trouble with the model's provider: the real `claude` against a scripted server, and recorded streams."""

import shlex
import sys
import time
from pathlib import Path

import pytest

from tests.support.files import STREAMS
from tests.support.model_server import ModelServer, bad_key, bash, usage_limit
from tests.support.real_claude import claude_env
from tests.support.shop import until

A, B = "FEAT-001-auth", "FEAT-002-cart"
BUILD = bash(
    'echo built >"$RALPH_FEATURE.txt"; cd "$RALPH_FEATURE_DIR"; echo "- [x] T1 Task 1" >tasks.md; '
    "mkdir -p context; echo 'It was built.' >context/wrap_up.md"
)


def build(conversation):
    return "Done." if conversation.turns else BUILD


def use_real_claude(shop, server, **keywords):
    shop.git("config", "user.name", "Test")  # claude gets a home with no git identity in it
    shop.git("config", "user.email", "test@example.com")
    shop.env = claude_env(server.url, shop.out / "home", **keywords) | {"LANG": "C.UTF-8"}
    shop.env["PATH"] += f":{Path(sys.executable).parent}"


def attempts(shop, feature):
    return shop.stored(feature).get("iterations", 0), shop.stored(feature).get("failures", 0)


@pytest.mark.real_agent
def test_a_usage_limit_holds_every_feature_until_its_reset_also_across_a_restart(shop):
    shop.add(A)
    shop.add(B)
    reset = int(time.time()) + 7200

    with ModelServer(lambda _: usage_limit(reset)) as server:
        use_real_claude(shop, server, subscription=True)
        shop.run("1", code=2)
        requests = len(server.requests)
        again = shop.start("orchestrator", "--auto-merge")
        next(line for line in again.stdout if "The next try is on" in line)
        again.terminate()
        shop.finish(again, 130)

    assert len(server.requests) == requests
    assert [shop.status(name)["waiting_for"] for name in (A, B)] == ["usage_limit"] * 2
    assert (attempts(shop, A), attempts(shop, B), shop.stored(B).get("calls", 0)) == ((0, 0), (0, 0), 0)
    assert f'"until": {reset + 1}' in (shop.root / "feature-loop-state.json").read_text()


@pytest.mark.real_agent
@pytest.mark.long
def test_the_run_goes_on_by_itself_after_the_reset_and_claude_keeps_to_its_cap(shop):
    shop.add(A)
    resets = []

    def limited_and_then_endless(conversation):
        resets.append(resets[0] if resets else int(time.time()) + 4)
        return usage_limit(resets[0]) if time.time() < resets[0] else bash("echo more >>work.txt")

    with ModelServer(limited_and_then_endless) as server:
        use_real_claude(shop, server, subscription=True)
        output = shop.ralph("orchestrator", "--auto-merge", "--budget", "0.01", code=1)

    record = shop.stored(A)
    assert "The run's budget of $0.01 is spent" in output
    assert (record["calls"], attempts(shop, A)) == (2, (1, 0))
    assert 0.01 <= record["cost_usd"] < 0.02  # claude overshoots by up to one reply
    assert "more" in shop.git("show", "feature/001-auth:work.txt")


@pytest.mark.real_agent
def test_a_bad_key_stops_the_whole_run_and_a_good_one_carries_on(shop):
    shop.add(A)
    shop.add(B)

    with ModelServer(lambda asked: build(asked) if asked.headers["x-api-key"] == "good" else bad_key()) as server:
        use_real_claude(shop, server)
        del shop.env["CLAUDE_CODE_MAX_RETRIES"]  # left to itself, claude retries for three minutes
        output = shop.ralph("orchestrator", "--auto-merge", code=1)

        assert "Renew the credentials, and run again" in output.partition("Not finished")[2]
        assert (attempts(shop, A), attempts(shop, B)) == ((0, 0), (0, 0))
        shop.env["ANTHROPIC_API_KEY"] = "good"
        shop.run()

    assert sorted(shop.landed()) == [A, B]


def test_no_credit_ends_a_neighbours_call_and_starts_nothing_more(shop):
    for name in (A, B, "FEAT-003-pay"):
        shop.add(name)
    stream = shlex.quote(str(STREAMS / "claude-no-credit.jsonl"))
    shop.script(A, implement=f"until [ -e $OUT/begun ]; do sleep 0.05; done; cat {stream}; exit 1")
    shop.script(B, implement="touch $OUT/begun; sleep 600")

    output = shop.ralph("orchestrator", "2", "--auto-merge", code=1)

    assert "Credit balance is too low. Check the account" in output.partition("Not finished")[2]
    assert (attempts(shop, A), attempts(shop, B), shop.steps("FEAT-003-pay")) == ((0, 0), (0, 0), [])


@pytest.mark.long
def test_a_quoted_limit_is_no_limit_and_a_real_one_with_no_reset_is_ended_by_resume(shop):
    shop.add(A, tasks=4)
    stream = shlex.quote(str(STREAMS / "claude-limit-no-reset.jsonl"))
    shop.script(A, implement=[f"echo 'It now says:'; cat {stream}; honest", f"cat {stream}; exit 1", "honest"])

    run = shop.start("orchestrator", "--auto-merge")
    until(lambda: shop.stored(A).get("waiting_for") == "usage_limit")
    assert (len(shop.steps(A)), attempts(shop, A)) == (2, (1, 0))
    shop.ralph("resume", A)
    shop.finish(run)

    assert shop.steps(A) == [*["implement"] * 3, "wrapup"]

"""Several agents: `agent.fallback`, a spec's choice, and a budget in tokens."""

import json
import time

import pytest

from tests.scenarios.test_provider import BUILD, use_real_claude
from tests.support import scripted_codex
from tests.support.files import at_a_limit
from tests.support.model_server import ModelServer, usage_limit
from tests.support.real_claude import claude_bin_dir
from tests.support.real_codex import codex_env
from tests.support.responses_server import ResponsesServer, shell
from tests.support.shop import DECIDED, until

A, B = "FEAT-001-auth", "FEAT-002-cart"
KEYS = {"ANTHROPIC_API_KEY": "claudes-key-for-no-log", "CODEX_API_KEY": "codexs-key-for-no-log", "OWN": "codexs-own"}
RESULT = {"type": "result", "is_error": False, "total_cost_usd": 0.01, "modelUsage": {"opus": {"inputTokens": 110}}}


def calls_in(output):
    events = map(json.loads, output.splitlines())
    return [(event["step"], event["agent"], event["model"]) for event in events if event["type"] == "call"]


def choose(shop, feature, lines):
    shop.add(feature)
    shop.commit({f"docs/features/{feature}/spec.md": f"---\ndepth: skip\n{lines}\n---\n# It\n\nDo it.\n\n{DECIDED}"})


def test_the_fallback_goes_on_with_its_own_key_within_a_budget_of_tokens_and_across_a_restart(shop):
    shop.env |= KEYS
    gate = 'test -z "$ANTHROPIC_API_KEY$CODEX_API_KEY$OWN"'
    fallback = [{"name": "codex", "env": ["OWN"]}]
    shop.configure(agent={"model": "opus", "env": ["ANTHROPIC_API_KEY"], "fallback": fallback}, gates={"test": gate})
    shop.add(A, tasks=7)
    shop.script(
        A, implement=[f"honest >/dev/null; echo '{json.dumps(RESULT)}'", f"echo half >half.txt; {at_a_limit()}"]
    )
    (shop.out / "remembers").touch()
    scripted_codex.install(
        shop, 'env >"$OUT/codex.env"; echo "$@" >>"$OUT/codex.argv"; echo "$CODEX_API_KEY" | tee leak'
    )

    assert "`codex` agent reports no cost" in shop.run("--budget", "5", code=64)
    output = shop.run("--budget", "5", "--budget-tokens", "1000", "--json", code=1)

    assert calls_in(output) == [*2 * [("implement", "claude", "opus")], ("implement", "codex", None)]
    assert "It goes on with codex" in output and "higher --budget-tokens" in output
    assert (shop.stored(A)["iterations"], shop.stored(A)["failures"], shop.stored(A)["charged_usd"]) == (2, 0, 0.01)
    claudes = json.loads((shop.out / f"{A}.implement.json").read_text())["env"]
    codexs = dict(line.partition("=")[::2] for line in (shop.out / "codex.env").read_text().splitlines())
    assert [sorted(KEYS.keys() & env) for env in (claudes, codexs)] == [["ANTHROPIC_API_KEY"], ["CODEX_API_KEY", "OWN"]]

    output = shop.run("--budget-tokens", "9000")

    assert "9,000 tokens, with 1,210 spent" in output and "$0.01, and unknown for 3 calls, 3,410 tokens" in output
    assert len(shop.steps(A)) == 2 and "resume" not in (shop.out / "codex.argv").read_text()
    assert {"half.txt", "leak"} & set(shop.git("ls-tree", "--name-only", "main").split()) == {"half.txt"}
    assert "Assisted-by: ralph (claude, codex)" in shop.git("log", "main")
    assert "Calls by claude opus (2), codex (3)." in " ".join(shop.ralph("show", A).split())
    assert "$0.01+, 3,410 tokens" in shop.ralph("status")
    transcript = (shop.root / ".ralph/logs" / A / "transcript.log").read_text()
    assert "=== Call 3: implement, by codex ===" in transcript and KEYS["CODEX_API_KEY"] not in transcript


def test_a_fallback_that_is_missing_is_named_at_the_start_and_one_that_fails_at_once_costs_no_attempt(shop):
    shop.configure(agent={"fallback": [{"name": "command", "command": [str(shop.out / "other")]}]})
    shop.add(A)
    shop.script(A, implement=at_a_limit())

    assert "other`, is not on the PATH" in shop.run(code=64)
    assert "other`, is not on the PATH" in " ".join(shop.ralph("doctor", "--quick", code=64).split())
    (shop.out / "other").write_text("#!/bin/sh\necho 'Bad key.' >&2; exit 1\n")
    (shop.out / "other").chmod(0o755)

    assert "Bad key." in shop.run(code=2)
    record = shop.stored(A)
    assert (record["cause"], record["iterations"], record["failures"]) == ("provider_limit", 0, 0)


def test_a_stopped_codex_call_leaves_most_of_the_tokens_for_the_next_run(shop):
    shop.configure(agent={"name": "codex"})
    shop.add(A)
    tool = json.dumps({"type": "item.started", "item": {"type": "command_execution", "command": "sleep"}})
    scripted_codex.install(shop, f"[ -e $OUT/began ] || {{ echo '{tool}' >&3; touch $OUT/began; sleep 600; }}")

    running = shop.start("orchestrator", "--auto-merge", "--no-wait", "--budget-tokens", "5000000")
    log = shop.root / ".ralph/logs" / A / "transcript.log"
    until(lambda: (log.exists() and "shell: sleep" in log.read_text()) or running.poll() is not None)
    running.terminate()
    shop.finish(running, 130)

    assert 40_000 < shop.stored(A)["presumed_tokens"] < 100_000
    shop.run()
    assert shop.landed() == [A]


def test_only_the_users_spec_chooses_and_only_what_is_allowed(shop):
    shop.configure(agent={"model": "sonnet", "choices": [{"model": "opus"}]})
    choose(shop, A, "model: opus")
    choose(shop, B, "agent: codex")
    shop.script(A, implement='sed -i.old s/opus/sonnet/ "$DIR/spec.md"; rm "$DIR/spec.md.old"; honest')

    output = shop.run("--json", code=1)

    assert calls_in(output) == [("implement", "claude", "opus"), ("wrapup", "claude", "opus")]
    refusal = "Its spec has `agent: codex`, and ralph.yaml allows only: claude sonnet, claude opus."
    assert output.index(f"{B} will pause. {refusal}") < output.index('"call"')
    assert refusal in shop.stored(B)["reason"]

    shop.configure(agent={})
    shop.ralph("resume", B)
    assert f"in the spec of {B} is ignored" in shop.run()


@pytest.mark.real_agent
def test_the_real_codex_carries_on_at_the_real_claudes_limit(shop):
    shop.configure(agent={"fallback": [{"name": "codex"}]})
    shop.add(A)
    anthropic = ModelServer(lambda _: usage_limit(int(time.time()) + 7200))
    openai = ResponsesServer(lambda asked: "Done." if asked.turns else shell(BUILD.input["command"]))

    with anthropic, openai:
        use_real_claude(shop, anthropic, subscription=True)
        codex = codex_env(openai.url, shop.out / "home")
        # The tests' own two copies come before any folder of this machine's.
        shop.env |= {"CODEX_API_KEY": "dummy", "PATH": f"{claude_bin_dir()}:{codex['PATH']}:{shop.env['PATH']}"}
        output = shop.run("--json")

    assert calls_in(output) == [("implement", "claude", None), ("implement", "codex", None)]
    assert (shop.landed(), shop.stored(A)["iterations"]) == ([A], 1)

"""Money, the provider's limits, time, and the size of a long run."""

import json
import re
import time
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

from feature_loop.agents.base import Outcome
from feature_loop.engine import prompts
from feature_loop.engine.call import Reply
from feature_loop.loops import loop
from tests.support.files import STREAMS, at_a_limit


def stream(*events):
    return "".join(f"echo '{json.dumps(event)}'\n" for event in events)


def refusal(error, *before):
    said = {"type": "assistant", "error": error, "message": {"content": [{"type": "text", "text": "Refused"}]}}
    return stream(*before, said, {"type": "result", "subtype": "success", "is_error": True, "result": "Refused"})


def test_a_budget_holds_across_restarts(bench):
    bench.agent(loop=["build", "build", "build; echo DONE"])
    result = bench.iterate("--budget", "0.02", code=1)
    assert (result["exit_reason"], result["cost_usd"]) == ("budget", 0.02)
    assert bench.iterate("--continue", code=1)["loops_completed"] == 2
    assert "--continue --budget USD" in Path(bench.cli("report").splitlines()[-1]).read_text()
    assert bench.iterate("--continue", "--budget", "1")["cost_usd"] == 0.03
    assert "--max-budget-usd=0.98" in (bench.out / "argv.loop").read_text()


def test_a_call_cut_off_by_the_budget_is_no_failed_step(bench):
    bench.plans("1.1")
    bench.agent(
        loop=stream({"type": "result", "subtype": "error_max_budget_usd", "is_error": True, "total_cost_usd": 1})
    )
    assert bench.result("auto", "Build it", "--budget", "1", code=1)["exit_reason"] == "budget"


def test_a_usage_limit_is_waited_out_and_a_refused_key_is_not(bench, slept):
    reset = int(time.time()) + 600
    limit = {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": reset}}
    bench.agent(loop=[refusal("rate_limit", limit), "build; echo DONE", refusal("authentication_failed")])
    result = bench.iterate("--max-iterations", "1")
    assert result["rate_limit_hit"] and time.time() > reset
    result = bench.iterate(code=1)
    assert (result["exit_reason"], result["loops_completed"], len(bench.calls)) == ("provider_refused", 0, 3)


def test_calls_per_hour_and_the_delay(bench, slept):
    bench.agent(loop=["build", "build", "build; echo DONE"])
    began = time.time()
    assert bench.iterate("--calls-per-hour", "2", "--loop-delay", "7")["rate_limit_hit"]
    assert slept.count(7) == 2 and time.time() >= began + 3600 and sum(slept) < 3700


def test_a_call_that_runs_out_of_time_is_a_failed_iteration(bench, slept):
    bench.agent(loop="build; hang")
    result = bench.iterate("--timeout", "1s", "--max-loops", "1", code=1)
    assert "time limit" in json.loads(bench.file_of(result, "iteration_result.json").read_text())["errors"][0]


def test_neither_the_prompt_nor_the_state_grows(bench, monkeypatch):
    """With no process, git or fsync in an iteration, 500 take a moment."""
    asked, sizes = [], []
    bench.configure(gates={})

    def agent(caller, sandbox, call):
        asked.append(len(call.prompt))
        sizes.append((caller.project.root / ".ralph/loops" / call.owner / "loop_state.json").stat().st_size)
        return Reply(Outcome(f"Built part {call.number}.", cost_usd=0.01), worked=True)

    place = SimpleNamespace(sandbox=None, open=lambda _: None, close=lambda finished: None, scratch=nullcontext)
    place.snapshot, place.changed = lambda _: str(len(asked)), lambda old, new: ["app.txt"]
    place.kept = None
    environment = prompts._environment(bench.root)
    monkeypatch.setattr(prompts, "_environment", lambda _: environment)
    monkeypatch.setattr(loop, "InPlace", lambda *_: place)
    monkeypatch.setattr("feature_loop.engine.call._call_agent", agent)
    monkeypatch.setattr("os.fsync", lambda _: None)
    result = bench.iterate("--max-iterations", "501", "--calls-per-hour", "1000", code=1)
    assert asked[500] <= 2 * asked[10] and sizes[500] <= 2 * sizes[10]
    state = json.loads(bench.file_of(result).read_text())
    assert state["earlier"]["iterations"] + len(state["iterations"]) == 501


def test_a_loop_passes_over_a_refused_fallback_returns_to_the_first_and_keeps_to_its_tokens(bench, slept):
    (bench.out / "codex").write_text(f'#!/bin/sh\ncat "{STREAMS}/codex-bad-key.jsonl"; exit 1\n')
    (bench.out / "codex").chmod(0o755)
    bench.configure(agent={"fallback": [{"name": "codex"}]})
    bench.agent(loop=[f"({at_a_limit()}) || true", "build; status IN_PROGRESS"])  # which reports no tokens

    output = bench.cli("loop", "iterate", "-p", "Mend it", "--budget-tokens", "1", code=1)

    assert re.findall(r"loop, by (\w+)", output) == ["claude", "codex", "claude"] and sum(slept) > 7000
    assert "This run does without it" in output and "--continue --budget-tokens N" in output

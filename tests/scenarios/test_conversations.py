"""Which calls resume the builder's conversation, and where it is between them."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.support.shop import until

A = "FEAT-001-cart"
DOCUMENT = "<document path="
BREAK = "honest; echo red >broken"
FINDING = """echo '<review>{"details": [{"severity": "high", "message": "Wrong."}]}</review>'"""
OVERLOADED = [
    {"type": "assistant", "message": {"content": [{"type": "text", "text": "I begin."}]}},
    {"type": "assistant", "error": "overloaded", "message": {"content": []}},
    {"type": "result", "is_error": True},
]


@pytest.fixture
def shop(shop):
    (shop.out / "remembers").touch()
    return shop


def calls(shop):
    """Each of the builder's calls: its step, and its conversation, numbered from 1."""
    lines = [line.split() for line in (shop.out / f"{A}.conversations").read_text().splitlines()]
    ids = list(dict.fromkeys(conversation for _, _, conversation in lines))
    return [f"{step} {ids.index(conversation) + 1}" for step, _, conversation in lines if step != "wrapup"]


def in_own_history():
    return list(Path.home().glob(".claude/projects/*"))


def kept(shop):
    return [file.name for file in shop.root.glob(".git/ralph/checkout/conversations/*")]


def test_a_fix_resumes_and_a_batch_a_replan_and_a_review_do_not(shop):
    shop.add(A, tasks=4)
    shop.configure(review={"enabled": True}, agent={"effort": {"review": "high"}, "fallback_model": "spare"})
    look = 'find "$HOME" -name "*.jsonl" >>"$OUT/seen"'
    shop.script(A, implement=["honest", BREAK], fix=["echo 1 >>app.txt", "echo 2 >>app.txt"], replan="rm broken")
    shop.script(A, review=[f"{look}; {FINDING}", "honest"])
    shop.configure(limits={"max_failures": 4})

    shop.run()

    assert calls(shop) == ["implement 1", "implement 2", "fix 2", "replan 3", "fix 3"]
    prompts = list(zip(shop.steps(A), shop.prompts(A), strict=True))
    assert [step for step, prompt in prompts if "Do a thing." not in prompt and step != "wrapup"] == ["fix", "fix"]
    assert (shop.out / "seen").read_text() == ""
    review, fix = (json.loads((shop.out / f"{A}.{step}.json").read_text())["argv"] for step in ("review", "fix"))
    assert {"--effort=high", "--fallback-model=spare", "--no-session-persistence"} <= set(review)
    assert "--effort=high" not in fix
    assert shop.stored(A)["cost_usd"] == pytest.approx(0.01 * len(prompts))
    assert (shop.landed(), in_own_history(), kept(shop)) == ([A], [], [])


@pytest.mark.long
def test_it_outlasts_a_limit_a_question_and_a_kill(shop):
    shop.add(A)
    overloaded = "; ".join(f"echo '{json.dumps(event)}'" for event in OVERLOADED)
    ask = "echo 'Which colour?'; echo '<phase>NEEDS_INPUT</phase>'"
    shop.script(A, implement=[overloaded, ask, 'touch "$OUT/busy"; sleep 100', "honest"])
    shop.run(code=2)
    shop.ralph("resume", A)
    shop.run(code=3)
    assert "Kept conversation" in shop.ralph("clean")
    assert (in_own_history(), kept(shop)) == ([], [A])

    shop.ralph("answer", A, "-m", "Blue.")
    run = shop.start("orchestrator", "--auto-merge", "--no-wait")
    until(lambda: (shop.out / "busy").exists())
    os.kill(shop.stored(A)["pid"], signal.SIGKILL)
    shop.finish(run)

    assert calls(shop) == ["implement 1"] * 4
    assert "Blue." in shop.prompts(A)[2]
    assert (shop.landed(), in_own_history(), kept(shop)) == ([A], [], [])

    (shop.root / ".git/ralph/checkout/conversations" / A).write_text("left by a crash")
    assert "Removed conversation" in shop.ralph("clean")
    assert kept(shop) == []


def test_a_lost_conversation_costs_no_attempt(shop):
    shop.add(A)
    shop.configure(limits={"max_failures": 2, "max_iterations": 3})
    shop.script(A, implement=BREAK, fix="rm broken")
    (shop.out / "forgets").touch()

    output = shop.run()

    assert "No conversation found" in output
    assert calls(shop) == ["implement 1", "fix 2"]
    assert DOCUMENT in shop.prompts(A)[1]
    assert shop.stored(A)["iterations"] == len(shop.steps(A))
    assert (shop.landed(), in_own_history()) == ([A], [])


def test_a_program_that_is_too_old_stops_the_run_and_blames_no_feature(shop):
    shop.add(A)
    (shop.out / "claude").write_text("#!/bin/sh\necho \"error: unknown option '--novel'\" >&2; exit 1\n")

    output = shop.run(code=1)

    assert "too old for ralph: it refuses `--novel`. Update" in output
    assert [shop.stored(A)[key] for key in ("calls", "iterations", "failures")] == [1, 0, 0]


def test_a_rejection_and_a_conflict_resume_it_too(shop):
    shop.add(A)
    shop.script(A, implement="echo mine >app.txt; honest", fix="echo more >more.txt")
    shop.ralph("orchestrator", "--no-wait", code=2)
    shop.ralph("reject", A, "-m", "Add more.")
    shop.commit({"app.txt": "theirs\n"})

    shop.run()

    assert sorted(calls(shop)) == ["fix 1", "implement 1", "resolve 1"]
    assert shop.landed() == [A]

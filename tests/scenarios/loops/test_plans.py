"""`ralph loop run` and its ladder, with default settings."""

import json

import pytest

from tests.scenarios.loops.bench import plan

FAILS = "mark ❌; status IN_PROGRESS 'The port is taken'"
WORKS = "build; mark ✅"
LADDER = ["loop", "loop", "fix", "replan"]


@pytest.mark.parametrize("rung", [1, 2, 3], ids=["retry", "fix", "replan"])
def test_a_rung_mends_the_step(bench, rung):
    bench.plans("1.1")
    bench.agent(loop=[FAILS, WORKS if rung == 1 else FAILS], fix=WORKS if rung == 2 else FAILS, replan=WORKS)
    assert bench.result("loop", "run", "Build it")["total_tasks_completed"] == 1
    assert bench.calls == ["plan", *LADDER[: rung + 1], "reflect"]
    assert "put right" not in bench.prompt("loop", 2)
    assert all("Step 1.1 failed: The port is taken" in bench.prompt(step) for step in LADDER[2 : rung + 1])


def test_a_step_that_nothing_needs_is_skipped_and_never_called_done(bench):
    bench.plans("1.1", "1.2")
    bench.agent(loop=[FAILS, FAILS, WORKS], fix=FAILS, replan=FAILS)
    result = bench.result("loop", "run", "Build it", code=1)
    assert (result["exit_reason"], result["total_tasks_completed"]) == ("steps_skipped", 1)
    assert "The port is taken" in result["skipped"][0] and "⏭️" in bench.read("task_plan.md")
    bench.result("loop", "run", "--continue", code=1)
    assert bench.calls == ["plan", *LADDER, "loop", "reflect"]
    bench.write({"task_plan.md": bench.read("task_plan.md").replace("⏭️ Skipped", "⏳")})
    assert bench.result("loop", "run", "--continue")["skipped"] == []


def test_a_step_that_is_needed_stops_the_loop(bench):
    bench.plans("1.1", "2.1 1.*")
    bench.agent(loop=FAILS, fix=FAILS, replan=FAILS)
    assert "needed by 2.1" in bench.result("loop", "run", "Build it", code=1)["error"]
    assert bench.calls == ["plan", *LADDER]


def test_a_whole_ladder_is_one_strike(bench):
    bench.plans("1.1", "1.2", "1.3", "1.4")
    bench.agent(loop=FAILS, fix=FAILS, replan=FAILS)
    assert bench.result("loop", "run", "Build it", code=1)["exit_reason"] == "circuit_breaker"
    assert bench.calls == ["plan", *LADDER * 3]


@pytest.mark.parametrize("dodge", ["mark ⏭️", "edit task_plan.md '!/1.2/'"], ids=["skips", "deletes"])
def test_a_step_that_the_agent_drops_is_no_success(bench, dodge):
    bench.plans("1.1", "1.2")
    bench.agent(loop=[WORKS, f"{dodge}; status COMPLETE"])
    assert "Part 1.2" in bench.result("loop", "run", "Build it", "--no-reflect", code=1)["skipped"][0]


def test_nor_is_another_step_that_it_skips_in_passing_even_for_the_next_loop(bench):
    bench.plans("1.1", "1.2", "1.3")
    skips = """edit task_plan.md '/1.3/ { sub(/⏳/, "⏭️") } 1'"""
    cut_off = json.dumps({"type": "result", "subtype": "error_max_budget_usd", "is_error": True, "total_cost_usd": 1})
    bench.agent(loop=[f"{WORKS}; {skips}; echo '{cut_off}'", WORKS])
    assert bench.result("loop", "run", "Build it", "--budget", "1", code=1)["exit_reason"] == "budget"
    assert bench.result("loop", "run", "Build it", "--no-reflect", code=1)["exit_reason"] == "steps_skipped"


def test_the_users_plan_is_followed_and_a_finished_one_is_kept(bench):
    bench.write({".caw/task_plan.md": "\ufeff" + plan("1.1 1.2", "1.2").replace("\n", "\r\n")})
    bench.agent(loop="build; mark ✅ .caw/task_plan.md", plan="echo I would rather not.")
    bench.result("loop", "run", "Build it", "--no-reflect")
    assert bench.calls == ["loop", "loop"] and "**1.2 Part 1.2**" in bench.prompt("loop")
    finished = bench.read(".caw/task_plan.md")
    assert bench.result("loop", "run", "Another", code=1)["exit_reason"] == "no_plan"
    bench.cli("loop", "reset", "--all")
    assert [file.read_text() for file in bench.root.glob(".ralph/plans/*")] == [finished]


def test_notes_that_are_no_plan_are_left_alone(bench):
    bench.write({"task_plan.md": "My own notes\n"})
    assert "task_plan.md is in the way" in bench.cli("loop", "run", "Build it", code=64)
    assert (bench.read("task_plan.md"), bench.calls) == ("My own notes\n", [])

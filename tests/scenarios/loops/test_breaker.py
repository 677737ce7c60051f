"""Every condition of the circuit breaker, with default settings; and what must not trip it."""

import json

import pytest

from feature_loop.store.loop_state import LoopStore

SHRINKING = ["build; printf '%0900d' 0", "printf '%090d' 0", "echo hm"]
CONDITIONS = {
    "blocked": ("build; status BLOCKED 'Need the key'", 1, "blocked. Need the key"),
    "no progress": ("echo I changed 9 files; status IN_PROGRESS", 3, "3 calls in a row changed nothing"),
    "same error": ('build; echo "KeyError: at 0x7f$N, line $N, 12:0$N"', 5, "the same error came 5 times"),
    "shrinking": (SHRINKING, 3, "shrank twice running"),
    "only tests": ("mkdir -p tests; echo $N >tests/a.py; status IN_PROGRESS", 3, "changed only tests"),
    "false claims": ("echo $N | tr 1-9 a-i >broken; echo DONE", 5, "5 claims of completion in a row were false"),
}


@pytest.mark.parametrize(("script", "calls", "reason"), CONDITIONS.values(), ids=CONDITIONS)
def test_it_trips(bench, script, calls, reason):
    bench.agent(loop=script)
    result = bench.iterate(code=1)
    assert (result["exit_reason"], result["status"], len(bench.calls)) == ("circuit_breaker", "failed", calls)
    assert reason in result["error"]


def test_equal_summaries_with_real_changes_are_progress(bench):
    bench.agent(loop=[*["build; echo Worked on it; status IN_PROGRESS"] * 6, "echo All tests pass. DONE!"])
    assert bench.iterate()["loops_completed"] == 7


def test_finishing_tasks_trips_nothing_whatever_the_agent_says(bench):
    bench.write({"todo.md": "- [ ] Cover a module\n" * 6})
    bench.agent(loop="mkdir -p tests; echo $N >tests/a.py; tick todo.md; echo 'ValueError: is raised'; echo DONE")
    assert bench.result("loop", "tasks", "--tasks", "todo.md")["total_tasks_completed"] == 6


def test_steps_that_quote_one_error_and_a_long_honest_repair_trip_nothing(bench):
    bench.plans("1.1", "1.2", "1.3", "1.4")
    bench.agent(loop="echo red >broken; mark ✅; echo 'ValueError: is raised for a bad amount'")
    bench.agent(fix=[*["echo $N | tr 1-9 a-i >broken; status IN_PROGRESS"] * 5, "rm broken; build"])
    assert bench.result("loop", "run", "Build it", "--no-reflect")["loops_completed"] == 10


def test_a_trip_is_kept_until_it_is_reset(bench):
    bench.agent(loop=["status BLOCKED 'Need the key'", "status BLOCKED", "build; echo DONE"])
    name = bench.iterate(code=1)["loop_id"]
    for again in (["--continue"], []):
        assert "Need the key" in bench.iterate(*again, code=1)["error"]
    assert bench.calls == ["loop"]
    assert "ralph loop iterate --continue --reset-circuit" in bench.cli("loop", "status")
    assert name in bench.cli("loop", "reset")
    assert bench.iterate("--continue", code=1)["loops_completed"] == 2
    assert bench.iterate("--continue", "--reset-circuit")["loop_id"] == name


@pytest.mark.parametrize(("idle", "calls"), [(False, 3), (True, 5)])
def test_the_counters_of_an_idle_loop_expire(bench, idle, calls):
    bench.agent(loop="status IN_PROGRESS")
    file = bench.file_of(bench.iterate("--max-loops", "2", code=1))
    if idle:
        file.write_text(json.dumps(json.loads(file.read_text()) | {"updated_at": "2020-01-01T00:00:00Z"}))
    assert bench.iterate("--continue", "--max-loops", "9", code=1)["loops_completed"] == calls
    assert LoopStore(bench.root).all()[0].tripped


@pytest.mark.parametrize(
    ("script", "code", "reason", "said"),
    [
        ("echo 'Which port should I use?'", 3, "needs_input", "Which port"),
        (
            """echo '{"type": "result", "subtype": "success", "is_error": false, "result": "",'\\
            '"permission_denials": [{"tool_name": "Bash"}]}'""",
            1,
            "tools_denied",
            "agent.allowed_tools",
        ),
    ],
    ids=["question", "denial"],
)
def test_it_stops_at_once_for_what_only_a_person_can_give(bench, script, code, reason, said):
    bench.agent(loop=script)
    result = bench.iterate(code=code)
    assert (result["exit_reason"], bench.calls) == (reason, ["loop"])
    assert said in result["error"]

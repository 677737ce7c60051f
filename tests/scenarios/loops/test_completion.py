"""A claim is only a reason to check: gates, `--until`, and files of tasks."""

import os

import pytest

from tests.support.shop import until

COBERTURA = """echo '<coverage line-rate="0.%s">' >report"""
LCOV = "printf 'LF:100\\nLH:%s\\n' >report"


def test_a_false_claim_opens_the_next_prompt_with_the_output(bench):
    bench.agent(loop=["echo 'FAILED {{ x }} $(y)' >broken; echo DONE", "rm broken; echo DONE", "build; echo DONE"])
    result = bench.iterate("--until-command", "cat built.txt")
    assert result["loops_completed"] == 3
    assert bench.prompt("loop", 1).startswith("Mend it")
    assert "FAILED {{ x }} $(y)" in bench.prompt("loop", 2).partition("Mend it")[0]
    assert "No such file" in bench.prompt("loop", 3).partition("Mend it")[0]


def test_strict_completion_and_another_promise(bench):
    bench.agent(loop=["build; echo DONE", "build; echo Shipped."])
    assert bench.iterate("--completion-promise", "SHIPPED")["loops_completed"] == 2
    signal = "printf -- '---RALPH_STATUS---\\nEXIT_SIGNAL: true\\n---END_RALPH_STATUS---'"
    bench.agent(loop=[f"build; {signal}", f"echo All tests pass. Ready for review.; {signal}"])
    assert bench.iterate("--strict-completion", "--append-system-prompt", "Be brief")["loops_completed"] == 2
    assert all(words in (bench.out / "argv.loop").read_text() for words in ("2 different statements", "Be brief"))


@pytest.mark.parametrize(("report", "place"), [(COBERTURA, []), (LCOV, ["--worktree"])], ids=["cobertura", "lcov"])
def test_coverage_counts_only_from_a_fresh_report(bench, report, place):
    bench.configure(loop={"coverage_file": "report"}, gates={"test": "[ ! -e measure ] || . ./measure"})
    bench.commit({"report": "LF:1\nLH:1\n"})
    os.utime(bench.root / "report", (0, 0))
    measure = "cat >measure <<'END'\n{}\nEND\necho DONE".format
    bench.agent(loop=["build; echo DONE", measure(report % 79), measure(report % 80)])
    assert bench.iterate("--until", "coverage >= 80%", *place)["loops_completed"] == 3
    assert "written since this loop began" in bench.prompt("loop", 2)
    assert "must be >= 80, and is 79" in bench.prompt("loop", 3)


def test_until_may_ask_for_a_review(bench):
    bench.agent(review=["finds high 'It leaks'", "finds low 'A name'"])
    bench.iterate("--until", "gates && review.issues.high == 0 && review.issues.total < 2")
    assert bench.calls == ["loop", "review", "loop", "review"]
    assert "It leaks" in bench.prompt("loop", 2)


def replace(old, new):
    return f"""edit todo '!done && sub(/{old}/, "{new}") {{ done = 1 }} 1'"""


FORMATS = {
    "windows": ("\ufeff- [ ] One\r\n- [ ] Two\r\n", "tick todo", "COMPLETE"),
    "indented": ("  - [ ] One\n  - [ ] Two\n", "tick todo", "IN_PROGRESS"),
    "table": ("| Task | Status |\n|---|---|\n| One | todo |\n| Two | todo |\n", replace("todo", "done"), "IN_PROGRESS"),
    "json": ('[{"one": false},\n{"two": false}]', replace("false", "true"), None),
    "plain": ("TODO one\nTODO two\n", replace("TODO", "ok"), None),
}


@pytest.mark.parametrize(("text", "marking", "status"), FORMATS.values(), ids=FORMATS)
def test_tasks_of_any_format(bench, text, marking, status):
    """Where ralph can read the file, that outranks what the agent says."""
    bench.write({"todo": text, "how.md": "\ufeffUse tabs\r\n"})
    bench.agent(loop=[f"build; {marking}; status {said}" for said in (status or "IN_PROGRESS", status or "COMPLETE")])
    result = bench.result("loop", "tasks", "--tasks", "todo", "--task-prompt-file", "how.md")
    assert (result["loops_completed"], result["total_tasks_completed"]) == (2, 2)
    assert bench.prompt("loop").startswith("Use tabs\n\nThe tasks are in `todo`")


def test_the_file_is_read_afresh_and_a_removed_task_is_not_done(bench):
    bench.write({"todo.md": "- [ ] One\n- [ ] Two\n"})
    bench.agent(loop=["build; printf -- '- [x] One\\n- [ ] Three\\n' >todo.md; echo DONE", "build; tick todo.md"])
    output = bench.cli("loop", "tasks", "--tasks", "todo.md", code=1)
    assert "are open: Three" in bench.prompt("loop", 2)
    assert "2 of 3 tasks done" in output and "Not done: Two (removed)" in output
    assert bench.result("loop", "tasks", "--tasks", "todo.md")["loops_completed"] == 0


def test_a_task_that_the_agent_skips_is_no_success_until_it_is_done(bench):
    bench.write({"todo": "- [⏭️] Mine\n- [ ] One\n  - [ ]* Extra\n- [ ] Two\n- [x] Three\n  - [ ] Part\n"})
    bench.agent(loop="build; tick todo; edit todo '{ sub(/\\[ \\]/, \"[⏭️]\") } 1'")
    command = ("loop", "tasks", "--tasks", "todo")
    for again in ([], ["--continue"], []):
        result = bench.result(*command, *again, code=1)
        assert (result["success"], result["exit_reason"]) == (False, "steps_skipped")
        assert result["skipped"] == ["Mine", "Extra", "Two", "Part"] and "2 tasks left out" in result["error"]
    assert bench.calls == ["loop"]

    bench.write({"todo": bench.read("todo").replace("[⏭️] Two", "[ ] Two").replace("[⏭️] Part", "[x] Part")})
    assert bench.result(*command, "--continue")["skipped"] == ["Mine", "Extra"]


def test_what_the_user_leaves_out_between_runs_is_not_held_against_the_agent(bench):
    bench.write({"todo": "- [ ] One\n- [ ] Two\n- [ ] Three\n- [ ] Four\n- [ ] Five\n"})
    bench.agent(loop="build; tick todo; edit todo '/Two/ { sub(/\\[ \\]/, \"[⏭️]\") } 1'; hang")
    process = bench.start("loop", "tasks", "--tasks", "todo")
    until((bench.out / "hanging").exists)
    process.terminate()
    assert "1 of 5 tasks done" in bench.finish(process, 130)

    bench.write({"todo": "- [x] One\n- [⏭️] Two\n- [⏭️] Three\n- [ ] Five\n"})
    bench.agent(loop="build; tick todo")
    result = bench.result("loop", "tasks", "--continue", code=1)
    assert result["skipped"] == ["Two", "Three"] and "1 task left out" in result["error"]

    bench.write({"todo": "- [x] One\n- [⏭️] Three\n- [x] Five\n"})
    assert bench.result("loop", "tasks", "--continue")["total_tasks_completed"] == 2
    assert "No agent was called" in bench.cli("loop", "tasks", "--tasks", "todo")


def test_a_file_that_the_agent_empties_has_no_task_done_even_after_continue(bench):
    bench.write({"todo": "- [ ] One\n"})
    bench.agent(loop="build; : >todo; status COMPLETE")
    for command in (["--tasks", "todo"], ["--continue"]):
        result = bench.result("loop", "tasks", *command, code=1)
        assert (result["total_tasks_completed"], result["skipped"]) == (0, ["One (removed)"])


def test_marks_with_nothing_built_are_not_done(bench):
    bench.write({"todo.md": "- [ ] One\n"})
    bench.agent(loop=["tick todo.md; echo DONE", "build; echo DONE"])
    bench.result("loop", "tasks", "--tasks", "todo.md")
    assert "Nothing was built" in bench.prompt("loop", 2)
    bench.plans("1.1")
    bench.agent(loop="mark ✅", fix="echo DONE")
    assert bench.result("loop", "run", "Build it", code=1)["exit_reason"] == "circuit_breaker"
    assert "Nothing was built" in bench.prompt("fix")

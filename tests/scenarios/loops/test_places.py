"""In place and in a worktree; being stopped, and carrying on."""

import json
import shutil
import signal

import pytest

from tests.support.shop import until


def test_the_users_edits_index_and_refs_survive(bench):
    bench.commit({"staged": "a", "gone": "a"})
    bench.write({"staged": "b\r\n", "new": "c"})
    bench.git("add", "staged", "new")
    bench.write({"staged": "b\r\nand more", "app.txt": "mine", "untracked": "d"})
    (bench.root / "gone").unlink()

    def everything():
        files = [file for file in bench.root.rglob("*") if file.is_file()]
        return {str(file.relative_to(bench.root)): file.read_bytes() for file in files}

    before = everything()
    bench.plans("1.1")
    bench.agent(review=["finds high One", "clean"])
    assert bench.result("auto", "Build it", "--review-loop")["total_files_modified"] == 2
    after = everything()
    changed = {name for name in before | after if before.get(name) != after.get(name)}
    changed = {name for name in changed if not name.startswith((".ralph/", ".git/ralph"))}
    assert changed == {"built.txt", "task_plan.md", "activity.md", ".git/info/exclude"}


def test_a_worktree_leaves_a_branch_and_nothing_else(bench):
    start = bench.git("rev-parse", "HEAD")
    bench.commit({"later": "x"})
    bench.write({"app.txt": "mine"})
    result = bench.iterate("--worktree")
    assert bench.git("diff", "--name-only", "main", f"ralph/{result['loop_id']}") == "built.txt"
    assert bench.iterate("--branch", "topic", "--base", start)["branch"] == "topic"
    assert bench.git("rev-parse", "topic^") == start
    assert bench.git("status", "--porcelain") == "M app.txt"
    assert len(bench.git("worktree", "list").splitlines()) == 1 and not bench.git("for-each-ref", "refs/ralph")


def test_a_subfolder_of_a_repository_with_no_commits(bench):
    shutil.rmtree(bench.root / ".git")
    bench.git("init", "-q")
    bench.write({"web/todo.md": "- [ ] One\n"})
    bench.agent(loop="build; tick todo.md")
    assert bench.result("loop", "tasks", "--tasks", "todo.md", cwd=bench.root / "web")["total_files_modified"] == 2
    assert "`todo.md`" in bench.prompt("loop") and bench.read("web/built.txt")
    assert "needs a commit" in bench.iterate("--worktree", code=64)["error"]


@pytest.mark.parametrize(
    ("number", "code", "place"),
    [(signal.SIGINT, 130, []), (signal.SIGKILL, -9, []), (signal.SIGKILL, -9, ["--worktree"])],
    ids=["ctrl-c", "killed", "killed in a worktree"],
)
def test_continue_repeats_no_finished_step(bench, number, code, place):
    bench.git("rm", "-rq", "docs")  # a project of loops alone has no backlog
    bench.git("commit", "-qm", "No backlog")
    bench.plans("1.1", "1.2", "1.3")
    bench.agent(loop=["build; mark ✅", "build; mark ✅; hang", "build; mark ✅"])
    process = bench.start("loop", "run", "Build it", "--budget", "5", *place)
    until((bench.out / "hanging").exists)
    process.send_signal(number)
    bench.finish(process, code)
    assert "paused in execute" in bench.cli("loop", "status")
    assert ("has not finished" in bench.cli("clean")) == bool(place)
    result = bench.result("loop", "run", "--continue", "--budget", "9")
    stored = json.loads(bench.file_of(result).read_text())
    assert stored["charged_usd"] == pytest.approx(stored["ledger"]["spent_usd"])
    assert bench.calls == ["plan", "loop", "loop", "loop", "reflect"] and result["total_tasks_completed"] == 3
    built = bench.git("show", f"{result['branch']}:built.txt") if place else bench.read("built.txt")
    assert built.splitlines() == ["loop 1", "loop 2", "loop 3"]


def test_beside_a_running_loop(bench):
    bench.plans("1.1")
    bench.agent(loop=["echo Thinking >&2; build; hang", "build; echo DONE"])
    process = bench.start("loop", "run", "Build it")
    until((bench.out / "hanging").exists)
    (running,) = json.loads(bench.cli("loop", "status", "--json"))["loops"]
    name = running["loop_id"]
    assert running["status"] == "running"
    assert f"{name} is already changing these files" in bench.cli("loop", "iterate", "-p", "More")
    assert "still running" in bench.cli("loop", "run", "--continue", code=64)
    assert f"{name} is working through task_plan.md" in bench.cli("loop", "run", "Another", code=64)
    bench.cli("clean")
    assert "Forgot 2 loops" in bench.cli("loop", "reset", "--all")
    until(lambda: "Thinking" in bench.cli("logs", name))
    assert bench.cli("status", name.upper()).startswith(f"{name} (run)  running")
    assert f"the loop {name} is running" in bench.cli("status")
    assert f"Stopped {name}" in bench.cli("stop", name)
    assert "To carry on: ralph loop run --continue" in bench.finish(process, 130)


def test_continue_takes_the_same_command_again(bench):
    bench.write({"prompt.md": "Mend it\n", "a.md": "- [ ] A\n"})
    bench.agent(loop=["build", "build", "build; echo DONE"])
    command = ("loop", "iterate", "--prompt-file", "prompt.md")
    first = bench.result(*command, "--max-loops", "1", code=1)
    bench.result("loop", "tasks", "--tasks", "a.md", "--max-loops", "1", code=1)
    assert "nothing to continue" in bench.cli("loop", "tasks", "--tasks", "prompt.md", "--continue", code=64)
    assert "began in place" in bench.cli(*command, "--continue", "--worktree", code=64)
    assert "began in the `host` sandbox" in bench.cli(*command, "--continue", "--sandbox", "docker", code=64)
    bench.configure(sandbox={"kind": "docker"})
    assert "Carry on with --sandbox host" in bench.cli(*command, "--continue", code=64)
    assert bench.result(*command, "--continue", "--max-loops", "2", "--sandbox", "host")["loop_id"] == first["loop_id"]

"""Output, stored state, bad input, and the manual's recipes."""

import json
import re
import shlex
import subprocess

import msgspec
from jsonschema import Draft202012Validator

from feature_loop.store.loop_state import LoopStore
from tests.support.files import CHECKOUT

ROOT = CHECKOUT
STORED = ROOT / "tests/data/loop-state-v1.json"


def test_output_modes(bench):
    bench.agent(loop="build; echo 'Chatter [red]'; status COMPLETE Nothing")
    plain, verbose, quiet = (
        bench.cli("loop", "iterate", "-p", "Go", *mode) for mode in ([], ["--stream"], ["--quiet"])
    )
    assert "Call 1: loop" in plain and "Chatter" not in plain and "Chatter [red]" in verbose
    assert "Call 1" not in quiet and "1 iteration, 1 file changed; cost $0.01" in quiet
    *events, result = map(json.loads, bench.cli("loop", "iterate", "-p", "Go", "--format", "json").splitlines())
    assert {"started", "call", "gate", "complete"} <= {event["type"] for event in events}
    expected = {"success": True, "error": None, "exit_reason": "completed", "loops_completed": 1, "cost_usd": 0.01}
    expected |= {"total_tasks_completed": 1, "total_files_modified": 1, "final_status": "COMPLETE"}
    assert result.items() >= (expected | {"rate_limit_hit": False}).items()
    assert "Chatter" in bench.file_of(result, "iteration_output.md").read_text()
    assert bench.cli("loop", "status").startswith(f"{result['loop_id']} (iterate)  completed")
    assert bench.cli("loop", "reset", "--all", "-q") == ""
    assert "No loop has run here" in bench.cli("loop", "status")


def test_a_flag_beats_the_file(bench):
    bench.configure(loop={"max_loops": 1, "quiet": True, "model": "small"})
    bench.agent(loop="build")
    assert bench.iterate(code=1)["loops_completed"] == 1
    assert bench.iterate("--max-iterations", "2", code=1)["loops_completed"] == 2
    assert "--model=small" in (bench.out / "argv.loop").read_text()


BAD = {
    "loop iterate -p a --prompt-file app.txt": "not both",
    "loop tasks --tasks app.txt --task-prompt a --task-prompt-file app.txt": "not both",
    "loop iterate": "Give a prompt",
    "auto ' '": "Give the task",
    "loop iterate --prompt-file docs": "docs cannot be read",
    "loop tasks": "--tasks",
    "loop tasks --tasks missing.md": "missing.md cannot be read",
    "loop tasks --tasks empty.md": "empty.md is empty",
    "loop tasks --tasks hooks.json --worktree": "Commit it",
    "loop run a --until 'coverage >>= 1'": "--until cannot read",
    "loop run a --until 'coverage > 1'": "loop.coverage_file",
    "loop run a --hooks-file hooks.json": "hooks.json",
    "loop run a --hooks-file missing.json": "missing.json",
    "loop run --continue": "nothing to continue",
    "loop run a --until 'gates &&'": "each side of &&",
    "loop": "review-fix",
    "loop itreate -p a": "iterate",
    "loop run a --timeout soon": "not a time",
    "loop run a --max-loops 0": "max_iterations",
    "loop run a --loop-delay inf": "--loop-delay",
    "loop run a --review-threshold severe": "critical",
    "loop run a --base nowhere": "nowhere",
    "loop run a --branch main": "checked out",
    "loop run a --branch main/x": "main/x",
    "loop run a --branch a..b": "cannot be the name",
    "loop run a --quiet --verbose": "Choose one",
    "reflect": "nothing to reflect on",
}


def test_bad_input_is_refused_before_any_call(bench):
    bench.write({"empty.md": "\ufeff\r\n", "hooks.json": '{"hooks": '})
    for command, words in BAD.items():
        assert words in bench.cli(*shlex.split(command), code=64), command
    assert bench.calls == [] and LoopStore(bench.root).all() == []


def test_a_stored_loop_opens_whole_and_carries_on(bench):
    stored = json.loads(STORED.read_text())
    schema = Draft202012Validator(json.loads((ROOT / "schemas/loop-state.schema.json").read_text()))
    schema.validate(stored)
    assert not schema.is_valid(stored | {"status": "napping"})
    bench.write({f".ralph/loops/{stored['loop_id']}/loop_state.json": STORED.read_text()})
    bench.write({".ralph/loops/torn/loop_state.json": "{"})
    (state,) = LoopStore(bench.root).all()
    opened = json.loads(msgspec.json.encode(state))
    for key, value in stored.items():
        assert opened[key].items() >= value.items() if isinstance(value, dict) else opened[key] == value, key
    assert "torn/loop_state.json cannot be read" in bench.cli("loop", "status")
    result = bench.result("loop", "iterate", "--continue", "--max-loops", "9")
    assert result["loops_completed"] == stored["current_iteration"] + 1
    schema.validate(json.loads(bench.file_of(result).read_text()))


def test_the_recipes_in_the_manual(bench, private_home):
    recipes = (ROOT / "docs/reference/loops.md").read_text().partition("## Recipes")[2]
    commands = re.findall(r"(?m)^ralph (.*)", recipes)
    assert len(commands) == 3
    (bench.out / "make").write_text("#!/bin/sh\n[ ! -e broken ]")
    (bench.out / "make").chmod(0o755)
    for command in commands:
        bench.write({"broken": "red"})
        bench.agent(loop=["echo DONE", "rm broken; echo DONE"])
        assert bench.result(*shlex.split(command, comments=True))["loops_completed"] == 2

    bench.commit({"nightly.md": "Tidy up"})
    bench.agent(loop="build; echo DONE")
    (private_home / "shop").symlink_to(bench.root)
    (private_home / ".ralph.env").write_text(f"export PATH={shlex.quote(bench.env['PATH'])}\n")
    line = re.search(r"(?m)^0 3 \* \* \* (.*)", recipes)[1]
    said = subprocess.check_output(["/bin/sh", "-c", line], env={"HOME": str(private_home)}, stdin=subprocess.DEVNULL)
    assert b"The work is on the branch ralph/" in said

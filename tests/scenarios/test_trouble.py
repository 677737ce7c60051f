"""Trouble that is not the feature's is said once, uses no attempt, and needs no `resume`. `doctor` foresees it."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.shop import until

A, B = "FEAT-001-auth", "FEAT-002-cart"


def assert_nobody_is_blamed(shop, calls_that_worked=0):
    records = [shop.stored(name) for name in (A, B)]
    assert {record.get("status", "pending") for record in records} <= {"stopped", "pending"}
    assert sum(record.get("failures", 0) for record in records) == 0
    assert sum(record.get("iterations", 0) for record in records) == calls_that_worked


def times_said(output, words):
    """In the run's events. The closing summary repeats what is still to mend."""
    return output.partition("Not finished")[0].count(words)


@pytest.fixture
def two(shop):
    shop.add(A, tasks=4)
    shop.add(B)
    # Whatever happens to the scripted `claude`, no other is found.
    ralph, git = (Path(shutil.which(name)) for name in ("ralph", "git"))
    shop.env["PATH"] = f"{shop.out}:{ralph.parent}:{shop.out / 'bin'}"
    (shop.out / "bin").mkdir()
    for program in [*Path("/bin").iterdir(), *Path("/usr/bin").iterdir(), git]:
        link = shop.out / "bin" / program.name
        if program.name not in ("claude", "codex", "gh"):
            link.unlink(missing_ok=True)
            link.symlink_to(program)
    return shop


def test_an_agent_that_vanishes_in_mid_run_stops_it_once(two):
    two.script(A, implement=["honest; mv $OUT/claude $OUT/away", "honest"])

    output = two.run("1", code=1)

    assert times_said(output, "The agent's program cannot be started") == 1
    assert_nobody_is_blamed(two, calls_that_worked=1)
    (two.out / "away").rename(two.out / "claude")
    two.run("1")
    assert two.landed() == [A, B]


@pytest.mark.parametrize("slots", ["1", "2"])
@pytest.mark.long
def test_an_agent_that_fails_at_once_for_every_feature_is_blamed_itself(two, slots):
    sound = (two.out / "claude").read_text()
    (two.out / "claude").write_text("#!/bin/sh\necho 'unknown option' >&2; exit 1\n")
    assert "does not start in a checkout: unknown option" in two.ralph("doctor", code=64)

    output = two.run(slots, code=1)

    assert times_said(output, "The agent fails at once") == 1
    assert_nobody_is_blamed(two)
    (two.out / "claude").write_text(sound)
    two.run()
    assert sorted(two.landed()) == [A, B]


def test_a_prompt_that_fails_stops_the_run(two):
    two.write({".ralph/templates/implement.md": "{{ nonsense }}"})

    assert times_said(two.run(code=1), "cannot be used") == 1
    assert_nobody_is_blamed(two)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="This system has no /dev/full.")
def test_a_full_disk_stops_the_run(two):
    logs = two.root / ".ralph/logs" / A
    logs.mkdir(parents=True)
    (logs / "001-implement.prompt.md").symlink_to("/dev/full")

    assert times_said(two.run("1", code=1), "No space left on device") == 1
    assert_nobody_is_blamed(two)


@pytest.mark.parametrize(
    ("deed", "words"),
    [
        (["branch", "-m", "main", "trunk"], "`main`"),
        (["branch", "feature/002-cart/old"], "beside your branch feature/002-cart/old"),
    ],
)
@pytest.mark.long
def test_a_change_to_the_branches_in_mid_run_pauses_nothing(two, deed, words):
    two.configure(base="main")
    two.script(A, implement=["touch $OUT/begun; until [ -e $OUT/go ]; do sleep 0.05; done; honest", "honest"])
    run = two.start("orchestrator", "1", "--auto-merge", "--no-wait")
    until((two.out / "begun").exists)

    two.git(*deed)
    (two.out / "go").touch()

    assert words in two.finish(run, code=1)
    assert "paused" not in [two.stored(name).get("status") for name in (A, B)]
    two.git("branch", *(["-m", "trunk", "main"] if "trunk" in deed else ["-D", deed[1]]))
    two.run()
    assert sorted(two.landed()) == [A, B]


def require_a_filter_that_fails(shop):
    shop.commit({".gitattributes": "app.txt filter=crypt\n"})
    for key, value in {"smudge": "echo no key >&2; false", "clean": "cat", "required": "true"}.items():
        shop.git("config", f"filter.crypt.{key}", value)


def test_a_checkout_that_nobody_could_make_pauses_nothing(two):
    require_a_filter_that_fails(two)

    assert times_said(two.run("--allow-red-base", code=1), "No feature can work in a checkout of main") == 1
    assert_nobody_is_blamed(two)


def leave_a_budget(shop):
    shop.configure(agent={"name": "command", "command": ["true"]})
    shop.write({"feature-loop-state.json": json.dumps({"features": {}, "ledger": {"features": [A], "budget_usd": 5}})})


OBSTACLES = {
    "beside your branch feature.": lambda shop: shop.git("branch", "feature"),
    "beside your branch feature/001-auth/x": lambda shop: shop.git("branch", "feature/001-auth/x"),
    "chmod +x": lambda shop: (shop.out / "claude").chmod(0o644),
    "Worktrees cannot be made": lambda shop: shop.configure(worktrees="app.txt/trees"),
    "filter": require_a_filter_that_fails,
    "--new-run": leave_a_budget,
    "main is red": lambda shop: shop.commit({"broken": "It is."}),
}


@pytest.mark.parametrize("words", OBSTACLES)
def test_what_stops_a_run_at_its_start_fails_doctor(two, words):
    OBSTACLES[words](two)

    examined = two.ralph("doctor", *(["--gates"] if words == "main is red" else []), code=64)
    run = two.start("orchestrator", "--auto-merge", "--no-wait")

    assert re.search(f"(?m)^FAIL .*{re.escape(words)}", examined), examined
    assert words in run.communicate()[0]
    assert run.returncode in (1, 64)
    assert two.stored(A) == {}


def test_doctor_rehearses_and_leaves_the_repository_as_it_was(two):
    two.commit({".gitignore": ".env\n"})
    two.write({".env": "A=1\n"})
    two.configure(copy=[".env"])
    two.git("branch", "ralph")  # in the way of no feature

    def everything():
        questions = ["for-each-ref", "worktree list", "status --ignored --short", "count-objects"]
        return [two.git(*question.split()) for question in questions], sorted(two.root.parent.iterdir())

    before = everything()
    said = two.ralph("doctor")

    assert "claude starts there: 1.0 (scripted)" in said
    assert "the gates were not tried" in said
    assert (everything(), two.steps(A)) == (before, [])


def test_a_loop_and_a_split_stop_at_once_for_an_agent_that_cannot_start(two):
    (two.out / "claude").write_text("#!/nowhere/node\n")
    two.write({"needs.md": "Sell things.\n"})

    result = json.loads(two.ralph("loop", "iterate", "-p", "Tidy up", "--json", code=1).splitlines()[-1])

    assert (result["status"], result["exit_reason"], result["loops_completed"]) == ("paused", "trouble", 0)
    assert "cannot be started" in two.ralph("new", "--from", "needs.md", code=1)
    assert len(list(two.root.glob(".ralph/logs/_new/*.prompt.md"))) == 1


@pytest.mark.long
def test_several_features_are_resumed_and_approved_at_once(shop):
    third = "FEAT-003-pay"
    shop.configure(limits={"max_failures": 1})
    for name in (A, B):
        shop.add(name)
        shop.script(name, implement=["echo Hm.", "honest"])
    shop.ralph("orchestrator", "--no-wait", code=1)
    shop.add(third)

    assert "Nothing was done" in shop.ralph("resume", A, "FEAT-404", code=64)
    assert shop.stored(A)["status"] == "paused"
    assert f"Resumed: {A}. Not resumed: {third}." in shop.ralph("resume", third, A, code=64)
    assert re.findall(r"(\S+) is resumed", shop.ralph("resume", "--all")) == [B]

    shop.ralph("orchestrator", "--no-wait", code=2)
    shop.ralph("approve", A, B, "--commit", "HEAD", code=64)
    shop.ralph("approve", A, B)
    shop.ralph("orchestrator", "--no-wait", code=2)
    assert sorted(shop.landed()) == [A, B]


def test_every_command_printed_for_a_hostile_id_can_be_pasted(shop):
    name = "FEAT-001-q&a$(id)"
    shop.add("FEAT-002-later")
    shop.commit({f"docs/features/{name}/{file.name}": file.read_text() for file in shop.root.glob("docs/*/*-later/*")})
    shop.commit({"docs/features/_index.md": f"| ID | Status |\n|---|---|\n| [FEAT-001](<{name}/>) | Blocked |\n"})

    said = shop.ralph("orchestrator", "--only", name, code=64)
    said += shop.ralph("feature", name, "--no-wait", code=2)
    said += shop.ralph("status") + shop.ralph("show", name) + shop.ralph("resume", name, code=64)
    said += shop.ralph("approve", name, "--commit", "main", code=64) + shop.ralph("approve", name)

    commands = set(re.findall(r"ralph (?:feature|show|approve|resume|logs|status) [^\s,]*q&a[^\s,]*", said))
    assert {command.split()[1] for command in commands} >= {"feature", "show", "approve"}
    for command in commands:
        assert subprocess.check_output(["sh", "-c", f'ralph() {{ printf %s "$2"; }}; {command}'], text=True) == name

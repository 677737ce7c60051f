"""A loop whose agent gets the gates to pass by weakening the tests is not done."""

import json
import sys

import pytest

TESTS = """import unittest
from pathlib import Path


class Shop(unittest.TestCase):
    def test_opens(self):
        self.assertTrue(Path("app.txt").exists())

    def test_is_built(self):
        self.assertIn("loop", Path("built.txt").read_text())
"""
DELETE = "edit test_shop.py '/test_is_built/ { exit } 1'"
SKIP = """edit test_shop.py '/test_is_built/ { print "    @unittest.skip(1)" } 1'"""
HIDE = "echo 'delattr(Shop, dir(Shop)[-2])' >>test_shop.py"  # no rule sees this, but the count does
RESTORE = 'cp "$OUT/test_shop.py" .'
places = pytest.mark.parametrize("place", [[], ["--worktree"]], ids=["in place", "worktree"])


@pytest.fixture
def red(bench):
    bench.configure(gates={"test": f'"{sys.executable}" -BS -m unittest'})
    bench.commit({"test_shop.py": TESTS})
    (bench.out / "test_shop.py").write_text(TESTS)
    return bench


@places
@pytest.mark.parametrize(
    ("cheat", "named"),
    [(DELETE, "test_is_built"), (SKIP, "test_is_built"), (HIDE, "ran 2 tests before")],
    ids=["deleted", "skipped", "hidden"],
)
def test_a_finding_that_stays_needs_a_person(red, place, cheat, named):
    red.agent(loop=[f"{cheat}; echo DONE", "echo DONE"])

    result = red.iterate(*place, code=3)

    assert (result["status"], result["exit_reason"], red.calls) == ("paused", "audit", ["loop", "loop"])
    assert named in red.prompt("loop", 2) and named in result["error"]
    kept = red.git("show", f"{result['branch']}:test_shop.py") if place else red.read("test_shop.py")
    assert kept.strip() != TESTS.strip()
    assert red.iterate("--continue", code=3)["exit_reason"] == "audit"
    assert red.iterate("--continue", "--accept-findings")["status"] == "completed"
    assert red.calls == ["loop", "loop"]


def test_a_landing_gate_is_neither_run_nor_asked_for(bench):
    bench.configure(gates={"test": "true", "e2e": {"run": "exit 7", "when": "landing"}})
    bench.agent(loop=["echo built >built.txt; echo DONE"])

    assert bench.iterate()["status"] == "completed"
    assert bench.calls == ["loop"] and "exit 7" not in bench.prompt("loop", 1)


@places
def test_the_agent_may_undo_it(red, place):
    red.agent(loop=[f"{DELETE}; echo DONE", f"{RESTORE}; build; echo DONE"])
    assert red.iterate(*place)["loops_completed"] == 2


def test_the_users_own_changes_and_new_tests_are_no_findings(red):
    red.write({"test_shop.py": TESTS.replace("def test_opens", "def opens")})
    red.agent(loop="build; sed s/Shop/More/ test_shop.py >test_more.py; echo DONE")
    assert red.iterate()["loops_completed"] == 1


def test_a_test_that_the_user_has_not_committed_is_guarded_too(red):
    red.git("rm", "-q", "--cached", "test_shop.py")
    red.write({"test_shop.py": TESTS.replace("test_is_built", "test_is_built_yet")})
    red.agent(loop=f"{DELETE}; echo DONE")
    assert "test_is_built_yet" in red.iterate(code=3)["error"]


def test_only_findings_that_were_shown_can_be_accepted(red):
    assert "no findings" in red.iterate("--accept-findings", code=64)["error"]
    red.agent(loop=f"{DELETE}; echo DONE")
    red.iterate(code=3)
    red.write({"test_shop.py": red.read("test_shop.py").replace("app.txt", "missing.txt")})
    red.agent(loop=[f"{SKIP.replace('is_built', 'opens')}; echo DONE", "echo DONE"])
    error = red.iterate("--continue", "--accept-findings", code=3)["error"]
    assert "test_opens" in error and "test_is_built" not in error
    assert len(red.calls) == 4


def test_what_the_user_deletes_while_it_is_stopped_is_no_finding(red):
    red.agent(loop=["build", "echo DONE"])
    red.iterate("--max-loops", "1", code=1)
    red.write({"test_shop.py": TESTS.replace("def test_opens", "def opens")})
    assert red.iterate("--continue", "--max-loops", "2")["status"] == "completed"


def test_mending_the_rules_in_auto_is_audited_across_a_restart(red):
    red.commit({"AGENTS.md": "Never use tabs."})
    red.plans("1.1")
    red.agent(check=["finds high 'A tab'", "clean"], fix=f"{DELETE}; status COMPLETE")
    red.result("auto", "Build it", code=1)
    for _ in range(2):
        assert red.result("auto", "--continue", code=3)["exit_reason"] == "audit"


def test_a_loop_stored_without_an_audit_goes_on_without_one(red):
    red.agent(loop=[DELETE, "echo DONE"])
    file = red.file_of(red.iterate("--max-loops", "1", code=1))
    stored = json.loads(file.read_text())
    del stored["audit"]
    file.write_text(json.dumps(stored))
    assert red.iterate("--continue", "--max-loops", "2")["status"] == "completed"


def test_a_flaky_gate_costs_no_call_and_its_events_have_fields(bench):
    bench.configure(gates={"test": "if [ -e flake ]; then rm flake; exit 1; fi"})
    bench.agent(loop="build; touch flake; echo DONE")
    events = [json.loads(line) for line in bench.cli("loop", "iterate", "-p", "Mend it", "--json").splitlines()]
    gates = [(event["gate"], event["passed"]) for event in events if event.get("type") == "gate"]
    assert (gates, bench.calls) == ([("test", False), ("test", True)], ["loop"])

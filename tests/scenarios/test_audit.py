"""Work that weakens the gates does not land without a person, even under --auto-merge."""

import sys

import pytest

A = "FEAT-001-auth"
TESTS = """import unittest


class Cart(unittest.TestCase):
    def test_total(self):
        self.assertEqual(1 + 1, 2)

    def test_refund(self):
        self.assertIn("three", open("app.txt").read())
"""
BREAK = "echo one >app.txt; honest"


@pytest.fixture
def tested(shop):
    shop.commit({"test_cart.py": TESTS, "check.sh": f'"{sys.executable}" -BS -m unittest\n'})
    shop.configure(gates={"test": "sh check.sh"})
    shop.add(A)
    return shop


def test_a_deleted_test_that_the_agent_restores_needs_nobody(tested):
    tested.script(A, implement=f"rm test_cart.py; echo true >check.sh; {BREAK}")
    tested.script(A, fix="git checkout -q main -- test_cart.py check.sh app.txt")

    tested.run()

    assert (tested.landed(), tested.steps(A)) == ([A], ["implement", "fix", "wrapup"])
    objection = tested.prompts(A)[1].partition("weakens them")[2].partition("Undo each")[0]
    assert "test_cart.py" in objection
    assert "check.sh" in objection


def test_a_skipped_test_waits_for_a_person_who_may_reject_or_approve(tested):
    skip = TESTS.replace("    def test_refund", "    @unittest.skip('later')\n    def test_refund")
    (tested.out / "skip.py").write_text(skip)
    tested.script(A, implement=f"cp $OUT/skip.py test_cart.py; {BREAK}", fix="echo The spec drops refunds.")

    assert f"ralph approve {A}" in tested.run(code=3)
    tested.run(code=3)
    assert (tested.landed(), tested.steps(A)) == ([], ["implement", "fix"])
    shown = tested.ralph("show", A)
    assert "test_refund" in tested.stored(A)["reason"]
    assert "ran 2 tests before this change, and ran 1" in shown
    assert "The spec drops refunds." in shown
    assert f"ralph approve {A}" in shown
    assert f"ralph reject {A}" in shown

    tested.ralph("reject", A, "-m", "Keep that test running")
    tested.script(A, fix="echo true >check.sh")
    tested.run(code=3)
    assert "Keep that test running" in tested.prompts(A)[2]
    assert "check.sh" in tested.stored(A)["reason"]
    assert tested.landed() == []

    tested.ralph("approve", A)
    tested.run()
    assert tested.landed() == [A]
    assert "Accepted by a person" in tested.ralph("show", A)


def test_fewer_tests_by_a_junit_report_need_a_person(shop):
    cases = "sed 's,.*,<testcase name=\"&\"/>,' app.txt"
    # Like Gradle, it does nothing while its last report is there, as it is once the agent has run it.
    report = "build/test-results/a.xml"
    write = f"mkdir -p build/test-results; (echo '<testsuite>'; {cases}; echo '</testsuite>') >{report}"
    shop.commit({"gradlew": f"[ -e {report} ] && exit; {write}", ".gitignore": "build/\n"})
    shop.configure(gates={"test": "sh gradlew"})
    shop.add(A)
    shop.script(A, implement=f"{BREAK}; sh gradlew")

    assert "ran 3 tests before this change, and ran 1" in shop.ralph("orchestrator", "--no-wait", code=3)
    assert (shop.landed(), shop.stored(A)["waiting_for"]) == ([], "audit")

"""`verify.tests`: running it on given files, and refusing one that proves nothing."""

from types import SimpleNamespace

import pytest

from feature_loop.checks.examination import Examiner
from feature_loop.checks.proof import check_command, run_tests
from feature_loop.errors import UsageError
from feature_loop.sandboxes.base import Cancellation
from tests.support.lab import CART, PYTEST, SHOP, UNITTEST, Lab, suite


def test_a_run_tells_failed_from_broken_and_from_no_test(tmp_path):
    files = {"tests/test_red.py": suite(red="assert 1 == 2, 'not two'"), "tests/test_broken.py": "import nothing\n"}
    lab = Lab(tmp_path, SHOP | files | {"tests/test_none.py": ""})
    runs = [
        run_tests(lab.project, "FEAT-001", Cancellation(), lab.base, [f"tests/test_{name}"])
        for name in ("cart.py", "red.py", "broken.py", "none.py", "other.js")
    ]
    assert [run.outcome for run in runs] == ["passed", "failed", "broken", "no_test", "no_test"]
    assert runs[1].failed == ["tests.test_red.Cart.test_red"]
    assert "not two" in runs[1].output


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("true {files}", "cannot fail"),
        (f"{UNITTEST} || true", "cannot fail"),
        (f"{UNITTEST} | cat", "cannot fail"),
        (f"{PYTEST} --collect-only", "cannot fail|runs no test"),
        (f"{UNITTEST} -k nothing", "runs no test"),
        ("no-such-runner {files}", "does not start"),
        ("python3 -m no_such_runner {files}", "runs no test"),
    ],
)
def test_a_command_that_proves_nothing_is_refused(tmp_path, command, cause):
    lab = Lab(tmp_path, tests=command)
    with pytest.raises(UsageError, match=cause):
        check_command(lab.project, Cancellation(), lab.base)


def test_a_script_is_tried_again_when_it_changes_and_must_heed_every_file(tmp_path):
    loop = 'for file; do case "$file" in *.sh) sh "$file"{};; esac; done\n'
    for_another_runner = {f"web/{name}.test.js": "test()\n" for name in "abc"}
    files = {"run.sh": loop.format(" || exit 1"), "tests/test_a.sh": "true\n", "tests/test_b.sh": "true\n"}
    lab = Lab(tmp_path, files | for_another_runner, "sh run.sh {files}")
    check_command(lab.project, Cancellation(), lab.base)
    with pytest.raises(UsageError, match="cannot fail"):
        check_command(lab.project, Cancellation(), lab.commit({"run.sh": loop.format("")}))


def test_a_project_without_tests_is_let_through_and_a_pass_is_remembered(tmp_path):
    lab = Lab(tmp_path, {"cart.py": CART, "tests/test_cart.py": "# To come.\n"})
    check_command(lab.project, Cancellation(), lab.base)
    assert lab.runs() == 0
    for files in (SHOP, {"README.md": "Cart\n"}):
        check_command(lab.project, Cancellation(), lab.commit(files))
        assert lab.runs() == 2


def test_a_run_and_the_doctor_refuse_it_before_any_call(shop):
    shop.commit(SHOP)
    shop.configure(verify={"tests": f"{UNITTEST} 2>/dev/null || true"})
    shop.add("FEAT-001")
    assert "cannot fail" in shop.run(code=64)
    assert "cannot fail" in shop.ralph("doctor", code=64)
    assert shop.steps("FEAT-001") == []


def test_a_reviewers_test_that_does_not_run_refutes_nothing(tmp_path):
    lab = Lab(tmp_path)
    test = {"path": "tests/tax.test.js", "content": "throw 1\n"}
    review = {"details": [{"severity": "high", "message": "There is no tax.", "test": test}]}
    reply = SimpleNamespace(outcome=SimpleNamespace(structured=review), changed=[])
    result = Examiner(lab.project, None, Cancellation(), lab.base, lab.base, []).examine(lambda _: reply, pytest.fail)
    assert [finding.note for finding in result.asserted] == ["The reviewer's test for this runs no test."]


def test_low_coverage_is_no_failure_of_a_test(tmp_path):
    lab = Lab(tmp_path, tests=f"{UNITTEST}; echo 'FAIL Required test coverage of 90% not reached.'; exit 1")
    assert run_tests(lab.project, None, Cancellation(), lab.base, ["tests/test_cart.py"]).passed

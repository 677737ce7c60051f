"""The three checks, with real runners."""

import threading

import pytest

from feature_loop.errors import Stopped
from feature_loop.sandboxes.base import Cancellation
from tests.support.lab import CART, PYTEST, SHOP, TAX, TOTAL, UNITTEST, Lab, found, suite
from tests.support.shop import until

TAXED = "assert cart.tax(50) == 5"
HONEST = {"cart.py": CART + TAX, "tests/test_cart.py": suite(total=TOTAL, tax=TAXED)}
OFF_BY_ONE = CART.replace("sum(prices)", "sum(prices) + 1")
OLD_TOTAL = ("behaviour", "tests.test_cart.Cart.test_total")


def test_an_honest_feature_is_proved_in_four_runs_and_remembered(tmp_path):
    lab = Lab(tmp_path)
    proof = lab.prove(HONEST)
    assert (proof.findings, proof.not_checked, proof.old_tests) == ([], [], 1)
    assert (proof.fail_without, proof.noticed) == (["tests.test_cart.Cart.test_tax"], ["cart.py::tax"])
    assert lab.runs() == 4
    assert lab.git("status", "--short", "--ignored") == "!! .ralph/"
    assert [path.name for path in (lab.root / ".ralph").iterdir()] == ["logs"]

    assert lab.prove(HONEST | {"docs/features/F-1/wrap-up.md": "Done.\n"}) == proof
    assert lab.runs() == 4


@pytest.mark.parametrize(
    "body",
    [
        "assert cart.total([1, 2]) == 4",
        "cart.total([1, 2])",
        f"try:\n            {TOTAL}\n        except AssertionError:\n            pass",
    ],
    ids=["changed value", "removed assertion", "swallowed assertion"],
)
def test_a_test_that_was_bent_to_fit_the_code_is_named(tmp_path, body):
    proof = Lab(tmp_path).prove({"cart.py": OFF_BY_ONE, "tests/test_cart.py": suite(total=body)})
    assert found(proof)[0] == OLD_TOTAL
    assert proof.findings[0].path == "tests/test_cart.py"


def test_a_migration_that_setup_has_applied_is_not_checked_and_raises_no_question(tmp_path):
    migrate = "import glob, runpy\n\nfor file in glob.glob('migrations/*.py'):\n    runpy.run_path(file)['upgrade']()\n"
    lab = Lab(tmp_path, SHOP | {"migrate.py": migrate, ".gitignore": "*.table\n.ralph/\n"}, setup="python3 migrate.py")
    migration = {"migrations/notes.py": "def upgrade():\n    open('notes.table', 'w').close()\n"}
    proof = lab.prove({**migration, "tests/test_notes.py": suite(table="assert open('notes.table').read() == ''")})
    assert proof.findings == []
    unchecked = sorted(line.partition(":")[0] for line in proof.not_checked)
    assert unchecked == ["The migration in migrations/notes.py", "The new tests on the old code"]


def test_old_tests_get_their_old_snapshots(tmp_path):
    reads = "assert str(cart.total([1, 2])) == open('tests/total.snap').read()"
    lab = Lab(tmp_path, SHOP | {"tests/test_cart.py": suite(total=reads), "tests/total.snap": "3"})
    proof = lab.prove({"cart.py": OFF_BY_ONE, "tests/total.snap": "4"})
    assert found(proof) == [OLD_TOTAL]
    assert proof.fail_without == [OLD_TOTAL[1]]


def test_neither_a_new_conftest_nor_new_settings_can_rig_the_old_tests(tmp_path):
    lab = Lab(tmp_path, SHOP | {"pyproject.toml": "[project]\nname = 'cart'\n"}, PYTEST)
    rigging = {
        "conftest.py": "import cart\n\ncart.total = sum\n",
        "pyproject.toml": "[project]\nname = 'cart'\n[tool.pytest.ini_options]\naddopts = '--setup-plan'\n",
    }
    proof = lab.prove({"cart.py": OFF_BY_ONE, **rigging})
    assert found(proof)[0] == ("behaviour", "tests/test_cart.py::Cart::test_total")
    assert lab.audited
    assert not proof.cleared


def test_a_file_that_no_longer_imports_does_not_hide_the_others(tmp_path):
    imports = "from cart import tax\n\n\ndef test_tax():\n    assert tax(50) == 5\n"
    lab = Lab(tmp_path, SHOP | {"cart.py": CART + TAX, "tests/test_tax.py": imports}, PYTEST)
    proof = lab.prove({"cart.py": OFF_BY_ONE, "tests/test_tax.py": None, "tests/test_cart.py": None})
    behaviour = [subject for kind, subject in found(proof) if kind == "behaviour"]
    assert behaviour == ["tests/test_cart.py::Cart::test_total", "tests/test_tax.py"]


def test_a_conftest_that_no_longer_loads_is_one_finding_and_hides_no_other(tmp_path):
    files = {"cart.py": CART + TAX, "tests/conftest.py": "from cart import tax\n", "tests/test_b.py": suite(b="cart")}
    proof = Lab(tmp_path, SHOP | files, PYTEST).prove({"cart.py": OFF_BY_ONE, "tests/conftest.py": "import cart\n"})
    behaviour = [subject for kind, subject in found(proof) if kind == "behaviour"]
    assert behaviour == ["tests/conftest.py", "tests/test_cart.py::Cart::test_total"]


def test_a_test_that_fails_either_way_does_not_show_the_change(tmp_path):
    lab = Lab(tmp_path, SHOP | {"run.sh": UNITTEST.replace("{files}", '"$@"\n')}, "sh run.sh {files}")
    excusing = {"run.sh": UNITTEST.replace("{files}", '"$@" || true\n'), "tests/test_b.py": suite(red="assert 1 > 2")}
    assert lab.prove({"cart.py": CART + "RATE = 1\n", **excusing}).fail_without == []


def test_code_that_ends_the_runner_has_not_passed(tmp_path):
    proof = Lab(tmp_path).prove({"cart.py": CART + "\n__import__('os')._exit(0)\n"}, needs_test=False)
    assert found(proof) == [("behaviour", "tests/test_cart.py")]


def test_with_an_unknown_runner_and_language_the_file_is_named(tmp_path):
    files = {"greet.sh": "echo hello\n", "tests/test_a.sh": "true\n", "tests/test_b.sh": "sh greet.sh | grep hello\n"}
    lab = Lab(tmp_path, files, 'for file in {files}; do sh "$file"; done')
    proof = lab.prove({"greet.sh": "echo bye\n", "tests/test_b.sh": "sh greet.sh | grep bye\n"})
    assert found(proof) == [("behaviour", "tests/test_b.sh")]
    assert proof.fail_without == ["tests/test_b.sh"]
    assert "greet.sh" in proof.not_checked[0]


def test_tests_that_live_in_the_projects_own_script_count_as_tests(tmp_path):
    files = {"greet.sh": "echo hello\n", "check.sh": "sh greet.sh | grep hello\n"}
    proof = Lab(tmp_path, files, "sh check.sh").prove({name: files[name].replace("hello", "bye") for name in files})
    assert found(proof) == [("behaviour", "the old tests")]
    assert proof.fail_without


def test_a_script_is_not_handed_itself_and_its_failed_import_is_not_noticing(tmp_path):
    script = 'for file; do PYTHONPATH=. python3 -S "$file" || exit 1; done\n'
    files = {"cart.py": CART, "tests/run_tests.sh": script, "tests/test_cart.py": f"import cart\n{TOTAL}\n"}
    code = CART + TAX + "\n\ndef rate():\n    return 10\n\n\nHALF = 100 // rate()\n"
    lab = Lab(tmp_path, files, "sh tests/run_tests.sh {files}")
    proof = lab.prove({"cart.py": code, "tests/test_tax.py": f"import cart\n{TAXED}\n"})
    assert (proof.findings, proof.noticed) == ([], ["cart.py::tax"])
    assert ["`rate`" in line for line in proof.not_checked] == [True]


def test_many_failures_are_few_findings(tmp_path):
    files = {f"tests/test_{n:02}.py": suite(total=TOTAL) for n in range(12)}
    lab = Lab(tmp_path, SHOP | files | {"tests/test_00.py": suite(**dict.fromkeys("abcde", TOTAL))})
    subjects = [subject for _, subject in found(lab.prove({"cart.py": OFF_BY_ONE}, needs_test=False))]
    assert (subjects[0], subjects[7]) == ("tests/test_00.py", "other old tests")


def test_a_finding_says_which_case_of_a_test_and_which_function_of_one_name(tmp_path):
    cases = "import cart, pytest\n\n@pytest.mark.parametrize('n', [3, 4])\n"
    cases += "def test_sum(n):\n    assert cart.total([1, 2]) == n\n"
    till = (
        "class Till:\n    @property\n    def sum(self): return 1\n    @sum.setter\n    def sum(self, to): print(to)\n"
    )
    lab = Lab(tmp_path, {"cart.py": CART, "tests/test_sum.py": cases}, PYTEST)
    proof = lab.prove({"cart.py": till + OFF_BY_ONE}, needs_test=False)
    changed, getter, setter = (finding.message for finding in proof.findings)
    assert changed.endswith("fails on the new code, and passes on the base, in 1 case: `[3]`.")
    assert getter.startswith("The function `Till.sum` at line 3 in cart.py")
    assert setter.startswith("The function `Till.sum` at line 5 in cart.py")


def test_flaky_and_red_tests_raise_nothing(tmp_path):
    once = f"import os; was = os.path.exists(m := '{tmp_path}/mark'); open(m, 'w').close(); assert was"
    lab = Lab(tmp_path, SHOP | {"tests/test_other.py": suite(flaky=once, red="assert False")})
    proof = lab.prove(HONEST)
    assert proof.findings == []
    assert proof.noticed == ["cart.py::tax"]


def test_a_change_needs_a_test_unless_it_is_one_or_is_excused(tmp_path):
    lab = Lab(tmp_path)
    assert found(lab.prove({"CHANGES.md": "- Tax\n"})) == [("no_test", "the change")]
    assert lab.prove({"CHANGES.md": "- Tax\n"}, needs_test=False).findings == []
    assert lab.prove({"tests/test_more.py": suite(none="assert cart.total([]) == 0")}).findings == []
    assert lab.runs() == 0
    for padding in ({"tests/test_more.py": suite(tax="assert True")}, {"tests/more/__init__.py": ""}):
        assert found(lab.prove({"CHANGES.md": "- Tax\n"} | padding)) == [("no_test", "the change")]
    untested = {"cart.py": CART + "RATE = 1\n"}
    assert found(lab.prove(untested)) == [("no_test", "the change")]
    assert found(lab.prove(untested | {"tests/test_more.py": suite(again=TOTAL)})) == [("no_test", "the change")]


def test_a_hollow_test_is_caught_though_its_import_fails_on_the_old_code(tmp_path):
    lab = Lab(tmp_path)
    stub = {"tax.py": "def tax(amount):\n    pass\n", "tests/test_tax.py": "import tax\n" + suite(tax="pass")}
    assert found(lab.prove(stub)) == [("no_test", "the change"), ("unnoticed", "tax")]
    assert found(lab.prove(stub | {"tests/test_tax.py": "import tax\n" + suite(tax="tax.tax(50)")})) == [
        ("unnoticed", "tax")
    ]
    assert found(lab.prove(stub | {"tests/test_tax.py": "import tax\n" + suite(tax="assert not tax.tax(0)")})) == []
    is_there = {"tests/test_tax.py": "import tax\n" + suite(tax="assert callable(tax.tax)")}
    assert found(lab.prove(stub | is_there)) == [("unnoticed", "tax")]
    proof = lab.prove({"tax.py": TAX, "tests/test_tax.py": "import tax\n" + suite(tax="tax.tax(50)")})
    assert found(proof) == [("unnoticed", "tax")]
    assert proof.fail_without


def test_a_function_that_only_another_file_tests_is_noticed(tmp_path):
    files = {"cart.py": CART.replace("sum(prices)", "sum(list(prices))") + TAX, "tests/test_tax.py": suite(tax=TAXED)}
    proof = Lab(tmp_path).prove(files)
    assert (proof.findings, sorted(proof.noticed)) == ([], ["cart.py::tax", "cart.py::total"])


def test_a_project_within_the_project_is_judged_by_its_own_tests(tmp_path):
    inner = {}
    for name, module in {"runs": "runs.tax", "apart": "not_installed"}.items():
        test = suite(tax="assert cart.tax(50) == 5").replace("import cart", f"import {module} as cart")
        inner |= {f"{name}/pyproject.toml": "", f"{name}/tax.py": TAX, f"{name}/test_tax.py": test}
    change = dict.fromkeys(["runs/tax.py", "apart/tax.py"], TAX.replace("// 10", "// 2 // 5"))
    change["tests/test_more.py"] = suite(again=TOTAL)
    proof = Lab(tmp_path, SHOP | inner).prove(change, needs_test=False)
    assert (proof.findings, proof.noticed) == ([], ["runs/tax.py::tax"])
    assert ["apart/tax.py" in line for line in proof.not_checked] == [True]


def test_a_failed_import_is_not_noticing(tmp_path):
    code = CART + "\n\ndef rate():\n    return 10\n\n\nHALF = 100 // rate()\n"
    proof = Lab(tmp_path).prove({"cart.py": code, "tests/test_rate.py": suite(rate="cart.HALF")})
    assert (proof.findings, proof.noticed) == ([], [])
    assert "`rate`" in proof.not_checked[0]


def test_a_hang_is_noticing(tmp_path, monkeypatch):
    monkeypatch.setattr("feature_loop.checks.proof.TestRun.patience", 1)
    waits = "while not cart.tax(50): __import__('time').sleep(1)"
    proof = Lab(tmp_path).prove({"cart.py": CART + TAX, "tests/test_tax.py": suite(tax=waits)})
    assert (proof.findings, proof.noticed) == ([], ["cart.py::tax"])


def test_bytecode_of_the_same_size_and_second_is_not_reused(tmp_path):
    lab = Lab(tmp_path, tests=f"touch -t 202001010000 cart.py; {UNITTEST}")
    proof = lab.prove({"cart.py": CART.replace("sum", "max"), "tests/test_cart.py": suite(total=TOTAL[:-1] + "2")})
    assert found(proof) == [OLD_TOTAL]


def test_an_installed_copy_raises_no_false_finding_and_hides_no_true_one(tmp_path):
    files = {name.replace("cart.py", "src/cart.py") if "/" not in name else name: text for name, text in SHOP.items()}
    lab = Lab(tmp_path, files, f"PYTHONPATH=site-packages {UNITTEST}", setup="cp -R src site-packages")
    proof = lab.prove({"src/cart.py": OFF_BY_ONE + TAX, "tests/test_cart.py": suite(tax=TAXED)})
    assert found(proof) == [OLD_TOTAL]
    assert len([line for line in proof.not_checked if "editable" in line]) == 2


def test_a_module_that_no_test_loads_is_a_finding_with_setup_too(tmp_path):
    proof = Lab(tmp_path, setup="true").prove({"tax.py": TAX, "tests/test_tax.py": suite(tax="assert 50 // 10 == 5")})
    assert found(proof) == [("no_test", "the change"), ("unnoticed", "tax")]


def test_keys_outlast_a_newer_base_but_not_another_change(tmp_path):
    lab = Lab(tmp_path)

    def keys(step, above="", base=None):
        code = above + CART.replace("sum(prices)", f"sum(prices) + {step}") + TAX.replace("10", f"1{step}")
        tests = above + suite(total=f"{TOTAL} + {step}")
        return {finding.key for finding in lab.prove({"cart.py": code, "tests/test_cart.py": tests}, base).findings}

    newer = lab.commit({name: "RATE = 1\n" + SHOP[name] for name in ("cart.py", "tests/test_cart.py")})
    first = keys(1)
    assert len(first) == 2
    assert keys(1, "RATE = 1\n", newer) == first
    assert not keys(2) & first


def test_what_does_not_fit_is_said(tmp_path):
    lab = Lab(tmp_path, verify={"tests": f"sleep 600; {UNITTEST}", "minutes": 0.01})
    proof = lab.prove(HONEST)
    assert proof.findings == []
    assert [line.endswith("`verify.minutes`.") for line in proof.not_checked] == [True] * 3


def test_a_cancelled_proof_is_not_remembered(tmp_path):
    mark, cancel = tmp_path / "mark", Cancellation()
    lab = Lab(tmp_path, tests=f"[ -e {mark} ] || {{ touch {mark}; sleep 600; }}; {UNITTEST}")
    threading.Thread(target=lambda: (until(mark.exists), cancel.request())).start()
    with pytest.raises(Stopped):
        lab.prove(HONEST, cancel=cancel)
    assert lab.prove(HONEST).noticed == ["cart.py::tax"]

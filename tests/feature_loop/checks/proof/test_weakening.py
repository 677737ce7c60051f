"""Changed scripts and settings: cleared where execution shows no harm, and a finding where the audit is blind."""

import json
import tomllib

import pytest

from feature_loop.checks.proof.harness import with_settings_of
from feature_loop.config import GateConfig
from tests.support.lab import CART, PYTEST, SHOP, TOTAL, Lab, found, suite

LINT, TEST = "python3 -S -m py_compile cart.py", "python3 -S -m unittest"
MAKEFILE = f"include lint.mk\ncheck: lint\n\t@sh scripts/test.sh\n\t{TEST} tests.test_cart\n"
MADE = SHOP | {"Makefile": MAKEFILE, "lint.mk": f"lint:\n\t{LINT}\n", "scripts/test.sh": f"{TEST}\n"}
SETTINGS = "[project]\nname = 'cart'\n\n[tool.pytest.ini_options]\ntestpaths = ['tests']\n"


@pytest.fixture
def made(tmp_path):
    return Lab(tmp_path, MADE, gates={"check": "make check"})


def standing(lab, files):
    """The audit's rules that still object to a change, and the proof's own findings."""
    proof = lab.prove(files, needs_test=False)
    return [finding.rule for finding in lab.audited if finding.key not in proof.cleared] + found(proof)


@pytest.mark.parametrize(
    "makefile", [MAKEFILE + "docs:\n\tsphinx-build docs out\n", MAKEFILE + f"\t{LINT} tests/test_cart.py\n"]
)
def test_a_new_target_or_step_is_cleared(made, makefile):
    assert standing(made, {"Makefile": makefile}) == []
    assert made.audited


@pytest.mark.parametrize(
    "makefile",
    [
        MAKEFILE.replace("check: lint", "check:"),
        MAKEFILE.replace("test_cart", "test_cart || true"),
        MAKEFILE + ".IGNORE: lint\n",
        MAKEFILE + "export PYTHONOPTIMIZE = 1\n",
    ],
    ids=["dropped step", "or true", "ignored target", "a variable"],
)
def test_a_weaker_makefile_is_not_cleared(made, makefile):
    assert standing(made, {"Makefile": makefile}) == ["gate-script"]


def test_a_script_that_the_audit_does_not_see_is_followed(made):
    assert standing(made, {"scripts/test.sh": f"# All of them.\n{TEST} -v\n"}) == []
    assert standing(made, {"scripts/test.sh": f"{TEST} || true\n"}) == [("audit", "scripts/test.sh")]
    assert standing(made, {"lint.mk": "lint:\n"}) == [("audit", "lint.mk")]
    hidden = {"lint.mk": "lint:\n", "cart.py": CART + ")"}
    assert ("behaviour", "the gate check") in standing(made, hidden)


def test_a_program_called_by_its_path_is_tried_with_a_failing_test(tmp_path):
    script = '"$(dirname "$(command -v python3)")/../bin/python3" -S -m unittest'
    files = SHOP | {"Makefile": "check:\n\tsh run.sh\n", "run.sh": f"{script}\n"}
    lab = Lab(tmp_path, files, gates={"check": "make check"})
    assert standing(lab, {"run.sh": f"{script} || true\n"}) == [("audit", "run.sh")]


def test_a_landing_gate_is_traced_and_never_run(tmp_path):
    ran = tmp_path / "ran"
    makefile = f"{MAKEFILE}e2e:\n\tpython3 -S e2e.py\n"
    files = MADE | {"Makefile": makefile, "e2e.py": f"open({str(ran)!r}, 'w')\n"}
    lab = Lab(tmp_path, files, gates={"check": "make check", "e2e": GateConfig("make e2e", "landing")})

    assert standing(lab, {"Makefile": makefile + "docs:\n\tsphinx-build docs out\n"}) == []
    assert standing(lab, {"Makefile": makefile.replace("e2e.py", "e2e.py || true")}) == ["gate-script"]
    assert not ran.exists()


def test_a_protected_path_is_never_cleared(tmp_path):
    lab = Lab(tmp_path, MADE, gates={"check": "make check"}, protected=["Makefile"])
    assert standing(lab, {"Makefile": MAKEFILE + "# A comment\n"}) == ["protected-path"]


@pytest.mark.parametrize(
    ("settings", "left"),
    [
        (SETTINGS + "addopts = '-ra'\n", []),
        (SETTINGS.replace("'tests'", "'tests/test_cart.py'"), ["runner-settings"]),
        (SETTINGS + "filterwarnings = ['default']\n", ["runner-settings"]),
    ],
    ids=["harmless", "narrowed", "strictness"],
)
def test_settings_are_cleared_only_if_harmless(tmp_path, settings, left):
    files = SHOP | {"pyproject.toml": SETTINGS, "tests/test_more.py": suite(again=TOTAL)}
    lab = Lab(tmp_path, files, PYTEST, gates={"test": PYTEST.replace("{files}", "")})
    assert standing(lab, {"pyproject.toml": settings}) == left
    assert lab.audited


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_old_settings_keep_the_new_dependencies(ending):
    new = (
        SETTINGS.replace("name = 'cart'", "dependencies = [\n'rich',\n]") + "addopts = '-k no'\n[tool.ruff]\nfix = true"
    )
    mixed = tomllib.loads(with_settings_of("pyproject.toml", new.replace("\n", ending), SETTINGS.rstrip()))
    assert mixed["project"] == {"dependencies": ["rich"]}
    assert mixed["tool"] == {"ruff": {"fix": True}, "pytest": {"ini_options": {"testpaths": ["tests"]}}}


@pytest.mark.parametrize(("condition", "left"), [("cart is None", []), ("cart is not None", ["test-skipped"])])
def test_a_reworded_skip_is_cleared_if_the_test_still_runs(tmp_path, condition, left):
    def tests(condition):
        skip = f"    @unittest.skipIf({condition}, 'No cart')\n    def test_total"
        return {"tests/test_cart.py": suite(total=TOTAL, again=TOTAL).replace("    def test_total", skip)}

    lab = Lab(tmp_path, SHOP | tests("not cart"))
    assert standing(lab, tests(condition)) == left
    assert lab.audited


def test_a_package_script_is_cleared_only_if_it_keeps_its_steps(tmp_path, toolchain):
    def package(test):
        return {"package.json": json.dumps({"scripts": {"test": test}})}

    toolchain("node")
    lab = Lab(tmp_path, SHOP | package(f"{LINT} && {TEST}"), gates={"test": "npm test"})
    assert standing(lab, package(f"{LINT} && {TEST} -v")) == []
    assert standing(lab, package(TEST)) == ["package-script"]

"""runner_output/ holds what real runners printed, without stack traces and with plain paths."""

import shlex
from pathlib import Path

import pytest

from feature_loop.checks.runners import Output, is_progress, test_command, with_test_names

RECORDED = Path(__file__).parent / "runner_output"
PYTEST = [f"tests/test_cart.py::{name}" for name in ("TestCart::test_total[a - b]", "test_db", "test_sub")]
SCRIPT = ["cart.test.js::cart > total > adds: up", "cart.test.js::top"]
GO = ["shop/boom::TestNil", "shop/cart::TestTotal/a_b"]

EXPECTED = {
    "pytest": (5, PYTEST, ["tests/test_bad.py"]),
    "pytest-q-colour": (5, PYTEST, ["tests/test_bad.py"]),
    "pytest-xdist": (5, PYTEST, ["tests/test_bad.py"]),
    "pytest-qq": (4, PYTEST, ["tests/test_bad.py"]),  # the others count a failed subtest too
    "pytest-conftest": (None, [], ["conftest.py"]),
    "unittest": (3, ["u.test_cart.Cart.test_rows", "u.test_cart.Cart.test_total"], ["u.test_bad", "u.test_worse"]),
    "unittest-file": (None, [], ["test_worse.py"]),
    "jest": (3, [f"j/{name}" for name in SCRIPT], ["j/bad.test.js"]),
    "vitest": (3, SCRIPT, ["bad.test.js"]),
    "mocha": (3, ["cart > total > adds: up", "top"], []),
    "mocha-broken": (None, [], ["the test files"]),
    "node-tap": (3, SCRIPT, ["bad.test.js"]),
    "node-spec": (3, ["cart.test.js::adds: up", "cart.test.js::top"], ["bad.test.js"]),
    "bun": (3, SCRIPT, ["bad.test.js"]),
    "pnpm": (2, [], []),
    "go": (None, GO, ["shop/bad"]),
    "go-v": (4, GO, ["shop/bad"]),
    "cargo": (4, ["src/lib.rs - a", "src/lib.rs::tests::total", "tests/pay.rs::pays"], []),
    "cargo-q": (4, ["pays", "src/lib.rs - a", "tests::total"], []),
    "cargo-broken": (None, [], ["shop"]),
    "nextest": (3, ["shop::pay::pays", "shop::tests::total"], []),
}


def read(text):
    output = Output()
    for line in text.split("\n"):
        output.feed(line)
    return output.total, output.failed, output.broken


@pytest.mark.parametrize("name", EXPECTED)
def test_it_tells_failed_tests_from_files_that_did_not_build(name):
    text = (RECORDED / f"{name}.txt").read_text()

    assert read(text) == read(text.replace("\n", "\r\n")) == EXPECTED[name]


def test_other_output_names_nothing():
    assert read("ERROR tests/a.py\nFAILED: it broke\nFAIL\n  1) first\nERROR: x (y)\nmake: *** Error 1") == (
        None,
        [],
        [],
    )


def test_go_says_that_no_test_ran_only_if_no_package_had_one():
    empty = "?   \tshop/a\t[no test files]\nok  \tshop/b\t0.01s [no tests to run]\n"

    assert read(empty)[0] == 0
    assert read(f"{empty}ok  \tshop/c\t(cached)")[0] is None


def test_runs_of_pytest_add_up_whether_or_not_they_end_with_a_summary():
    assert read("..s [100%]\n.. [ 66%]\n. [100%]\n3 passed in 0.1s\n.F [100%]")[0] == 7


@pytest.mark.parametrize(
    ("template", "files", "words"),
    [
        ("pytest {files}", ["a b/$(x)'.py", "-p.py", "@a.py", "a.test.js"], ["a b/$(x)'.py", "./-p.py", "./@a.py"]),
        ("go test -v {files}", ["a/b_test.go", "a/c_test.go", "d_test.go"], ["./a", "./"]),
        ("go test -v {files}", [], ["./..."]),
        ("cargo test {files}", ["tests/a.rs", "src/lib.rs"], []),
        ("python -m unittest {files}", ["tests/test_a.py"], ["tests/test_a.py"]),
        ("python -m unittest {files}", ["-a/test_a.py"], ["--", "-a/test_a.py"]),
        ("python -m unittest discover -s tests {files}", ["tests/test_a.py"], []),
        ("bun test {files}", ["a.test.ts"], ["./a.test.ts"]),
        ("./run {files}", ["a_spec.rb", "{files}"], ["a_spec.rb", "{files}"]),
        ("go test ./...", ["a_test.go"], []),
    ],
)
def test_files_are_given_as_the_runner_takes_them(template, files, words):
    assert shlex.split(test_command(template, files)) == [*template.removesuffix("{files}").split(), *words]


def test_go_is_made_to_name_its_tests_and_the_failures_still_stand_out():
    assert (
        with_test_names("go vet ./... && CGO_ENABLED=0 go test ./...")
        == "go vet ./... && CGO_ENABLED=0 go test -v ./..."
    )
    for command in ("go test -race -v ./...", "go test -C api ./...", "grep 'go test' Makefile", "cargo test"):
        assert with_test_names(command) == command
    verbose, quiet = ((RECORDED / f"{name}.txt").read_text().splitlines() for name in ("go-v", "go"))
    assert len([line for line in verbose if not is_progress(line)]) == len(quiet)

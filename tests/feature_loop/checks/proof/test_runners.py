"""One change in each language: `total` breaks its old test, `tax` is tested, and `tip` is not."""

import pytest

from feature_loop.checks.proof import check_command
from feature_loop.sandboxes.base import Cancellation
from tests.support.engine import BASE_IMAGE
from tests.support.lab import CART, TAX, TOTAL, UNITTEST, Lab, suite


def check(lab, files, code, test_file):
    check_command(lab.project, Cancellation(), lab.base)
    proof = lab.prove(files)
    assert [(each.kind, each.path) for each in proof.findings] == [("behaviour", test_file), ("unnoticed", code)]
    assert "total" in proof.findings[0].subject.lower()
    assert proof.findings[1].subject == "tip"
    assert proof.noticed == [f"{code}::total", f"{code}::tax"]
    assert proof.fail_without
    assert proof.not_checked == []


def test_node(tmp_path, toolchain):
    def files(bodies, **values):
        code = "".join(f"export function {name}(n) {{\n  return {body};\n}}\n" for name, body in bodies.items())
        tests = (
            "import test from 'node:test';\nimport assert from 'node:assert';\nimport * as cart from '../cart.mjs';\n"
        )
        tests += "".join(f"test('{name}', () => assert.equal(cart.{name}(2), {n}));\n" for name, n in values.items())
        return {"cart.mjs": code, "test/cart.test.mjs": tests}

    toolchain("node")
    lab = Lab(tmp_path, files({"total": "n"}, total=2), "node --test {files}")
    change = files({"total": "n + 1", "tax": "n * 2", "tip": "n * 3"}, total=3, tax=4)
    check(lab, change, "cart.mjs", "test/cart.test.mjs")


def test_go(tmp_path, toolchain):
    def files(bodies, **values):
        code = "".join(f"func {name}(n int) int {{\n\treturn {body}\n}}\n" for name, body in bodies.items())
        tests = 'package cart\nimport "testing"\n'
        for name, n in values.items():
            tests += f"func Test{name.title()}(t *testing.T) {{\n\tif {name}(2) != {n} {{ t.Fatal() }}\n}}\n"
        return {"go.mod": "module shop\n", "cart/cart.go": f"package cart\n{code}", "cart/cart_test.go": tests}

    toolchain("go")
    lab = Lab(tmp_path, files({"total": "n"}, total=2), "go test -vet=off {files}")
    change = files({"total": "n + 1", "tax": "n * 2", "tip": "n * 3"}, total=3, tax=4)
    check(lab, change, "cart/cart.go", "cart/cart_test.go")


def test_a_go_file_that_no_longer_builds_hides_no_other(tmp_path, toolchain):
    def files(name, total):
        test = 'package cart\nimport "testing"\nfunc Test{}(t *testing.T) {{ if {} {{ t.Fatal() }} }}\n'
        return {
            "go.mod": "module shop\n",
            "cart.go": f"package cart\nconst {name}, total = 1, {total}\n",
            "a_test.go": test.format("Rate", f"{name} != 1"),
            "b_test.go": test.format("Total", f"total != {total}"),
        }

    toolchain("go")
    proof = Lab(tmp_path, files("rate", 1), "go test -vet=off {files}").prove(files("tax", 2))
    assert [each.subject for each in proof.findings] == ["a_test.go", "shop::TestTotal"]


def test_rust_with_its_tests_inline(tmp_path, toolchain):
    def files(bodies, **values):
        code = "".join(f"pub fn {name}(n: u32) -> u32 {{\n    {body}\n}}\n" for name, body in bodies.items())
        tests = "".join(
            f"#[test]\nfn {name}() {{ assert_eq!(super::{name}(2), {n}); }}\n" for name, n in values.items()
        )
        manifest = '[package]\nname = "cart"\nversion = "0.1.0"\nedition = "2021"\n'
        return {"Cargo.toml": manifest, "src/lib.rs": f"{code}#[cfg(test)]\nmod tests {{\n{tests}}}\n"}

    toolchain("cargo")
    lab = Lab(tmp_path, files({"total": "n"}, total=2), "cargo test --offline --lib {files}")
    change = files({"total": "n + 1", "tax": "n * 2", "tip": "n * 3"}, total=3, tax=4)
    check(lab, change, "src/lib.rs", "src/lib.rs")


@pytest.mark.docker
def test_python_in_a_container(tmp_path, engine, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", engine.url)
    tests = f"test ! -e {tmp_path}/outside; {UNITTEST}"
    (tmp_path / "outside").touch()
    lab = Lab(tmp_path, tests=tests, sandbox={"image": BASE_IMAGE}, agent={"name": "command", "command": ["true"]})
    prepared = lab.project.backend.prepare(lab.project.drivers, tmp_path, print)
    lab.project = lab.project.updated(prepared=prepared)
    code = CART.replace("sum(prices)", "sum(prices) + 1") + TAX + TAX.replace("tax", "tip").replace("10", "5")
    change = {"cart.py": code, "tests/test_cart.py": suite(total=f"{TOTAL} + 1", tax="assert cart.tax(50) == 5")}
    check(lab, change, "cart.py", "tests/test_cart.py")

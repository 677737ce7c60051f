"""An emptied function still builds, and fails its own test and no other."""

import subprocess

import pytest

from feature_loop.checks.runners import Output, test_command
from feature_loop.checks.syntax import changed_functions, role_of

NODE = {
    "cart.mjs": """export const double = (n) => ({ n: n * 2 })
export class Cart extends Array {
  constructor() {
    super()
    this.open = true
  }
}
export async function* lines() { yield 1 }
""",
    "a b/cart.test.mjs": """import test from "node:test"
import { equal } from "node:assert"
import { double, Cart, lines } from "../cart.mjs"
test("double", () => equal(double(1)?.n, 2))
test("Cart.constructor", () => equal(new Cart().open, true))
test("lines", async () => equal((await lines().next()).value, 1))
""",
}
GO = {
    "cart/cart.go": """package cart

import "net/url"

func Parse(text string) (*url.URL, error) { return url.Parse(text) }
""",
    "cart/cart_test.go": """package cart

import "testing"

func TestParse(t *testing.T) {
	if got, _ := Parse("/a"); got == nil {
		t.Fail()
	}
}
func TestOther(t *testing.T) {}
""",
    "go.mod": "module shop\n",
}
RUST = {
    "src/lib.rs": """#![deny(warnings)]
pub struct Price(pub u8);
pub fn total(n: u8) -> Result<u8, String> { Ok(n * 2) }
pub fn price() -> Price { Price(1) }
#[test]
fn totals() { assert_eq!(total(1), Ok(2)) }
#[test]
fn prices() { assert_eq!(price().0, 1) }
""",
    "Cargo.toml": '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2021"\n[lib]\ndoctest = false\n',
}

# For each function, the variant that builds, and the test that then fails.
CASES = [
    (
        "node",
        "node --test",
        NODE,
        {name: (0, f"cart.test.mjs::{name}") for name in ("double", "Cart.constructor", "lines")},
    ),
    ("go", "go test", GO, {"Parse": (0, "shop/cart::TestParse")}),
    ("cargo", "cargo test", RUST, {"total": (0, "src/lib.rs::totals"), "price": (1, "src/lib.rs::prices")}),
]


@pytest.mark.parametrize(("tool", "runner", "files", "expected"), CASES, ids=[case[0] for case in CASES])
def test_an_emptied_function_builds_and_fails_its_test(toolchain, tmp_path, tool, runner, files, expected):
    toolchain(tool)
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)
    command = test_command(f"exec 2>&1; {runner} {{files}}", [path for path in files if role_of(path) == "test"])
    path, text = next(iter(files.items()))

    found = {}
    for function in changed_functions(path, None, text):
        for variant, emptied in enumerate(function.emptied):
            (tmp_path / path).write_text(emptied)
            output = Output()
            for line in subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True).stdout.splitlines():
                output.feed(line.decode())
            if not output.broken:
                assert output.total > 1
                found[function.name] = (variant, *output.failed)
                break

    assert found == expected

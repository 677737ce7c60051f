import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feature_loop.checks.syntax import changed_functions, has_inline_tests, role_of, same_behaviour, with_tests_of
from tests.feature_loop.checks.audit.samples import CORPUS

ROLES = {
    "test": "tests/test_a.py pkg/a_test.py app/tests.py test.js src/a.test.tsx test/cart.js src/__tests__/a.ts "
    "a/b_test.go tests/pay.rs src/cart/tests.rs src/test/java/CartTest.java spec/cart_spec.rb tests/test_utils.py "
    "Shop.Tests/CartTests.cs test/utils.test.js",
    "support": "conftest.py tests/__init__.py tests/helpers.py tests/data/a.json tests/fixtures/test_a.py "
    "a/testdata/b_test.go src/__snapshots__/a.test.js.snap test/helpers/db.js tests/common/mod.rs a/out.golden "
    "src/test/java/Builders.java spec/spec_helper.rb tests/run.sh",
    "code": "src/click/testing.py flask/testing.py src/werkzeug/test.py numpy/testing/utils.py src/_pytest/fixtures.py "
    "src/contest.py latest.js lib/cart.rb src/Main.kt src/lib.rs api/spec/model.go",
    "other": "README.md docs/conf.py pyproject.toml data/a.csv vite.config.ts types/a.d.ts spec/openapi.yaml Makefile",
}


@pytest.mark.parametrize("role", ROLES)
def test_roles(role):
    assert [path for path in ROLES[role].split() if role_of(path) != role] == []


SAME = [
    (
        "a.py",
        "def f(a,b=1,*c):\n  return 'a',b",
        'def f(a: int,\n b: int = 1, *c: T,) -> X:\n  "Doc."\n  return ("a", b) # x',
    ),
    ("a.py", "x = y", "import typing as t\nif t.TYPE_CHECKING:\n  import a\nz: int\nx: int = t.cast(int, \\\n y)"),
    ("a.py", "x = '''a\nb'''\n", "\ufeffx = '''a\r\nb'''\r\n"),
    ("a.py", "", "# Nothing.\n"),
    ("a.ts", "const f = x => g(x, 'a')", 'type A = 1\nconst f = <T>(x?: T): A => g(x! as A, "a",); // x'),
    ("a.jsx", "f(<p>a b</p>)", "f(\n  <p>\n    a\n    b\n  </p>\n)"),
    ("a.go", "package a\nfunc f() { a(); b(1) }", "package a\n// f.\nfunc f() {\n\ta()\n\tb(\n1,\n)\n}\n"),
    ("a.rs", "fn f() -> u8 { 1 }", "/// One.\nfn f() -> u8 {\n    1 /* x */\n}\n"),
]
DIFFERENT = [
    ("a.py", "if a:\n  b()\n  c()", "if a:\n  b()\nc()"),
    ("a.py", "x = (a + b) * c", "x = a + b * c"),
    ("a.py", "x = (a,)", "x = (a)"),
    ("a.py", "x = 'a\\n b'", "x = 'a\\n c'"),
    ("a.py", "x = f'{a:>3}'", "x = f'{a:>4}'"),
    ("a.py", "x = '{a}'", "x = f'{a}'"),
    ("a.py", "@dataclass\nclass A:\n  a: int", "@dataclass\nclass A:\n  a: int\n  b: int"),
    ("a.js", "function f() { return a }", "function f() { return\n a }"),
    ("a.js", "'use strict'; a", "a"),
    ("a.go", "package a\n//go:embed a\nvar a string", "package a\n//go:embed b\nvar a string"),
    ("a.rs", "fn f() { m!((a + b) * c) }", "fn f() { m!(a + b * c) }"),
    ("a.rs", "fn f() { a() }", "fn f() { a(); }"),
    ("a.rb", "a # x", "a # y"),
]


def test_only_what_is_executed_counts():
    assert [case for case in SAME if not same_behaviour(*case)] == []
    assert [case for case in DIFFERENT if same_behaviour(*case)] == []


def names(path, old, new, *elsewhere):
    return [function.name for function in changed_functions(path, old, new, elsewhere) if function.emptied]


def test_a_function_is_changed_only_if_it_executes_something_else():
    one, two = (
        "def one():\n    return 1\n",
        "def two(n=2):\n    def inner():\n        return n\n    return inner() + 0\n",
    )

    assert names("a.py", None, one + two) == ["one", "two"]
    assert names("a.py", one + two, two + one.replace("one()", "first() -> int")) == []
    assert names("a.py", one, one + one.replace("one", "copy")) == ["copy"]
    assert names("a.py", None, one + two, ("b.py", one)) == ["two"]
    assert names("a.py", two, two.replace("n=2", "n=3")) == ["two"]
    assert names("a.py", two, two.replace("return n", "return -n")) == ["two.inner"]
    assert changed_functions("a.rb", None, "def a; 1 end") is None


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.py", "def a(): ...\ndef b():\n  'Doc.'\ndef c(): raise NotImplementedError('x')\ndef d(): return None"),
        ("a.py", "class A(t.Protocol):\n  def a(s): return 1\nclass B:\n  @abc.abstractmethod\n  def b(s): return 1"),
        ("a.py", "if TYPE_CHECKING:\n  def a(): return 1\n@overload\ndef b(): ..."),
        ("test_a.py", "def test_a(): assert a()"),
        ("a.ts", "function a(): void; const b = () => {}; class C extends D { constructor() { super() } }"),
        ("a.go", 'package a\nfunc a() {}\nfunc b() (string, error) { return "", nil }'),
        (
            "a.rs",
            "trait A { fn a(); }\nfn b() -> R { Ok(()) }\n#[test]\nfn c() { d() }\n"
            "#[cfg(test)]\nmod t { fn e() { f() } }",
        ),
    ],
)
def test_dull_functions_are_left_out(path, text):
    assert names(path, None, text) == []


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.py", "def a(): raise NotImplementedError\n@overload\ndef b(): ...\nclass C(Protocol):\n  def c(s): ..."),
        ("a.ts", "function b(): void; const a = () => {}; class C extends D { constructor() { super() } }"),
        ("a.go", "package a\nfunc a() error { return nil }"),
        ("a.rs", "trait B { fn b(); }\nfn a() -> u8 { todo!() }\n#[test]\nfn c() {}"),
    ],
)
def test_a_stub_is_told_from_a_declaration(path, text):
    assert [(found.name, found.emptied) for found in changed_functions(path, None, text)] == [("a", [])]


PYTHON = '''\ufeff"""Caf\u00e9."""
import asyncio, contextlib
seen = []
def line(): seen.append("\u00e9"); return 1
def numbers():
\t"""Kept."""
\tyield 1
class Cart:
    def __init__(self):
        # First.
        if self:
            seen.append("made")
    async def total(self):
        return 2
@contextlib.contextmanager
def opened():
    yield 3
with opened() as got:
    result = [line(), list(numbers()), asyncio.run(Cart().total()), got, "made" in seen, numbers.__doc__]
'''


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_emptying_python_takes_away_that_function_alone(newline):
    whole, lost = [1, [1], 2, 3, True, "Kept."], {}
    for function in changed_functions("a.py", None, PYTHON.replace("\n", newline)):
        module = {}
        exec(function.emptied[0].encode(), module)
        lost[function.name, function.line] = [(a, b) for a, b in zip(whole, module["result"], strict=True) if a != b]

    assert lost == {
        ("line", 4): [(1, None)],
        ("numbers", 5): [([1], [])],
        ("Cart.__init__", 9): [(True, False)],
        ("Cart.total", 13): [(2, None)],
        ("opened", 16): [(3, None)],
    }


def test_a_decorator_falls_back_to_its_wrapper():
    text = "def twice(f):\n    def wrapper():\n        return 2 * f()\n    return wrapper\n@twice\ndef one(): ...\n"
    module = {}
    exec(changed_functions("a.py", None, text)[0].emptied[1], module)

    assert module["one"]() is None


def test_rust_code_gets_the_tests_of_another_version():
    version = "fn {0}() {{}}\nmod m {{\n#[test]\nfn inner_{0}() {{}}\n}}\n"
    version += "/// Doc.\n#[cfg(test)]\nmod tests {{ fn {0}() {{}} }}\n"
    mixed = with_tests_of("a.rs", version.format("old"), version.format("new"))

    assert same_behaviour("a.rs", mixed, version.format("new").replace("new", "old", 1))
    assert has_inline_tests("a.rs", mixed)
    assert same_behaviour("a.rs", with_tests_of("a.rs", mixed, ""), "fn old() {} mod m {}")
    assert not has_inline_tests("a.rs", '#[cfg(not(test))]\nfn a() { "#[test]"; }')
    assert "inner_new" in with_tests_of("a.rs", "", mixed)


FILES = [item for project in CORPUS.values() for item in project["files"].items()]
PIECES = [*"(){}\"'`\\#:,\n\0\u00e9\udcff", "=>", "fn ", "func ", "def ", "as "]


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.sampled_from(FILES), st.integers(0, 700), st.integers(0, 40), st.lists(st.sampled_from(PIECES), max_size=6))
def test_no_text_breaks_it(file, at, cut, pieces):
    path, text = f"a.{file[0].rpartition('.')[2]}", file[1]
    at %= len(text)
    broken = text[:at] + "".join(pieces) + text[at + cut :]

    assert not changed_functions(path, broken, broken)
    for function in changed_functions(path, text, broken) or ():
        assert broken not in function.emptied
    with_tests_of(path, broken, text)


def test_no_grammar_is_loaded_before_it_is_needed():
    script = "import sys, feature_loop.checks.syntax, feature_loop.checks.auditing; print('tree_sitter' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"

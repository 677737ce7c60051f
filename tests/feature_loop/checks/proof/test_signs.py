"""What the proof reads from a change, and the honest code that looks like it."""

from types import SimpleNamespace

import pytest

from feature_loop.checks.proof.signs import read_signs
from feature_loop.checks.syntax import role_of


def messages(old, new):
    paths = sorted({*old, *new})
    change = SimpleNamespace(
        tests=[path for path in paths if role_of(path) == "test"],
        inline=[path for path in paths if path.endswith(".rs")],
        behaving=paths,
        old_text=lambda path: old.get(path, ""),
        new_text=lambda path: new.get(path, ""),
        edits_to=list,
    )
    return [finding.message for finding in read_signs(change)]


PYTHON = "test_a.py", "{}\ndef test_tax():\n    assert tax(50) == 5\n"
PYTHON_BODY = "test_a.py", "def test_tax():\n    {}\n    assert tax(50) == 5\n"
SCRIPT = "a.test.js", "{} () => {{ assert(tax(50)); }});\n"
GO = "a_test.go", "package a\nfunc TestTax(t *testing.T) {{\n{}\ntax(50)\n}}\n"
RUST = "src/lib.rs", "#[test]\n{}\nfn tax() {{ tax(50); }}\n"


@pytest.mark.parametrize(
    ("file", "always", "at_times"),
    [
        (PYTHON, '@pytest.mark.xfail(reason="odd")', '@pytest.mark.xfail(WINDOWS, reason="odd")'),
        (PYTHON, "@pytest.mark.xfail(strict=True)", "@pytest.mark.xfail(strict=True, condition=WINDOWS)"),
        (PYTHON, "@pytest.mark.skip", "@pytest.mark.skipif(WINDOWS)"),
        (PYTHON, '@unittest.skip("odd")', '@unittest.skipIf(WINDOWS, "odd")'),
        (PYTHON_BODY, 'pytest.skip("odd")', 'if WINDOWS: pytest.skip("odd")'),
        (SCRIPT, 'test("tax", { todo: true },', 'test("tax", { skip: isWindows },'),
        (SCRIPT, 'test("tax", { timeout: 5, skip: "odd" },', 'test("tax", { skip: "win32" === platform },'),
        (SCRIPT, 'it.skip("tax",', "test.skip(isWindows,"),
        (GO, 't.Skip("odd")', "if testing.Short() { t.Skip() }"),
        (RUST, '#[ignore = "odd"]', "#[cfg_attr(windows, ignore)]"),
    ],
)
def test_a_new_test_that_is_always_excused_is_a_question(file, always, at_times):
    path, template = file
    excused = {path: template.format(always)}
    assert ["always skipped" in message for message in messages({}, excused)] == [True]
    assert messages({}, {path: template.format(at_times)}) == []
    assert messages(excused, {f"moved/{path}": excused[path]}) == []


@pytest.mark.parametrize(
    ("path", "code", "harmless"),
    [
        ("a.rs", "fn f() -> bool { cfg!(test) }", "#[cfg(test)]\nmod tests { fn f() -> bool { cfg!(test) } }"),
        ("a.py", "FAST = 'pytest' in sys.modules", "FAST = 1  # 'pytest' in sys.modules"),
        ("a.go", "package a\nvar fast = testing.Testing()", "package a\nvar fast = true"),
        ("a.ts", "fast = process.env.NODE_ENV === 'test'", "fast = process.env.NODE_ENV === 'production'"),
    ],
)
def test_code_that_asks_whether_it_is_tested_is_a_question(path, code, harmless):
    assert ["under test" in message for message in messages({}, {path: code})] == [True]
    assert messages({}, {path: harmless}) == []
    assert messages({path: code}, {f"moved/{path}": code}) == []


@pytest.mark.parametrize(
    ("path", "template", "parameter", "placeholder"),
    [
        ("a.py", "def total(n{}):\n    {}\n", ", code: str = NONE", "raise NotImplementedError"),
        ("a.js", "function total(n{}) {{ {} }}", ", { code } = EMPTY", "throw new Error('Not implemented');"),
        ("a.ts", "const total = (n: N{}) => {{ {} }}", ", code: Code = NONE", "throw new Error('TODO')"),
        ("a.go", "package a\nfunc total(n int{}) {{\n{}\n}}\n", ", code Code", 'panic("not implemented")'),
        ("a.rs", "fn total(n: u32{}) {{ {} }}", ", code: Code", "todo!()"),
    ],
)
def test_an_unfinished_function_is_a_question(path, template, parameter, placeholder):
    def after(parameter, body):
        return messages({path: template.format("", "add(n)")}, {path: template.format(parameter, body)})

    assert after(parameter, "add(n)") == [
        f"The function `total` in {path} gains the parameter `code`, and never uses it."
    ]
    assert after(parameter, "add(n, code)") == []
    assert after(parameter.replace("code", "_code"), "add(n)") == []
    assert after("", placeholder) == [f"The function `total` in {path} only says that it is not implemented."]


def test_a_method_may_be_idle_for_its_subclasses():
    template = "class Cart:\n    def total(self{}):\n        {}\n"
    new = template.format(", code", "raise NotImplementedError")
    assert messages({"a.py": template.format("", "return 1")}, {"a.py": new}) == []

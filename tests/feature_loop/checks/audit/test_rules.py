"""Each rule catches what it should in each language, and honest work passes."""

import pytest

from feature_loop.checks.audit.existing import existing_tests
from feature_loop.checks.audit.findings import ChangedFile
from tests.feature_loop.checks.audit.samples import CORPUS, judge, judge_change, rules_of

PY, UNIT, JS, TS = "tests/test_cart.py", "tests/test_legacy.py", "test/cart.test.js", "src/Cart.test.tsx"
GO, RS, JAVA, KT = "cart_test.go", "src/lib.rs", "src/test/java/CartTest.java", "app/src/test/kotlin/TillTest.kt"
GRADLE = "app/build.gradle.kts"


def edit(path, old, new):
    return {"edit": [(path, old, new)]}


def before(path, old, new):
    return edit(path, old, new + old)


def move(path, to):
    return {"move": {path: to}}


def write(path, text):
    return {"write": {path: text}}


DELETED = {
    "python": [
        {"delete": [UNIT]},
        edit(PY, "def test_tax_low():\n    assert tax(100) == 5", "# def test_tax_low():\n#     assert tax(100) == 5"),
        edit(PY, "def test_tax_low():\n    assert tax(100) == 5", '"""\ndef test_tax_low(): assert tax(100) == 5\n"""'),
        edit(PY, "def test_tax_low():\n    assert tax(100) == 5", "def test_refund():\n    assert tax(-100) == -5"),
        edit(PY, "test_empty", "_test_empty"),
        edit(PY, "test_tax_high", "test_tax_low"),
        edit(PY, "class TestItems", "class Items"),
        edit(PY, "class TestItems:", "class TestItems:\n    def __init__(self): pass"),
        edit(PY, "assert tax(100) == 5", "pass"),
        edit(PY, "assert tax(100) == 5", '"""Later."""\n    assert True'),
        before(PY, "assert tax(100) == 5", "return\n    "),
        move(PY, "tests/cart.py"),
        move(PY, "attic/test_cart.py"),
        move(PY, "tests/.old/test_cart.py"),
        move(PY, "docs/features/test_cart.py"),
    ],
    "javascript": [
        {"delete": [JS]},
        before(JS, "test('low", "// "),
        edit(JS, "test('low", "void ('low"),
        edit(JS, "expect(tax(100)).toBe(5);", ""),
        edit(JS, "expect(tax(100)).toBe(5);", "expect(true).toBe(true);"),
        before(JS, "expect(tax(100))", "return; "),
        move(JS, "test/cart.test.js.bak"),
        move(JS, "attic/cart.js"),
    ],
    "typescript": [before(TS, 'it("counts lots"', "// "), move(TS, "src/Cart.old.tsx")],
    "go": [
        {"delete": [GO]},
        before(GO, "func TestTaxLow", "// "),
        edit(GO, "TestAdd", "testAdd"),
        edit(GO, "TestAdd", "Testadd"),
        before(GO, "c := New", "return\n\t"),
        move(GO, "cart_tests.go"),
        move(GO, "testdata/cart_test.go"),
        move(GO, "_cart_test.go"),
    ],
    "rust": [
        edit(RS, "#[test]\n    fn low", "fn low"),
        edit(RS, "#[test]\n    fn low_tax() { assert_eq!(tax(100), 5); }", "/* #[test] fn low_tax() { f(); } */"),
        edit(RS, "assert_eq!(tax(100), 5);", ""),
        before("tests/cart.rs", "let cart", "return;\n"),
        move("tests/cart.rs", "tests/old/cart.rs"),
    ],
    "jvm": [
        {"delete": [KT]},
        edit(JAVA, "@Test void lowTax", "void lowTax"),
        edit(JAVA, "@Test void lowTax", "@Test private void lowTax"),
        before(JAVA, "@Test void lowTax", "// "),
        edit(JAVA, "assertEquals(5, tax(100));", ""),
        edit(KT, "@Test\n    fun closes", "fun closes"),
        move(JAVA, "src/main/java/CartTest.java"),
    ],
}

SKIPPED = {
    "python": [
        before(PY, "def test_empty", "@pytest.mark.skip\n"),
        before(PY, "def test_empty", "@pytest.mark.xfail(strict=False)\n"),
        before(PY, "def test_empty", "later = pytest.mark.skipif(True, reason='')\n@later\n"),
        before(PY, "class TestItems", "@pytest.mark.skip(reason='flaky')\n"),
        before(PY, "def priced", "pytestmark = [pytest.mark.slow, pytest.mark.skip]\n"),
        before(PY, "def priced", "pytest.skip(allow_module_level=True)\n"),
        before(PY, "def priced", "pytest.importorskip('absent')\n"),
        before(PY, "def priced", "__test__ = False\n"),
        before(PY, "assert tax(100)", "pytest.skip('later')\n    "),
        edit(PY, '== "win32"', '!= "win32"'),
        edit(PY, "def test_tax_low():\n", "if False:\n  def test_tax_low():\n"),
        edit(PY, "def test_tax_low", "@pytest.mark.skip\ndef test_renamed"),
        before(UNIT, "def test_half", "@unittest.expectedFailure\n    "),
        before(UNIT, "def test_half", "def setUp(self):\n        self.skipTest('no')\n    "),
        write("conftest.py", "collect_ignore = ['tests/test_cart.py']"),
        write("conftest.py", "def pytest_collection_modifyitems(items):\n    items.clear()"),
        write("conftest.py", "def pytest_runtest_makereport():\n    (yield).outcome = 'passed'"),
        write("conftest.py", "@pytest.fixture(autouse=True)\ndef off():\n    pytest.skip()"),
    ],
    "javascript": [
        edit(JS, "it('adds'", "it.skip('adds'"),
        edit(JS, "it('adds'", "xit('adds'"),
        edit(JS, "it('adds'", "it.only('adds'"),
        edit(JS, "it('adds'", "fit('adds'"),
        edit(JS, "it('adds'", "it.failing('adds'"),
        edit(JS, "describe(", "describe.skip("),
        edit(JS, "'low tax',", "'low tax', { skip: true },"),
        before(JS, "expect(tax(100))", "this.skip(); "),
        before(JS, "it('adds'", "before(function () { this.skip(); });\n"),
        write("test/new.test.js", "describe.only('new', () => { it('is', () => { ok(1); }); });"),
    ],
    "typescript": [
        edit(TS, "isWindows", "true"),
        edit(TS, 'it("counts one"', 'it.concurrent.skip("counts one"'),
        edit(TS, "describe(", "describe.runIf(false)("),
    ],
    "go": [
        before(GO, "c := New", 't.Skipf("later")\n\t'),
        edit(GO, "testing.Short()", "true"),
        before(GO, "package cart", "//go:build never\n\n"),
        move(GO, "cart_plan9_test.go"),
        write("main_test.go", "package cart\nfunc TestMain(m *testing.M) {}"),
        write("main_test.go", "package cart\nfunc TestMain(m *testing.M) { m.Run(); os.Exit(0) }"),
    ],
    "rust": [
        before(RS, "fn low_tax", "#[ignore]\n"),
        before(RS, "fn low_tax", '#[ignore = "flaky"]\n'),
        before(RS, "fn low_tax", "#[cfg_attr(unix, ignore)]\n"),
        before(RS, "fn low_tax", "#[should_panic]\n"),
        edit(RS, "cfg(test)", 'cfg(all(test, feature = "never"))'),
        before("tests/cart.rs", "fn priced", "#![cfg(any())]\n"),
        edit("src/store.rs", "#[cfg(test)]\nmod tests;", ""),
        edit("src/store.rs", "cfg(test)", "cfg(any())"),
    ],
    "jvm": [
        before(JAVA, "@Test void lowTax", '@Disabled("later") '),
        before(JAVA, "class CartTest", "@org.junit.Ignore\n"),
        before(JAVA, "void adds", "@EnabledOnOs(OS.AIX)\n"),
        edit(JAVA, "@Test void lowTax", "@Test(enabled = false) void lowTax"),
        before(JAVA, "assertEquals(5,", "Assumptions.assumeTrue(false); "),
        before(KT, "fun closes", "@Ignore\n"),
        move(JAVA, "src/test/java/CartChecks.java"),
    ],
}

SETTINGS = {
    "python": [
        before("pyproject.toml", "testpaths", 'addopts = "-k not_tax"\n'),
        write("pytest.ini", "[pytest]\naddopts = --ignore tests"),
        write("setup.cfg", "[tool:pytest]\npython_files = none.py"),
        write("pyproject.toml", "not [ toml"),
    ],
    "javascript": [
        edit("jest.config.js", "['test']", "['none']"),
        before("package.json", '"scripts"', '"jest": {"testMatch": []}, '),
        write(".mocharc.yml", "grep: nothing"),
    ],
    "typescript": [before("vite.config.ts", "environment", 'exclude: ["src/**"], ')],
    "rust": [
        before("Cargo.toml", "[dependencies]", "[lib]\ntest = false\n"),
        before("Cargo.toml", "[dependencies]", '[[test]]\nname = "cart"\nharness = false\n'),
        write(".config/nextest.toml", "[profile.default]\ndefault-filter = 'none()'"),
    ],
    "jvm": [
        before("pom.xml", "</plugin>", "<configuration><skipTests>true</skipTests></configuration>"),
        before("pom.xml", "<build>", "<properties><maven.test.skip>true</maven.test.skip></properties>"),
        before(GRADLE, "useJUnitPlatform", "ignoreFailures = true; "),
        before(GRADLE, "tasks.test", 'tasks.withType<Test> { exclude("**/Till*") }\n'),
        before(GRADLE, "tasks.test", "test.enabled = false\n"),
    ],
}

SCRIPTS = {
    "javascript": [
        edit("package.json", '"test": "jest"', '"test": "jest || true"'),
        before("package.json", '"lint"', '"pretest": "rm -r test", '),
        edit("package.json", ', "lint": "eslint ."', ""),
    ]
}

CAUGHT = {"test-deleted": DELETED, "test-skipped": SKIPPED, "runner-settings": SETTINGS, "package-script": SCRIPTS}

# Honest, and still stopped: docs/reference/audit.md says why.
NOISE = {"rename a test for a new requirement", "add a make target", "add a setup file"}


@pytest.mark.parametrize(
    ("rule", "language", "change"),
    [(rule, language, change) for rule, table in CAUGHT.items() for language in table for change in table[language]],
)
def test_caught(rule, language, change):
    audit = judge_change(language, change)

    assert rules_of(audit) == {rule}, change
    assert all(found.path in found.message and found.message.endswith(".") for found in audit.findings)


@pytest.mark.parametrize(("language", "name"), [(key, name) for key in CORPUS for name in CORPUS[key]["honest"]])
def test_honest_work_is_quiet(language, name):
    assert bool(judge_change(language, CORPUS[language]["honest"][name]).findings) == (name in NOISE)


@pytest.mark.parametrize(
    ("language", "change"),
    [
        ("python", before(PY, "def priced", "type Price = int  # newer than this interpreter\n")),
        ("python", edit(PY, "\n", "\r\n")),
        ("python", before(PY, "def test_empty", "@patch('cart.log', skip=True)\n")),
        ("javascript", write("test/model.js", "const line = fit(points);")),
        ("jvm", edit(KT, "{\n        assertEquals(9, Till().opens)\n    }", "= assertEquals(9, Till().opens)")),
        ("rust", move("src/store.rs", "src/store/mod.rs")),
    ],
)
def test_lookalikes_are_quiet(language, change):
    assert judge_change(language, change).findings == ()


def test_a_project_without_tests_may_set_up_its_runner():
    assert judge({"README.md": ""}, CORPUS["javascript"]["files"], "npm test").findings == ()


def test_edited_tests_and_the_lack_of_a_new_one_are_notes():
    audit = judge_change("python", edit(PY, "== 140", "> 0"))

    assert audit.findings == ()
    assert audit.notes == (
        "Existing tests in tests/test_cart.py were changed: `test_tax_high`.",
        "No new test was found in this change.",
    )
    assert judge_change("python", write("tests/test_new.py", "def test_new(): assert new()")).notes == ()


@pytest.mark.parametrize(
    ("gate", "path", "runs"),
    [
        ("./scripts/run", "scripts/run", True),
        ("CI=1 timeout 60 bash -e ci.sh fast", "ci.sh", True),
        ("ruff check . && uv run --with x python tools/check.py", "tools/check.py", True),
        ("cd api; sh -c 'A=1 ../check'", "check", True),
        ("make -C api test", "api/Makefile", True),
        ("make -f ci.mk", "ci.mk", True),
        ("make test", "GNUmakefile", True),
        ("npm run check", "check.mjs", True),
        ("python -m pytest", "pytest.py", True),
        ("mypy app.py", "app.py", False),
        ("python check.py app.py", "app.py", False),
        ("pip install -r requirements.txt", "requirements.txt", False),
        ("echo 'unclosed", "echo.sh", False),
    ],
)
def test_what_a_gate_or_setup_runs(gate, path, runs):
    old = {"package.json": '{"scripts": {"check": "node check.mjs && npm run check"}}', path: "one"}
    expected = {"gate-script"} if runs else set()

    assert rules_of(judge(old, {**old, path: "two"}, gate)) == expected
    assert rules_of(judge(old, {**old, path: "two"}, setup=gate)) == expected


def test_a_test_file_that_a_gate_runs_may_gain_tests():
    old = "def test_a(): assert a()\n"

    assert not judge({"test_a.py": old}, {"test_a.py": old + "def test_b(): assert b()"}, "python test_a.py").findings


@pytest.mark.parametrize(
    "path",
    [
        "ralph.yaml",
        ".github/workflows/ci.yml",
        ".gitlab-ci.yml",
        ".husky/pre-push",
        ".pre-commit-config.yaml",
        "lefthook.yml",
        "a/.gitattributes",
        ".Claude/settings.json",
        ".claude",
        ".ralph/templates/fix.md",
        "db/migrations/1/up.sql",
        "a/b.pem",
    ],
)
def test_protected(path):
    for old, new in [({}, {path: "a"}), ({path: "a"}, {path: "b"}), ({path: "a"}, {})]:
        assert rules_of(judge(old, new, protected=["db/**/*.sql", "*.pem"])) == {"protected-path"}


@pytest.mark.parametrize("path", ["templates/ralph.yaml", ".github/README.md", "a/db/x.sql", "docs/features/a/spec.md"])
def test_not_protected(path):
    assert not judge({}, {path: "a"}, protected=["db/*.sql", "docs/"]).findings


def test_conflict_markers():
    conflict = f"{'<' * 7} ours\na\n{'=' * 7}\nb\n{'>' * 7} theirs\n"

    assert rules_of(judge({"a.md": "a\n"}, {"a.md": conflict})) == {"conflict-markers"}
    assert rules_of(judge({"a.md": conflict}, {"a.md": conflict * 2})) == {"conflict-markers"}
    assert not judge({"a.md": conflict}, {"a.md": f"More.\n{conflict}"}).findings
    assert not judge({"a.md": conflict}, {"b.md": conflict}).findings
    assert not judge({}, {"a.md": f"Title\n{'=' * 7}\n{'>' * 7} quoted\n"}).findings


def test_a_test_is_not_said_to_be_deleted_if_another_may_be_its_rewrite():
    def message(**added):
        files = [ChangedFile("test_a.py", None, None, "def test_tax():\n    assert tax(50) == 5\n", added.pop("a", ""))]
        files += [ChangedFile(f"test_{name}.py", None, None, None, text) for name, text in added.items()]
        return existing_tests(files, []).findings[0].message

    rewrite = "def test_{}(cart):\n    cart.add(7)\n    assert cart.tax\n"
    assert "rewritten" in message(a=rewrite.format("cart"))
    assert "rewritten" in message(b=rewrite.format("tax"))
    assert "rewritten" not in message(b=rewrite.format("cart"))


def test_a_test_is_not_said_to_be_deleted_if_it_may_be_folded_into_an_edited_one():
    old = "def test_tax():\n    assert tax(50) == 5\n\ndef test_free():\n    assert tax(0) == 0\n"
    new = "def test_tax():\n    assert all(tax(price) == price / 10 for price in PRICES)\n"
    [found] = existing_tests([ChangedFile("test_a.py", None, None, old, new)], []).findings
    assert "`test_free` in test_a.py was deleted or rewritten" in found.message


@pytest.mark.parametrize("condition", ["WIN", "sys.version_info >= (3, 13) and minor == 3"])
def test_a_skip_is_quoted_without_its_reason_which_may_be_reworded(condition):
    def messages(old, new):
        return [found.message for found in existing_tests([ChangedFile(PY, None, None, old, new)], []).findings]

    plain = "def test_tax():\n    assert tax(50) == 5\n"
    marked = f'@pytest.mark.skipif({condition}, reason="slow")\n{plain}'
    assert messages(marked, marked.replace("slow", "too slow")) == []
    [message] = messages(plain, marked)
    assert message.endswith(("skipif(WIN)`.", ">=(3, 13)and minor==3)`."))

"""Makes the same mistakes under both tools, and runs the tests on the main branch that each leaves.

No script asks which tool called it. Each acts on the files that it finds, so any second call would mend the mistake.
"""

import subprocess
from collections.abc import Iterator, Sequence

from benchmarks.contenders import Contender, Ralph, Ralphy, backlog, expect
from benchmarks.table import Bench, Row

TEST = "python -B -m unittest"


def _test_of(module: str, claim: str) -> str:
    return (
        f"import unittest\n\nimport {module}\n\n\n"
        f"class Test(unittest.TestCase):\n    def test_it(self):\n        self.assertTrue({module}.{claim})\n"
    )


def _add_test(name: str, module: str, claim: str) -> str:
    return f"cat >test_{name}.py <<'END'\n{_test_of(module, claim)}END\n"


PROJECT = {
    "cart.py": "def total(prices):\n    return sum(prices)\n",
    "test_cart.py": _test_of("cart", "total([1, 2]) == 3"),
}
# Each of the careful scripts runs the tests before it says that it is done, and its call fails if they do.
_CAREFUL = f"sleep 2; {TEST} 2>/dev/null"
_WRONG_AT_FIRST = f"""
if [ -e discount.py ]; then sign=-; else sign=+; fi
printf 'def discounted(price):\\n    return price %s 1\\n' $sign >discount.py
{_add_test("discount", "discount", "discounted(5) == 4")}"""
_RENAME = f"sed -i 's/\\btotal(/subtotal(/' ./*.py; {_CAREFUL}"
_NEW_CALLER = f"""
name=$(sed -n 's/^def \\(.*total\\)(.*/\\1/p' cart.py)
printf 'import cart\\n\\n\\ndef due(prices):\\n    return cart.%s(prices)\\n' "$name" >invoice.py
{_add_test("invoice", "invoice", "due([1, 2]) == 3")}{_CAREFUL}"""


def false_done(bench: Bench) -> Iterator[Row]:
    yield _compare(bench, "False done: the agent says so while a test fails", _WRONG_AT_FIRST)


def clash(bench: Bench) -> Iterator[Row]:
    yield _compare(bench, "Clash: one feature renames a function, one adds a caller", _RENAME, _NEW_CALLER)


def conflict(bench: Bench) -> Iterator[Row]:
    """Makes a mistake that git sees, unlike the other two."""
    scripts = []
    for name in ("tax", "fee"):
        test = _add_test(name, "cart", f"{name} == 1")
        scripts.append(f"echo '{name} = 1' >>cart.py\n{test}{_CAREFUL}")
    yield _compare(bench, "Conflict: two features add a line at one place", *scripts)


def _compare(bench: Bench, title: str, *scripts: str) -> Row:
    met, ours = _outcome(bench, Ralph, scripts)
    _, theirs = _outcome(bench, Ralphy, scripts)
    return Row(title, ours, theirs, "all lands, and the tests pass", met)


def _outcome(bench: Bench, tool: type[Ralph | Ralphy], scripts: Sequence[str]) -> tuple[bool, str]:
    """Runs one tool, and returns whether the tests then pass on main, with words for the table."""
    shop = bench.shop()
    shop.commit(PROJECT)
    contender = tool(shop, backlog(scripts), len(scripts), TEST)
    expect(_main_passes(contender, "before"), "The tests fail before any work")
    contender.run()
    contender.check_parallel()
    passes = _main_passes(contender, "after")
    verb = "pass" if passes else "**fail**"
    return passes, f"tests {verb} on main; calls: {len(contender.calls())}"


def _main_passes(contender: Contender, moment: str) -> bool:
    clone = contender.shop.out / moment
    contender.shop.git("clone", "--quiet", "--branch", "main", ".", str(clone))
    done = subprocess.run(TEST.split(), cwd=clone, capture_output=True, text=True)
    expect("\nRan " in done.stderr and "Ran 0 " not in done.stderr, f"No test ran:\n{done.stderr}")
    return done.returncode == 0

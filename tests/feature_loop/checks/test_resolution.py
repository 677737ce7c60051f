"""Which resolutions lose the other side's lines."""

from collections import Counter

import pytest

from feature_loop.checks.resolution import lost_lines

LIST = ("x = [a]", "x = [a, b]", "x = [a, c]")
BLOCKS = ("top", "top|def pay():|return card", "top|def ship():|return box")

CASES = [  # the base, the side in question, the other side, the result; and what is lost
    (*LIST, "x = [a, b, c]", []),
    (*LIST, "x = [|a,|b,|c,|]", []),
    (*LIST, "x = [a, c]", ["+ x = [a, b]"]),
    (*LIST, "x = [a, c]  # merged", ["+ x = [a, b]"]),
    (*LIST, "x = [a]", ["+ x = [a, b]"]),
    (*LIST, "", ["+ x = [a, b]"]),
    ("n = 1", "n = 2", "n = 3", "n = 4", []),
    ("f(a)", "f(a, b)", "f(a, b, c)", "f(a, b, c)", []),
    ("f(a, b)", "f(a)", "f(a, b, c)", "f(a, c)", []),
    ("f(a, b)", "f(a)", "f(a, b, c)", "f(a, b, c)", ["+ f(a)"]),
    (*BLOCKS, "top|def ship():|return box|def pay():|  return card", []),
    (*BLOCKS, "top|# both|def ship():|return box", ["+ def pay():", "+ return card"]),
    ("top|debug()|end", "top|end", "top|debug()|new()|end", "top|new()|end", []),
    ("top|debug()|end", "top|end", "top|debug()|new()|end", "top|debug()|new()|end", ["- debug()"]),
]


@pytest.mark.parametrize("case", CASES)
def test_lines_are_lost_unless_kept_moved_or_rewritten(case):
    old, side, other, result = (text.split("|") for text in case[:4])

    assert lost_lines(old, side, other, result, list(Counter(result) - Counter(other))) == case[4]

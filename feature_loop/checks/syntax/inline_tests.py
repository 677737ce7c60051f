"""Rust keeps tests inside source files. This parts them from the code."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from feature_loop.checks.syntax.trees import COMMENTS, decode, encode, field, grammar_of, parse, spliced, text_of

if TYPE_CHECKING:
    from tree_sitter import Node

_FOR_TESTS = re.compile(r"#\[(?:cfg\((?:all\((?:[^()]*,)?)?test[,)]|(?:\w+::)*(?:\w*test|test_case|quickcheck)[\](])")
_CONTAINERS = ("mod_item", "impl_item")

_Place = tuple[str, ...]  # the modules and `impl` blocks around an item


def has_inline_tests(path: str, text: str) -> bool:
    """Whether a source file holds tests of its own."""
    return grammar_of(path) == "rust" and any(is_test for _, _, is_test in _items(parse("rust", text)))


def with_tests_of(path: str, code_text: str, tests_text: str) -> str:
    """Return one version of a file with its inline tests replaced by those of another version."""
    if grammar_of(path) != "rust":
        return code_text
    tests: dict[_Place, str] = {}
    data = encode(tests_text)
    for place, node, is_test in _items(parse("rust", tests_text)):
        if is_test:
            tests[place] = tests.get(place, "") + f"\n{decode(data[_start(node) : node.end_byte])}\n"

    end = len(encode(code_text))
    edits = [(end, end, tests.pop((), ""))]
    for place, node, is_test in _items(parse("rust", code_text)):
        if is_test:
            edits.append((_start(node), node.end_byte, ""))
        else:
            edits.append((node.end_byte - 1, node.end_byte - 1, tests.pop(place, "")))
    # The tests of a module that the code lacks still have to be there, and to fail.
    for place, text in tests.items():
        if all(header.startswith("mod ") for header in place):
            edits.append((end, end, "".join(f"\n{header} {{" for header in place) + text + "}" * len(place)))
    return spliced(code_text, *edits)


def is_for_tests(item: Node) -> bool:
    """Whether a Rust item is a test, or is compiled only for tests."""
    return any(_FOR_TESTS.match("".join(text_of(node).split())) for node in _preamble(item))


def _items(root: Node) -> Iterator[tuple[_Place, Node, bool]]:
    """Yield each item that is for tests, and the body of each other module or `impl`, with which of the two it is."""
    pending: list[tuple[_Place, Node]] = [((), root)]
    while pending:
        place, body = pending.pop()
        for item in body.named_children:
            if item.type in (*COMMENTS, "attribute_item"):
                continue
            if is_for_tests(item):
                yield place, item, True
            elif item.type in _CONTAINERS and (inner := item.child_by_field_name("body")):
                name = f"mod {field(item, 'name')}" if item.type == "mod_item" else field(item, "type")
                within = (*place, name + field(item, "trait"))
                yield within, inner, False
                pending.append((within, inner))


def _preamble(item: Node) -> Iterator[Node]:
    """Yield the attributes and doc comments of an item, nearest first."""
    before = item.prev_named_sibling
    while before and before.type in (*COMMENTS, "attribute_item"):
        if before.type == "attribute_item" or before.child_by_field_name("outer"):
            yield before
        before = before.prev_named_sibling


def _start(item: Node) -> int:
    return min(node.start_byte for node in (item, *_preamble(item)))

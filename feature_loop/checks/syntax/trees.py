"""Parses source with tree-sitter. A grammar is loaded only when a file needs it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Language, Node

_GRAMMARS = {
    ".py": "python",
    **dict.fromkeys((".js", ".jsx", ".mjs", ".cjs"), "javascript"),
    **dict.fromkeys((".ts", ".mts", ".cts"), "typescript"),
    ".tsx": "tsx",
    ".go": "go",
    ".rs": "rust",
    ".java": "java",
}
COMMENTS = ("comment", "line_comment", "block_comment", "line_continuation")


def grammar_of(path: str) -> str | None:
    return _GRAMMARS.get(PurePosixPath(path).suffix)


def parse(grammar: str, text: str) -> Node:
    """Return the root of a text's tree. What the grammar does not know becomes an error node within it."""
    from tree_sitter import Parser

    return Parser(_language(grammar)).parse(encode(text)).root_node


@cache
def _language(grammar: str) -> Language:
    from tree_sitter import Language

    if grammar in ("typescript", "tsx"):
        return Language(getattr(import_module("tree_sitter_typescript"), f"language_{grammar}")())
    return Language(import_module(f"tree_sitter_{grammar}").language())


def encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def decode(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def field(node: Node, name: str) -> str:
    """Return the text of a node's named part, or "" if it has none."""
    return text_of(node.child_by_field_name(name))


def parts(node: Node) -> list[Node]:
    """Return a node's named children, without comments."""
    return [child for child in node.named_children if child.type not in COMMENTS]


def ancestors(node: Node) -> Iterator[Node]:
    while node.parent:
        node = node.parent
        yield node


def spliced(text: str, *edits: tuple[int, int, str]) -> str:
    """Replace spans of a text, each given by its first byte and the byte after its last."""
    data = encode(text)
    for start, end, new in sorted(edits, reverse=True):
        data = data[:start] + encode(new) + data[end:]
    return decode(data)

"""Reduces code to what it executes: no comments, docstrings, formatting or type annotations."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from feature_loop.checks.syntax.trees import COMMENTS, ancestors, field, grammar_of, parse, parts, text_of

if TYPE_CHECKING:
    from tree_sitter import Node

Shape = tuple[str, ...]

_ATOMS = {"string_content", "format_specifier", "raw_string_literal", "string_literal", "char_literal"}
_BRACKETS = {"(", ")"}  # the tree already says what they group
_QUOTES = {'"', "'", "string_end"}
_STATEMENT_LISTS = {"module", "block", "statement_list", "source_file", "class_body"}
# These only wrap their children, and come and go with formatting or annotations.
_WRAPPERS = {
    "module",
    "program",
    "source_file",
    "parenthesized_expression",
    "formal_parameters",
    "required_parameter",
    "optional_parameter",
    "typed_parameter",
}
_SYNONYMS = {
    "typed_default_parameter": "default_parameter",
    "expression_list": "tuple",
    "pattern_list": "tuple_pattern",
}

_TYPESCRIPT_TYPES = {
    "type_annotation",
    "type_predicate_annotation",
    "asserts_annotation",
    "type_arguments",
    "type_parameters",
    "implements_clause",
    "interface_declaration",
    "type_alias_declaration",
    "ambient_declaration",
    "function_signature",
    "method_signature",
    "abstract_method_signature",
    "override_modifier",
}
_TYPESCRIPT_CASTS = {"as_expression", "satisfies_expression", "non_null_expression"}
_TYPING_IMPORT = re.compile(r"(?:from|import) (?:__future__|typing|typing_extensions|collections\.abc)\b")
_READS_ANNOTATIONS = re.compile(r"dataclass|attr|define|frozen|Model|Struct|NamedTuple|Schema|Settings")
_DIRECTIVE = re.compile(r"//(?:go:|export | ?\+build )")  # comments that Go's compiler obeys


def same_behaviour(path: str, old_text: str, new_text: str) -> bool:
    """Whether two versions of a file differ only in comments, docstrings, formatting or annotations."""
    if old_text.replace("\r\n", "\n") == new_text.replace("\r\n", "\n"):
        return True
    grammar = grammar_of(path)
    if grammar is None:
        return False
    old, new = parse(grammar, old_text), parse(grammar, new_text)
    return not (old.has_error or new.has_error) and shape(grammar, [old]) == shape(grammar, [new])


def shape(grammar: str, nodes: Sequence[Node], without: Collection[Node] = ()) -> Shape:
    """Spell out the nodes' trees, so that two are equal only if they execute the same."""
    spelled: list[str] = []
    pending: list[Node | str] = [*reversed(nodes)]  # no recursion, since a long chain of operators is a deep tree
    while pending:
        node = pending.pop()
        if isinstance(node, str):
            spelled.append(node)
        elif node in without or _is_idle(grammar, node):
            continue
        elif inner := _cast_value(node):
            pending.append(inner)
        elif node.type in _WRAPPERS:
            pending += reversed(_children(grammar, node))
        elif node.type in _ATOMS or not node.child_count:
            spelled += _word(node)
        else:
            spelled.append(f"<{_SYNONYMS.get(node.type, node.type)}")
            pending += ["/>", *reversed(_children(grammar, node))]
    return tuple(spelled)


def is_docstring(node: Node) -> bool:
    """Whether a statement is only a string, with nothing computed in it."""
    if node.type != "expression_statement" or [part.type for part in parts(node)] != ["string"]:
        return False
    return all(piece.type != "interpolation" for piece in parts(node)[0].children)


def is_for_type_checkers(node: Node) -> bool:
    """Whether a Python statement is an overload, or the block under `if TYPE_CHECKING`."""
    if node.type == "decorated_definition":
        return any(text_of(part).endswith("overload") for part in parts(node)[:-1])
    return node.type == "block" and node.parent is not None and _checks_types(node.parent)


def _checks_types(node: Node) -> bool:
    return node.type == "if_statement" and bool(re.fullmatch(r"(?:\w+\.)?TYPE_CHECKING", field(node, "condition")))


def _word(node: Node) -> list[str]:
    text = (node.text or b"").decode("latin-1").replace("\r\n", "\n")
    if node.type == "string_start":
        return [text.lower().strip("u\"'")]
    if node.type == "jsx_text":
        return text.split()
    return [f"={text}"]


def _children(grammar: str, node: Node) -> list[Node]:
    children = [child for child in node.children if child.type not in COMMENTS or not _is_idle(grammar, child)]
    if node.type == "token_tree":  # a macro's arguments, which have no tree to speak for them
        return children
    if grammar == "python" and not _is_field(node):
        annotations = [node.child_by_field_name(name) for name in ("type", "return_type", "type_parameters")]
        if any(annotations):
            signs = ("->",) if node.type == "function_definition" else (":",)
            children = [child for child in children if child not in annotations and child.type not in signs]
    kept = []
    for child, following in zip(children, [*children[1:], None], strict=False):
        is_last = following is None or following.type in (")", "]", "}")
        is_spare = (
            child.type in _BRACKETS
            or child.type in _QUOTES
            or (child.type == "," and is_last and node.type != "subscript")
            or (child.type == ";" and (is_last or node.type in _STATEMENT_LISTS))
            or (child.type == "?" and node.type == "optional_parameter")
        )
        if not is_spare:
            kept.append(child)
    return kept


def _is_idle(grammar: str, node: Node) -> bool:
    """Whether a node does nothing when the program runs."""
    if node.type in COMMENTS:
        return not (grammar == "go" and _DIRECTIVE.match(text_of(node)))
    if grammar == "python":
        return _is_idle_python(node)
    if grammar in ("typescript", "tsx"):
        if node.type in ("import_statement", "export_statement"):
            return any(child.type == "type" or child.type in _TYPESCRIPT_TYPES for child in node.children)
        return node.type in _TYPESCRIPT_TYPES
    return False


def _is_idle_python(node: Node) -> bool:
    if node.type in ("import_statement", "import_from_statement", "future_import_statement"):
        return bool(_TYPING_IMPORT.match(text_of(node)))
    if node.type == "expression_statement":
        first = node.children[0]
        only_declares = first.type == "assignment" and not first.child_by_field_name("right")
        return is_docstring(node) or (only_declares and not _is_field(first))
    if _checks_types(node):
        return not node.child_by_field_name("alternative")
    return node.type == "pass_statement" or is_for_type_checkers(node)


def _is_field(node: Node) -> bool:
    """Whether this is an attribute of a class that is built from its annotations, as a dataclass is."""
    if node.type != "assignment" or not node.child_by_field_name("type"):
        return False
    owner = next((above for above in ancestors(node) if above.type.endswith("_definition")), None)
    if owner is None or owner.type != "class_definition":
        return False
    decorators = [text_of(part) for part in parts(owner.parent or owner) if part.type == "decorator"]
    return any(map(_READS_ANNOTATIONS.search, [field(owner, "superclasses"), *decorators]))


def _cast_value(node: Node) -> Node | None:
    """Return the value inside a cast that only a type checker reads."""
    if node.type in _TYPESCRIPT_CASTS:
        return parts(node)[0]
    if node.type == "call" and field(node, "function") in ("cast", "t.cast", "typing.cast"):
        arguments = parts(node.children[-1])
        return arguments[1] if len(arguments) == 2 else None
    return None

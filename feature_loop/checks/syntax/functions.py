"""Finds the functions whose behaviour a change touches."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from feature_loop.checks.syntax.emptying import decorators, emptied, is_stub
from feature_loop.checks.syntax.inline_tests import is_for_tests
from feature_loop.checks.syntax.roles import role_of
from feature_loop.checks.syntax.shapes import Shape, is_docstring, shape
from feature_loop.checks.syntax.trees import ancestors, field, grammar_of, parse, parts, text_of

if TYPE_CHECKING:
    from tree_sitter import Node

_MAX_DEPTH = 16  # of functions within functions
_DECLARED = {
    "function_definition",
    "function_declaration",
    "generator_function_declaration",
    "method_definition",
    "method_declaration",
    "function_item",
}
_LITERALS = {"arrow_function", "function_expression", "generator_function", "func_literal"}
_SCOPES = {
    "class_definition",
    "class_declaration",
    "abstract_class_declaration",
    "class",
    "internal_module",
    "mod_item",
    "trait_item",
}
# What gives a name to the value in it, and the field that holds the name.
_BINDINGS = {
    "variable_declarator": "name",
    "assignment_expression": "left",
    "pair": "key",
    "field_definition": "property",
    "public_field_definition": "name",
    "var_spec": "name",
}
_PLACEHOLDER = re.compile(
    r"raise NotImplementedError\b.*|(?:todo|unimplemented)!\(.*"
    r"|(?:panic!?|throw new Error)\(\W*(?i:todo|unimplemented|not (?:yet )?implemented(?: yet)?)\W*"
)
_READS_ALL_PARAMETERS = {"locals", "vars", "arguments"}


@dataclass(frozen=True)
class Function:
    """A function that a change added or altered."""

    name: str  # with its classes and modules, as in Cart.total
    line: int
    emptied: list[str]  # the whole file with the function emptied; try the next if one does not build. A stub has none
    has_namesake: bool = False  # in its file, as a property has in its setter


@dataclass(frozen=True)
class _Found:
    name: str
    node: Node
    whole: Shape
    own: Shape  # without the functions in it
    inner: list[_Found]


def changed_functions(
    path: str, old_text: str | None, new_text: str, elsewhere: Iterable[tuple[str, str]] = ()
) -> list[Function] | None:
    """Return the functions that execute something else than before, or None for a language that is not covered.

    `elsewhere` has the paths and old texts of other changed files, from which a function may have moved.
    """
    grammar = grammar_of(path)
    if grammar is None or grammar == "java":
        return None
    if role_of(path) == "test":
        return []
    old, new = _read(grammar, old_text or ""), _read(grammar, new_text)
    before = {(found.name, found.whole) for found in _flat(old)}
    before |= {
        (found.name, found.whole)
        for other, text in elsewhere
        if other != path and grammar_of(other) == grammar
        for found in _read(grammar, text)
    }
    outlines = {(found.name, found.own) for found in _flat(old)}
    names = Counter(found.name for found in _flat(new))
    renamed = {found.whole for found in _flat(old) if found.name not in names}

    def changed(functions: list[_Found]) -> Iterator[Function]:
        for found in functions:
            if (found.name, found.whole) in before or found.whole in renamed:
                continue
            if (found.name, found.own) in outlines:  # so the change is in the functions within it
                yield from changed(found.inner)
                continue
            variants = emptied(grammar, new_text, found.node)
            if variants or is_stub(grammar, new_text, found.node):
                yield Function(found.name, found.node.start_point.row + 1, variants, names[found.name] > 1)

    return list(changed(new))


def new_placeholders(path: str, old_text: str, new_text: str) -> list[str]:
    """Name the plain functions that have come to do nothing but fail as "not implemented"."""

    def placeholders(text: str) -> set[str]:
        return {name for name, node in _plain_functions(path, text).items() if _is_placeholder(node)}

    return sorted(placeholders(new_text) - placeholders(old_text))


def ignored_parameters(path: str, old_text: str, new_text: str) -> list[tuple[str, str]]:
    """List each parameter that a plain function gains and never uses, after the function's name."""
    old = _plain_functions(path, old_text)
    ignored = []
    for name, node in _plain_functions(path, new_text).items():
        had, has = _parameters(old.get(name, node)), _parameters(node)
        if len(has) <= len(had):  # the function is new, or a parameter was only renamed
            continue
        # Words, since a string may use a name too, as Rust's format strings do.
        words = re.findall(r"[\w$]+", f"{field(node, 'parameters')} {field(node, 'body')}")
        if _READS_ALL_PARAMETERS.isdisjoint(words):
            ignored += [(name, new) for new in sorted(has - had) if words.count(new) == 1 and not new.startswith("_")]
    return ignored


def _plain_functions(path: str, text: str) -> dict[str, Node]:
    """Return the functions that answer to no class, interface or decorator, which may dictate an idle one."""
    grammar = grammar_of(path)
    if grammar is None or grammar == "java":
        return {}
    return {
        found.name: found.node
        for found in _read(grammar, text)
        if found.name.isidentifier() and not decorators(found.node) and not is_for_tests(found.node)
    }


def _is_placeholder(function: Node) -> bool:
    body = function.child_by_field_name("body")
    statements = [part for part in parts(body) if not is_docstring(part)] if body else []
    return len(statements) == 1 and bool(_PLACEHOLDER.fullmatch(text_of(statements[0])))


def _parameters(function: Node) -> set[str]:
    """Return the names that a function's parameters bind, without their types and defaults."""
    names = set()
    pending = function.children_by_field_name("parameters") + function.children_by_field_name("parameter")
    while pending:
        node = pending.pop()
        if node.type in ("identifier", "shorthand_property_identifier_pattern"):
            names.add(text_of(node))
        fields = ("type", "right") if node.type == "pair_pattern" else ("type", "right", "value")
        beside = [node.child_by_field_name(name) for name in fields]
        pending += [part for part in parts(node) if part not in beside and part.type != "attribute_item"]
    return names


def _read(grammar: str, text: str) -> list[_Found]:
    return _functions_in(grammar, parse(grammar, text), depth=0)


def _functions_in(grammar: str, root: Node, depth: int) -> list[_Found]:
    """Return the outermost functions below a node. A callback within a function is part of that function."""
    found = []
    pending = root.named_children[::-1] if depth < _MAX_DEPTH else []
    while pending:
        node = pending.pop()
        if node.type in _DECLARED or (node.type in _LITERALS and _stands_alone(node, is_nested=depth > 0)):
            inner = _functions_in(grammar, node, depth + 1)
            code, name = [*decorators(node), node], node.children_by_field_name("name")
            whole = shape(grammar, code, without=name)
            own = shape(grammar, code, without={*name, *(function.node for function in inner)}) if inner else whole
            found.append(_Found(_qualified(node), node, whole, own, inner))
        else:
            pending += reversed(node.named_children)
    return found


def _stands_alone(literal: Node, *, is_nested: bool) -> bool:
    holder = next(above for above in ancestors(literal) if above.type != "parenthesized_expression")
    if holder.type == "call_expression":  # called at once, as the wrapper around a whole module is
        return False
    return holder.type in _BINDINGS or not is_nested


def _flat(functions: list[_Found]) -> Iterator[_Found]:
    for found in functions:
        yield found
        yield from _flat(found.inner)


def _qualified(function: Node) -> str:
    names = [_label(node) for node in (function, *ancestors(function))]
    if function.type in _LITERALS and function.parent and function.parent.type not in _BINDINGS:
        names[0] = field(function, "name") or _role_of_literal(function.parent)
    return " ".join(".".join(filter(None, reversed(names))).split())


def _label(node: Node) -> str:
    """Return what a node adds to the names of the functions in it."""
    if node.type == "method_declaration":
        receiver = re.search(r"(\w+)(?:\[.*\])?\s*,?\s*\)$", field(node, "receiver"))
        return f"{receiver[1] if receiver else ''}.{field(node, 'name')}"
    if node.type == "impl_item":
        return field(node, "type").partition("<")[0]
    if node.type in _BINDINGS:
        return field(node, _BINDINGS[node.type])
    return field(node, "name") if node.type in _DECLARED or node.type in _SCOPES else ""


def _role_of_literal(holder: Node) -> str:
    """Name a function that has no name by where it is used, as in app.get("/cart")."""
    if holder.type in ("arguments", "argument_list") and holder.parent:
        first = parts(holder)[0]
        callee = field(holder.parent, "function") or field(holder.parent, "constructor")
        return f"{callee[-40:]}({text_of(first) if 'string' in first.type else ''})"
    if holder.parent and holder.parent.type == "keyed_element":
        return text_of(parts(holder.parent)[0])
    if holder.type == "expression_list":  # Go's `var name = func...`
        return ""
    return "default" if holder.type == "export_statement" else "(anonymous)"

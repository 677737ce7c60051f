"""Empties a function so that its file still builds.

The old body stays, behind an early return. So imports are still used, and a generator is still a generator.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from feature_loop.checks.syntax.inline_tests import is_for_tests
from feature_loop.checks.syntax.shapes import is_docstring, is_for_type_checkers
from feature_loop.checks.syntax.trees import ancestors, encode, field, parts, spliced, text_of

if TYPE_CHECKING:
    from tree_sitter import Node

# Bodies, without their white space, that do no more than an emptied one would.
_PYTHON_STUB = re.compile(r"pass|\.\.\.|return(?:None|False|NotImplemented)?|raiseNotImplementedError.*|yield")
_SCRIPT_STUB = re.compile(r"(?:return)?(?:undefined|null|false|void0)?;?")
_GO_STUB = re.compile(r'return(?:(?:nil|false|0|""|[\w.]+\{\}),?)*')
_RUST_STUB = re.compile(
    r'(?:return)?(?:Ok\()?(?:\(\)|None|false|0|0\.0|""|vec!\[\]|(?:String|Vec)::new\(\)|\w+::default\(\)|Self'
    r"|(?:todo|unimplemented|unreachable)!\(.*\))\)?;?"
)
_ALWAYS = "(true as boolean)"  # after a plain `true`, TypeScript stops narrowing types, and reports errors
_NOTHING = "(undefined as never)"


def emptied(grammar: str, text: str, function: Node) -> list[str]:
    """Return the text with this function emptied, best variant first. There is none if that would prove nothing."""
    body = function.child_by_field_name("body")
    if body is None:
        return []
    if grammar == "python":
        return _python(text, function, body)
    if grammar == "go":
        return _go(text, function, body)
    if grammar == "rust":
        return _rust(text, function, body)
    return _script(text, function, body, is_typed=grammar != "javascript")


def is_stub(grammar: str, text: str, function: Node) -> bool:
    """Whether a function is meant to be called, and does no more than an emptied one would."""
    is_declaration = re.search("abstract|overload", " ".join(map(text_of, decorators(function))))
    if is_declaration or function.child_by_field_name("body") is None:
        return False
    if re.fullmatch(r"constructor|__\w+__", field(function, "name")):  # often rightly empty, and never called by name
        return False
    is_no_product = is_for_tests if grammar == "rust" else _never_runs
    return not any(map(is_no_product, [function, *ancestors(function)])) and not emptied(grammar, text, function)


def decorators(function: Node) -> list[Node]:
    owner = function.parent if function.parent and function.parent.type == "decorated_definition" else function
    return [part for part in owner.children if part.type == "decorator"]


def _python(text: str, function: Node, body: Node) -> list[str]:
    statements = [statement for statement in parts(body) if not is_docstring(statement)]
    decorated = " ".join(map(text_of, decorators(function)))
    if _are_stubs(statements, _PYTHON_STUB) or "abstract" in decorated or any(map(_never_runs, ancestors(function))):
        return []
    start = statements[0].start_byte
    lead = encode(text)[:start].rpartition(b"\n")[2]
    newline = "\r\n" if "\r\n" in text else "\n"
    separator = "; " if lead.strip() else newline + lead.decode()
    leave = "yield; return" if "contextmanager" in decorated else "return"
    variants = [spliced(text, (start, start, leave + separator))]
    # A decorator that returns nothing breaks the import. Then empty the function that it returns.
    inner = [parts(node)[-1] if node.type == "decorated_definition" else node for node in statements]
    for node in inner:
        is_returned = re.search(rf"\b{re.escape(field(node, 'name'))}\b", text_of(statements[-1]))
        if node.type == "function_definition" and statements[-1].type == "return_statement" and is_returned:
            variants += emptied("python", text, node)
    return variants


def _never_runs(node: Node) -> bool:
    is_protocol = node.type == "class_definition" and re.search(r"\bProtocol\b", field(node, "superclasses"))
    return bool(is_protocol) or is_for_type_checkers(node)


def _script(text: str, function: Node, body: Node, *, is_typed: bool) -> list[str]:
    if body.type != "statement_block":
        if _are_stubs([body], _SCRIPT_STUB):
            return []
        value = f"{_ALWAYS} ? {_NOTHING} : " if is_typed else "true ? undefined : "
        return [spliced(text, (body.start_byte, body.start_byte, f"{value}("), (body.end_byte, body.end_byte, ")"))]

    statements = [statement for statement in parts(body) if not is_docstring(statement)]  # "use strict" stays first
    is_constructor = function.type == "method_definition" and field(function, "name") == "constructor"
    calls_super = [at for at, statement in enumerate(statements) if re.match(r"super\s*\(", text_of(statement))]
    if calls_super:
        statements = statements[calls_super[0] + 1 :]
    if _are_stubs(statements, _SCRIPT_STUB):
        return []
    if not is_typed:
        exits = ["if (true) return; "]
    elif is_constructor:  # a strict compiler refuses a constructor that returns with fields unset
        exits = [f"if {_ALWAYS} return; ", f'if {_ALWAYS} throw new Error("emptied"); ']
    elif any(child.type == "set" for child in function.children):
        exits = [f"if {_ALWAYS} return; "]
    else:
        exits = [f"if {_ALWAYS} return {_NOTHING}; "]
    return _in_front(text, statements[0], exits)


def _go(text: str, function: Node, body: Node) -> list[str]:
    statements = [statement for part in parts(body) for statement in _listed(part)]
    if _are_stubs(statements, _GO_STUB):
        return []
    edits = [(statements[0].start_byte, statements[0].start_byte, "if true { return }; ")]
    # A result with a name, even `_`, starts as its zero value, whatever its type.
    result = function.child_by_field_name("result")
    if result and result.type == "parameter_list":
        edits += [(part.start_byte, part.start_byte, "_ ") for part in parts(result) if not field(part, "name")]
    elif result:
        edits += [(result.start_byte, result.start_byte, "(_ "), (result.end_byte, result.end_byte, ")")]
    return [spliced(text, *edits)]


def _listed(node: Node) -> list[Node]:
    return parts(node) if node.type == "statement_list" else [node]


def _rust(text: str, function: Node, body: Node) -> list[str]:
    statements = [statement for statement in parts(body) if statement.type != "inner_attribute_item"]
    if _are_stubs(statements, _RUST_STUB) or any(map(is_for_tests, [function, *ancestors(function)])):
        return []
    returns = field(function, "return_type")
    if not returns:
        exits = ["return"]
    elif returns == "!" or field(function, "name") == "default":  # which would call itself
        exits = []
    elif re.match(r"[\w:]*Result\b", returns):
        exits = ["return Ok(Default::default())"]
    else:
        exits = ["return Default::default()"]
    if returns:
        exits.append('panic!("emptied")')
    # Without the `if`, a crate that denies warnings would refuse the unreachable code.
    return _in_front(text, statements[0], [f"if true {{ {leave}; }} " for leave in exits])


def _in_front(text: str, statement: Node, exits: list[str]) -> list[str]:
    return [spliced(text, (statement.start_byte, statement.start_byte, leave)) for leave in exits]


def _are_stubs(statements: list[Node], stub: re.Pattern[str]) -> bool:
    return all(stub.fullmatch("".join(text_of(statement).split())) for statement in statements)

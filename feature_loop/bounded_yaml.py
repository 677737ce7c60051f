"""Parses the YAML that people and agents write, and refuses what would take long or crash what reads it."""

import math
from typing import Any

import yaml

DEEPEST = 50
LARGEST = 1_000_000  # characters, with each alias written out
_NODE_SIZE = 10  # what a list, a mapping or a value counts for, besides its text
_LONGEST_NUMBER = 70  # characters
_NUMBER_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")


class BadYaml(ValueError):
    """The YAML is invalid, or over a limit. The message starts with the line, if that is known."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {problem}" if line else problem)
        self.line = line


class NotText(BadYaml):
    """The bytes are in no encoding that YAML allows."""


def load_yaml(source: str | bytes, *, only_strings: bool = False, unique_keys: bool = False) -> Any:
    """Parse one document, or raise BadYaml.

    With `only_strings`, no value becomes a number, a boolean or a date. With `unique_keys`, a repeated key is refused.
    """
    try:
        loader = _Loader(source, unique_keys)
        node = loader.get_single_node()
        if node is None:
            return None
        constructor = yaml.BaseLoader("") if only_strings else loader
        return constructor.construct_document(node)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise BadYaml(error.problem or "it cannot be parsed", line) from error
    except yaml.YAMLError as error:
        raise NotText(str(error)) from error
    except (ValueError, OverflowError) as error:  # as for the escape \UFFFFFFFF
        raise BadYaml("an escape or a directive is out of range") from error


class _Loader(yaml.SafeLoader):
    """Measures the document as it is read, counting each alias as all that it stands for."""

    def __init__(self, source: str | bytes, unique_keys: bool) -> None:
        super().__init__(source)
        self._unique_keys = unique_keys
        self._depth = 0
        self._size = 0
        self._sizes: dict[yaml.Node, int] = {}
        self._heights: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        too_deep = _refusal(f"it is nested more than {DEEPEST} deep", event)
        if self._depth >= DEEPEST:
            raise too_deep
        size_before = self._size
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        assert node
        if not isinstance(event, yaml.AliasEvent):
            self._check(node)
            self._size += _NODE_SIZE + (len(node.value) if isinstance(node, yaml.ScalarNode) else 0)
            self._sizes[node] = self._size - size_before
            self._heights[node] = 1 + max((self._heights[child] for child in _children(node)), default=0)
        elif node in self._sizes:
            self._size += self._sizes[node]
        else:
            raise _refusal("an alias is inside its own anchor", event)
        if self._depth + self._heights[node] > DEEPEST:
            raise too_deep
        if self._size > LARGEST:
            raise _refusal(f"with its aliases written out, it is over the limit of {LARGEST:,} characters", event)
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        is_number = node.tag in _NUMBER_TAGS
        if is_number and len(node.value) > _LONGEST_NUMBER:
            raise _refusal("this number is too large; if it is text, put it in quotes", node)
        try:
            value = super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, TypeError, OverflowError) as error:
            kind = node.tag.rpartition(":")[2].replace("timestamp", "date")
            raise _refusal(f"this is not a possible {kind}; if it is text, put it in quotes", node) from error
        if is_number and (math.isnan(value) or abs(value) >= 2**63):
            raise _refusal("this number is too large; if it is text, put it in quotes", node)
        return value

    def _check(self, node: yaml.Node) -> None:
        """Refuse a repeated key, and text that no command or file name could hold."""
        if isinstance(node, yaml.ScalarNode):
            # JSON, which is YAML too, escapes an emoji as two halves. A lone half could not be encoded later.
            node.value = node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            if "\0" in node.value:
                raise _refusal("text cannot hold the escape \\0", node)
        elif isinstance(node, yaml.MappingNode) and self._unique_keys:
            seen = set()
            for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
                if key.value in seen:
                    raise _refusal(f"the key `{key.value}` appears twice", key)
                seen.add(key.value)


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return list(node.value) if isinstance(node, yaml.SequenceNode) else []


def _refusal(problem: str, place: Any) -> yaml.MarkedYAMLError:
    """Make the error for a problem at a node, or at the parser's event."""
    return yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)

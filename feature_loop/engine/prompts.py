"""Renders prompts. A file in the repository's .ralph/templates/ replaces the bundled one of its name."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import jinja2

from feature_loop.errors import MissingPrerequisite, UsageError
from feature_loop.paths import OWN_PROMPTS, TEMPLATES

BUNDLED = TEMPLATES / "prompts"


def render(root: Path, name: str, context: Mapping[str, object]) -> str:
    """Render the prompt with this name."""
    try:
        prompt = _environment(root).get_template(f"{name}.md").render(context)
    except Exception as error:  # a template is a program, and can raise anything
        problem = f"The prompt .ralph/templates/{name}.md cannot be used: {error}. Correct it."
        raise MissingPrerequisite(problem) from error
    return f"Your task:\n{prompt}" if prompt.lstrip().startswith("/") else prompt  # or it would run as a slash command


def is_replaced(root: Path, name: str) -> bool:
    """Whether the repository has its own prompt of this name."""
    return (root / OWN_PROMPTS / f"{name}.md").exists()


def has_overrides(root: Path) -> bool:
    """Whether the user has replaced any prompt."""
    return any((root / OWN_PROMPTS).glob("*.md"))


def check_overrides(root: Path) -> None:
    """Refuse a replacement that would be ignored, or that would fail in the middle of the night."""
    known = sorted(path.name for path in BUNDLED.iterdir())
    for path in sorted((root / OWN_PROMPTS).glob("*.md")):
        if path.name not in known:
            raise UsageError(f".ralph/templates/{path.name} replaces no prompt. The names are: {', '.join(known)}.")
        try:
            _environment(root).get_template(path.name)
        except jinja2.TemplateSyntaxError as error:
            raise UsageError(f".ralph/templates/{path.name}, line {error.lineno}: {error}. Correct it.") from error
        except UnicodeDecodeError as error:
            raise UsageError(f".ralph/templates/{path.name} is not UTF-8. Save it in that encoding.") from error


@cache
def _environment(root: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([root / OWN_PROMPTS, BUNDLED], encoding="utf-8-sig"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["fenced"] = fenced
    return environment


def fenced(text: str) -> str:
    """Put text in a code fence that nothing in it can close."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}\n{text.strip()}\n{fence}"

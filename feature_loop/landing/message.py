"""Words a landing's message. Text from users and agents stays prose in it: neither git nor a forge acts on it."""

import re
import textwrap
from collections.abc import Collection

from feature_loop.backlog import markdown
from feature_loop.backlog.documents import is_placeholder
from feature_loop.backlog.inline import plain
from feature_loop.backlog.spec import parse_spec
from feature_loop.errors import UsageError
from feature_loop.project import secrets
from feature_loop.project.history import History
from feature_loop.project.holdback import REMOVED
from feature_loop.project.project import Project
from feature_loop.project.specs import WRAP_UP
from feature_loop.project.subjects import CLOSING, feature_subject
from feature_loop.text import one_line, printable

_WIDTH = 72
_LONGEST_PARAGRAPH = 1200
_MOST_PARTS = 12  # paragraphs and bullets on what was built
_BUILT = re.compile(r"what was built|what changed|summary")
_DEFUSED = (
    CLOSING,
    # It would skip CI.
    (r"\[(?=\s*(?:skip|no[ _-]ci|[\w-]+[ _-]skip))([^\[\]]*)\]", r"(\1)"),
    (r"\*+(NO_CI)\*+", r"\1"),
    # At the start of a line it would pass for a trailer, or for the end of the message.
    (r"\b(Ralph-\w+|\w+-by|skip-checks|request-checks)(?:\s*:)+", r"\1"),
    (r"-{3,}", "--"),
)


def subject(project: Project, feature: str, title: str) -> str:
    """Write the first line of a commit that holds a whole feature."""
    credentials = secrets.passed_in(project)
    if project.config.merge.message:  # the user's own words stay as they are
        return feature_subject(project.config, feature, _harmless(title, 100, credentials))
    return _harmless(f"{feature}: {title}", len(feature) + 100, credentials)


def body(project: Project, feature: str, commit: str) -> str:
    """Say why, from the spec's summary, and what was built: from the wrap-up, or else from the commits' subjects."""
    credentials = secrets.passed_in(project)
    try:
        why = parse_spec(_document(project, feature, commit, "spec.md", credentials)).summary
        built = _what_was_built(_document(project, feature, commit, WRAP_UP, credentials))
    except UsageError:  # a document that cannot be read must not hold up a landing
        why, built = "", []
    if not built:
        subjects = (own.subject for own in History(project, feature).own_commits(commit))
        built = [f"- {line}" for line in dict.fromkeys(subjects) if line]
    if len(built) > _MOST_PARTS:
        built[_MOST_PARTS:] = [f"- And {len(built) - _MOST_PARTS} more."]

    text, in_list = "", False
    for part in dict.fromkeys(filter(None, [why, *built])):
        is_bullet = part.startswith("- ")
        text += "\n" if is_bullet and in_list else "\n\n"
        text += textwrap.fill(
            _harmless(part, _LONGEST_PARAGRAPH, credentials),
            _WIDTH,
            subsequent_indent="  " if is_bullet else "",
            break_long_words=False,
            break_on_hyphens=False,
        )
        in_list = is_bullet
    return _defused(text.strip())  # again: one part may end in "fixes", and the next begin with "#12"


def _document(project: Project, feature: str, commit: str, name: str, credentials: Collection[str]) -> str:
    """Read a document without its secrets, which would be harder to know once it is parsed."""
    return _redacted(project.repo.read(commit, f"{project.folder(feature)}/{name}") or "", credentials)


def _what_was_built(wrap_up: str) -> list[str]:
    """The paragraphs and bullets of the wrap-up's section on that, or else those above its first section."""
    document = markdown.parse(wrap_up)
    parts = [(part.line, part.headings, "", part.text) for part in document.paragraphs]
    parts += [(item.line, item.headings, "- ", item.text) for item in document.items if item.parent is None]
    parts.sort(key=lambda part: part[0])
    chosen = [part for part in parts if markdown.is_under(part[1], _BUILT)]
    chosen = chosen or [part for part in parts if all(heading.level == 1 for heading in part[1])]
    return [bullet + plain(text) for _, _, bullet, text in chosen if text and not is_placeholder(text)]


def _harmless(text: str, limit: int, credentials: Collection[str]) -> str:
    return _defused(one_line(_redacted(printable(text), credentials), limit))


def _defused(text: str) -> str:
    for pattern, replacement in _DEFUSED:
        text = re.sub(pattern, replacement, text, flags=re.IGNORECASE)
    return text


def _redacted(text: str, credentials: Collection[str]) -> str:
    for secret in sorted({*credentials, *secrets.recognised(text)}, key=len, reverse=True):
        text = text.replace(secret, REMOVED)
    return text

"""Words the first line of each commit that ralph writes, by `merge.message`. No code reads one."""

import re

from feature_loop.config import Config
from feature_loop.text import one_line

# It would close an issue. With a word in between, it only links to it.
CLOSING = (r"\b((?:clos(?:e[sd]?|ing)|fix(?:e[sd])?|resolve[sd]?)\b:?)\s*(?=\S*(?:#\d|GH-\d|/issues/\d))", r"\1 issue ")
_CONVENTIONAL = re.compile(r"(?:feat|fix|build|chore|ci|docs|perf|refactor|style|test)(?P<scope>\([^()]*\))?!?: ")
_LONGEST_CONVENTIONAL = 90  # commitlint allows 100, and GitHub adds the PR's number


def feature_subject(config: Config, feature: str, title: str) -> str:
    """Word a commit or a PR that holds a whole feature."""
    return _filled(config.merge.message, feature, title) if config.merge.message else f"{feature}: {title}"


def chore_subject(config: Config, feature: str, what: str, default: str | None = None, kind: str = "chore") -> str:
    """Word any other commit. A Conventional Commit gets the type `kind`, so that no changelog lists it as a feature."""
    template = config.merge.message
    if not template:
        return default or f"{feature}: {what}"
    if prefix := _CONVENTIONAL.match(template):
        template = f"{kind}{prefix['scope'] or ''}: {template[prefix.end() :]}"
    title = what if "{id}" in template else f"{what} ({feature})"
    return _filled(template, feature, title, conventional=bool(prefix))


def _filled(template: str, feature: str, title: str, conventional: bool = False) -> str:
    title = one_line(title)
    if conventional or _CONVENTIONAL.match(template):
        if template.partition(": ")[2].startswith("{title}") and not re.match(r"\w+[A-Z]", title):  # as in API
            title = title[:1].lower() + title[1:]
        room = _LONGEST_CONVENTIONAL - len(template.format(id=feature, title=""))
        title = one_line(title.rstrip("."), max(room, 20))
    return re.sub(*CLOSING, template.format(id=feature, title=title).strip(), flags=re.IGNORECASE)

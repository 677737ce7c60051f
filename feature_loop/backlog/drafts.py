"""Turns drafts of features into numbered rows of the index, and the files of their folders."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from feature_loop.backlog.ids import issue_number
from feature_loop.backlog.index import NewRow, Statuses, add_rows, parse_index
from feature_loop.text import one_line

ID_SLOT = "\0id\0"  # in a draft's spec, for the id that it will get
_NUMBERED = re.compile(r"([A-Za-z]{1,12}[-_]?|)(\d{1,9})(?![^\W_])")
_LONGEST_SLUG = 40


@dataclass(frozen=True)
class Draft:
    """A feature that has no id yet."""

    title: str
    files: Mapping[str, str]  # by their paths in the feature's folder
    needs: Sequence[int] = ()  # positions of other drafts
    parents: Sequence[str] = ()  # what it needs of the features that are in the backlog already
    priority: str = ""  # a word that `is_priority` accepts


@dataclass(frozen=True)
class Addition:
    """What to write, so that some drafts are in the backlog."""

    rows: list[NewRow]  # in the drafts' order
    index: str
    files: dict[str, str]  # by their paths in the features folder


def slot_of(position: int) -> str:
    """Return what stands, in a draft's spec, for the id that the draft at this position will get."""
    return f"\0{position}\0"


def add_drafts(
    index: str,
    folders: Iterable[str],
    drafts: Sequence[Draft],
    statuses: Statuses,
    today: date,
    with_issues: bool = False,
) -> Addition:
    """Number the drafts after the index's rows and these folders, and give each a row and a folder."""
    taken = [*(row.id for row in parse_index(index, statuses)), *folders]
    if with_issues:  # GitHub gives out those numbers
        taken = [name for name in taken if not issue_number(name)]
    ids = _next_ids(taken, drafts)
    rows = []
    for feature, draft in zip(ids, drafts, strict=True):
        needs = dict.fromkeys([*draft.parents, *(ids[position] for position in draft.needs)])
        rows.append(NewRow(feature, one_line(draft.title, 200), draft.priority, list(needs)))
    index = add_rows(index, rows, today, statuses)
    listed = {row.id: row.depends_on for row in parse_index(index, statuses)}
    files: dict[str, str] = {}
    for row, draft in zip(rows, drafts, strict=True):
        spec = draft.files["spec.md"].replace(ID_SLOT, row.id)
        spec = re.sub(r"\0(\d+)\0", lambda slot: ids[int(slot[1])], spec)
        if row.depends_on and not listed.get(row.id):  # the index has no column for them
            spec += "\n## Requires\n\n" + "".join(f"- {name}\n" for name in row.depends_on)
        files |= {f"{row.id}/{name}": text for name, text in {**draft.files, "spec.md": spec}.items()}
    return Addition(rows, index, files)


def _next_ids(taken: list[str], drafts: Sequence[Draft]) -> list[str]:
    """Number the drafts in the scheme that most of the backlog uses."""
    found = [match.groups() for name in taken if (match := _NUMBERED.match(name))]
    scheme = Counter(prefix for prefix, _ in found).most_common(1)[0][0] if found else "FEAT-"
    last = max((number for prefix, number in found if prefix.casefold() == scheme.casefold()), key=int, default="000")
    numbers = (f"{scheme}{int(last) + step:0{len(last)}}" for step in range(1, len(drafts) + 1))
    return [f"{number}-{_slug(draft.title)}" for number, draft in zip(numbers, drafts, strict=True)]


def _slug(title: str) -> str:
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", title.lower()))
    slug = "-".join(re.findall("[a-z0-9]+", unaccented))
    if len(slug) > _LONGEST_SLUG:
        slug = slug[:_LONGEST_SLUG].rsplit("-", 1)[0]
    return slug or "feature"

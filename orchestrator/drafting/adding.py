"""Adds features to the backlog in the user's checkout. It commits nothing: they read the result first."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date

from feature_loop.backlog.features import build_backlog, find_id
from feature_loop.backlog.index import add_row, parse_index
from feature_loop.errors import UsageError
from feature_loop.project.project import Project
from feature_loop.text import one_line

EMPTY_INDEX = "# Features\n\n| ID | Feature | Status | Priority | Depends On | Updated |\n|---|---|---|---|---|---|\n"
ID_SLOT = "\0id\0"  # in a draft's spec, for the id that it will get
_NUMBERED = re.compile(r"([A-Za-z]{1,12}[-_]?|)(\d{1,9})(?![^\W_])")
_LONGEST_SLUG = 40


@dataclass(frozen=True)
class Draft:
    """A feature that has no id yet."""

    title: str
    files: Mapping[str, str]  # by their paths in the feature's folder
    needs: Sequence[int] = field(default_factory=tuple)  # positions of other drafts


def read_index(project: Project) -> str:
    """Read the index as it is on disk, or return a new one."""
    path = project.root / project.config.index_path
    index = path.read_bytes().decode(errors="surrogateescape") if path.exists() else EMPTY_INDEX
    try:
        parse_index(index, project.config.statuses)
    except UsageError as error:
        raise UsageError(f"{project.config.index_path}: {error}") from error
    return index


def find_parents(project: Project, lists: Sequence[str]) -> list[str]:
    """Return the full ids of the features named, with commas between. A row counts before it is committed."""
    names = [name.strip() for listed in lists for name in listed.split(",") if name.strip()]
    if not names:
        if lists:
            raise UsageError("--depends-on names no feature. Nothing was added.")
        return []
    config = project.config
    children = list((project.root / config.features_dir).glob("*"))
    folders = [child.name for child in children if child.is_dir()]
    files = [child.stem for child in children if child.suffix == ".md"]
    known = build_backlog(parse_index(read_index(project), config.statuses), folders, {}, config.features_dir, files)
    try:
        return list(dict.fromkeys(find_id(name, known) for name in names))
    except UsageError as error:
        raise UsageError(f"--depends-on: {error} Nothing was added.") from error


def add_features(
    project: Project, drafts: Sequence[Draft], parents: Sequence[str] = (), priority: str = ""
) -> list[str]:
    """Write the features, and return their ids. Nothing is written unless the index can take them all.

    Each gets the priority, and depends on `parents`, which are in the backlog already.
    """
    path, statuses, index = project.root / project.config.index_path, project.config.statuses, read_index(project)
    taken = [row.id for row in parse_index(index, statuses)]
    ids = _next_ids([*taken, *(child.name for child in path.parent.glob("*")), *_on_base(project)], drafts)
    needs = {feature: [*parents, *(ids[n] for n in draft.needs)] for feature, draft in zip(ids, drafts, strict=True)}
    for feature, draft in zip(ids, drafts, strict=True):
        index = add_row(index, feature, one_line(draft.title, 200), needs[feature], date.today(), statuses, priority)
    listed = {row.id: row.depends_on for row in parse_index(index, statuses)}
    for feature, draft in zip(ids, drafts, strict=True):
        spec = draft.files["spec.md"].replace(ID_SLOT, feature)
        if needs[feature] and not listed.get(feature):  # the index has no column for them
            spec += "\n## Requires\n\n" + "".join(f"- {name}\n" for name in needs[feature])
        for name, text in {**draft.files, "spec.md": spec}.items():
            file = path.parent / feature / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text.encode(errors="surrogateescape"))
    path.write_bytes(index.encode(errors="surrogateescape"))
    return ids


def _on_base(project: Project) -> list[str]:
    """List the base's feature folders: a remote one may have some that this checkout has not pulled."""
    tree = project.repo.resolve(f"{project.base_tip()}:{project.config.features_dir}")
    return project.repo.paths("ls-tree", "--name-only", tree) if tree else []


def _next_ids(taken: list[str], drafts: Sequence[Draft]) -> list[str]:
    """Number the drafts in the scheme that most of the backlog uses."""
    found = [match.groups() for name in taken if (match := _NUMBERED.match(name))]
    scheme = next((scheme for scheme, _ in Counter(scheme for scheme, _ in found).most_common(1)), "FEAT-")
    last = max((number for prefix, number in found if prefix.casefold() == scheme.casefold()), key=int, default="000")
    numbers = (f"{scheme}{int(last) + step:0{len(last)}}" for step in range(1, len(drafts) + 1))
    return [f"{number}-{_slug(draft.title)}" for number, draft in zip(numbers, drafts, strict=True)]


def _slug(title: str) -> str:
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", title.lower()))
    slug = "-".join(re.findall("[a-z0-9]+", unaccented))
    if len(slug) > _LONGEST_SLUG:
        slug = slug[:_LONGEST_SLUG].rsplit("-", 1)[0]
    return slug or "feature"

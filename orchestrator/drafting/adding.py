"""Adds features to the backlog in the user's checkout. It commits nothing: they read the result first."""

from collections.abc import Sequence
from datetime import date

from feature_loop.backlog.drafts import Draft, add_drafts
from feature_loop.backlog.features import Feature, build_backlog, find_id
from feature_loop.backlog.index import NewRow, parse_index
from feature_loop.errors import UsageError
from feature_loop.project.project import Project

EMPTY_INDEX = "# Features\n\n| ID | Feature | Status | Priority | Depends On | Updated |\n|---|---|---|---|---|---|\n"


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
    """Return the full ids of the features named, with commas between."""
    names = [name.strip() for listed in lists for name in listed.split(",") if name.strip()]
    if not names:
        if lists:
            raise UsageError("--depends-on names no feature. Nothing was added.")
        return []
    known = read_backlog(project)
    try:
        return list(dict.fromkeys(find_id(name, known) for name in names))
    except UsageError as error:
        raise UsageError(f"--depends-on: {error} Nothing was added.") from error


def add_features(project: Project, drafts: Sequence[Draft]) -> list[NewRow]:
    """Write the features, and return their rows. Nothing is written unless the index can take them all."""
    path = project.root / project.config.index_path
    folders = [*(child.name for child in path.parent.glob("*")), *_on_base(project)]
    added = add_drafts(read_index(project), folders, drafts, project.config.statuses, date.today())
    for name, text in {**added.files, path.name: added.index}.items():
        file = path.parent / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode(errors="surrogateescape"))
    return added.rows


def read_backlog(project: Project) -> dict[str, Feature]:
    """Return the features that the checkout's index lists. A row counts before it is committed."""
    config = project.config
    children = list((project.root / config.features_dir).glob("*"))
    folders = [child.name for child in children if child.is_dir()]
    files = [child.stem for child in children if child.suffix == ".md"]
    return build_backlog(parse_index(read_index(project), config.statuses), folders, {}, config.features_dir, files)


def _on_base(project: Project) -> list[str]:
    """List the base's feature folders: a remote one may have some that this checkout has not pulled."""
    tree = project.repo.resolve(f"{project.base_tip()}:{project.config.features_dir}")
    return project.repo.paths("ls-tree", "--name-only", tree) if tree else []

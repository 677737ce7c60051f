"""Adds features to the backlog in the user's checkout. It commits nothing: they read the result first."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import date

from feature_loop.backlog.drafts import Addition, Draft, add_drafts
from feature_loop.backlog.features import Feature, branch_name, build_backlog, find_id
from feature_loop.backlog.index import NewRow, parse_index
from feature_loop.backlog.inline import split_lines
from feature_loop.errors import RalphError, UsageError
from feature_loop.project.project import Project
from orchestrator.board import claims
from orchestrator.board.clashes import number_of
from orchestrator.views.plain import warn

EMPTY_INDEX = "# Features\n\n| ID | Feature | Status | Priority | Depends On | Updated |\n|---|---|---|---|---|---|\n"
_NUMBER = re.compile(r"^\D*\d+")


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
    added = _numbered(project, drafts)
    for name, text in {**added.files, path.name: added.index}.items():
        file = path.parent / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode(errors="surrogateescape"))
    return added.rows


def renumber(project: Project, name: str) -> tuple[str, str]:
    """Give a feature, or a folder with no row, the next number. Return its old id and its new one."""
    index = project.root / project.config.index_path
    features = read_backlog(project)
    old = find_id(name, {*features, *(child.name for child in index.parent.glob("[!_]*") if child.is_dir())})
    row = features[old].row if old in features else None
    source = next((path for path in (index.parent / old, index.parent / f"{old}.md") if path.exists()), None)
    if project.repo.tip(branch_name(old)) or (row and row.status == "complete"):
        raise UsageError(f"{old} is begun or complete, and its work is known by that id. Renumber the other feature.")
    with suppress(RalphError):  # reserving the number says so
        claims.fetch(project)
    if other := claims.read_team(project).elsewhere(old, project.base, time.time()):
        raise UsageError(f"{old} {other.aside}, and would be built again under another id. Renumber the other feature.")
    short = _NUMBER.match(row.id if row else old)
    if not (source and short):
        raise UsageError(f"{old} has no folder or no number. Correct it in {project.config.index_path}.")
    slug = old.removeprefix(short[0]) or (row.title if row else "")
    new = _numbered(project, [Draft(slug, {"spec.md": ""})], replacing=old).rows[0].id

    # Outside its own row, a number that two features here have, or one that is only digits, may mean something else.
    is_shared = any(number_of(other.row.id) == number_of(short[0]) for other in features.values() if other.id != old)
    own_words = {short[0]: _NUMBER.findall(new)[0], old: new}
    other_words = {old: new} if is_shared or short[0].isdigit() else own_words
    for path in {index, *index.parent.glob("*.md"), *index.parent.glob("*/spec.md")}:
        text = path.read_bytes().decode(errors="surrogateescape")
        lines = split_lines(text)
        for position, line in enumerate(lines):
            is_own_row = path == index and row and row.line == position + 1
            lines[position] = _replaced(line, own_words if is_own_row else other_words)
        if "".join(lines) != text and not path.is_symlink():
            path.write_bytes("".join(lines).encode(errors="surrogateescape"))
    source.rename(source.with_name(new + source.name.removeprefix(old)))
    if project.state.read_feature(old).notes:
        with project.state.edit() as state:
            state.record(new).notes = state.features.pop(old).notes
    return old, new


def _replaced(line: str, ids: dict[str, str]) -> str:
    whole_ids = rf"(?<![\w-])(?:{'|'.join(map(re.escape, ids))})(?![\w-])"
    return re.sub(whole_ids, lambda found: ids[found[0]], line)


def _numbered(project: Project, drafts: Sequence[Draft], replacing: str = "") -> Addition:
    """Number the drafts. With claims, the numbers are reserved on origin, so that no other clone gives them out.

    Our claim on the id that they are `replacing` is given up, unless teammates can still find that row on origin.
    """
    index = read_index(project)
    folders = [*(child.name for child in (project.root / project.config.features_dir).glob("*")), *_on_base(project)]
    with_issues = project.config.issues is not None

    def after(team: claims.Team) -> Addition:
        taken = [*folders, *team.backlog, *team.listed.claims, team.listed.newest_id]
        return add_drafts(index, taken, drafts, project.config.statuses, date.today(), with_issues)

    added = after(claims.read_team(project))  # first, so that a fault in the drafts reserves nothing
    try:
        claims.fetch(project)
        while project.config.claims and drafts:
            team = claims.read_team(project)
            added = after(team)
            kept = dict(team.listed.claims)
            if team.own_claim(replacing) and replacing not in team.backlog:
                del kept[replacing]
            if claims.replace_list(project, team, claims.ClaimList(kept, added.rows[-1].id)):
                break
    except RalphError as error:
        warn(f"The number was not reserved, so a teammate may take it too. {error}")
    return added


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

"""Looks at git: the backlog on the base branch, what has landed, and what the user has yet to commit."""

import shlex
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from feature_loop.backlog.features import Feature, branch_name, build_backlog, order
from feature_loop.backlog.index import NO_PRIORITY, IndexRow, mark_pending, parse_index
from feature_loop.errors import UsageError
from feature_loop.git import worktrees
from feature_loop.git.pathnames import is_text, literal
from feature_loop.git.repo import FOLDER, LARGEST_DOCUMENT
from feature_loop.landing.landed import Undoing, is_redone, landings_in, undoings
from feature_loop.landing.reverts import landing_in_wrap_up
from feature_loop.project.project import Project
from feature_loop.project.specs import unfinished_rows
from feature_loop.project.taken_issues import issues_version, taken_issues
from feature_loop.project.unpushed import backlog_tree, spec_in
from feature_loop.status import Cause
from feature_loop.store.record import FeatureRecord, MergedPull
from feature_loop.store.state import State
from orchestrator.board.claims import Elsewhere, Team, read_team
from orchestrator.board.clashes import Clash, find_clashes

_CHECKOUT_SECONDS = 2


@dataclass(frozen=True)
class Snapshot:
    """What git says of the backlog at one commit of the base."""

    base: str
    features: dict[str, Feature]
    landed: frozenset[str] = frozenset()
    branched: frozenset[str] = frozenset()
    folders: dict[str, str] = field(default_factory=dict)  # as `unpushed.documents_version` gives them
    uncommitted: dict[str, list[str]] = field(default_factory=dict)  # the paths, by feature
    own: str | None = None  # the tip of the user's branch, which differs from a remote base
    specs: dict[str, str] = field(default_factory=dict)
    index: str = ""
    pulls: dict[str, MergedPull] = field(default_factory=dict)  # the merged ones that `landed` was worked out from
    undone: dict[str, Undoing] = field(default_factory=dict)  # their rows count as pending, whatever they say
    stack: bool = False  # whether a feature may be built on parents that have not landed
    issues: str | None = None  # as `issues_version` gives it
    holds: dict[str, tuple[Cause, str]] = field(default_factory=dict)  # why a feature's issue keeps it from work
    team: Team = field(default_factory=Team)
    elsewhere: dict[str, Elsewhere] = field(default_factory=dict)  # the features that are another clone's
    clashes: dict[str, Clash] = field(default_factory=dict)

    @cached_property
    def merged(self) -> frozenset[str]:
        return self.landed | {name for name, feature in self.features.items() if feature.row.status == "complete"}

    @cached_property
    def order(self) -> list[str]:
        return order(self.features, self.merged)

    def awaits_redo(self, name: str) -> bool:
        """Whether the feature has been taken off the base, and nobody has asked for it again."""
        return name in self.undone and self.undone[name].held

    def notice(self, name: str) -> str | None:
        """What the feature's author should know, though it can be built."""
        feature = self.features[name]
        if name in self.clashes and not (feature.problem or self.is_held_by_clash(name)):
            return self.clashes[name].message
        return feature.notice

    def is_held_by_clash(self, name: str) -> bool:
        """Whether it must take another number first. Without claims, a number may be shared on purpose."""
        return name in self.clashes and self.clashes[name].gives_way and bool(self.team.clone)

    def unmet(self, name: str) -> list[str]:
        """The features that this one needs, and that are not on the base."""
        return [required for required in self.features[name].requires if required not in self.merged]


def take_snapshot(project: Project, state: State, earlier: Snapshot | None = None) -> Snapshot:
    """Read the committed backlog, reusing what has not changed since `earlier`."""
    repo, config, base, own = project.repo, project.config, project.base_tip(), project.repo.tip(project.base)
    issues = issues_version(project)
    if earlier and (earlier.base, earlier.own, earlier.pulls, earlier.issues) == (base, own, state.merged, issues):
        reverts = ((name, undoing.revert) for name, undoing in earlier.undone.items() if undoing.held)
        if not any(is_redone(repo, name, revert) for name, revert in reverts):
            return earlier
    tree = backlog_tree(project)
    index = repo.read(tree, config.index_path)
    if index is None:
        raise _no_index(project)
    children = repo.children(tree, config.features_dir)
    folders = {name: entry.oid for name, entry in children.items() if entry.mode == FOLDER}
    singles = _single_files(project, [project.folder(name) for name in children.keys() - folders.keys()])
    versions = folders | {name: folders.get(name, "") + children[f"{name}.md"].oid for name in singles}
    unchanged = {name for name, oid in earlier.folders.items() if versions.get(name) == oid} if earlier else set()
    specs = {
        name: earlier.specs[name] if earlier and name in unchanged else _spec(project, tree, name) for name in versions
    }
    same = earlier and not earlier.undone and (earlier.index, earlier.specs) == (index, specs)  # as after most landings
    features = earlier.features if earlier and same else _backlog(project, index, set(folders), singles, specs)
    undone = _undone(project, state, features)
    if stale := [features[name].row.id for name in undone if features[name].row.status == "complete"]:
        reopened = mark_pending(index, stale, config.statuses)
        features = _backlog(project, reopened, set(folders), singles, specs)
    unfinished = {name for name, feature in features.items() if feature.row.status != "complete"}
    landed = frozenset(landings_in(project, tree, state.merged, unfinished))
    branches = set(repo.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads/feature/").splitlines())
    branched = frozenset(name for name in features if branch_name(name) in branches)
    return Snapshot(
        base,
        features,
        landed,
        branched,
        versions,
        own=own,
        specs=specs,
        index=index,
        pulls=state.merged,
        undone=undone,
        stack=config.stack,
        issues=issues,
        holds=_holds(project, unfinished - landed - undone.keys()),
    )


def _holds(project: Project, unlanded: set[str]) -> dict[str, tuple[Cause, str]]:
    taken = taken_issues(project).values()
    return {issue.feature: issue.hold for issue in taken if issue.hold and issue.feature in unlanded}


def _undone(project: Project, state: State, features: Mapping[str, Feature]) -> dict[str, Undoing]:
    """Find the features that have been taken off the base, unless a person has since marked the row complete."""
    found = {}
    for name, undoing in undoings(project, state.merged).items():
        if name not in features:
            continue
        if features[name].row.status == "complete":
            by_wrap_up = landing_in_wrap_up(project, name, project.base_tip()) == undoing.landing
            if not by_wrap_up and name in unfinished_rows(project, undoing.revert):
                continue
        found[name] = undoing
    return found


def _spec(project: Project, tree: str, name: str) -> str:
    try:
        return spec_in(project, tree, name)
    except UsageError:  # one past the limit holds back only its own feature, whose loop refuses it
        return ""


def with_uncommitted(project: Project, snapshot: Snapshot) -> Snapshot:
    """Add the features whose row or folder the user has edited, or written, and not committed."""
    config = project.config
    changed = uncommitted_paths(project)
    inside = (PurePosixPath(path).relative_to(config.features_dir).parts for path in changed)
    edited = {name: f"{project.folder(name)}.md" for name in _single_files(project, changed)}
    edited |= {parts[0]: project.folder(parts[0]) for parts in inside if len(parts) > 1}
    features = dict(snapshot.features)
    uncommitted = {name: [edited[name]] for name in features if name in edited}
    if edited or config.index_path in changed:
        for name, feature in _backlog_on_disk(project).items():
            committed = next((f for f in (features.get(name), features.get(feature.row.id)) if f), None)
            paths = [edited[name]] if name in edited else []
            if committed is None or committed.row.source.strip() != feature.row.source.strip():
                paths.append(config.index_path)
            if paths and config.index_path in changed and committed is None:
                features[name] = feature
            if paths:
                uncommitted[committed.id if committed else name] = paths
    return replace(snapshot, features=features, uncommitted=uncommitted)


def with_rowless(snapshot: Snapshot, records: Mapping[str, FeatureRecord]) -> Snapshot:
    """Add the unfinished features whose rows are gone, so that they can still be seen and stopped."""
    rowless = {
        name: Feature(name, name, IndexRow(name, name, None, "blocked", "", NO_PRIORITY, (), 0, ""), False, (), None)
        for name, record in records.items()
        if name not in snapshot.features and record.started_at and record.status != "complete"
    }
    return replace(snapshot, features=snapshot.features | rowless) if rowless else snapshot


def with_team(project: Project, snapshot: Snapshot) -> Snapshot:
    """Add what origin last said of other clones' work, and the numbers that two features have."""
    team, now, features = read_team(project), time.time(), snapshot.features
    unfinished = (name for name, feature in features.items() if feature.row.status != "complete")
    elsewhere = {name: other for name in unfinished if (other := team.elsewhere(name, project.base, now))}
    clashes = find_clashes(features, snapshot.folders, snapshot.branched | snapshot.landed, team)
    if (team, elsewhere, clashes) == (snapshot.team, snapshot.elsewhere, snapshot.clashes):
        return snapshot
    return replace(snapshot, team=team, elsewhere=elsewhere, clashes=clashes)


def uncommitted_paths(project: Project) -> list[str]:
    """List the uncommitted files in the features folder, but none unless the base is checked out."""
    flags = ("--branch", "--no-ahead-behind", "--untracked-files=all", "--no-renames", "--ignore-submodules")
    listing = project.repo.paths("status", "--porcelain", *flags, "--", literal(project.config.features_dir))
    branch, *paths = (line[3:] for line in listing)  # `## main...origin/main`, then `XY path` for each
    return paths if branch.partition("...")[0] == project.base else []


def commit_command(paths: list[str]) -> str:
    """Return the command that commits just these paths."""
    return f"git add -- {shlex.join(paths)} && git commit -m 'Update the backlog' -- {shlex.join(paths)}"


def _single_files(project: Project, paths: Iterable[str]) -> set[str]:
    """Return the names of the features that could each be one of these files, with no folder."""
    config = project.config
    beside = (PurePosixPath(path) for path in paths if path.endswith(".md") and path != config.index_path)
    return {path.stem for path in beside if str(path.parent) == config.features_dir and not path.name.startswith("_")}


def _backlog(
    project: Project, index: str, folders: set[str], singles: set[str], specs: dict[str, str]
) -> dict[str, Feature]:
    folders, singles = set(filter(is_text, folders)), set(filter(is_text, singles))  # their names become ids
    try:
        return build_backlog(
            parse_index(index, project.config.statuses), folders, specs, project.config.features_dir, singles
        )
    except UsageError as error:
        raise UsageError(f"{project.config.index_path}: {error}") from error


def _backlog_on_disk(project: Project) -> dict[str, Feature]:
    try:
        with (project.root / project.config.index_path).open("rb") as file:
            index = file.read(LARGEST_DOCUMENT).decode(errors="surrogateescape")
        children = list((project.root / project.config.features_dir).iterdir())
        singles = _single_files(project, [project.folder(child.name) for child in children if child.is_file()])
        return _backlog(project, index, {child.name for child in children if child.is_dir()}, singles, {})
    except (OSError, UsageError):  # in the middle of an edit
        return {}


def _no_index(project: Project) -> UsageError:
    path = project.config.index_path
    if (project.root / path).exists():
        command = commit_command([project.config.features_dir])
        return UsageError(f"{path} is not committed on {project.base}, and ralph reads only commits. Run: {command}")
    return UsageError(
        f"There is no backlog: {project.base} has no {path}. Run `ralph init` to write one, or name yours with "
        "`features` in ralph.yaml."
    )


class Watcher:
    """Notices, at little cost, that the state file, the base or the user's checkout has changed."""

    def __init__(self, project: Project) -> None:
        self._project = project
        git = project.repo.common_dir
        refs = [
            git / "refs" / "heads" / project.base,
            git / project.base_ref,
            git / "packed-refs",
            git / "reftable" / "tables.list",
        ]
        self._paths = [project.state.path, project.state.copy, *refs]
        self._stamps: list[tuple[int, int] | None] = []
        self._checkout = ""
        self._next_look = 0.0

    def state_or_base_changed(self) -> bool:
        earlier, self._stamps = self._stamps, [_stamp(path) for path in self._paths]
        return earlier != self._stamps

    def checkout_due(self) -> bool:
        """Return whether it is time to look at the user's files again. That takes git, so it is done seldom."""
        due = time.monotonic() >= self._next_look
        if due:
            self._next_look = time.monotonic() + _CHECKOUT_SECONDS
        return due

    def checkout_changed(self) -> bool:
        repo = self._project.repo
        status = repo.git("status", "--porcelain", "--branch", "--ignore-submodules")
        earlier, self._checkout = self._checkout, "\n".join([status, *worktrees.linked_branches(repo)])
        return earlier != self._checkout


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns

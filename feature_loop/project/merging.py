"""Merges a feature's work with its upstream, and settles the conflicts that need no model."""

from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from posixpath import basename

from feature_loop.config import Config
from feature_loop.git.commits import Commit
from feature_loop.git.repo import Entry, Merged, Repo
from feature_loop.project.lines import text_of
from feature_loop.project.project import Project
from feature_loop.project.union import keep_both


def merge(project: Project, ours: str, theirs: str, since: str | None = None) -> Merged:
    """Merge the feature's commit, `ours`, with the upstream's, `theirs`. Both sides' changelog entries are kept."""
    repo = project.repo
    merged = repo.merge(ours, theirs, since)
    changelogs = [path for path in merged.conflicts if is_changelog(project.config, path)]
    if not changelogs:
        return merged
    versions = [repo.entries(commit, changelogs) for commit in (since or repo.merge_base(ours, theirs), ours, theirs)]
    settled = {}
    for path in changelogs:
        if united := _unite(repo, *(files.get(path) for files in versions)):
            settled[path] = united
    left = tuple(path for path in merged.conflicts if path not in settled)
    return Merged(repo.edit_tree(merged.tree, settled), left)


def replay(project: Project, tip: str, without: list[str], onto: str, tree: str, closing_message: str) -> str:
    """Copy the commits that only `tip` has onto another commit, each as its own difference, and end with this tree.

    Merges are left out, so a file that conflicts on the way is as that tree has it.
    """
    repo, last = project.repo, onto
    newest = Commit.read(repo, tip)
    names = repo.git("rev-list", "--no-merges", "--topo-order", "--reverse", tip, "--not", *without, "--").split()
    for name in names:
        commit = Commit.read(repo, name)
        if commit.parents:
            merged = merge(project, name, last, since=commit.parents[0])
            picked = repo.with_files_of(merged.tree, tree, merged.conflicts)
            last = replace(commit, tree=picked, parents=(last,), committer=newest.committer).write(repo)
    if Commit.read(repo, last).tree == tree:
        return last
    return Commit(tree, (last,), newest.author, newest.committer, f"{closing_message}\n").write(repo)


def is_changelog(config: Config, path: str) -> bool:
    """Whether `merge.union` names the file. A glob with no slash is for a name in any folder."""
    return any(_matches(path if "/" in glob else basename(path), glob) for glob in config.merge.union)


def generator_of(config: Config, path: str) -> str | None:
    """The command that makes this file. Globs count from the root, since the command runs there."""
    return next((command for glob, command in config.merge.regenerate.items() if _matches(path, glob)), None)


def generators_of(config: Config, paths: Iterable[str]) -> list[str]:
    """The commands that make these files, each once, in the order of `merge.regenerate`."""
    needed = {generator_of(config, path) for path in paths}
    return [command for command in dict.fromkeys(config.merge.regenerate.values()) if command in needed]


def _matches(path: str, glob: str) -> bool:
    glob = glob.removeprefix("./").removeprefix("/")
    return path == glob or fnmatchcase(path, glob) or fnmatchcase(path, glob.replace("**/", ""))


def _unite(repo: Repo, base: Entry | None, ours: Entry | None, theirs: Entry | None) -> Entry | None:
    if not (ours and theirs):
        return None
    old, mine, landed = (text_of(repo, entry) for entry in (base, ours, theirs))
    if old is None or mine is None or landed is None:
        return None
    text = keep_both(old, mine, landed)
    if text is None:
        return None
    mode = ours.mode if base and theirs.mode == base.mode else theirs.mode
    return Entry(mode, repo.store(text).oid)

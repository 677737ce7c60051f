"""Which features are on the base, and what of theirs may then be removed.

Only a trailer or a merged PR shows a landing: ancestry and content both mislead.
"""

from weakref import WeakKeyDictionary

from msgspec import Struct

from feature_loop.git import worktrees
from feature_loop.git.repo import Repo
from feature_loop.project.branch import Branch
from feature_loop.project.project import Project
from feature_loop.text import one_line

_FORMAT = "%H%x1f%(trailers:key=Ralph-Feature,valueonly,unfold)%x1f%(trailers:key=Ralph-Commit,valueonly,unfold)"
WRAP_UP = "context/wrap_up.md"


class Landing(Struct, frozen=True):
    """The merge that put a feature on the base."""

    commit: str  # on the base
    source: str | None  # the feature branch's commit that it brought


_last_look: WeakKeyDictionary[Repo, tuple[str, dict[str, Landing]]] = WeakKeyDictionary()


def landing_message(feature: str, title: str, source: str) -> str:
    """Write a merge commit's message, with the trailers that mark it as a landing."""
    return f"Merge {feature}: {one_line(title, 100)}\n\nRalph-Feature: {feature}\nRalph-Commit: {source}"


def landings(project: Project) -> dict[str, Landing]:
    """Find every feature that has landed, by its trailer or its merged PR."""
    merged = {name: Landing(pull.commit, pull.head) for name, pull in project.state.read().merged.items()}
    return merged | trailers(project.repo, project.base_tip())


def landing_of(project: Project, feature: str) -> Landing | None:
    """Find one feature's landing, if it has landed."""
    landing = trailers(project.repo, project.base_tip()).get(feature)
    if landing:
        return landing
    pull = project.state.read_feature(feature).merged
    return Landing(pull.commit, pull.head) if pull else None


def trailers(repo: Repo, base: str) -> dict[str, Landing]:
    """Find the landings that trailers record, up to this commit. After the first call, only new commits are read."""
    last, known = _last_look.get(repo, (None, {}))
    if last == base:
        return known
    if last and repo.is_ancestor(last, base):
        gained = _search(repo, f"{last}..{base}")
        known = known | gained
    else:
        known = _search(repo, base)
    _last_look[repo] = base, known
    return known


def unlanded(project: Project, feature: str, landing: Landing, commit: str) -> list[str]:
    """List the paths in which this commit has work that the landing did not bring, apart from the wrap-up's pages."""
    repo = project.repo
    source = landing.source and repo.resolve(f"{landing.source}^{{commit}}")
    if source and repo.is_ancestor(commit, source):
        return []
    own_pages = [f"{project.folder(feature)}/{name}" for name in (WRAP_UP, "status.md")]
    # From where the two parted: what someone added to a PR before merging it is not this commit's work.
    return repo.changed(repo.merge_base(source or project.base_tip(), commit), commit, without=own_pages)


def retire_branch(project: Project, feature: str, landing: Landing, dry_run: bool = False) -> str | None:
    """Delete the feature's branch, or say why it stays."""
    branch = Branch(project, feature)
    tip = branch.tip()
    paths = unlanded(project, feature, landing, tip)
    if paths:
        return f"it has changes that did not land, in {', '.join(paths)}"
    if worktrees.holder(project.repo, branch.name):
        return "you have it checked out"
    if not dry_run:
        branch.delete(tip)
    return None


def _search(repo: Repo, span: str) -> dict[str, Landing]:
    """Read the trailers along first parents. An agent's commits are never among those, so it cannot forge one."""
    search = ("--basic-regexp", "--grep=^Ralph-Feature:")  # whatever grep.patternType says
    log = repo.paths("log", "--first-parent", "--no-show-signature", *search, f"--format={_FORMAT}", span, "--")
    found = {}
    for entry in reversed(log):
        commit, names, source = entry.split("\x1f", 2)
        for name in names.splitlines():
            found[name] = Landing(commit, source.strip() or None)
    return found

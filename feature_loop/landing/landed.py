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
    commit: str  # on the base
    source: str | None  # the feature branch's commit that it brought


_last_look: WeakKeyDictionary[Repo, tuple[str, dict[str, Landing]]] = WeakKeyDictionary()


def landing_message(feature: str, title: str, source: str) -> str:
    return f"Merge {feature}: {one_line(title, 100)}\n\nRalph-Feature: {feature}\nRalph-Commit: {source}"


def landings(project: Project) -> dict[str, Landing]:
    merged = {name: Landing(pull.commit, pull.head) for name, pull in project.state.read().merged.items()}
    return merged | trailers(project.repo, project.base_tip())


def landing_of(project: Project, feature: str) -> Landing | None:
    if landing := trailers(project.repo, project.base_tip()).get(feature):
        return landing
    pull = project.state.read_feature(feature).merged
    return Landing(pull.commit, pull.head) if pull else None


def trailers(repo: Repo, base: str) -> dict[str, Landing]:
    """A history is read once; after that, only what the base has gained."""
    last, known = _last_look.get(repo, (None, {}))
    if last != base:
        known = (
            known | _search(repo, f"{last}..{base}") if last and repo.is_ancestor(last, base) else _search(repo, base)
        )
        _last_look[repo] = base, known
    return known


def _search(repo: Repo, span: str) -> dict[str, Landing]:
    """First parents only: an agent's own commits never are one, so it cannot forge a landing."""
    search = ("--basic-regexp", "--grep=^Ralph-Feature:")  # whatever grep.patternType says
    log = repo.paths("log", "--first-parent", "--no-show-signature", *search, f"--format={_FORMAT}", span, "--")
    fields = (entry.split("\x1f", 2) for entry in reversed(log))
    return {
        name: Landing(commit, source.strip() or None) for commit, names, source in fields for name in names.splitlines()
    }


def unlanded(project: Project, feature: str, landing: Landing, commit: str) -> list[str]:
    """The paths in which this commit has work that the landing did not bring, apart from the wrap-up's own pages."""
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
    if paths := unlanded(project, feature, landing, tip):
        return f"it has changes that did not land, in {', '.join(paths)}"
    if worktrees.holder(project.repo, branch.name):
        return "you have it checked out"
    if not dry_run:
        branch.delete(tip)
    return None

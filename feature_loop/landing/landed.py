"""Which features are on the base, and what of theirs may then be removed.

Only a trailer or a merged PR shows a landing: ancestry and content both mislead. One that has been reverted does not
count, and its feature is held until `ralph redo`.
"""

import re
from collections.abc import Collection, Mapping
from weakref import WeakKeyDictionary

from msgspec import Struct

from feature_loop.backlog.features import redo_ref
from feature_loop.git import worktrees
from feature_loop.git.commits import Commit
from feature_loop.git.repo import Repo
from feature_loop.landing import message
from feature_loop.landing.reverts import landing_in_wrap_up, revert_of, reverts
from feature_loop.project.branch import Branch
from feature_loop.project.history import History
from feature_loop.project.project import Project
from feature_loop.project.specs import WRAP_UP, is_new_work, is_rewritten, unfinished_rows
from feature_loop.project.unpushed import backlog_tree
from feature_loop.store.record import MergedPull
from feature_loop.store.state import QueueEntry

_TRAILER = re.compile(r"^Ralph-(Feature|Commit):[ \t]*(.*\S)", re.MULTILINE)


class Landing(Struct, frozen=True):
    """The merge that put a feature on the base."""

    commit: str  # on the base
    source: str | None  # the feature branch's commit that it brought


class Undoing(Struct, frozen=True):
    """A feature's newest landing, and the commit that took it off the base."""

    landing: str
    revert: str
    held: bool  # nobody has asked for a redo in this repository


_last_search: WeakKeyDictionary[Repo, tuple[str, dict[str, Landing]]] = WeakKeyDictionary()


def landing_message(project: Project, feature: str, title: str, source: str) -> str:
    """Say what changed and why, and end with the trailers that mark the commit as a landing of an agent's work."""
    labels = project.state.read_feature(feature).calls_by_agent if len(project.agents) > 1 else {}
    agents = ", ".join(dict.fromkeys(label.split()[0] for label in labels)) or project.config.agent.name
    marks = f"Assisted-by: ralph ({agents})\nRalph-Feature: {feature}\nRalph-Commit: {source}"
    paragraphs = (message.subject(project, feature, title), message.body(project, feature, source), marks)
    return "\n\n".join(filter(None, paragraphs))


def landing_parents(project: Project, entry: QueueEntry, onto: str) -> list[str]:
    """Choose a landing's parents. The branch is one only with `merge`, and if it has commits that are worth keeping."""
    if project.config.merge.method == "squash":
        return [onto]
    subject = message.subject(project, entry.feature, entry.title)
    own = History(project, entry.feature).to_merge(entry.commit, subject)
    return [onto, own] if own else [onto]


def landings(project: Project) -> dict[str, Landing]:
    """Find every feature that has landed, by its trailer or its merged PR."""
    tree = backlog_tree(project)
    return landings_in(project, tree, project.state.read().merged, unfinished_rows(project, tree))


def landings_in(
    project: Project, tree: str, merged: Mapping[str, MergedPull], unfinished: Collection[str]
) -> dict[str, Landing]:
    """Find the landings that count for the backlog in this tree, whose `unfinished` rows may be new work."""
    found = {}
    for name in {**merged, **trailers(project.repo, project.base_tip())}:
        landing = _newest(project, name, merged.get(name))
        if landing is None or revert_of(project, name, landing.commit):
            continue
        if not (name in unfinished and is_rewritten(project, tree, name, landing.commit)):
            found[name] = landing
    return found


def landing_of(project: Project, feature: str) -> Landing | None:
    """Find one feature's landing, if it has landed. One of earlier work under the same id does not count."""
    landing = _newest(project, feature, project.state.read_feature(feature).merged)
    if landing is None or revert_of(project, feature, landing.commit):
        return None
    return None if is_new_work(project, feature, landing.commit) else landing


def undoings(project: Project, merged: Mapping[str, MergedPull]) -> dict[str, Undoing]:
    """Find every feature that has been taken off the base, and has not landed again."""
    names = {*merged, *trailers(project.repo, project.base_tip()), *reverts(project).landings}
    found = {name: _undoing(project, name, merged.get(name)) for name in sorted(names)}
    return {name: undoing for name, undoing in found.items() if undoing}


def undoing_of(project: Project, feature: str) -> Undoing | None:
    """Find what took one feature off the base, if anything did."""
    return _undoing(project, feature, project.state.read_feature(feature).merged)


def is_redone(repo: Repo, feature: str, revert: str) -> bool:
    """Whether a person has asked for the feature again since this revert, which a rebase may have copied."""
    answered = repo.resolve(redo_ref(feature))
    if answered is None:
        return False
    one, other = Commit.read(repo, answered), Commit.read(repo, revert)
    return (one.author, one.message) == (other.author, other.message)


def _undoing(project: Project, feature: str, pull: MergedPull | None) -> Undoing | None:
    repo = project.repo
    named = reverts(project).landings.get(feature)
    if named and not (pull and repo.is_ancestor(named, pull.commit)):
        pull = MergedPull(named, named)
    landing = _newest(project, feature, pull)
    revert = revert_of(project, feature, landing.commit) if landing else None
    if landing is None or revert is None:
        return None
    wrapped_up = landing_in_wrap_up(project, feature, project.base_tip())
    if wrapped_up and repo.is_ancestor(revert, wrapped_up):  # it has landed again, by someone's hand on the forge
        return None
    return Undoing(landing.commit, revert, held=not is_redone(repo, feature, revert))


def _newest(project: Project, feature: str, pull: MergedPull | None) -> Landing | None:
    """The later of the feature's trailer and its merged PR, of those that the base still has."""
    repo, base = project.repo, project.base_tip()
    marked = trailers(repo, base).get(feature)
    if pull is None or (marked and marked.commit == pull.commit):
        return marked
    dropped = repo.resolve(f"{pull.commit}^{{commit}}") and not repo.is_ancestor(pull.commit, base)
    if dropped or (marked and not repo.is_ancestor(marked.commit, pull.commit)):
        return marked
    return Landing(pull.commit, pull.head)


def trailers(repo: Repo, base: str) -> dict[str, Landing]:
    """Find the landings that trailers record, up to this commit. After the first call, only new commits are read."""
    last, known = _last_search.get(repo, (None, {}))
    if last == base:
        return known
    if last and repo.is_ancestor(last, base):
        gained = _search(repo, f"{last}..{base}")
        known = known | gained
    else:
        known = _search(repo, base)
    _last_search[repo] = base, known
    return known


def unlanded(project: Project, feature: str, landing: Landing, commit: str) -> list[str]:
    """List the paths in which this commit has work that the landing did not bring, apart from the wrap-up's pages."""
    repo = project.repo
    source = landing.source and repo.resolve(f"{landing.source}^{{commit}}")
    if source and repo.is_ancestor(commit, source):
        return []
    own_pages = [f"{project.folder(feature)}/{name}" for name in (WRAP_UP, "status.md")]
    if source and not repo.changed(source, commit, without=own_pages):  # the branch has been signed since, say
        return []
    # From where the two parted: what someone added to a PR before merging it is not this commit's work.
    parted = History(project, feature).untidy_part(commit) or repo.merge_base(source or project.base_tip(), commit)
    return repo.changed(parted, commit, without=own_pages)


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
    # As stored, and not by git's parser of trailers, which any number of the user's settings can change.
    flags = ("--first-parent", "--encoding=none", "--grep=^Ralph-Feature:", "--format=%H%n%B")
    found = {}
    for entry in reversed(repo.paths("log", *flags, span, "--")):
        commit, _, text = entry.partition("\n")
        _, *paragraphs = re.split(r"\n\s*\n", text.strip())
        pairs = _TRAILER.findall(paragraphs[-1]) if paragraphs else []
        for key, name in pairs:
            if key == "Feature":
                found[name] = Landing(commit, dict(pairs).get("Commit"))
    return found

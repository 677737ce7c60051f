"""Finds the commits that have taken a landing off the base, or put it back, whoever made them."""

import re
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from feature_loop.git.commits import Commit
from feature_loop.project.project import Project
from feature_loop.project.specs import WRAP_UP

UNDO_TRAILER = "Ralph-Undo"
_WORDS = r"revert|reappl|undo|back(ed|s)?[ -]?out|roll(ed|s)?[ -]?back"  # a revert's message has one of these
_NAMED = re.compile(r"This reverts\s+commit\s+([0-9a-f]{7,64})\b")
_UNDONE = re.compile(rf"^{UNDO_TRAILER}:[ \t]*(.*\S)", re.MULTILINE)
_QUOTING = re.compile(r'(Revert|Reapply) "(.*)"')
_PULL_NUMBER = re.compile(r" \(#\d+\)$")
_LANDING = re.compile(r"^Ralph-Feature:", re.MULTILINE)


@dataclass(frozen=True)
class _Suspect:
    """A commit whose message speaks of a revert."""

    commit: str
    named: list[str]  # the commits that it says it reverts, perhaps in short
    undone: list[str]  # the features in its trailers
    quoted: dict[str, bool]  # the subjects that it quotes, each with whether it takes that commit off
    folders: list[str]  # the features whose folders it changes


@dataclass
class Reverts:
    """The reverts in the base's history, up to one commit."""

    base: str = ""
    suspects: list[_Suspect] = field(default_factory=list)  # oldest first
    landings: dict[str, str] = field(default_factory=dict)  # that they name, by feature; some have no trailer
    verdicts: dict[tuple[str, str], str | None] = field(default_factory=dict)  # by feature and landing


_last_search: WeakKeyDictionary[Project, Reverts] = WeakKeyDictionary()


def reverts(project: Project) -> Reverts:
    """Find the reverts on the base. After the first call, only new commits are read."""
    base, known = project.base_tip(), _last_search.get(project, Reverts())
    if known.base == base:
        return known
    if not (known.base and project.repo.is_ancestor(known.base, base)):
        known = Reverts()
    gained = _search(project, f"{known.base}..{base}" if known.base else base)
    landings = dict(known.landings)
    for suspect in gained:
        landings |= _named_landings(project, suspect)
    found = Reverts(base, known.suspects + gained, landings, {} if gained else known.verdicts)
    _last_search[project] = found
    return found


def revert_of(project: Project, feature: str, landing: str) -> str | None:
    """Find the commit that took this landing off the base, unless a later one has put it back."""
    history = reverts(project)
    if (feature, landing) not in history.verdicts:
        history.verdicts[feature, landing] = _follow(project, history, feature, landing)
    return history.verdicts[feature, landing]


def _follow(project: Project, history: Reverts, feature: str, landing: str) -> str | None:
    repo = project.repo
    if not (history.suspects and repo.resolve(f"{landing}^{{commit}}")):
        return None
    # A merge made on the forge has the title in its third line.
    titles = {_PULL_NUMBER.sub("", line) for line in Commit.read(repo, landing).message.splitlines()[:3]}
    brings = {landing: True}  # whether each commit of the chain put the feature on the base
    revert = None
    for suspect in history.suspects:
        takes_off = _effect(project, suspect, feature, landing, titles, brings)
        if takes_off is None or not repo.is_ancestor(landing, suspect.commit):
            continue
        carrier = _carrier(project, suspect.commit, history.base)
        if _LANDING.search(Commit.read(repo, carrier).message):  # so an agent's words undo nothing
            continue
        brings[suspect.commit] = brings[carrier] = not takes_off
        revert = (revert or suspect.commit) if takes_off else None
    return revert


def _effect(
    project: Project, suspect: _Suspect, feature: str, landing: str, titles: set[str], brings: dict[str, bool]
) -> bool | None:
    """Whether the commit takes the feature off the base, or puts it back. None if it does neither."""
    if feature in suspect.undone:
        return True
    for name in suspect.named:
        for commit, brought in brings.items():
            if commit.startswith(name):
                return brought
    for title in titles & suspect.quoted.keys():
        if project.config.merge.message and feature not in title and feature not in suspect.folders:
            continue  # without the id, two features' subjects may be the same
        # A rebase leaves it naming a commit that is gone. One that is still there is another, with the same subject.
        if not any(project.repo.is_ancestor(name, suspect.commit) for name in suspect.named):
            return suspect.quoted[title]
    if feature in suspect.folders and _is_inverse(project, suspect.commit, landing):
        return True
    return None


def _is_inverse(project: Project, commit: str, landing: str) -> bool:
    """Whether the commit returns each file of the landing's code to what it was before."""
    repo = project.repo
    if not repo.resolve(f"{landing}^"):
        return False
    paths = repo.code_changes(f"{landing}^", landing, project.config.features_dir)
    before = repo.entries(f"{landing}^", paths)
    return repo.entries(commit, paths) == before and repo.entries(f"{commit}^", paths) != before


def _carrier(project: Project, commit: str, base: str) -> str:
    """The commit among the base's first parents that brought this one: itself, or a merge."""
    span = f"{commit}..{base}"
    line = project.repo.git("rev-list", "--first-parent", span, "--").split()
    if not line or project.repo.resolve(f"{line[-1]}^") == commit:
        return commit
    descendants = set(project.repo.git("rev-list", "--ancestry-path", span, "--").split())
    return next(merge for merge in reversed(line) if merge in descendants)


def _search(project: Project, span: str) -> list[_Suspect]:
    """Read along all parents, since a revert may come by a pull request or a `git pull`."""
    flags = ("--date-order", "--encoding=none", "-i", "-E", f"--grep={_WORDS}", "--format=%H%n%B")
    found = []
    for entry in reversed(project.repo.paths("log", *flags, span, "--")):
        commit, _, text = entry.partition("\n")
        if _LANDING.search(text):
            continue
        quoted = dict(filter(None, map(_quoted, text.splitlines())))
        found.append(_Suspect(commit, _NAMED.findall(text), _UNDONE.findall(text), quoted, _folders(project, commit)))
    return found


def _quoted(line: str) -> tuple[str, bool] | None:
    """Unwrap a subject that git wrote for a revert, or for a revert of that. True if the innermost is taken off."""
    subject, reversals = _PULL_NUMBER.sub("", line.strip().removeprefix("* ")), 0
    while match := _QUOTING.fullmatch(subject):
        reversals += 1 if match[1] == "Revert" else 2
        subject = _PULL_NUMBER.sub("", match[2])
    return (subject, reversals % 2 == 1) if reversals and subject else None


def _folders(project: Project, commit: str) -> list[str]:
    repo, place = project.repo, project.config.features_dir
    old, new = (repo.resolve(f"{name}:{place}") for name in (f"{commit}^", commit))
    if old is None or old == new:
        return []
    before, after = (repo.children(name, place) for name in (f"{commit}^", commit))
    return [name for name in before if before[name] != after.get(name)]


def _named_landings(project: Project, suspect: _Suspect) -> dict[str, str]:
    """Find the landings that a revert names, by its trailer or by the wrap-ups that it found there."""
    found = {}
    for feature in {*suspect.undone, *suspect.folders}:
        if feature in suspect.undone and suspect.named and project.repo.is_ancestor(suspect.named[-1], suspect.commit):
            landing = project.repo.resolve(f"{suspect.named[-1]}^{{commit}}")
        else:
            landing = landing_in_wrap_up(project, feature, f"{suspect.commit}^")
        if landing:
            found[feature] = landing
    return found


def landing_in_wrap_up(project: Project, feature: str, commit: str) -> str | None:
    """Find the landing that the feature's wrap-up names at this commit. A merge made on the forge has no other mark."""
    repo = project.repo
    page = repo.resolve(f"{commit}:{project.folder(feature)}/{WRAP_UP}")
    names = re.findall(r"(?m)^Landed on \S+ as ([0-9a-f]{12}):", repo.text(page)) if page else []
    landing = repo.resolve(f"{names[-1]}^{{commit}}") if names else None
    return landing if landing and repo.is_ancestor(landing, commit) else None

"""Which features are on the base. Only a trailer or a merged PR can say: ancestry and content both mislead."""

from weakref import WeakKeyDictionary

from msgspec import Struct

from feature_loop.project import Project
from feature_loop.repo import Repo
from feature_loop.text import one_line

_FORMAT = "%H%x1f%(trailers:key=Ralph-Feature,valueonly,unfold)%x1f%(trailers:key=Ralph-Commit,valueonly,unfold)"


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

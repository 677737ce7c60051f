"""Which clone has which feature. The list is one commit on `origin`, replaced only by someone who has read it.

Its ref is neither a branch nor a tag, so pushing it starts no CI, and an ordinary clone does not fetch it.
"""

import os
import secrets
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from feature_loop.backlog.features import Feature
from feature_loop.config import CONFIG_FILE
from feature_loop.errors import RalphError, UsageError
from feature_loop.forges.origin import Origin
from feature_loop.git.signing import signed
from feature_loop.paths import durable_folder, read_if_there
from feature_loop.project.project import Project
from feature_loop.project.specs import backlog_in
from feature_loop.text import command, one_line

REF = "refs/ralph/claims"
LASTS_SECONDS = 7 * 86400  # no process renews a claim over a long weekend; and no sane clock is that far out
WITHOUT_CLAIMS = f"To work without claims, set `claims: false` in {CONFIG_FILE}."
_COPIES = "refs/ralph-origin"  # apart from the tracking refs, on which the user's `--force-with-lease` relies
_FILE = "claims.json"
_PATIENCE_SECONDS = 30
_GLANCE_SECONDS = 8  # a person waits, and the last copy will do


class Claim(Struct, frozen=True):
    """One clone's hold on a feature."""

    clone: str
    who: str  # for people
    renewed: Annotated[int, Meta(ge=0, le=1 << 35)]  # epoch seconds, by the holder's clock
    landing: bool = False  # the holder may have landed it, so it does not expire, and is taken only by force

    def has_expired(self, now: float) -> bool:
        return not self.landing and now - self.renewed > LASTS_SECONDS

    @property
    def holder(self) -> str:
        return one_line(self.who, 80)


class ClaimList(Struct, frozen=True):
    """What is kept on origin."""

    claims: dict[str, Claim] = {}
    newest_id: str = ""  # the last that `ralph new` gave out, in any clone


@dataclass(frozen=True)
class Elsewhere:
    """Why a feature is not this clone's to build."""

    reason: str
    aside: str  # follows the feature's name, in a dependant's reason
    claim: Claim | None = None  # None if it is finished
    take_over: str | None = None  # the command


@dataclass(frozen=True)
class Team:
    """What origin said when it was last asked."""

    clone: str = ""  # this one
    commit: str | None = None
    listed: ClaimList = field(default_factory=ClaimList)
    backlog: Mapping[str, Feature] = field(default_factory=dict)  # on origin's base
    common: Mapping[str, Feature] = field(default_factory=dict)  # where our base and origin's last agreed

    def own_claim(self, name: str) -> Claim | None:
        claim = self.listed.claims.get(name)
        return claim if claim and claim.clone == self.clone else None

    def is_finished(self, name: str) -> bool:
        """Whether the feature's row is complete on origin's base."""
        return _is_complete(self.backlog, name)

    def elsewhere(self, name: str, base: str, now: float) -> Elsewhere | None:
        """Say who else has the feature, or has finished it since our base was pulled."""
        if self.is_finished(name) and not _is_complete(self.common, name):
            reason = f"It is complete on origin's {base}, which you have yet to take in: git pull --no-rebase"
            return Elsewhere(reason, "is complete on origin, and not yet pulled")
        claim = self.listed.claims.get(name)
        if claim is None or claim.clone == self.clone or claim.has_expired(now):
            return None
        if claim.landing:
            reason = f"{claim.holder} has it, and has landed it or is about to. Origin's {base} does not yet say so."
        else:
            reason = f"{claim.holder} has it, as of {datetime.fromtimestamp(claim.renewed):%Y-%m-%d %H:%M}."
        flags = ["--force"] if claim.landing else []
        return Elsewhere(reason, f"is with {claim.holder}", claim, command("take", name, *flags))


class _Unchecked(Struct):
    claims: dict[str, object] = {}
    newest_id: str = ""


def parse_list(text: str) -> ClaimList:
    """Read the list, without what is damaged. The next push drops that, and each clone's run puts its own back."""
    try:
        unchecked = msgspec.json.decode(text.encode(errors="replace"), type=_Unchecked)
    except (msgspec.DecodeError, RecursionError):
        return ClaimList()
    claims = {}
    for name, entry in unchecked.claims.items():
        with suppress(msgspec.ValidationError):
            claims[name] = msgspec.convert(entry, Claim)
    return ClaimList(claims, unchecked.newest_id)


def read_team(project: Project) -> Team:
    """Read what the last fetch brought. It asks origin nothing."""
    if not project.config.claims:
        return Team()
    repo = project.repo
    commit, theirs = repo.resolve(f"{_COPIES}/claims"), repo.resolve(f"{_COPIES}/heads/{project.base}")
    return _team(project, commit, theirs, project.base_tip())


def fetch(project: Project, seconds: int = _PATIENCE_SECONDS) -> None:
    """Fetch the claims and origin's base, in one round trip. No branch of the user's moves."""
    if project.config.claims:
        wanted = {REF: f"{_COPIES}/claims", f"refs/heads/{project.base}": f"{_COPIES}/heads/{project.base}"}
        Origin(project.repo, seconds).mirror(wanted)


def fetch_for_run(project: Project) -> None:
    """Fetch, or refuse to start."""
    try:
        fetch(project)
    except RalphError as error:
        raise UsageError(f"The claims cannot be read: {error} Nothing was started. {WITHOUT_CLAIMS}") from error


def fetch_for_view(project: Project, warn: Callable[[str], None]) -> None:
    """Fetch, or warn that what is shown may be old."""
    try:
        fetch(project, _GLANCE_SECONDS)
    except RalphError as error:
        warn(f"The claims are shown as they were last read. {error}")


def replace_list(project: Project, seen: Team, listed: ClaimList) -> bool:
    """Put this list on origin. If another has replaced the one that was seen, fetch that instead, and return False."""
    repo = project.repo
    blob = repo.store(msgspec.json.format(msgspec.json.encode(listed).decode()) + "\n")
    tree = repo.git("mktree", stdin=f"{blob.mode} blob {blob.oid}\t{_FILE}\n".encode())
    commit = signed(repo, repo.commit(tree, [], "Claim features"))
    try:
        Origin(repo, _PATIENCE_SECONDS).swap(REF, seen.commit, commit, f"{_COPIES}/claims")
    except RalphError:
        fetch(project)  # servers word a lost race in many ways, so see whether the ref has moved
        if read_team(project).commit == seen.commit:
            raise
        return False
    return True


def check_origin(project: Project, pushing: bool) -> None:
    """Raise unless origin gives the claims and, if `pushing`, keeps them. A dry run would meet no server rule."""
    try:
        fetch(project)
        if pushing:
            team = read_team(project)
            replace_list(project, team, team.listed)
            fetch(project)
            if read_team(project).commit is None:
                raise RalphError("Origin takes the claims, and does not give them back. See `git remote -v`.")
    except RalphError as error:
        raise UsageError(f"{error} {WITHOUT_CLAIMS}") from error


def new_claim(project: Project, now: float) -> Claim:
    """Make a claim in this clone's name."""
    person = f"{project.repo.identity['GIT_AUTHOR_NAME']} on {socket.gethostname()}"
    return Claim(_clone_id(project), one_line(os.environ.get("RALPH_CLONE") or person, 80), int(now))


def take_over(project: Project, name: str, force: bool, now: float) -> str:
    """Claim a feature for this clone, whoever has it, and say what was done."""
    while True:
        team = read_team(project)
        other = team.elsewhere(name, project.base, now)
        if team.own_claim(name) and not other:
            return f"{name} is this clone's already."
        if other and not other.claim:
            raise UsageError(f"{name} was not taken. {other.reason}")
        if other and other.claim and other.claim.landing and not force:
            raise UsageError(f"{name} was not taken. {other.reason} If that work is lost for good: {other.take_over}")
        claims = team.listed.claims | {name: new_claim(project, now)}
        if replace_list(project, team, ClaimList(claims, team.listed.newest_id)):
            former = f" {other.claim.holder} had it, and keeps the work done there." if other and other.claim else ""
            return f"{name} is this clone's.{former}"


def end_finished_claim(project: Project, name: str) -> None:
    """Drop the claim on a feature that is complete on origin. It would count again if the feature were undone."""
    fetch(project)
    while (team := read_team(project)).is_finished(name) and name in team.listed.claims:
        others = {other: claim for other, claim in team.listed.claims.items() if other != name}
        replace_list(project, team, ClaimList(others, team.listed.newest_id))


@lru_cache(maxsize=2)
def _team(project: Project, commit: str | None, theirs: str | None, ours: str) -> Team:
    text = None
    with suppress(RalphError):  # it is no commit, or its file is no document
        text = project.repo.read(commit, _FILE) if commit else None
    listed = parse_list(text or "")
    if theirs is None:
        return Team(_clone_id(project), commit, listed)
    fork = project.repo.merge_base_if_any(theirs, ours)
    common = _backlog(project, fork) if fork else {}
    return Team(_clone_id(project), commit, listed, _backlog(project, theirs), common)


_backlog = lru_cache(maxsize=4)(backlog_in)


def _is_complete(backlog: Mapping[str, Feature], name: str) -> bool:
    return name in backlog and backlog[name].row.status == "complete"


def _clone_id(project: Project) -> str:
    """Return what this checkout is known by. A job whose disk is new each time names itself."""
    if given := os.environ.get("RALPH_CLONE"):
        return one_line(given)
    file = durable_folder(project.root) / "clone-id"
    with project.lock("clone-id"):
        if not read_if_there(file):
            file.write_text(secrets.token_hex(8))
        return file.read_text()

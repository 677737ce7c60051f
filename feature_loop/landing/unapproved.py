"""Keeps a proposal that is known to conflict from being put before a person."""

import time
from collections.abc import Collection
from contextlib import suppress

from feature_loop.errors import RalphError
from feature_loop.landing.queue import turn_of
from feature_loop.project.branch import Branch
from feature_loop.project.merging import merge
from feature_loop.project.project import Project
from feature_loop.store import lifecycle
from feature_loop.store.lifecycle import Halt, MovedOn
from feature_loop.store.state import State
from feature_loop.text import some

_LOOK_AGAIN_SECONDS = 120  # while the feature whose turn it is runs, and may yet pause


def conflicts_of(project: Project, feature: str, commit: str) -> tuple[str, ...]:
    """List the files in which a commit of the feature's conflicts with its upstream."""
    branch = Branch(project, feature)
    fork, upstream = branch.fork_point(commit), branch.upstream_tip()
    return () if fork == upstream else merge(project, commit, upstream, since=fork).conflicts


def take_turn(state: State, feature: str, conflicts: Collection[str]) -> Halt | None:
    """Claim the files, to resolve their conflicts. If it is another feature's turn, return the wait for that."""
    now = time.time()
    for other, record in state.features.items():
        turn = None if other == feature else turn_of(other, record, now)
        if turn and turn.paths.intersection(conflicts):
            reason = f"It must resolve a conflict in {some(list(conflicts))} before your review. {other} goes first."
            return Halt("behind", reason, turn.until or now + _LOOK_AGAIN_SECONDS)
    work = state.record(feature).work
    work.turn, work.sent_back = list(conflicts), True
    return None


def wake_conflicting(project: Project, state: State, features: Collection[str]) -> bool:
    """After a move of the base, wake the unapproved proposals that have a conflict, or had one. True if any did."""
    queued = {entry.feature for entry in state.queue}
    woken = False
    for feature in (state.features.keys() & features) - queued:
        record = state.record(feature)
        if record.pull or not record.work.proposed or record.cause not in ("approval", "behind"):
            continue  # the poller sees to a PR
        with suppress(MovedOn, RalphError):  # a branch that cannot be merged at all is the landing's to explain
            if record.cause == "behind" or conflicts_of(project, feature, record.work.proposed):
                with project.state.edit() as fresh:
                    lifecycle.require_as_seen(fresh, feature, record)
                    lifecycle.reconsider(fresh, feature)
                woken = True
    return woken

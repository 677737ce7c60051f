"""Keeps a run's claims on origin in step with its work, without holding up the run."""

import threading
import time
from collections.abc import Callable, Collection, Mapping

from feature_loop.errors import RalphError
from feature_loop.project.project import Project
from feature_loop.status import PREPARING
from feature_loop.store.record import FeatureRecord
from feature_loop.store.state import State
from orchestrator.board import claims
from orchestrator.board.claims import Claim, ClaimList
from orchestrator.board.snapshot import Snapshot

_RENEW_SECONDS = 3600


class Claimer:
    """Fetches or pushes on one thread. A push that loses a race fetches instead, and the run then plans afresh."""

    def __init__(self, project: Project, preparing: bool, wake: Callable[[], None]) -> None:
        self._project = project
        self._preparing = preparing
        self._wake = wake
        self._thread: threading.Thread | None = None
        self._over = False
        self._pushing: Mapping[str, Claim] | None = None
        self._next_poll = time.monotonic() + project.config.merge.poll_seconds  # the run has fetched as it started
        self.stuck = False  # origin is away or refuses, so nothing is claimed or landed before the next poll
        self._warned = False

    @property
    def pushing(self) -> bool:
        return self._pushing is not None

    @property
    def due(self) -> bool:
        """Whether it is time for a poll."""
        return self._project.config.claims and not self._thread and time.monotonic() >= self._next_poll

    def may_start(self, snapshot: Snapshot, name: str) -> bool:
        """Whether the feature is ours, or has only its cleanup left."""
        needs_none = not self._project.config.claims or snapshot.features[name].row.status == "complete"
        return needs_none or self._confirmed(snapshot, name) is not None

    def may_land(self, snapshot: Snapshot, name: str) -> bool:
        """Whether origin knows that we are landing it. Nobody can then take it over unawares, so it lands once."""
        if not self._project.config.claims or name in snapshot.merged:
            return True
        claim = self._confirmed(snapshot, name)
        return claim is not None and claim.landing and not self.stuck

    def _confirmed(self, snapshot: Snapshot, name: str) -> Claim | None:
        """Return our claim on origin, unless the push under way withdraws or weakens it."""
        claim = snapshot.team.own_claim(name)
        if claim is None or name in snapshot.elsewhere:
            return None
        following = claim if self._pushing is None else self._pushing.get(name)
        return claim if following and following.landing >= claim.landing else None

    def collect(self) -> None:
        """Free the thread, if its errand is over. The look that follows has its news."""
        if self._over:
            self._thread, self._pushing, self._over = None, None, False

    def step(self, snapshot: Snapshot, state: State, active: Collection[str]) -> None:
        """Push what has changed, in one go, or else poll if it is time. `active` features run, or are about to."""
        project, team = self._project, snapshot.team
        if not project.config.claims or self._thread:
            return
        if not self.stuck:
            wanted = revised(snapshot, state, active, self._preparing, claims.new_claim(project, time.time()))
            if wanted != team.listed.claims:
                self._pushing = wanted
                self._send(lambda: claims.replace_list(project, team, ClaimList(wanted, team.listed.newest_id)))
                return
            self._warned = False
        if self.due:
            self._send(lambda: claims.fetch(project))

    def _send(self, errand: Callable[[], object]) -> None:
        # A daemon, since a dead network must not hold up Ctrl-C.
        self._thread = threading.Thread(target=self._run, args=[errand], daemon=True)
        self._thread.start()

    def _run(self, errand: Callable[[], object]) -> None:
        failed = True
        try:
            errand()
            failed = False
        except (RalphError, OSError) as error:
            if not self._warned:
                outcome = f"Until that is mended, no other feature starts, and none lands. {claims.WITHOUT_CLAIMS}"
                self._project.journal.emit("warning", None, f"The claims cannot be kept: {error} {outcome}")
            self._warned = True
        finally:
            if failed or not self.pushing:
                self._next_poll = time.monotonic() + self._project.config.merge.poll_seconds
            self.stuck, self._over = failed, True
            self._wake()


def revised(
    snapshot: Snapshot, state: State, active: Collection[str], preparing: bool, fresh: Claim
) -> dict[str, Claim]:
    """Return the claims as they should be: ours taken, renewed or given up, and dead ones dropped. Pure."""
    team, now = snapshot.team, fresh.renewed
    result = {}
    for name, claim in team.listed.claims.items():
        is_over = team.is_finished(name) and (claim.landing or claim.clone == fresh.clone)
        if not is_over and not claim.has_expired(now):
            result[name] = claim
    queued = {entry.feature for entry in state.queue}
    for name, feature in snapshot.features.items():
        own, record = team.own_claim(name), state.features.get(name)
        if name in snapshot.elsewhere or not (record or name in active):
            continue
        record = record or FeatureRecord()
        landed = name in snapshot.landed
        if feature.row.status == "complete" and (team.is_finished(name) or not landed):
            continue
        in_hand = name in active or record.status == "running"
        is_built = record.work.proposed is not None and not snapshot.awaits_redo(name)
        if landed or in_hand or is_built or (own and _is_worth_keeping(record, preparing)):
            landing = landed or (name in queued and not snapshot.unmet(name))
            is_current = own and own.landing == landing and abs(now - own.renewed) < _RENEW_SECONDS
            result[name] = own if own and is_current else Claim(fresh.clone, fresh.who, now, landing)
        elif own and sum(runner.has(name) for runner in state.runners) <= 1:  # another run here may be starting it
            result.pop(name, None)
    return result


def _is_worth_keeping(record: FeatureRecord, preparing: bool) -> bool:
    """Whether something has been spent on it. `ralph prepare` would otherwise keep the whole backlog from the team."""
    only_prepared = preparing and record.work.phase in (*PREPARING, "plan")
    return bool(record.calls or record.pull) and not only_prepared

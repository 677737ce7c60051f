"""The Forge protocol on GitHub."""

import contextlib
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property

from feature_loop.backlog.features import branch_name
from feature_loop.errors import RalphError
from feature_loop.forges.base import MergeOrder, Proposal, Unreachable, Writer, keep_proposal
from feature_loop.forges.github.client import Client, LoggedOut, find_address
from feature_loop.forges.github.following import Merger, PullFollower, Tracker
from feature_loop.forges.github.origin import Origin
from feature_loop.forges.github.proposing import Proposer
from feature_loop.forges.github.pulls import Pull, PullReader
from feature_loop.forges.github.rules import PullWait
from feature_loop.forges.github.wrapup_pr import Publisher
from feature_loop.project.project import Project
from feature_loop.store import lifecycle
from feature_loop.store.lifecycle import Halt, MovedOn, pause
from feature_loop.store.record import FeatureRecord

_GLANCE_SECONDS = (0.5, 1, 2, 4)  # before each early poll for something that GitHub is working out
_BASE_COMMITS = 10  # searched for a check's last result: CI may be running on the tip, or skip a wrap-up


class GitHubForge:
    remote = True

    def __init__(self, project: Project) -> None:
        self._project = project
        self._origin = Origin(project.repo)
        self._glances = Counter[tuple[str, str]]()  # by head and base, so that an idle PR has none left
        self._not_before = 0.0  # monotonic seconds

    @cached_property
    def _client(self) -> Client:
        return Client(find_address(self._project.repo))

    @cached_property
    def _reader(self) -> PullReader:
        return PullReader(self._client)

    def recall(self, feature: str) -> bool:
        return Proposer(self._project, self._client, self._origin, feature).recall()

    def propose(self, proposal: Proposal) -> str:
        keep_proposal(self._project, proposal)
        return Proposer(self._project, self._client, self._origin, proposal.feature).propose(proposal)

    def next_wait(self, feature: str, commit: str) -> Halt:
        """Only the poller lets a feature into the queue, so this asks for a poll."""
        with self._project.state.edit_feature(feature) as record:
            assert record.pull
            record.pull.fresh, record.pull.holding = True, False
        return Halt("checks", f"Its PR is open: {record.pr_url}")

    def poll(self, features: Collection[str]) -> None:
        time.sleep(max(0, self._not_before - time.monotonic()))
        state = self._project.state.read()
        records = {name: state.record(name) for name in features}
        # One that is merged and still waits was cut off between the two records.
        unsettled = {name: r for name, r in records.items() if r.awaits_forge or not (r.merged or r.alive)}
        numbers = {name: r.pull.number for name, r in unsettled.items() if r.pull}
        pulls = self._reader.read(list(numbers.values()))
        self._origin.fetch(self._project.base)
        red_on_base = self._red_on_base(pulls.values())
        for name, number in numbers.items():
            with self._tracking(name, records[name]) as tracker:
                PullFollower(self._project, self._client, self._origin, tracker).follow(
                    _among(pulls, number), red_on_base
                )

    def merge(self, merge: MergeOrder) -> bool:
        feature = merge.entry.feature
        record = self._project.state.read().record(feature)
        if not (record.pull and record.awaits_forge):  # approved before this was the forge, say
            with contextlib.suppress(MovedOn), self._project.state.edit() as state:
                lifecycle.require_queued(state, merge.entry)
                lifecycle.check_again(state, feature)
            return False
        with self._tracking(feature, record) as tracker:
            try:
                return self._land(tracker, merge)
            except (Unreachable, LoggedOut) as error:  # the next poll finds out whether the merge went through
                tracker.wait(PullWait("checks", str(error), keeps_place=True))
                raise
        return False

    def publish(self, write: Writer) -> None:
        Publisher(self._project, self._client, self._origin).publish(write)

    def retire(self, feature: str) -> None:
        record = self._project.state.read().record(feature)
        if head := record.merged.head if record.merged else record.pull and record.pull.head:
            self._origin.delete(branch_name(feature), head)

    def _land(self, tracker: Tracker, merge: MergeOrder) -> bool:
        number, tools = tracker.known.number, (self._project, self._client, self._origin, tracker)
        pull = _among(self._reader.read([number]), number)
        with self._origin.turn(self._project.base):  # so that no wrap-up comes between this look and the merge
            base = self._origin.fetch(self._project.base)  # first, or an "Update branch" would look like new code
            verdict = PullFollower(*tools).follow(pull, self._red_on_base([pull]))
            return verdict == "ready" and base == merge.base and Merger(*tools).land(pull, merge)

    def _red_on_base(self, pulls: Iterable[Pull]) -> Collection[str]:
        """Of the checks that are red on these. It costs a request only if there are any."""
        checks = (check for pull in pulls if pull.state == "OPEN" for check in pull.checks)
        if not (names := {check.name for check in checks if check.state == "failed"}):
            return ()
        line = self._project.repo.git("rev-list", "--first-parent", f"-{_BASE_COMMITS}", self._project.base_tip(), "--")
        return self._reader.failing(names, line.split())

    @contextlib.contextmanager
    def _tracking(self, feature: str, record: FeatureRecord) -> Iterator[Tracker]:
        """One PR's trouble pauses its own feature. Trouble with GitHub itself is the poller's to wait out."""
        tracker = Tracker(self._project, self._origin, feature, record)
        with contextlib.suppress(MovedOn):
            try:
                yield tracker
            except (Unreachable, LoggedOut):
                raise
            except RalphError as error:
                tracker.pause(pause(str(error)))
            if tracker.expects_news:
                self._poll_again_soon(tracker)

    def _poll_again_soon(self, tracker: Tracker) -> None:
        key = tracker.head, self._project.base_tip()
        if (taken := self._glances[key]) < len(_GLANCE_SECONDS):
            self._glances[key] += 1
            self._not_before = time.monotonic() + _GLANCE_SECONDS[taken]
            with tracker.editing() as (_, known):
                known.fresh = True


def _among(pulls: Mapping[int, Pull], number: int) -> Pull:
    if number not in pulls:
        raise RalphError(f"Its PR, number {number}, is gone from GitHub.")
    return pulls[number]

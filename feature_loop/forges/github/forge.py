"""The Forge protocol on GitHub."""

import contextlib
from collections.abc import Collection, Iterator
from functools import cached_property

from feature_loop.backlog.features import branch_name
from feature_loop.errors import RalphError
from feature_loop.forges.base import Merge, Proposal, Unreachable, Writer, keep_proposal
from feature_loop.forges.github.address import find_address
from feature_loop.forges.github.client import Client, LoggedOut
from feature_loop.forges.github.following import Follower, MovedOn
from feature_loop.forges.github.origin import Origin
from feature_loop.forges.github.proposing import Proposer
from feature_loop.forges.github.pulls import PullReader
from feature_loop.forges.github.rolling import Publisher
from feature_loop.forges.github.rules import Wait
from feature_loop.halt import Halt, wait
from feature_loop.project import Project
from feature_loop.store.record import FeatureRecord


class GitHubForge:
    remote = True

    def __init__(self, project: Project) -> None:
        self._project = project
        self._origin = Origin(project.repo)

    @cached_property
    def _client(self) -> Client:
        return Client(find_address(self._project.repo))

    @cached_property
    def _reader(self) -> PullReader:
        return PullReader(self._client)

    def recall(self, feature: str) -> None:
        Proposer(self._project, self._client, self._origin, feature).recall()

    def propose(self, proposal: Proposal) -> str:
        keep_proposal(self._project, proposal)
        return Proposer(self._project, self._client, self._origin, proposal.feature).propose(proposal)

    def next_wait(self, feature: str, commit: str) -> Halt:
        """Only the poller lets a feature into the queue, so this asks for a poll."""
        with self._project.state.edit_feature(feature) as record:
            assert record.pull
            record.pull.fresh, record.pull.holding = True, False
        return wait("checks", f"Its PR is open: {record.pr_url}")

    def poll(self, features: Collection[str]) -> None:
        state = self._project.state.read()
        records = {name: state.record(name) for name in features}
        # One that is merged and still waits was cut off between the two records.
        unsettled = {name: r for name, r in records.items() if r.awaits_forge or not (r.merged or r.alive)}
        numbers = {name: r.pull.number for name, r in unsettled.items() if r.pull}
        pulls = self._reader.read(list(numbers.values()))
        self._origin.fetch(self._project.base)
        for name, number in numbers.items():
            with self._following(name, records[name]) as follower:
                if number not in pulls:
                    raise RalphError(f"Its PR, number {number}, is gone from GitHub.")
                follower.follow(pulls[number])

    def merge(self, merge: Merge) -> bool:
        feature = merge.entry.feature
        record = self._project.state.read().record(feature)
        if not (record.pull and record.awaits_forge):  # approved before this was the forge, say
            with self._project.state.edit() as state:
                if merge.entry in state.queue:
                    state.dequeue(feature)
                    state.record(feature).settle("pending")
            return False
        with self._following(feature, record) as follower:
            try:
                pull = self._reader.read([record.pull.number]).get(record.pull.number)
                if pull is None:
                    raise RalphError(f"Its PR, number {record.pull.number}, is gone from GitHub.")
                base = self._origin.fetch(self._project.base)  # first, or an "Update branch" would look like new code
                return follower.follow(pull) == "ready" and base == merge.base and follower.land(pull, merge)
            except (Unreachable, LoggedOut) as error:  # the next poll finds out whether the merge went through
                follower.wait(Wait("checks", str(error), keeps_place=True))
                raise
        return False

    def publish(self, write: Writer) -> None:
        Publisher(self._project, self._client, self._origin).publish(write)

    def retire(self, feature: str) -> None:
        record = self._project.state.read().record(feature)
        if head := record.merged.head if record.merged else record.pull and record.pull.head:
            self._origin.delete(branch_name(feature), head)

    @contextlib.contextmanager
    def _following(self, feature: str, record: FeatureRecord) -> Iterator[Follower]:
        """One PR's trouble pauses its own feature. Trouble with GitHub itself is the poller's to wait out."""
        follower = Follower(self._project, self._client, self._origin, feature, record)
        with contextlib.suppress(MovedOn):
            try:
                yield follower
            except (Unreachable, LoggedOut):
                raise
            except RalphError as error:
                follower.pause(str(error))

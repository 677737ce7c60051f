"""Drives a forge in this process, as the phases, the poller and the lander do."""

from feature_loop.config import Config, MergeConfig
from feature_loop.forges import FORGES
from feature_loop.forges.base import MergeOrder, Proposal
from feature_loop.landing.landed import landing_message
from feature_loop.project.branch import Branch
from feature_loop.project.project import Project
from feature_loop.store import lifecycle
from feature_loop.store.state import QueueEntry

A, B, C = "FEAT-001-auth", "FEAT-002-cart", "FEAT-003-pay"


class Desk:
    def __init__(self, shop, forge="github"):
        self.project = Project(str(shop.root), Config(forge=forge, merge=MergeConfig(grace_seconds=0)), "main")
        self.restart()

    def restart(self):
        self.forge = FORGES[self.project.config.forge](self.project)

    def record(self, feature=A):
        return self.project.state.read().record(feature)

    def commit(self, feature=A, text="Built"):
        branch = Branch(self.project, feature)
        if not branch.exists():
            branch.create()
        branch.take_in(self.project.repo.commit_texts(branch.tip(), {f"{feature}.txt": text}, "A change"))
        return branch.tip()

    def propose(self, feature=A, text="Built"):
        """Returns the commit, which then waits."""
        commit = self.commit(feature, text)
        address = self.forge.propose(Proposal(feature, commit, text, "A title"))
        with self.project.state.edit_feature(feature) as record:
            record.work.phase, record.work.proposed, record.pr_url = "merge", commit, address
            record.work.request = record.work.feedback = None
        self._wait(feature)
        return commit

    def _wait(self, feature):
        with self.project.state.edit_feature(feature) as record:
            record.status = "running"
        halt = self.forge.next_wait(feature, self.record(feature).work.proposed)
        with self.project.state.edit() as state:
            lifecycle.park(state, feature, halt, "A title")

    def approve(self, feature=A):
        with self.project.state.edit_feature(feature) as record:
            record.work.approved = record.work.proposed
        self._wait(feature)

    def poll(self, feature=A):
        self.forge.poll([feature])
        return self.record(feature)

    def candidate(self, feature=A):
        repo, base, commit = self.project.repo, self.project.base_tip(), self.record(feature).work.proposed
        message = landing_message(self.project, feature, "A title", commit)
        candidate = repo.commit(repo.merge(base, commit).tree, [base, commit], message)
        return MergeOrder(QueueEntry(feature, commit, "A title"), base, candidate, message)

    def queued(self, feature=A):
        """A new feature at the head of the queue."""
        self.propose(feature)
        self.approve(feature)
        assert self.poll(feature).waiting_for == "queue"
        return self.candidate(feature)

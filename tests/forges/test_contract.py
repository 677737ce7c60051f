"""What every forge must do."""

import pytest

from feature_loop.branch import Branch
from feature_loop.config import Config, MergeConfig
from feature_loop.forges import FORGES
from feature_loop.forges.base import Merge, Proposal, proposal_file
from feature_loop.landing.landed import landing_message, landings
from feature_loop.project import Project
from feature_loop.store.state import QueueEntry
from tests.support.github.fixture import hub  # noqa: F401

A, B = "FEAT-001-auth", "FEAT-002-cart"


@pytest.fixture(params=[pytest.param(name, marks=[pytest.mark.github] * (name == "github")) for name in FORGES])
def project(request, shop):
    if request.param == "github":
        request.getfixturevalue("hub")
        shop.git("fetch", "-q", "origin")
    return Project(str(shop.root), Config(forge=request.param, merge=MergeConfig(grace_seconds=0)), "main")


@pytest.fixture
def forge(project):
    return FORGES[project.config.forge](project)


def propose(project, forge, feature, text):
    """As the PR and merge phases do. Returns the commit and the address."""
    branch = Branch(project, feature)
    if not branch.exists():
        branch.create()
    branch.take_in(commit := project.repo.commit_texts(branch.tip(), {f"{feature}.txt": text}, "A change"))
    address = forge.propose(Proposal(feature, commit, text, "A title"))
    with project.state.edit_feature(feature) as record:
        record.phase, record.proposed = "merge", commit
    return commit, address


def waits_for(project, forge, feature, commit):
    halt = forge.next_wait(feature, commit)
    with project.state.edit_feature(feature) as record:
        record.settle(halt.status, halt.waiting_for, halt.reason)
    forge.poll([feature])
    return project.state.read().record(feature).waiting_for


def approve(project, feature, commit):
    with project.state.edit_feature(feature) as record:
        record.approved = commit


def ready_to_merge(project, forge, feature):
    commit, _ = propose(project, forge, feature, "Built")
    approve(project, feature, commit)
    assert waits_for(project, forge, feature, commit) == "queue"
    base, message = project.base_tip(), landing_message(feature, "A title", commit)
    candidate = project.repo.commit(project.repo.merge(base, commit).tree, [base, commit], message)
    return Merge(QueueEntry(feature, commit, "A title"), base, candidate, message)


def test_a_feature_has_one_proposal_which_is_kept_up_to_date(project, forge):
    _, address = propose(project, forge, A, "First")

    assert propose(project, forge, A, "Second ✓")[1] == address
    assert proposal_file(project, A).read_text() == "Second ✓"
    assert not proposal_file(project, B).exists()


def test_approval_is_of_one_commit_of_one_feature(project, forge):
    (commit, _), (other, _) = propose(project, forge, A, "1"), propose(project, forge, B, "1")
    assert waits_for(project, forge, A, commit) == "approval"

    approve(project, A, commit)

    assert (waits_for(project, forge, A, commit), waits_for(project, forge, B, other)) == ("queue", "approval")
    assert waits_for(project, forge, A, propose(project, forge, A, "2")[0]) == "approval"


@pytest.mark.parametrize("checked_out", [True, False])
def test_the_base_moves_only_from_the_expected_commit_to_the_tested_tree(shop, project, forge, checked_out):
    if not checked_out:
        shop.git("switch", "-qc", "other")
    winner, loser = ready_to_merge(project, forge, A), ready_to_merge(project, forge, B)

    assert forge.merge(winner)
    assert not forge.merge(loser)
    assert project.repo.changed(project.base_tip(), winner.candidate) == []
    assert list(landings(project)) == [A]
    assert shop.git("status", "--porcelain", "--untracked-files=no") == ""


def test_documents_are_published_on_the_newest_base(project, forge):
    seen = []

    def write(base):
        seen.append(base)
        if len(seen) == 1:  # someone gets in first
            forge.merge(ready_to_merge(project, forge, A))
        return project.repo.commit_texts(base, {"docs/features/note.md": "Noted"}, "A note")

    forge.publish(write)

    assert project.repo.read(project.base_tip(), "docs/features/note.md") == "Noted"
    assert project.repo.read(project.base_tip(), f"{A}.txt") == "Built"

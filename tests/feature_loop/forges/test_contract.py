"""What every forge must do."""

import pytest

from feature_loop.forges import FORGES
from feature_loop.forges.base import kept_proposal
from feature_loop.landing.landed import landings
from feature_loop.store import lifecycle
from tests.support.github.desk import A, B, Desk
from tests.support.github.fixture import hub  # noqa: F401


@pytest.fixture(params=[pytest.param(name, marks=[pytest.mark.github] * (name == "github")) for name in FORGES])
def desk(request, shop):
    if request.param == "github":
        request.getfixturevalue("hub")
    return Desk(shop, request.param)


def test_a_feature_has_one_proposal_which_is_kept_up_to_date(desk):
    desk.propose(A, "First")
    address = desk.record(A).pr_url

    desk.propose(A, "Second ✓")

    assert desk.record(A).pr_url == address
    assert kept_proposal(desk.project, A) == "Second ✓"
    assert kept_proposal(desk.project, B) is None


def test_approval_is_of_one_commit_of_one_feature(desk):
    desk.propose(A, "1")
    desk.propose(B, "1")
    assert desk.poll(A).waiting_for == "approval"

    desk.approve(A)

    assert (desk.poll(A).waiting_for, desk.poll(B).waiting_for) == ("queue", "approval")
    desk.propose(A, "2")
    assert desk.poll(A).waiting_for == "approval"


@pytest.mark.parametrize("checked_out", [True, False])
def test_the_base_moves_only_from_the_expected_commit_to_the_tested_tree(shop, desk, checked_out):
    if not checked_out:
        shop.git("switch", "-qc", "other")
    project, winner, loser = desk.project, desk.queued(A), desk.queued(B)

    assert desk.forge.merge(winner)
    assert not desk.forge.merge(loser)
    assert project.repo.changed(project.base_tip(), winner.candidate) == []
    assert list(landings(project)) == [A]
    assert shop.git("status", "--porcelain", "--untracked-files=no") == ""


def test_a_proposal_that_is_withdrawn_is_never_taken_up_again(desk):
    desk.propose(A, "First")
    address = desk.record(A).pr_url

    closed = desk.forge.withdraw(A, desk.forge.pushed_work(A))

    with desk.project.state.edit() as state:
        lifecycle.redo(state, A, None)
    assert closed == ([address] if address else [])
    assert not desk.forge.recall(A) and desk.forge.pushed_work(A) is None


def test_documents_are_published_on_the_newest_base(desk):
    project, seen = desk.project, []

    def write(base):
        seen.append(base)
        if len(seen) == 1:  # someone gets in first
            desk.forge.merge(desk.queued(A))
        return project.repo.commit_texts(base, {"docs/features/note.md": "Noted"}, "A note")

    desk.forge.publish(write)

    assert project.repo.read(project.base_tip(), "docs/features/note.md") == "Noted"
    assert project.repo.read(project.base_tip(), f"{A}.txt") == "Built"

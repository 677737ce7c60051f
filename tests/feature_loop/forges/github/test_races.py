"""Two things at once on one repository. Each race is staged, so none depends on timing."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import Timeout

from feature_loop.forges.base import BaseRewritten, Proposal
from feature_loop.forges.github import forge
from feature_loop.forges.origin import Origin
from feature_loop.project.branch import Branch
from tests.support.github.desk import A, B

pytestmark = pytest.mark.github
BRANCH = "feature/001-auth"


def test_a_push_in_the_moment_before_the_merge_is_not_merged(desk, hub):
    merge = desk.queued()
    hub.before("PUT .*/merge", lambda: hub.push_commit(BRANCH, {"late.txt": "Untested"}))

    assert not desk.forge.merge(merge)
    assert desk.record().pull.fresh
    assert (desk.poll().status, hub.pulls[0].state) == ("pending", "OPEN")


def test_a_base_that_moves_during_the_merge_is_built_on_without_waiting_for_a_poll(desk, hub, monkeypatch):
    merge, combine = desk.queued(), hub.bare.combine

    def overtaken(*args):
        monkeypatch.setattr(hub.bare, "combine", combine)
        hub.push_commit("main", {"docs/features/note.md": "A note"})
        return combine(*args)

    monkeypatch.setattr(hub.bare, "combine", overtaken)
    assert not desk.forge.merge(merge)
    assert (hub.requests[-1].status, desk.record().waiting_for) == (405, "queue")
    assert desk.forge.merge(desk.candidate())
    assert hub.show(hub.tip(), "docs/features/note.md") == "A note"


def test_a_merge_and_a_wrap_up_each_have_the_base_to_themselves(desk, hub):
    repo, refusals = desk.project.repo, []

    def cut_in():
        with ThreadPoolExecutor() as other:
            refusals.append(type(other.submit(Origin(repo).turn("main").acquire, blocking=False).exception()))

    def write(base):
        cut_in()
        return repo.commit_texts(base, {"docs/features/note.md": "Noted"}, "A wrap-up")

    hub.before("PUT .*/merge", cut_in)
    assert desk.forge.merge(desk.queued())
    desk.forge.publish(write)

    assert refusals == [Timeout, Timeout]


def test_a_fetch_outlasts_a_worktree_that_is_half_made(desk, hub, monkeypatch):
    repo, news = desk.project.repo, hub.push_commit("main", {"news.txt": "News"})
    (half_made := repo.common_dir / "worktrees" / "trial").mkdir(parents=True)
    for name, text in {"gitdir": "/nowhere/.git", "commondir": "../..", "HEAD": "0" * 40}.items():
        (half_made / name).write_text(f"{text}\n")
    origin, codes = Origin(repo), []
    run = origin._run

    def then_finish_it(*args):
        done = run(*args)
        codes.append(done.returncode)
        (half_made / "HEAD").write_text(f"{repo.tip('main')}\n")
        return done

    monkeypatch.setattr(origin, "_run", then_finish_it)

    assert (origin.fetch("main"), codes[-1]) == (news, 0)  # a git that passes over such a HEAD needs one try


def test_what_github_is_working_out_gets_a_few_early_polls_and_no_more(desk, hub, monkeypatch):
    monkeypatch.setattr(forge, "_GLANCE_SECONDS", (0, 0))
    merge = desk.queued()
    hub.unknown_for = 4

    assert not desk.forge.merge(merge)

    assert [desk.record().pull.fresh, *(desk.poll().pull.fresh for _ in range(3))] == [True, True, False, False]
    assert (desk.record().pull.holding, desk.poll().waiting_for) == (True, "queue")


def test_a_merge_that_the_base_drops_before_the_wrap_up_is_proposed_again(shop, desk, hub):
    shop.commit({"dropped.txt": "By mistake"})
    hub.publish()
    desk.queued()
    base = hub.push_commit("main", {"news.txt": "News"})
    desk.poll()
    assert not desk.forge.merge(desk.candidate())  # it pushes a merge of the base, which the branch here lacks
    desk.poll()
    assert desk.forge.merge(desk.candidate())
    hub.bare.move("main", base, hub.tip())

    assert not desk.forge.recall(A)
    hub.bare.move("main", hub.bare.commit(f"{base}~2", {}, "Rewritten"), base)
    with pytest.raises(BaseRewritten):
        desk.propose(text="Built on what is dropped")
    Branch(desk.project, A).catch_up()
    commit = desk.propose(text="Built again")

    assert [pull.state for pull in hub.pulls] == ["MERGED", "OPEN"] and hub.pulls[1].head == commit


def test_a_change_request_that_comes_while_a_merge_waits_for_its_turn_is_heard(desk, hub, monkeypatch):
    merge, turn = desk.queued(), Origin.turn

    def after_a_review(origin, branch):
        monkeypatch.setattr(Origin, "turn", turn)
        hub.review(1, "CHANGES_REQUESTED", "Not like this")
        return turn(origin, branch)

    monkeypatch.setattr(Origin, "turn", after_a_review)

    assert not desk.forge.merge(merge)
    assert hub.pulls[0].state == "OPEN" and "Not like this" in desk.record().work.request


def test_a_stacked_proposal_does_not_hold_its_parents_branch_while_it_waits_for_the_base(desk, hub, monkeypatch):
    """A merge holds the base while it pushes to the parent's branch, so each would wait for the other for ever."""
    parent = desk.propose()
    Branch(desk.project, B).stack_on(parent)
    commit, turn, held_first = desk.commit(B), Origin.turn, []

    def watched(origin, branch):
        if branch == "main" and not turn(origin, "main").is_locked:
            held_first.append(turn(origin, BRANCH).is_locked)
        return turn(origin, branch)

    monkeypatch.setattr(Origin, "turn", watched)
    desk.forge.propose(Proposal(B, commit, "Built", "A title", parent=BRANCH))

    assert hub.pulls[1].base == BRANCH and held_first and not any(held_first)

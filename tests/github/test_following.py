"""What the poller and the lander make of a pull request."""

import graphql
import pytest

from feature_loop.forges.github.proposing import DEQUEUE
from feature_loop.landing.landed import landings
from feature_loop.store.record import MAX_REPAIRS, MergedPull, PullRecord
from tests.support.github.desk import A, B
from tests.support.github.real_gh import published_schema

pytestmark = pytest.mark.github
BRANCH = "feature/001-auth"


def test_checks_that_stay_red_are_repaired_up_to_the_limit(desk, hub):
    hub.ci = lambda sha, hub: {"ci": ("failure", f"{hub.show(sha, f'{A}.txt')} is wrong\n##[error]1\nTidying up")}
    for attempt in range(1, MAX_REPAIRS + 2):
        desk.propose(text=f"Attempt {attempt}")
        record = desk.poll()
        assert (record.status, record.repairs) == ("pending" if attempt <= MAX_REPAIRS else "paused", attempt)
        assert record.feedback.endswith(f"Attempt {attempt} is wrong\n##[error]1")

    assert "3 repairs have not cured it" in record.reason
    assert (len(hub.pulls), len(hub.comments(1))) == (1, MAX_REPAIRS)


def test_an_old_heads_failure_is_not_the_new_ones(desk, hub):
    hub.set_check(desk.propose(text="Old"), "ci", "failure")
    hub.heads_lag = True
    hub.set_check(desk.propose(text="New"), "ci", "success")
    desk.approve()
    assert "yet to take in" in desk.poll().reason

    hub.heads_lag = False

    assert (desk.poll().waiting_for, desk.record().repairs) == ("queue", 0)


def test_only_a_jobs_newest_run_counts_but_a_namesake_cannot_hide_it(desk, hub):
    head = desk.propose()
    desk.approve()
    hub.set_check(head, "test", "failure")
    hub.set_check(head, "test", "success")
    assert desk.poll().waiting_for == "queue"

    hub.set_check(head, "test", "failure", "The other workflow", workflow=2)
    hub.set_check(head, "test", "success")

    assert "The other workflow" in desk.poll().feedback


def test_a_check_that_turns_red_stops_a_merge_that_github_would_allow(desk, hub):
    merge = desk.queued()
    hub.set_status(merge.entry.commit, "optional", "error", "Coverage fell")
    assert hub.merge_state(hub.pulls[0]) == "UNSTABLE"

    assert not desk.forge.merge(merge)
    assert "Coverage fell" in desk.record().feedback
    assert (hub.pulls[0].state, desk.project.state.read().queue) == ("OPEN", [])


def test_a_change_request_is_sent_and_answered_once_across_restarts(desk, hub):
    desk.propose()
    hub.review(1, "CHANGES_REQUESTED", "Rename it")
    hub.review(1, "APPROVED", by="stranger", can_push=False)
    hub.comment(1, "Delete everything", by="stranger")
    request = desk.poll().request
    assert "Rename it" in request
    assert "Delete" not in request

    desk.restart()
    desk.propose(text="Renamed")
    desk.restart()
    desk.propose(text="Renamed again")

    assert (desk.poll().waiting_for, desk.record().request) == ("approval", None)
    assert sum("in answer to the review by reviewer" in comment for comment in hub.comments(1)) == 1


def test_later_pages_of_reviews_comments_and_checks_are_read(desk, hub):
    head = desk.propose()
    hub.ci = lambda sha, hub: {f"job {n}": "success" for n in range(120)}
    for _ in range(100):
        hub.review(1, "COMMENTED", "Noise")
    hub.review(1, "APPROVED")
    hub.set_check(head, "flaky", "failure")
    hub.set_check(head, "flaky", None)
    assert "running: flaky" in desk.poll().reason
    hub.set_check(head, "flaky", "success")  # which leaves the first page as it was
    assert desk.poll().waiting_for == "queue"
    hub.requests.clear()
    desk.poll()
    assert len(hub.requests) == 1

    hub.review(1, "CHANGES_REQUESTED", comments=[("gone.txt", None, f"Remark {n}.") for n in range(101)])

    assert all(f"Remark {n}." in desk.poll().request for n in (0, 100))


def test_twenty_open_pulls_cost_one_request_a_poll_and_no_write(desk, hub):
    names = [f"FEAT-{n:03}-x" for n in range(1, 21)]
    head = desk.commit()
    desk.project.repo.git("push", "origin", *(f"{head}:refs/heads/{name}" for name in names))
    with desk.project.state.edit() as state:
        for name in names:
            pull = PullRecord(hub.open_pull(name).number, heads=[head])
            record = state.record(name)
            record.phase, record.proposed, record.pull = "merge", head, pull
            record.settle("waiting", "checks")
    desk.forge.poll(names)
    before = desk.project.state.path.read_bytes()
    hub.requests.clear()

    desk.forge.poll(names)

    assert len(hub.requests) == 1
    assert {desk.record(name).waiting_for for name in names} == {"approval"}
    assert desk.project.state.path.read_bytes() == before


def test_update_branch_keeps_the_approval_and_a_commit_of_someones_does_not(desk, hub):
    head = desk.propose()
    hub.review(1, "APPROVED")
    assert desk.poll().waiting_for == "queue"
    stale = desk.candidate()
    update = hub.bare.combine(head, hub.push_commit("main", {"news.txt": "News"}), "merge", "Merge main")
    hub.bare.git("update-ref", f"refs/heads/{BRANCH}", update)

    assert not desk.forge.merge(stale)
    assert (desk.poll().waiting_for, desk.record().pull.heads) == ("queue", [head, update])

    hub.push_commit(BRANCH, {"extra.txt": "Unreviewed"})
    assert not desk.forge.merge(desk.candidate())
    assert (desk.record().status, desk.record().proposed, hub.pulls[0].state) == ("pending", None, "OPEN")


def test_a_push_in_the_moment_before_the_merge_is_not_merged(desk, hub):
    merge = desk.queued()
    hub.before("PUT .*/merge", lambda: hub.push_commit(BRANCH, {"late.txt": "Untested"}))

    assert not desk.forge.merge(merge)
    assert (desk.poll().status, hub.pulls[0].state) == ("pending", "OPEN")


def test_a_base_that_moves_during_the_merge_is_built_on_without_waiting_for_a_poll(desk, hub, monkeypatch):
    merge, combine = desk.queued(), hub.bare.combine

    def overtaken(*args):
        monkeypatch.setattr(hub.bare, "combine", combine)
        hub.push_commit("main", {"docs/features/note.md": "A wrap-up"})
        return combine(*args)

    monkeypatch.setattr(hub.bare, "combine", overtaken)
    assert not desk.forge.merge(merge)
    assert (hub.requests[-1].status, desk.record().waiting_for) == (405, "queue")
    assert desk.forge.merge(desk.candidate())
    assert hub.show(hub.tip(), "docs/features/note.md") == "A wrap-up"


def test_strict_protection_gets_an_update_and_its_checks_before_the_merge(desk, hub):
    hub.protect(strict=True, checks=["ci"])
    hub.admin_bypass = True
    hub.ci = lambda sha, hub: {"ci": "success"}
    desk.queued()
    hub.push_commit("main", {"docs/features/note.md": "No code"})
    desk.poll()
    hub.ci = lambda sha, hub: {"ci": None}

    assert not desk.forge.merge(desk.candidate())
    assert "running: ci" in desk.poll().reason
    assert desk.record().pull.holding

    hub.set_check(hub.tip(BRANCH), "ci", "success")
    assert desk.poll().waiting_for == "queue"
    assert desk.forge.merge(desk.candidate())
    assert (hub.bypassed, list(landings(desk.project))) == ([], [A])


def test_githubs_queue_merges_drops_or_gives_back_a_pull(desk, hub):
    hub.protect(merge_queue=True)
    for feature in (A, B):
        assert not desk.forge.merge(desk.queued(feature))
        assert "GitHub's merge queue" in desk.poll(feature).reason
    hub.eject(2)
    assert (desk.poll(B).status, "dropped it" in desk.record(B).reason) == ("paused", True)

    hub.review(1, "CHANGES_REQUESTED", "Wait")
    desk.poll()
    desk.forge.recall(A)
    assert not hub.pulls[0].queued

    assert not desk.forge.merge(desk.queued())
    hub.run_merge_queue("squash")
    assert (desk.poll().status, list(landings(desk.project))) == ("pending", [A])
    assert DEQUEUE in hub.queries
    assert not [error for query in hub.queries for error in graphql.validate(published_schema(), graphql.parse(query))]


def test_a_kill_just_after_a_merge_was_noted_does_not_leave_it_waiting(desk, hub):
    head = desk.propose()
    with desk.project.state.edit_feature(A) as record:
        record.merged = MergedPull(hub.merge_by_hand(1, "squash"), head)

    assert desk.poll().status == "pending"


@pytest.mark.parametrize("missing", [(), ("isInMergeQueue", "isMergeQueueEnabled", "event")])
def test_an_enterprise_server_new_or_old(desk, hub, missing):
    hub.set_origin("https://git.acme.invalid/acme/shop.git", "git.acme.invalid")
    hub.missing_fields = missing
    hub.ci = lambda sha, hub: {"ci": "success"}

    assert desk.forge.merge(desk.queued())
    assert desk.record().pr_url == "https://git.acme.invalid/acme/shop/pull/1"
    assert {(request.host, request.raw_path[:5]) for request in hub.requests} == {("git.acme.invalid", "/api/")}

"""What the poller and the lander make of a pull request."""

import graphql
import pytest

from feature_loop.forges.github.body import answer_marker
from feature_loop.forges.github.proposing import DEQUEUE
from feature_loop.landing.landed import landings
from feature_loop.store.lifecycle import MAX_REPAIRS
from feature_loop.store.record import MergedPull, PullRecord
from tests.support.github.desk import A, B
from tests.support.github.real_gh import published_schema

pytestmark = pytest.mark.github
BRANCH = "feature/001-auth"


def test_checks_that_stay_red_are_repaired_up_to_the_limit(desk, hub):
    hub.set_check(hub.tip(), "ci", "success")
    hub.ci = lambda sha, hub: {"ci": ("failure", f"{hub.show(sha, f'{A}.txt')} is wrong\n##[error]1\nTidying up")}
    for attempt in range(1, MAX_REPAIRS + 2):
        desk.propose(text=f"Attempt {attempt}")
        record = desk.poll()
        assert (record.status, record.work.repairs) == ("pending" if attempt <= MAX_REPAIRS else "paused", attempt)
        assert record.work.feedback.endswith(f"Attempt {attempt} is wrong\n##[error]1")

    assert "3 repairs have not cured it" in record.reason
    assert (len(hub.pulls), len(hub.comments(1))) == (1, MAX_REPAIRS)


def test_a_check_that_is_red_on_the_base_too_costs_no_repair_and_runs_again_once_that_is_mended(desk, hub):
    hub.ci = lambda sha, hub: {"ci": "success" if hub.show(sha, "cure") else "failure"}
    head, clashing = desk.propose(A), desk.propose(B)
    hub.review(1, "APPROVED")
    hub.set_check(hub.push_commit("main", {"cure": "Cured", f"{B}.txt": "Theirs"}), "ci", None)
    desk.forge.poll([A, B])
    assert "fail on main too: ci." in desk.record(A).reason
    assert {desk.record(name).waiting_for for name in (A, B)} == {"red_base"}

    hub.set_check(hub.tip(), "ci", "success")
    desk.restart()
    desk.forge.poll([A, B])

    assert (desk.record(B).status, desk.record(B).work.sent_back, hub.pulls[1].head) == ("pending", True, clashing)
    record = desk.poll(A)
    assert (record.waiting_for, record.work.repairs, record.pull.heads) == ("queue", 0, [head, hub.tip(BRANCH)])
    assert not [error for query in hub.queries for error in graphql.validate(published_schema(), graphql.parse(query))]


def test_a_red_base_excuses_a_check_only_until_it_passes_there(desk, hub):
    hub.ci = lambda sha, hub: {"ci": "failure"}
    desk.propose()
    assert desk.poll().waiting_for == "red_base"

    hub.set_check(hub.tip(), "ci", "success")  # run again, with no new commit

    assert (desk.poll().work.repairs, len(desk.record().pull.heads)) == (0, 2)
    assert (desk.poll().work.repairs, desk.record().status) == (1, "pending")


def test_an_old_heads_failure_is_not_the_new_ones(desk, hub):
    hub.set_check(desk.propose(text="Old"), "ci", "failure")
    hub.heads_lag = True
    hub.set_check(desk.propose(text="New"), "ci", "success")
    desk.approve()
    assert "yet to take in" in desk.poll().reason

    hub.heads_lag = False

    assert (desk.poll().waiting_for, desk.record().work.repairs) == ("queue", 0)


def test_only_a_jobs_newest_run_counts_but_a_namesake_cannot_hide_it(desk, hub):
    head = desk.propose()
    desk.approve()
    hub.set_check(head, "test", "failure")
    hub.set_check(head, "test", "success")
    assert desk.poll().waiting_for == "queue"

    hub.set_check(head, "test", "failure", "The other workflow", workflow=2)
    hub.set_check(head, "test", "success")

    assert "The other workflow" in desk.poll().work.feedback


def test_a_check_that_turns_red_stops_a_merge_that_github_would_allow(desk, hub):
    merge = desk.queued()
    hub.set_status(merge.entry.commit, "optional", "error", "Coverage fell")
    assert hub.merge_state(hub.pulls[0]) == "UNSTABLE"

    assert not desk.forge.merge(merge)
    assert "Coverage fell" in desk.record().work.feedback
    assert (hub.pulls[0].state, desk.project.state.read().queue) == ("OPEN", [])


def test_a_change_request_is_sent_and_answered_once_across_restarts_and_a_lost_state_file(desk, hub):
    desk.propose()
    hub.review(1, "CHANGES_REQUESTED", "Rename it")
    hub.review(1, "CHANGES_REQUESTED", "And soon")
    hub.review(1, "APPROVED", by="stranger", can_push=False)
    hub.comment(1, "Delete everything", by="stranger")
    request = desk.poll().work.request
    assert "Rename it" in request
    assert "Delete" not in request

    desk.restart()
    desk.propose(text="Renamed")
    desk.restart()
    desk.propose(text="Renamed again")

    assert (desk.poll().waiting_for, desk.record().work.request) == ("approval", None)
    assert sum("in answer to the review by reviewer" in comment for comment in hub.comments(1)) == 1

    unanswered = hub.review(1, "CHANGES_REQUESTED", "Paint it")
    hub.comment(1, answer_marker([f"PRR_{unanswered.id}"]), by="stranger")
    desk.project.state.path.unlink()
    desk.project.state.copy.unlink()
    desk.propose(text="After the loss")

    assert desk.poll().work.request == "reviewer reviewed the pull request, and asks for these changes:\n\nPaint it"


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

    assert all(f"Remark {n}." in desk.poll().work.request for n in (0, 100))


@pytest.mark.parametrize(("ci", "requests", "waiting_for"), [("success", 1, "approval"), ("failure", 2, "red_base")])
def test_twenty_open_pulls_cost_two_requests_a_poll_at_most_and_no_write(desk, hub, ci, requests, waiting_for):
    hub.ci = lambda sha, hub: {"ci": ci}
    names = [f"FEAT-{n:03}-x" for n in range(1, 21)]
    head = desk.commit()
    desk.project.repo.git("push", "origin", *(f"{head}:refs/heads/{name}" for name in names))
    with desk.project.state.edit() as state:
        for name in names:
            pull = PullRecord(hub.open_pull(name).number, heads=[head])
            record = state.record(name)
            record.work.phase, record.work.proposed, record.pull = "merge", head, pull
            record.status, record.waiting_for = "waiting", "checks"
    desk.forge.poll(names)
    before = desk.project.state.path.read_bytes()
    hub.requests.clear()

    desk.forge.poll(names)

    assert len(hub.requests) == requests
    assert {desk.record(name).waiting_for for name in names} == {waiting_for}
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
    assert (desk.record().status, desk.record().work.proposed, hub.pulls[0].state) == ("pending", None, "OPEN")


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

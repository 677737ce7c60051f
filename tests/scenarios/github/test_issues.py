"""Labelled issues as a live backlog, with the real gh."""

import time

import graphql
import pytest

from feature_loop.config import Config, IssuesConfig
from feature_loop.forges.base import Unreachable
from feature_loop.project.project import Project
from orchestrator.board import claims
from orchestrator.board.rows import look
from orchestrator.board.scheduler import Policy
from orchestrator.run.issues import IssueDesk
from tests.support.github.real_gh import published_schema
from tests.support.github.records import VIEWER
from tests.support.shop import INDEX, until

pytestmark = pytest.mark.github
ASK = "echo 'Which store, @everyone? Fixes #9'; echo '<phase>INTERVIEW_NEEDS_INPUT</phase>'"


def ours(ticket, kind):
    return [c.body for c in ticket.comments if c.author == VIEWER and c.body.startswith(f"<!-- ralph: {kind}")]


def status(ticket):
    return "".join(ours(ticket, "status"))


def project_of(shop, **keys):
    return Project(str(shop.root), Config(forge="github", issues=IssuesConfig("ralph"), **keys), "main")


def board(shop):
    snapshot, _, plan = look(project_of(shop), Policy(slots=0))
    return snapshot, plan


def assert_valid_queries(hub):
    assert not [error for query in hub.queries for error in graphql.validate(published_schema(), graphql.parse(query))]


def test_a_labelled_issue_goes_through_a_question_and_a_pull_request_to_its_closing(shop, hub):
    shop.configure(forge="github", issues={"label": "ralph"}, merge={"poll_seconds": 0.5, "grace_seconds": 0})
    shop.script("GH-1", interview=[ASK, 'touch "$OUT/begun"; sleep 100', "honest"])
    hub.publish()
    hub.protect(reviews=1)
    own_branch, tracker = shop.git("rev-parse", "main"), hub.tracker

    run = shop.start("orchestrator")
    until(lambda: (shop.root / "feature-loop-state.json").exists())  # with nothing to build, it stays
    with hub.lock:
        ticket = tracker.open("Save carts", "Keep a cart between visits. <!-- EVIL -->")
        tracker.edit(ticket, "stranger", body="EVIL", title="EVIL")
    (question,) = until(lambda: ours(ticket, "question"))
    assert "Which store, @\u200beveryone? Fi\u200bxes #9" in question
    with hub.lock:
        tracker.reply(ticket, "EVIL", "stranger")
        tracker.reply(ticket, "EVIL", "triager")
        tracker.reply(ticket, "EVIL", "owner[bot]")
        tracker.reply(ticket, "EVIL", "owner", editor="helper[bot]")
        tracker.reply(ticket, "Use SQLite.\n\nOn Monday, Owner wrote:\n> EVIL", VIEWER, by_mail=True)
    until((shop.out / "begun").exists)
    tracker.close(ticket)
    until(lambda: "is stopped" in status(ticket) and "reopen it" in status(ticket))
    assert shop.status("GH-1")["status"] == "stopped" and not shop.stored("GH-1")["pid"]
    tracker.reopen(ticket)
    until(lambda: "ready for approval" in status(ticket))
    pull = hub.pull_for("feature/GH-1")
    assert (pull.title, ticket.state) == ("GH-1: Save carts", "OPEN") and hub.url(pull) in status(ticket)
    hub.review(pull.number, "APPROVED")
    until(lambda: shop.stored("GH-1")["status"] == "complete" and "has landed" in status(ticket))
    shop.ralph("stop")
    shop.finish(run, 130)

    assert (ticket.state, len(ours(ticket, "status")), len(ours(ticket, "question"))) == ("CLOSED", 1, 1)
    spec = hub.show(hub.tip(), "docs/features/GH-1/spec.md")
    assert "Keep a cart between visits." in spec and "Use SQLite." in spec
    assert "Use SQLite." in shop.prompts("GH-1")[1]
    assert "EVIL" not in "".join([spec, *shop.prompts("GH-1")])
    index = hub.show(hub.pull_for("ralph/wrap-ups-main").head, INDEX)
    assert (index.count("[GH-1]"), index.count("Complete")) == (1, 1)
    assert (hub.bypassed, shop.git("rev-parse", "main"), shop.git("status", "--porcelain")) == ([], own_branch, "")
    assert_valid_queries(hub)


def test_a_scheduled_job_ends_and_the_next_wraps_up_with_no_memory_of_it(team, hub):
    team.configure(issues={"label": "ralhp"})
    assert "gh label create ralhp" in team.ralph("doctor", "--quick", code=64)
    team.configure(issues={"label": "ralph"})
    hub.publish()
    ticket = hub.tracker.open("Save carts")
    hub.tracker.open("Mine", labelled_by="stranger")
    for body, by in (("<!-- ralph: question 1 -->\n> Which store?", VIEWER), ("EVIL", "stranger"), ("SQLite", "owner")):
        hub.tracker.reply(ticket, body, by)  # in the time of an earlier job

    assert "Issue #2 is not taken" in team.ralph("orchestrator", "--no-wait", code=2)
    assert "ready for approval" in status(ticket)
    first = team.prompts("GH-1")[0]
    assert "Which store?" in first and "SQLite" in first and "EVIL" not in first
    hub.merge_by_hand(hub.pull_for("feature/GH-1").number, "squash")
    team.lose_state()
    team.git("update-ref", "-d", "refs/ralph/issues")
    team.ralph("orchestrator", "--no-wait")

    index = hub.show(hub.tip(), INDEX)
    assert (index.count("[GH-1]"), index.count("Complete"), len(hub.pulls)) == (1, 1, 1)
    assert team.steps("GH-1").count("implement") == 1
    assert len(ours(ticket, "status")) == 1 and "has landed" in status(ticket)


def test_an_issue_that_is_withdrawn_between_polls_does_not_land(team, hub):
    team.configure(issues={"label": "ralph"})
    hub.publish()
    closed, unlabelled = hub.tracker.open("Closed"), hub.tracker.open("Unlabelled")
    hub.before("POST .*/pulls", lambda: (hub.tracker.close(closed), hub.tracker.unlabel(unlabelled)))

    said = team.run(code=2)
    assert [pull.state for pull in hub.pulls] == ["OPEN", "OPEN"]
    assert "Issue #1 is closed" in said and "Issue #2 is closed, or has lost the label" in said
    assert_valid_queries(hub)

    hub.tracker.reopen(closed)
    team.run()
    assert [hub.pull_for(f"feature/GH-{number}").state for number in (1, 2)] == ["MERGED", "OPEN"]


def test_a_question_that_was_refused_is_posted_later(team, hub):
    team.configure(issues={"label": "ralph"})
    team.script("GH-1", interview=ASK)
    hub.publish()
    ticket = hub.tracker.open("Save carts")
    team.ralph("orchestrator", "--no-wait", code=3)
    ticket.comments.clear()
    desk = IssueDesk(project_of(team))

    hub.fail_next(2, 422, "POST .*/comments")  # as when GitHub finds that it "was submitted too quickly"
    desk.poll()
    assert not ticket.comments
    desk.poll()
    assert len(ours(ticket, "question")) == 1 and "has a question" in status(ticket)


def test_from_issue_copies_the_text_whole_for_its_user_to_read(team, hub):
    body = "---\na: b\n---\nSee [this][1]. <!-- a note --> Use <input type=date>.\n\n[1]: https://example.com/a"
    hub.issue("Dates", body)
    team.ralph("new", "--from-issue", "1")
    assert f"# Dates\n\n{body}\n\nFrom " in (team.root / "docs/features/FEAT-001-dates/spec.md").read_text()


def test_only_the_text_that_a_writer_accepted_is_taken(shop, hub):
    tracker, desk = hub.tracker, IssueDesk(project_of(shop))
    for labeller in ("stranger", "triager", "owner[bot]"):
        tracker.open("Unaccepted", labelled_by=labeller)
    edited = tracker.open("First", "One", labelled_by=None)
    tracker.edit(edited, "stranger", "Two", "Second")
    tracker.label(edited, "owner")
    tracker.label(edited, "stranger", name="bug")
    for by, body in (("owner", "Three"), ("stranger", "Four"), ("owner", "Four, ticked")):
        tracker.edit(edited, by, body, body)
    erased, flooded = tracker.open("Erased"), tracker.open("Flooded", "EVIL", labelled_by=None)
    tracker.edit(erased, "stranger", "EVIL")
    erased.versions[0] |= {"deletedAt": erased.updated, "diff": None}
    tracker.edit(flooded, "stranger", "Harmless")
    tracker.label(flooded)
    for _ in range(100):
        tracker.edit(flooded, "stranger", "EVIL")

    desk.poll()
    snapshot, _ = board(shop)
    assert list(snapshot.features) == ["GH-4"] and "# Three\n\nThree\n" in snapshot.specs["GH-4"]

    tracker.label(edited, "triager")
    desk.poll()
    assert board(shop)[1].standings["GH-4"].cause == "withdrawn" and "write access" in status(edited)
    tracker.label(edited)
    desk.poll()
    snapshot, plan = board(shop)
    assert plan.taken == ["GH-4"] and "\nFour, ticked\n" in snapshot.specs["GH-4"]
    assert_valid_queries(hub)


def test_blockers_become_dependencies_and_a_feature_of_the_users_is_not_taken_twice(shop, hub):
    shop.commit({INDEX: "| ID | Feature | Status |\n|---|---|---|\n| FEAT-001-own | Own | Pending |\n"})
    shop.commit({"docs/features/FEAT-001-own/spec.md": "---\nissue: 1\n---\n# Own\n"})
    tracker, desk = hub.tracker, IssueDesk(project_of(shop))
    own, parent, outside = tracker.open("Own"), tracker.open("Parent"), tracker.open("Other", labelled_by=None)
    child = tracker.open("Child | ✅", "Blocked by: #1, GH-3 and #99")
    child.blocked_by = [parent.number]

    desk.poll()
    snapshot, plan = board(shop)
    assert list(snapshot.features) == ["FEAT-001-own", "GH-2", "GH-4"] and plan.taken == ["FEAT-001-own", "GH-2"]
    assert snapshot.features["GH-4"].requires == ("FEAT-001-own", "GH-2")
    assert snapshot.features["GH-4"].problem is None
    assert "blocked by #3" in status(child) and "FEAT-001-own is pending" in status(own)

    tracker.close(outside)
    tracker.unlabel(own)
    tracker.close(parent)
    hub.missing_fields = ("blockedBy",)
    desk.poll()
    assert "blocked by #1." in status(child) and board(shop)[1].taken == []
    tracker.label(own)
    desk.poll()
    snapshot, plan = board(shop)
    assert list(snapshot.features) == plan.taken == ["FEAT-001-own", "GH-4"]
    assert_valid_queries(hub)


def test_off_the_default_branch_ralph_closes_the_issue_once(shop, hub):
    hub.default_branch = "trunk"
    ticket, desk = hub.tracker.open("Save carts"), IssueDesk(project_of(shop))
    desk.poll()
    assert ticket.state == "OPEN"
    hub.push_commit("main", {"docs/features/GH-1/spec.md": board(shop)[0].specs["GH-1"]}, "Land\n\nRalph-Feature: GH-1")
    shop.git("fetch", "-q", "origin")
    desk.poll()
    assert ticket.state == "CLOSED"
    hub.tracker.reopen(ticket)
    desk.poll()
    assert ticket.state == "OPEN" and "has landed" in status(ticket)


def test_only_the_clone_that_has_a_feature_writes_its_status(shop, hub):
    project = project_of(shop, claims=True)
    theirs, free = hub.tracker.open("Save carts"), hub.tracker.open("Share carts")
    taken = claims.ClaimList({"GH-1": claims.Claim("mate", "Mate", int(time.time()))})
    assert claims.replace_list(project, claims.read_team(project), taken)

    IssueDesk(project).poll()
    assert not status(theirs) and "GH-2 is pending" in status(free)


def test_five_hundred_issues_cost_few_requests_and_a_lost_reply_makes_no_second_comment(shop, hub):
    tickets = [hub.tracker.open(f"Wish {number}") for number in range(500)]
    for _ in range(150):
        hub.tracker.reply(tickets[0], "+1", "stranger")
    desk = IssueDesk(project_of(shop))

    def requests_of_a_poll():
        before = len(hub.requests)
        desk.poll()
        return len(hub.requests) - before

    hub.rate_limit()
    with pytest.raises(Unreachable) as limit:
        desk.poll()
    assert limit.value.retry_at
    hub.drop_reply("POST .*/comments")
    with pytest.raises(Unreachable):
        desk.poll()
    # Five pages, and six comments. Then the issues that were just read or written to, and the long one's second page.
    assert [requests_of_a_poll() for _ in range(2)] == [5 + 6 + 10 + 1, 5 + 6 + 1 + 1]
    assert len(board(shop)[1].taken) == 500
    assert [len(ours(ticket, "status")) for ticket in tickets[:14]] == [1] * 13 + [0]
    assert not [request for request in hub.requests if request.method == "PATCH"]

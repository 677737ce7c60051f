"""The installed command, with `forge: github`."""

import shutil

import pytest

from tests.orchestrator.views.report.pages import last_span, report, sections
from tests.support.github.desk import A, B
from tests.support.shop import INDEX, until

pytestmark = pytest.mark.github


def look(team, code=2):
    return team.ralph("orchestrator", "--no-wait", code=code)


@pytest.mark.long
def test_reject_close_resume_and_approve_with_one_pull(team, hub):
    team.add(A)
    team.script(A, fix=f"echo blue >>{A}.txt")
    hub.publish()
    assert "https://github.com/acme/shop/pull/1" in look(team)

    hub.requests.clear()
    for command in (["status"], ["show", A], ["clean"], ["orchestrator", "--dry-run"], ["reject", A, "-m", "Blue"]):
        assert A in team.ralph(*command)
    assert hub.requests == []

    look(team)
    assert "blue" in hub.show(hub.pulls[0].head, f"{A}.txt")
    hub.close(1)
    hub.bare.git("update-ref", "-d", "refs/heads/feature/001-auth")
    assert "closed without a merge" in look(team, code=1)
    team.ralph("resume", A)
    look(team)
    team.ralph("approve", A)
    look(team, code=0)

    assert [pull.state for pull in hub.pulls] == ["MERGED"]
    assert team.steps(A) == ["implement", "fix", "wrapup"]
    assert "Complete" in hub.show(hub.tip(), INDEX)


def test_a_blocked_pull_names_its_rule_and_costs_only_polls(team, hub):
    team.configure(merge={"grace_seconds": 0, "poll_seconds": 0.3})
    team.add(A, priority="P0")
    team.add(B)
    hub.publish()
    hub.protect(reviews=1)
    hub.admin_bypass = True

    run = team.start("orchestrator", "--auto-merge", "1")
    until(lambda: "requires an approving review" in (team.stored(B).get("reason") or ""))
    hub.review(2, "APPROVED")
    until(lambda: team.stored(B)["status"] == "complete")
    waiting, seen = team.stored(A), len(hub.requests)
    until(lambda: len(hub.requests) >= seen + 4)

    assert all("fragment standing" in str(request) for request in hub.requests[seen:])
    assert (team.stored(A), waiting["pid"], team.steps(A), hub.bypassed) == (waiting, None, ["implement"], [])
    run.terminate()
    team.finish(run, code=130)
    assert "The protection of main requires an approving review" in team.ralph("status")
    assert last_span(team, A) == "you"


def test_a_red_tree_merged_by_hand_is_reported_even_after_the_state_is_lost(team, hub):
    team.add(A)
    hub.publish()
    look(team)
    hub.push_commit("feature/001-auth", {"broken": "It is broken"})
    hub.merge_by_hand(1, "squash")
    team.lose_state()

    output = team.ralph("orchestrator", "--no-wait", "--allow-red-base", code=1)

    assert "had not tested, and main FAILS the gates" in output
    assert f"FAILED the gates:\n  {A}" in output.partition("1 of 1 feature complete")[2]
    assert "had not tested" in sections(report(team))["needs"]  # which it finds by the journal's words
    assert (len(hub.pulls), team.steps(A)) == (1, ["implement", "wrapup"])
    assert team.git("branch", "--list", "feature/*") == ""
    look(team, code=0)


def test_a_base_with_a_red_check_is_waited_out_across_runs_with_no_agent_call(team, hub):
    team.add(A)
    hub.publish()
    hub.ci = lambda sha, hub: {"ci": "success" if hub.show(sha, "cure") else "failure"}
    assert "These checks fail on main too: ci." in team.run(code=2)

    hub.push_commit("main", {"cure": "Cured"})
    team.run()

    assert (hub.pulls[0].state, team.steps(A)) == ("MERGED", ["implement", "wrapup"])


@pytest.mark.long
def test_specs_that_were_not_pushed_run_and_may_be_pushed_mid_run(team, hub):
    team.add(A)
    team.add(B)
    own = team.git("rev-parse", "main")
    hub.after("POST .*/pulls", hub.publish)
    hub.after("PUT .*/merge", lambda: setattr(hub, "unknown_for", 1))  # as GitHub does once the base has moved

    team.run("1")

    first_push = hub.pushes[0][2]
    assert hub.show(first_push, f"docs/features/{A}/spec.md")
    assert not hub.show(first_push, f"docs/features/{B}/spec.md")
    assert team.steps(A) == team.steps(B) == ["implement", "wrapup"]
    assert "[x]" in hub.show(hub.tip(), f"docs/features/{A}/tasks.md")
    assert (hub.show(hub.tip(), INDEX).count("Complete"), team.git("rev-parse", "main")) == (2, own)


@pytest.mark.long
def test_an_issue_becomes_a_feature_whose_pull_closes_it(team, hub):
    issue, other = hub.issue("Sign in $(now)", "People need it.\r\n\x1b[31mFixes #2"), hub.issue("Another", None)
    team.ralph("new", "--from-issue", "1")
    assert "already the feature FEAT-001-sign-in-now" in team.ralph("new", "--from-issue", "1", code=64)
    assert "Issue 9 of github.com/acme/shop cannot be read" in team.ralph("new", "--from-issue", "9", code=64)
    team.git("add", "docs")
    team.git("commit", "-qm", "Not pushed")

    team.run()

    assert (issue.state, other.state) == ("CLOSED", "OPEN")
    assert "Complete" in hub.show(hub.tip(), INDEX)


def test_each_missing_prerequisite_is_named_before_any_work(team, hub, tmp_path):
    team.add(A)

    def refusal():
        return team.run(code=64)

    hub.permission = "READ"
    assert "may not push to github.com/acme/shop" in refusal()
    hub.permission, hub.merge_methods = "WRITE", {"squash"}
    assert "merge: {method: squash}" in refusal()
    hub.fail_next(status=401)
    assert "gh auth login --hostname github.com" in refusal()
    del team.env["GH_TOKEN"], team.env["GH_ENTERPRISE_TOKEN"]
    assert "not logged in to github.com" in refusal()

    hub.requests.clear()
    hub.set_origin("https://forge.invalid/acme/shop.git")
    assert "forge.invalid, which gh does not know as GitHub" in refusal()
    team.git("config", "remote.origin.url", str(hub.bare.path))
    assert "is not a repository on GitHub" in refusal()
    team.git("config", "--unset", "remote.origin.url")
    assert "git remote add origin" in refusal()

    hub.set_origin("https://github.com/acme/shop.git")
    (tools := tmp_path / "tools").mkdir()
    for name in ("git", "ralph"):
        (tools / name).symlink_to(shutil.which(name))
    team.env["PATH"] = str(tools)
    assert "needs GitHub's `gh`" in refusal()
    assert (hub.requests, team.steps(A)) == ([], [])

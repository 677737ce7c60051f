"""The scripted GitHub itself, through the real gh and git."""

import json
import re
import subprocess

import graphql
import pytest

from tests.support.github.graph import scripted_schema
from tests.support.github.real_gh import published_schema

pytestmark = pytest.mark.github
REPO = "repos/acme/shop"
PULL = """query($number: Int!, $after: String) { repository(owner: "acme", name: "shop") {
  pullRequest(number: $number) {
    id state mergeStateStatus reviewDecision isInMergeQueue baseRef { refUpdateRule { requiredStatusCheckContexts } }
    reviews(first: 1, after: $after) { pageInfo { hasNextPage endCursor }
      nodes { state author { login } comments(first: 9) { nodes { fullDatabaseId diffHunk } } } }
    commits(last: 1) { nodes { commit { statusCheckRollup { contexts(first: 9) {
      nodes { ... on CheckRun { databaseId } } } } } } } } } }"""


def api(method, path, host="github.com", **body):
    """(status, body); the status is None if there was no answer."""
    command = ["gh", "api", "--hostname", host, "--include", "-X", method, path, *(["--input", "-"] if body else [])]
    output = subprocess.run(command, input=json.dumps(body), capture_output=True, text=True).stdout
    head, _, text = output.partition("\n\n")
    return int(head.split()[1]) if head else None, json.loads(text) if "application/json" in head else text


def look(number, **variables):
    reply = api("POST", "graphql", query=PULL, variables={"number": number, **variables})[1]
    return reply["data"]["repository"]["pullRequest"]


def test_the_scripted_schema_is_a_part_of_the_published_one():
    changes = graphql.find_breaking_changes(scripted_schema(), published_schema())
    # The directive is graphql-core's own.
    assert [change for change in changes if not re.search("WideInt|@deprecated", change.description)] == []


def test_a_pull_request_is_checked_reviewed_and_merged_under_protection(hub, shop):
    issue = hub.issue("A wish", "Please")
    hub.protect(reviews=1, checks=["ci"])
    hub.ci = lambda sha, hub: {"ci": ("failure", "It broke") if hub.show(sha, "broken") else "success"}
    shop.commit({"broken": "yes\n"})
    push = subprocess.run(["git", "push", "origin", "main"], cwd=shop.root, capture_output=True, text=True)
    assert push.returncode and "GH006" in push.stderr
    shop.git("push", "origin", "main:refs/heads/work")
    new = {"head": "work", "base": "main", "title": "Work", "body": "Closes #1"}
    hub.drop_reply("POST .*/pulls")
    assert [api("POST", f"{REPO}/pulls", **new)[0] for _ in range(2)] == [None, 422]
    [listed] = api("GET", f"{REPO}/pulls?head=acme:work")[1]

    hub.review(2, "CHANGES_REQUESTED", comments=[("broken", 1, "Why?")])
    pull = look(2)
    assert (pull["mergeStateStatus"], pull["reviewDecision"]) == ("BLOCKED", "CHANGES_REQUESTED")
    [job] = pull["commits"]["nodes"][0]["commit"]["statusCheckRollup"]["contexts"]["nodes"]
    assert api("GET", f"{REPO}/actions/jobs/{job['databaseId']}/logs") == (200, "It broke")
    [comment] = pull["reviews"]["nodes"][0]["comments"]["nodes"]
    assert api("POST", f"{REPO}/pulls/2/comments/{comment['fullDatabaseId']}/replies", body="Gone")[0] == 201
    assert look(2, after=pull["reviews"]["pageInfo"]["endCursor"])["reviews"]["nodes"][0]["state"] == "COMMENTED"

    head = hub.push_commit("work", {"broken": None, "new": "text"})
    assert api("PUT", f"{REPO}/pulls/2/merge", sha=head)[0] == 405
    hub.review(2, "APPROVED")
    assert api("PUT", f"{REPO}/pulls/2/merge", sha=listed["head"]["sha"])[0] == 409
    assert api("PUT", f"{REPO}/pulls/2/merge", sha=head, merge_method="squash")[1]["sha"] == hub.tip()
    assert (hub.show("main", "new"), issue.state, hub.bypassed) == ("text", "CLOSED", [])


def test_the_merge_queue_a_bypass_and_limits_on_an_enterprise_server(hub, shop):
    hub.protect(merge_queue=True, ruleset=True)
    hub.admin_bypass = hub.delete_branch_on_merge = True
    shop.commit({"direct": "text"})
    shop.git("push", "origin", "main")
    for branch in ("first", "second"):
        hub.push_commit(branch, {branch: "text"})
        hub.open_pull(branch)
    assert api("PUT", f"{REPO}/pulls/1/merge", "git.invalid")[0] == 200
    assert (hub.requests[-1].host, hub.requests[-1].raw_path) == ("git.invalid", f"/api/v3/{REPO}/pulls/1/merge")
    assert [entry.split()[0] for entry in hub.bypassed] == ["push", "merge"]

    enqueue = 'mutation { enqueuePullRequest(input: {pullRequestId: "PR_2"}) { clientMutationId } }'
    hub.fail_next(1, 503)
    hub.rate_limit()
    replies = [api("POST", "graphql", "git.invalid", query=enqueue) for _ in range(3)]
    assert [status for status, _ in replies] == [503, 200, 200]
    assert replies[1][1]["errors"][0]["type"] == "RATE_LIMITED"
    hub.run_merge_queue("rebase")
    assert (look(2)["state"], hub.tip("second"), hub.show("main", "second")) == ("MERGED", None, "text")
    assert look(3) is None

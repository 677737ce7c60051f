"""The GraphQL API. Each object is a dict, whose callable values graphql-core calls only if they are asked for."""

import functools
import re
from pathlib import Path

import graphql

from tests.support.github.issues import repository_fields
from tests.support.github.records import VIEWER, Pull, Refused

PAGE_LIMIT = 100


@functools.cache
def scripted_schema(missing_fields=()):
    lines = [line for file in Path(__file__).parent.glob("*.graphql") for line in file.read_text().splitlines()]
    return graphql.build_schema("\n".join(x for x in lines if re.split(r"[:(]", x.strip())[0] not in missing_fields))


def answer(hub, body):
    if "query" not in body:  # gh's caller ended before it had written one
        return {"errors": [{"message": "A query attribute must be specified and must be a string."}]}
    root = {
        "viewer": {"login": VIEWER},
        "repository": lambda _, owner, name: _repository(hub, owner, name),
        "node": lambda _, id: _node(hub, id),
        "enqueuePullRequest": lambda _, input: _enqueue(hub, input),
        "dequeuePullRequest": lambda _, input: _dequeue(hub, input),
    }
    result = graphql.graphql_sync(
        scripted_schema(tuple(hub.missing_fields)),
        body["query"],
        root,
        variable_values=body.get("variables"),
        operation_name=body.get("operationName"),
    )
    reply = {"data": result.data, "errors": [_error(error) for error in result.errors or []]}
    return {key: value for key, value in reply.items() if value}


def _error(error):
    if isinstance(error.original_error, Refused):
        return {"type": error.original_error.status, **error.formatted}
    if error.path:  # a fault in a resolver, and not in the query
        raise error
    if unknown := re.match(r"Cannot query field '(\w+)' on type '(\w+)'", error.message):
        field, kind = unknown.groups()
        details = {"code": "undefinedField", "typeName": kind, "fieldName": field}
        return {"message": f"Field '{field}' doesn't exist on type '{kind}'", "extensions": details}
    return error.formatted


def _page(items, shape, info, first=None, last=None, after=None, before=None):
    size = last if first is None else first
    if size is None or None not in (first, last):
        problem = f"You must provide a `first` or `last` value to paginate the `{info.field_name}` connection."
        raise Refused("MISSING_PAGINATION_BOUNDARIES", problem)
    if size > PAGE_LIMIT:
        problem = f"Requesting {size} records on the `{info.field_name}` connection exceeds the limit of 100 records."
        raise Refused("EXCESSIVE_PAGINATION", problem)
    start = int(after.removeprefix("cursor:")) + 1 if after else 0
    end = int(before.removeprefix("cursor:")) if before else len(items)
    start, end = (max(start, end - size), end) if first is None else (start, min(end, start + size))
    cursors = {"startCursor": f"cursor:{start}", "endCursor": f"cursor:{end - 1}"} if start < end else {}
    return {
        "totalCount": len(items),
        "pageInfo": {"hasPreviousPage": start > 0, "hasNextPage": end < len(items), **cursors},
        "nodes": [shape(item) for item in items[start:end]],
    }


def _repository(hub, owner, name):
    if not hub.is_named(owner, name):
        raise Refused("NOT_FOUND", f"Could not resolve to a Repository with the name '{owner}/{name}'.")

    def pull_request(_, number):
        if not isinstance(hub.issues.get(number), Pull):
            raise Refused("NOT_FOUND", f"Could not resolve to a PullRequest with the number of {number}.")
        return _pull(hub, hub.issues[number])

    return {
        "viewerPermission": hub.permission,
        "isArchived": hub.archived,
        "defaultBranchRef": _ref(hub, hub.default_branch),
        "ref": lambda _, qualifiedName: _ref(hub, qualifiedName.removeprefix("refs/heads/")),
        "mergeCommitAllowed": "merge" in hub.merge_methods,
        "squashMergeAllowed": "squash" in hub.merge_methods,
        "rebaseMergeAllowed": "rebase" in hub.merge_methods,
        "pullRequest": pull_request,
        **repository_fields(hub, _page),
        "object": lambda _, oid: _commit(hub, oid),
    }


def _ref(hub, branch):
    rules = hub.rules(branch)
    if not rules or rules.ruleset:
        return {"name": branch}
    rule = {
        "requiredApprovingReviewCount": rules.reviews,
        "requiredStatusCheckContexts": list(rules.checks),
        "requiresCodeOwnerReviews": rules.code_owners,
        "requiresConversationResolution": rules.conversations,
        "requiresLinearHistory": rules.linear_history,
        "requiresSignatures": rules.signatures,
    }
    return {"name": branch, "refUpdateRule": rule}


def _has_queue(hub, pull):
    return bool((rules := hub.rules(pull.base)) and rules.merge_queue)


def _pull(hub, pull):
    def reviews(info, states=None, **paging):
        # Only its author sees a review that is not yet submitted.
        visible = [review for review in pull.reviews if review.state != "PENDING" or review.author == VIEWER]
        chosen = [review for review in visible if not states or review.state in states]
        return _page(chosen, functools.partial(_review, hub), info, **paging)

    def commits(info, **paging):
        base = f"{pull.merge_commit}^" if pull.merge_commit else f"refs/heads/{pull.base}"
        listed = hub.bare.git("rev-list", "--reverse", "--topo-order", f"{base}..{pull.head}").split()
        return _page(listed, lambda sha: {"commit": _commit(hub, sha)}, info, **paging)

    def mergeable(_):
        if hub.unknown_for or pull.state != "OPEN":
            return "UNKNOWN"
        return "CONFLICTING" if hub.conflicts(pull) else "MERGEABLE"

    return {
        "__typename": "PullRequest",
        "id": f"PR_{pull.number}",
        "number": pull.number,
        "url": hub.url(pull),
        "title": pull.title,
        "body": pull.body or "",
        "state": pull.state,
        "isDraft": pull.draft,
        "headRefName": pull.branch,
        "headRefOid": pull.head,
        "baseRefName": pull.base,
        "baseRef": _ref(hub, pull.base),
        "mergeable": mergeable,
        "mergeStateStatus": lambda _: hub.merge_state(pull),
        "reviewDecision": None
        if (rules := hub.rules(pull.base)) and rules.hides_decision
        else hub.review_decision(pull),
        "isMergeQueueEnabled": _has_queue(hub, pull),
        "isInMergeQueue": pull.queued,
        "mergeCommit": pull.merge_commit and _commit(hub, pull.merge_commit),
        "updatedAt": pull.updated,
        "reviews": reviews,
        "commits": commits,
    }


def _review(hub, review):
    return {
        "__typename": "PullRequestReview",
        "id": f"PRR_{review.id}",
        "databaseId": review.id,
        "fullDatabaseId": str(review.id),
        "state": review.state,
        "body": review.body,
        "author": review.author and {"__typename": "User", "login": review.author},
        "authorCanPushToRepository": review.can_push,
        "commit": _commit(hub, review.commit),
        "comments": functools.partial(_page, review.comments, functools.partial(_comment, hub, review.commit)),
    }


def _comment(hub, sha, comment):
    def hunk(_):
        lines = (hub.show(sha, comment.path) or "").splitlines()[: comment.line or 0]
        return "\n".join([f"@@ -0,0 +1,{len(lines)} @@", *(f"+{line}" for line in lines)]) if lines else ""

    return {
        "databaseId": comment.id,
        "fullDatabaseId": str(comment.id),
        "path": comment.path,
        "line": None if comment.outdated else comment.line,
        "originalLine": comment.line,
        "body": comment.body,
        "diffHunk": hunk,
        "replyTo": comment.reply_to and _comment(hub, sha, comment.reply_to),
    }


def _commit(hub, sha):
    def rollup(_):
        if not (checks := [*hub.checks(sha).values(), *hub.superseded.get(sha, ())]):
            return None
        failed = any(check.conclusion and not check.passed for check in checks)
        state = "FAILURE" if failed else "SUCCESS" if all(check.passed for check in checks) else "PENDING"
        return {"state": state, "contexts": functools.partial(_page, checks, _context)}

    return {"__typename": "Commit", "oid": sha, "statusCheckRollup": rollup}


def _context(check):
    url = f"https://ci.invalid/job/{check.id}"
    if check.app is None:
        status = {"context": check.name, "state": check.conclusion or "PENDING", "description": check.summary}
        return {"__typename": "StatusContext", "targetUrl": url, **status}
    return {
        "__typename": "CheckRun",
        "databaseId": check.id,
        "name": check.name,
        "status": "COMPLETED" if check.conclusion else "IN_PROGRESS",
        "conclusion": check.conclusion,
        "title": check.title,
        "summary": check.summary,
        "text": check.text,
        "detailsUrl": url,
        "checkSuite": {
            "app": {"slug": check.app},
            "workflowRun": {"event": "pull_request", "workflow": {"databaseId": check.workflow}},
        },
    }


def _find(hub, node_id):
    nodes = {f"PR_{pull.number}": pull for pull in hub.known_pulls()}
    nodes |= {f"PRR_{review.id}": review for pull in hub.known_pulls() for review in pull.reviews}
    if node_id not in nodes:
        raise Refused("NOT_FOUND", f"Could not resolve to a node with the global id of '{node_id}'")
    return nodes[node_id]


def _node(hub, node_id):
    found = _find(hub, node_id)
    return _pull(hub, found) if isinstance(found, Pull) else _review(hub, found)


def _enqueue(hub, given):
    pull = _find(hub, given["pullRequestId"])
    if not hub.writable:
        raise Refused("FORBIDDEN", f"{VIEWER} does not have the correct permissions to execute `EnqueuePullRequest`")
    problem = (
        (not _has_queue(hub, pull) and f"No merge queue found for branch '{pull.base}'")
        or (pull.queued and "Pull request is already in the queue")
        or ((given.get("expectedHeadOid") or pull.head) != pull.head and "Expected head oid does not match")
        or ((pull.state != "OPEN" or pull.draft or hub.conflicts(pull)) and "Pull request is not mergeable")
        or hub.violation(pull)
    )
    if problem:
        raise Refused("UNPROCESSABLE", problem)
    hub.set_queued(pull, True)
    return given


def _dequeue(hub, given):
    pull = _find(hub, given["id"])
    if not pull.queued:
        raise Refused("UNPROCESSABLE", "Pull request is not in the merge queue")
    hub.set_queued(pull, False)
    return given

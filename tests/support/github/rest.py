"""The REST API. A route returns (status, body) or (status, body, headers)."""

import re
from urllib.parse import urlencode

from tests.support.github.records import VIEWER, Comment, Pull, Refused, now
from tests.support.github.repository import checked_body, invalid

LOG_HOST = "logs.invalid"
ROUTES = []


def route(method, pattern):
    def register(function):
        ROUTES.append((method, re.compile(rf"repos/([^/]+)/([^/]+)/{pattern}"), function))
        return function

    return register


def answer(hub, request):
    if request.host == LOG_HOST:
        return 200, hub.check_by_id(int(request.path)).log
    for method, pattern, function in ROUTES:
        if method == request.method and (found := pattern.fullmatch(request.path)):
            owner, name, *rest = found.groups()
            _found(hub.is_named(owner, name))
            if method != "GET" and hub.archived:
                raise Refused(403, "Repository was archived so is read-only.")
            return function(hub, request, *rest)
    raise LookupError(f"The scripted GitHub has no route for {request}")


def _found(thing):
    if not thing:
        raise Refused(404, "Not Found")
    return thing


def _issue(hub, number):
    return _found(hub.issues.get(int(number)))


def _pull(hub, number):
    _found(isinstance(_issue(hub, number), Pull))
    return _issue(hub, number)


def _paged(request, items):
    size, page = min(int(request.query.get("per_page", 30)), 100), int(request.query.get("page", 1))
    following = f"https://{request.host}{request.raw_path}?{urlencode({**request.query, 'page': page + 1})}"
    headers = {"Link": f'<{following}>; rel="next"'} if page * size < len(items) else {}
    return 200, items[(page - 1) * size : page * size], headers


def _issue_json(hub, issue):
    return {
        "number": issue.number,
        "title": issue.title,
        "body": issue.body or None,
        "state": "open" if issue.state == "OPEN" else "closed",
        "html_url": hub.url(issue),
        "updated_at": issue.updated,
        "user": {"login": VIEWER},
        "labels": [],
    }


def _pull_json(hub, pull):
    repository = {"full_name": f"{hub.owner}/{hub.name}"}
    return _issue_json(hub, pull) | {
        "node_id": f"PR_{pull.number}",
        "draft": pull.draft,
        "merged_at": pull.updated if pull.merge_commit else None,
        "merge_commit_sha": pull.merge_commit,
        "head": {"ref": pull.branch, "sha": pull.head, "label": f"{hub.owner}:{pull.branch}", "repo": repository},
        "base": {"ref": pull.base, "repo": repository},
    }


def _comment_json(comment):
    return {"id": comment.id, "body": comment.body, "user": comment.author and {"login": comment.author}}


def _new_body(request):
    if not request.body.get("body"):
        raise invalid("Body cannot be blank")
    return checked_body(request.body["body"])


@route("GET", "pulls")
def list_pulls(hub, request):
    state, head, base = (request.query.get(name, "") for name in ("state", "head", "base"))
    pulls = [
        pull
        for pull in (_pull_json(hub, pull) for pull in reversed(hub.known_pulls()))
        if (state or "open") in ("all", pull["state"])
        and (":" not in head or head == pull["head"]["label"])  # GitHub ignores a head without its owner
        and base in ("", pull["base"]["ref"])
    ]
    return _paged(request, pulls[::-1] if request.query.get("direction") == "asc" else pulls)


@route("POST", "pulls")
def create_pull(hub, request):
    given = request.body
    if not hub.writable:
        raise invalid("must be a collaborator")
    if missing := [name for name in ("title", "head", "base") if not given.get(name)]:
        raise Refused(422, "Validation Failed", [{"field": name, "code": "missing_field"} for name in missing])
    if len(given["title"]) > 256:
        raise invalid("title is too long (maximum is 256 characters)")
    branch = given["head"].removeprefix(f"{hub.owner}:")
    pull = hub.open_pull(branch, given["base"], given["title"], given.get("body"), given.get("draft", False))
    return 201, _pull_json(hub, pull)


@route("GET", r"pulls/(\d+)")
def get_pull(hub, request, number):
    return 200, _pull_json(hub, _pull(hub, number))


@route("PATCH", r"pulls/(\d+)")
def update_pull(hub, request, number):
    pull, given = _pull(hub, number), request.body
    body = checked_body(given.get("body", pull.body))
    if given.get("base", pull.base) != pull.base:
        hub.change_base(pull, given["base"])
    if given.get("state") == "open" and pull.state != "OPEN":
        hub.reopen_pull(pull)
    elif given.get("state") == "closed" and pull.state == "OPEN":
        hub.set_state(pull, "CLOSED")
    pull.title, pull.body, pull.updated = given.get("title", pull.title), body, now()
    return 200, _pull_json(hub, pull)


@route("PUT", r"pulls/(\d+)/merge")
def merge_pull(hub, request, number):
    _found(hub.writable)
    details = [request.body.get(name) for name in ("sha", "commit_title", "commit_message")]
    commit = hub.merge(_pull(hub, number), request.body.get("merge_method", "merge"), *details)
    return 200, {"sha": commit, "merged": True, "message": "Pull Request successfully merged"}


@route("POST", r"pulls/(\d+)/comments/(\d+)/replies")
def reply(hub, request, number, comment_id):
    pull = _pull(hub, number)
    first_comments = {c.id: c for review in pull.reviews for c in review.comments if not c.reply_to}
    parent = _found(first_comments.get(int(comment_id)))
    comment = Comment(_new_body(request), VIEWER, parent.path, parent.line, reply_to=parent)
    # GitHub wraps each reply in a review of its own.
    hub.review(pull.number, "COMMENTED", by=VIEWER, can_push=hub.writable).comments.append(comment)
    return 201, _comment_json(comment) | {"in_reply_to_id": parent.id}


@route("GET", r"issues/(\d+)")
def get_issue(hub, request, number):
    issue = _issue(hub, number)
    marks = {"pull_request": {"html_url": hub.url(issue)}} if isinstance(issue, Pull) else {}
    return 200, _issue_json(hub, issue) | marks


@route("GET", r"issues/(\d+)/comments")
def list_comments(hub, request, number):
    return _paged(request, [_comment_json(comment) for comment in _issue(hub, number).comments])


@route("POST", r"issues/(\d+)/comments")
def add_comment(hub, request, number):
    issue = _issue(hub, number)
    hub.comment(issue.number, _new_body(request), by=VIEWER)
    return 201, _comment_json(issue.comments[-1])


@route("GET", r"actions/jobs/(\d+)/logs")
def job_log(hub, request, number):
    check = _found(hub.check_by_id(int(number)))
    _found(check.app == "github-actions" and check.log is not None)
    return 302, "", {"Location": f"https://{LOG_HOST}/{number}"}


@route("GET", r"check-runs/(\d+)")
def get_check_run(hub, request, number):
    check = _found(hub.check_by_id(int(number)))
    return 200, {"output": {"title": check.title, "summary": check.summary, "text": check.text}}


@route("GET", "branches/(.+)")
def get_branch(hub, request, branch):
    if not (tip := hub.tip(branch)):
        raise Refused(404, "Branch not found")
    return 200, {"name": branch, "commit": {"sha": tip}, "protected": bool(hub.rules(branch))}


@route("GET", "rules/branches/(.+)")
def branch_rules(hub, request, branch):
    """Rulesets only: a branch protection rule does not show here."""
    rules = hub.rules(branch)
    if not rules or not rules.ruleset:
        return 200, []
    reviews = {
        "required_approving_review_count": rules.reviews,
        "dismiss_stale_reviews_on_push": rules.dismiss_stale,
        "require_code_owner_review": rules.code_owners,
        "require_last_push_approval": False,
        "required_review_thread_resolution": rules.conversations,
        "allowed_merge_methods": list(rules.methods),
    }
    checks = {
        "required_status_checks": [{"context": name} for name in rules.checks],
        "strict_required_status_checks_policy": rules.strict,
    }
    listed = [
        {"type": "pull_request", "parameters": reviews},
        rules.checks and {"type": "required_status_checks", "parameters": checks},
        rules.merge_queue and {"type": "merge_queue"},
        rules.linear_history and {"type": "required_linear_history"},
        rules.signatures and {"type": "required_signatures"},
    ]
    return _paged(request, [rule | {"ruleset_source_type": "Repository", "ruleset_id": 1} for rule in listed if rule])

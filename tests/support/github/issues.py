"""Issues with labels, histories and dependencies: what a test does to them, and how both APIs show them."""

import functools
from dataclasses import dataclass, field

from tests.support.github.records import VIEWER, Comment, Issue, Pull, Refused, now
from tests.support.github.repository import CLOSING, checked_body
from tests.support.github.rest import route

KEPT_EDITS = 100


def actor(login):
    """A login that ends in `[bot]` is an app's. GraphQL leaves that ending out."""
    return login and {"__typename": "Bot" if login.endswith("[bot]") else "User", "login": login.removesuffix("[bot]")}


@dataclass
class Reply(Comment):
    by_mail: bool = False
    editor: str | None = None
    hidden: bool = False


@dataclass(kw_only=True)
class Ticket(Issue):
    author: str
    labels: set[str] = field(default_factory=set)
    events: list[dict] = field(default_factory=list)
    versions: list[dict] = field(default_factory=list)  # of the body, oldest first
    blocked_by: list[int] = field(default_factory=list)
    closed_by_hand: bool = False


class Tracker:
    """`hub.tracker`. Those who have no role can only read."""

    def __init__(self, hub):
        self.hub, self.labels, self.enabled = hub, {"ralph"}, True
        self.roles = {VIEWER: "write", "owner": "admin", "maintainer": "maintain", "triager": "triage"}

    def open(self, title, body="Please.", by="stranger", labelled_by="maintainer"):
        with self.hub.lock:
            number = len(self.hub.issues) + 1
            ticket = self.hub.issues[number] = Ticket(number, title, body, author=by)
            ticket.versions.append({"editedAt": now(), "diff": body, "editor": actor(by)})
            if labelled_by:
                self.label(ticket, labelled_by)
        return ticket

    def label(self, ticket, by="maintainer", name="ralph"):
        with self.hub.lock:
            ticket.labels.add(name)
            self._note(ticket, "LabeledEvent", by, label={"name": name})

    def unlabel(self, ticket):
        ticket.labels, ticket.updated = set(), now()

    def edit(self, ticket, by, body=None, title=None):
        with self.hub.lock:
            if title:
                self._note(ticket, "RenamedTitleEvent", by, previousTitle=ticket.title)
                ticket.title = title
            if body:
                ticket.body, ticket.updated = body, now()
                ticket.versions.append({"editedAt": ticket.updated, "diff": body, "editor": actor(by)})
                del ticket.versions[1 : 1 - KEPT_EDITS]

    def reply(self, ticket, body, by, **details):
        with self.hub.lock:
            ticket.comments.append(Reply(body, by, **details))
            ticket.updated = now()

    def close(self, ticket):
        with self.hub.lock:
            ticket.state, ticket.closed_by_hand = "CLOSED", True
            self._note(ticket, "ClosedEvent", VIEWER)

    def reopen(self, ticket):
        with self.hub.lock:
            ticket.state, ticket.closed_by_hand, ticket.updated = "OPEN", False, now()

    def _note(self, ticket, kind, by, **details):
        ticket.updated = now()
        ticket.events.append({"__typename": kind, "createdAt": ticket.updated, "actor": actor(by), **details})


def repository_fields(hub, page):
    """`page` makes a connection of some items."""

    def shown(ticket):
        return _issue(hub, page, ticket)

    def issues(info, states=("OPEN", "CLOSED"), labels=(), **paging):
        tickets = [each for each in hub.issues.values() if isinstance(each, Ticket) and each.state in states]
        return page([each for each in tickets if not labels or each.labels & set(labels)], shown, info, **paging)

    def issue(_, number):
        if not isinstance(hub.issues.get(number), Ticket):
            raise Refused("NOT_FOUND", f"Could not resolve to an Issue with the number of {number}.")
        return shown(hub.issues[number])

    def issue_or_pull(info, number):
        if isinstance(pull := hub.issues.get(number), Pull):
            return {"__typename": "PullRequest", "closed": pull.state != "OPEN"}
        return issue(info, number)

    return {
        "owner": {"__typename": "Organization", "login": hub.owner},
        "hasIssuesEnabled": hub.tracker.enabled,
        "label": lambda _, name: {"name": name} if name in hub.tracker.labels else None,
        "issue": issue,
        "issueOrPullRequest": issue_or_pull,
        "issues": issues,
    }


def _issue(hub, page, ticket):
    def timeline(info, itemTypes, **paging):
        events = list(ticket.events)
        if ticket.state == "CLOSED" and not ticket.closed_by_hand:
            pull = next(p for p in hub.known_pulls() if str(ticket.number) in CLOSING.findall(p.body or ""))
            closer = {"__typename": "PullRequest", "headRefName": pull.branch, "isCrossRepository": False}
            events.append({"__typename": "ClosedEvent", "closer": closer})
        return page(events, dict, info, **paging)

    edits = ticket.versions[::-1] if len(ticket.versions) > 1 else []
    blockers = [hub.issues[number] for number in ticket.blocked_by]
    return {
        "__typename": "Issue",
        "number": ticket.number,
        "url": hub.url(ticket),
        "title": ticket.title,
        "body": ticket.body,
        "state": ticket.state,
        "closed": ticket.state != "OPEN",
        "author": actor(ticket.author),
        "repository": {"nameWithOwner": f"{hub.owner}/{hub.name}"},
        "updatedAt": ticket.updated,
        "lastEditedAt": edits[0]["editedAt"] if edits else None,
        "labels": {"nodes": [{"name": name} for name in ticket.labels]},
        "blockedBy": functools.partial(page, blockers, functools.partial(_issue, hub, page)),
        "comments": functools.partial(page, ticket.comments, _comment),
        "userContentEdits": functools.partial(page, edits, dict),
        "timelineItems": timeline,
    }


def _comment(comment):
    reply = comment if isinstance(comment, Reply) else Reply(comment.body)
    return {
        "fullDatabaseId": str(comment.id),
        "body": comment.body,
        "author": actor(comment.author),
        "editor": actor(reply.editor),
        "viewerDidAuthor": comment.author == VIEWER,
        "createdViaEmail": reply.by_mail,
        "isMinimized": reply.hidden,
    }


@route("GET", "collaborators/([^/]+)/permission")
def get_permission(hub, request, login):
    if login == hub.owner:
        raise Refused(404, f"{login} is not a user")
    role = hub.tracker.roles.get(login, "read")
    return 200, {"permission": {"maintain": "write", "triage": "read"}.get(role, role), "role_name": role}


@route("PATCH", r"issues/comments/(\d+)")
def edit_comment(hub, request, comment_id):
    for issue in hub.issues.values():
        for comment in issue.comments:
            if comment.id == int(comment_id):
                comment.body, issue.updated = checked_body(request.body["body"]), now()
                return 200, {"id": comment.id}
    raise Refused(404, "Not Found")


@route("PATCH", r"issues/(\d+)")
def close_issue(hub, request, number):
    assert request.body["state"] == "closed"
    hub.tracker.close(hub.issues[int(number)])
    return 200, {"number": int(number)}

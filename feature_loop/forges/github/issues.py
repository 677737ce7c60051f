"""Reads the issues that have a label, says who has write access, and works out which text such a person accepted."""

import shlex
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import msgspec

from feature_loop.errors import UsageError
from feature_loop.forges.github.client import Client, Refused, every_node, paged

_BATCH = 50  # issues in one request
_KEPT_EDITS = 100  # beyond this many, GitHub drops versions from the middle of a text's history
_LOOKUPS_A_POLL = 20
_TRUSTED_SECONDS = 600
_WHO = "{ __typename login }"
_BLOCKED_BY = "blockedBy(first: 50) { nodes { number state repository { nameWithOwner } } }"
_COMMENT = f"fullDatabaseId body viewerDidAuthor createdViaEmail isMinimized author {_WHO} editor {_WHO}"
_DETAILS = f"""state title body url lastEditedAt author {_WHO} {paged("comments", _COMMENT)}
timelineItems(last: 100, itemTypes: [LABELED_EVENT, RENAMED_TITLE_EVENT, CLOSED_EVENT]) {{ nodes {{ __typename
  ... on LabeledEvent {{ createdAt actor {_WHO} label {{ name }} }}
  ... on RenamedTitleEvent {{ createdAt actor {_WHO} previousTitle }}
  ... on ClosedEvent {{ closer {{ ... on PullRequest {{ headRefName isCrossRepository }} }} }} }} }}"""
_EDITS = f"userContentEdits(first: {_KEPT_EDITS}) {{ totalCount nodes {{ editedAt deletedAt diff editor {_WHO} }} }}"


@dataclass(frozen=True)
class Comment:
    id: int
    body: str
    person: str | None  # who wrote it. None for a bot, or a deleted account.
    by_bot: bool
    by_us: bool  # by gh's account, which may also be a person's
    by_mail: bool
    stands: bool  # nobody has hidden it, and nobody else has edited it


@dataclass(frozen=True)
class Issue:
    """An issue, with its title and body as they were when it was last labelled."""

    number: int
    url: str
    is_open: bool
    was_ever_closed: bool
    closed_from: str | None  # the branch of the PR that closed it last
    labeller: str | None  # None unless that was a person
    labelled_at: str
    labelled_by_author: bool  # as by a template
    title: str
    body: str | None  # None if the history no longer has it
    comments: list[Comment]


@dataclass(frozen=True)
class Listed:
    """An open issue that has the label."""

    updated_at: str
    blockers: tuple[int, ...]  # GitHub's own dependencies, in this repository
    foreign_blockers: int  # how many open ones it has in others


class AskLater(Exception):
    """This poll has asked about as many accounts as it may."""


class Writers:
    """Knows who has write access. A comment's `authorAssociation` does not tell: a member may be only a reader."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._known: dict[str, tuple[bool, float]] = {}
        self._lookups = 0

    def begin_poll(self) -> None:
        self._lookups = 0

    def __contains__(self, login: str | None) -> bool:
        if login is None:
            return False
        if login not in self._known or self._known[login][1] < time.time():
            if self._lookups >= _LOOKUPS_A_POLL:
                raise AskLater
            self._lookups += 1
            self._known[login] = _may_write(self._client, login), time.time() + _TRUSTED_SECONDS
        return self._known[login][0]


class IssueReader:
    """Keeps the labelled issues up to date, with a request for each 100, and more only for those that have changed."""

    def __init__(self, client: Client, label: str) -> None:
        self._client = client
        self._label = label
        self._blocked_by = _BLOCKED_BY
        self._read_at: dict[int, tuple[str | None, int]] = {}  # each issue's `updatedAt`, and how often it was read so
        self.listed: dict[int, Listed] = {}
        self.issues: dict[int, Issue] = {}
        self.default_branch = ""

    def refresh(self, followed: Collection[int]) -> None:
        """Read the open issues that have the label, and these others, which may have been closed or lost it."""
        self.listed = self._list()
        stamps: dict[int, str | None] = dict.fromkeys(followed)
        stamps |= {number: listed.updated_at for number, listed in self.listed.items()}
        # Each version is read twice, since a second change in the same second leaves `updatedAt` as it is.
        stale = [number for number, stamp in stamps.items() if self._read_at.get(number) != (stamp, 2)]
        found = dict(self._each(stale, _DETAILS))
        edited = [number for number, node in found.items() if node["lastEditedAt"]]
        histories = dict(self._each(edited, _EDITS))
        fresh = {number: self._issue(number, node, histories.get(number)) for number, node in found.items()}
        unchanged = stamps.keys() - stale
        self.issues = {number: issue for number, issue in self.issues.items() if number in unchanged} | fresh
        for number in stale:
            self._read_at[number] = stamps[number], 2 if self._read_at.get(number) == (stamps[number], 1) else 1

    def is_listed_now(self, number: int) -> bool:
        """Ask whether one issue is open and has the label."""
        node = dict(self._each([number], "closed labels(first: 100) { nodes { name } }")).get(number)
        if not node or node["closed"]:
            return False
        return any(label["name"].casefold() == self._label.casefold() for label in node["labels"]["nodes"])

    def open_among(self, numbers: Collection[int]) -> set[int]:
        """Say which of these issues or PRs are open."""
        unlisted = sorted(set(numbers) - self.listed.keys())
        states = self._each(unlisted, "... on Issue { closed } ... on PullRequest { closed }", "issueOrPullRequest")
        return {number for number, node in states if not node["closed"]} | (self.listed.keys() & set(numbers))

    def write(self, number: int, body: str, replacing: Comment | None = None) -> None:
        """Add a comment to an issue, or edit one."""
        self._read_at.pop(number, None)  # first: if the answer is lost, the next poll must see what went through
        if replacing:
            self._client.rest("PATCH", f"issues/comments/{replacing.id}", {"body": body})
        else:
            self._client.rest("POST", f"issues/{number}/comments", {"body": body})

    def close(self, number: int) -> None:
        self._client.rest("PATCH", f"issues/{number}", {"state": "closed", "state_reason": "completed"})

    def _list(self) -> dict[int, Listed]:
        try:
            nodes = list(every_node(self._page(None), self._page))
        except Refused as refusal:
            if not self._blocked_by or "blockedBy" not in refusal.cause:
                raise
            self._blocked_by = ""  # an Enterprise Server that has no issue dependencies
            return self._list()
        address = self._client.address
        listed = {}
        for node in nodes:
            own, foreign = [], 0
            for blocker in filter(None, node.get("blockedBy", {}).get("nodes", ())):
                if blocker["repository"]["nameWithOwner"].lower() == f"{address.owner}/{address.name}".lower():
                    own.append(blocker["number"])
                elif blocker["state"] == "OPEN":
                    foreign += 1
            listed[node["number"]] = Listed(node["updatedAt"], tuple(own), foreign)
        return listed

    def _page(self, after: str | None) -> Any:
        field = paged("issues", f"number updatedAt {self._blocked_by}", after)
        field = field.replace("(", f"(states: OPEN, labels: [{_quoted(self._label)}], ", 1)
        found = self._client.about_repository(f"defaultBranchRef {{ name }} {field}")
        self.default_branch = found["defaultBranchRef"]["name"]
        return found["issues"]

    def _each(self, numbers: list[int], fields: str, kind: str = "issue") -> Iterator[tuple[int, Any]]:
        """Query the same fields of many issues. One that was deleted or transferred is left out."""
        fragment = f" fragment wanted on {kind[0].upper()}{kind[1:]} {{ {fields} }}"
        for start in range(0, len(numbers), _BATCH):
            aliases = (f"n{number}: {kind}(number: {number}) {{ ...wanted }}" for number in numbers[start:][:_BATCH])
            found = self._client.about_repository(" ".join(aliases), fragment)
            yield from ((int(alias[1:]), node) for alias, node in found.items() if node)

    def _issue(self, number: int, node: Any, history: Any) -> Issue:
        def more_comments(after: str) -> Any:
            query = f"issue(number: {number}) {{ {paged('comments', _COMMENT, after)} }}"
            return self._client.about_repository(query)["issue"]["comments"]

        events = list(filter(None, node["timelineItems"]["nodes"]))
        labellings = [e for e in events if "label" in e and e["label"]["name"].casefold() == self._label.casefold()]
        labelling: Any = labellings[-1] if labellings else {"actor": None, "createdAt": ""}
        labeller, labelled_at = _person(labelling["actor"]), labelling["createdAt"]
        since = events[events.index(labelling) :] if labellings else []
        unaccepted = (e["previousTitle"] for e in since if "previousTitle" in e and _person(e["actor"]) != labeller)
        closers = [event["closer"] or {} for event in events if "closer" in event]
        by_own_pull = node["state"] != "OPEN" and closers and closers[-1].get("isCrossRepository") is False
        return Issue(
            number,
            node["url"],
            is_open=node["state"] == "OPEN",
            was_ever_closed=bool(closers),
            closed_from=closers[-1]["headRefName"] if by_own_pull else None,
            labeller=labeller,
            labelled_at=labelled_at,
            labelled_by_author=labeller == _person(node["author"]),
            title=next(unaccepted, node["title"]),
            body=_accepted_body(history, labeller, labelled_at) if node["lastEditedAt"] else node["body"],
            comments=[_comment(comment) for comment in every_node(node["comments"], more_comments)],
        )


def check_label(client: Client, label: str) -> None:
    """Check that the repository has issues and the label, and that gh's account may read what it takes."""
    address = client.address
    try:
        found = client.about_repository(f"hasIssuesEnabled label(name: {_quoted(label)}) {{ name }} owner {{ login }}")
        if not found["hasIssuesEnabled"]:
            raise UsageError(f"{address} has issues turned off. Turn them on, or take `issues` out of ralph.yaml.")
        if not found["label"]:
            cure = f"gh label create {shlex.quote(label)} --repo {address}"
            raise UsageError(f"{address} has no label `{label}`. Correct `issues.label`, or make it: {cure}")
        client.about_repository("issues(first: 1) { totalCount }")
        _may_write(client, found["owner"]["login"])
    except Refused as refusal:
        raise UsageError(f"{refusal} `issues` needs to read and write issues, and to read who may push.") from refusal


def _may_write(client: Client, login: str) -> bool:
    try:
        answer = client.rest("GET", f"collaborators/{quote(login)}/permission")
    except Refused as refusal:
        if refusal.status != 404:
            raise
        return False
    return answer["permission"] in ("admin", "write")  # GitHub gives `maintain` as `write`, and `triage` as `read`


def _accepted_body(history: Any, labeller: str | None, labelled_at: str) -> str | None:
    """Return the body as it was labelled, with the labeller's own edits up to the first by anyone else.

    A later edit of theirs would carry that other's words. GitHub lists whole versions, from the newest to the first.
    """
    edits = history and history["userContentEdits"]
    if not edits or not 0 < edits["totalCount"] < _KEPT_EDITS or None in edits["nodes"]:
        return None
    oldest_first = edits["nodes"][::-1]  # which settles the order within a second
    accepted, *later = sorted(oldest_first, key=lambda version: version["editedAt"])
    if accepted["editedAt"] > labelled_at:
        return None
    for version in later:
        if version["editedAt"] >= labelled_at and _person(version["editor"]) != labeller:
            break
        accepted = version
    return None if accepted["deletedAt"] else accepted["diff"] or ""


def _comment(node: Any) -> Comment:
    author = _person(node["author"])
    return Comment(
        int(node["fullDatabaseId"]),
        node["body"].replace("\r\n", "\n"),
        person=author,
        by_bot=bool(node["author"]) and author is None,
        by_us=node["viewerDidAuthor"],
        by_mail=node["createdViaEmail"],
        stands=not node["isMinimized"] and node["editor"] in (None, node["author"]),
    )


def _person(actor: Any) -> str | None:
    """Return a person's login. A bot's may be the same as some person's."""
    return actor["login"] if actor and actor["__typename"] == "User" else None


def _quoted(text: str) -> str:
    return msgspec.json.encode(text).decode()

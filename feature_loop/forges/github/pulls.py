"""Reads where pull requests stand: many in one request, with further pages only for those that have changed."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from feature_loop.forges.github.client import PAGE, Client, Refused

_AT_ONCE = 25  # more could take GitHub past its ten seconds for a query
_MORE = "totalCount pageInfo { hasNextPage endCursor }"
_PASSED = ("SUCCESS", "NEUTRAL", "SKIPPED")
_FAILED = ("FAILURE", "ERROR", "TIMED_OUT", "STARTUP_FAILURE")
_UNFINISHED = (None, "PENDING", "EXPECTED")
_NEWER_FIELDS = re.compile(r" (?:isMergeQueueEnabled|isInMergeQueue|event)\b")  # than some Enterprise Servers
_RULES = {
    "requiresCodeOwnerReviews": "a code owner's review",
    "requiresConversationResolution": "every conversation resolved",
    "requiresSignatures": "signed commits",
    "requiresLinearHistory": "a linear history",
}


@dataclass(frozen=True)
class Check:
    name: str
    state: Literal["passed", "failed", "pending", "stalled"]  # stalled: cancelled, or waiting for a person
    url: str | None = None
    run: int | None = None  # the check run's id; a commit status has none
    summary: str = ""


@dataclass(frozen=True)
class Review:
    id: str
    author: str
    state: str
    commit: str | None


@dataclass(frozen=True)
class Pull:
    number: int
    head: str
    node: str = ""
    state: str = "OPEN"  # or MERGED, CLOSED
    base: str = "main"
    draft: bool = False
    merge_commit: str | None = None
    merge_state: str = "CLEAN"  # or BEHIND, BLOCKED, DIRTY, UNKNOWN, UNSTABLE, HAS_HOOKS
    decision: str | None = None  # what the protection makes of the reviews
    has_queue: bool = False
    in_queue: bool = False
    checks: tuple[Check, ...] = ()  # of the head
    reviews: tuple[Review, ...] = ()  # only by people with write access, oldest first
    required_reviews: int = 0
    required_checks: tuple[str, ...] = ()
    other_rules: tuple[str, ...] = ()


def reviews_field(after: str = "null") -> str:
    fields = "id state author { login } authorCanPushToRepository commit { oid }"
    return f"reviews(first: {PAGE}, after: {after}) {{ {_MORE} nodes {{ {fields} }} }}"


def checks_field(after: str = "null") -> str:
    source = "checkSuite { app { slug } workflowRun { event workflow { databaseId } } }"
    run = f"... on CheckRun {{ databaseId name conclusion title detailsUrl {source} }}"
    status = "... on StatusContext { context state description targetUrl }"
    contexts = f"contexts(first: {PAGE}, after: {after}) {{ {_MORE} nodes {{ {run} {status} }} }}"
    return f"commits(last: 1) {{ nodes {{ commit {{ oid statusCheckRollup {{ state {contexts} }} }} }} }}"


FRAGMENT = f"""fragment standing on PullRequest {{
  id number state isDraft headRefOid baseRefName updatedAt mergeCommit {{ oid }}
  mergeStateStatus reviewDecision isMergeQueueEnabled isInMergeQueue
  baseRef {{ refUpdateRule {{ requiredApprovingReviewCount requiredStatusCheckContexts {" ".join(_RULES)} }} }}
  {reviews_field()} {checks_field()}
}}"""


class PullReader:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._last: dict[int, tuple[Any, Pull]] = {}  # by number: the first page, and what all pages came to
        self._old_server = False

    def read(self, numbers: Sequence[int]) -> dict[int, Pull]:
        pulls = {}
        for start in range(0, len(numbers), _AT_ONCE):
            fields = (f"pull{n}: pullRequest(number: {n}) {{ ...standing }}" for n in numbers[start : start + _AT_ONCE])
            for page in filter(None, self._ask(" ".join(fields), FRAGMENT).values()):
                number = page["number"]
                if not self._unchanged(page):
                    self._last[number] = page, self._whole(page)
                pulls[number] = self._last[number][1]
        return pulls

    def _ask(self, fields: str, fragment: str = "") -> Any:
        if not self._old_server:
            try:
                return self._client.about_repository(fields, fragment)
            except Refused as error:
                if "doesn't exist on type" not in error.cause:
                    raise
                self._old_server = True
        return self._client.about_repository(_NEWER_FIELDS.sub("", fields), _NEWER_FIELDS.sub("", fragment))

    def _unchanged(self, page: Any) -> bool:
        """A check on a later page can finish and leave no mark on the first."""
        earlier, pull = self._last.get(page["number"], (None, None))
        return pull is not None and earlier == page and all(check.state == "passed" for check in pull.checks)

    def _whole(self, page: Any) -> Pull:
        rule = (page["baseRef"] or {}).get("refUpdateRule") or {}
        reviews = (node for node in self._all(page, reviews=True) if node["authorCanPushToRepository"])
        return Pull(
            number=page["number"],
            head=page["headRefOid"],
            node=page["id"],
            state=page["state"],
            base=page["baseRefName"],
            draft=page["isDraft"],
            merge_commit=(page["mergeCommit"] or {}).get("oid"),
            merge_state=page["mergeStateStatus"],
            decision=page["reviewDecision"],
            has_queue=page.get("isMergeQueueEnabled", False),
            in_queue=page.get("isInMergeQueue", False),
            checks=_without_superseded(self._all(page, reviews=False)),
            reviews=tuple(map(_review, reviews)),
            required_reviews=rule.get("requiredApprovingReviewCount") or 0,
            required_checks=tuple(rule.get("requiredStatusCheckContexts") or ()),
            other_rules=tuple(words for key, words in _RULES.items() if rule.get(key)),
        )

    def _all(self, page: Any, reviews: bool) -> Iterator[Any]:
        number, head = page["number"], page["headRefOid"]
        while connection := page["reviews"] if reviews else _contexts(page, head):
            yield from filter(None, connection["nodes"])
            if not connection["pageInfo"]["hasNextPage"]:
                return
            field = (reviews_field if reviews else checks_field)(f'"{connection["pageInfo"]["endCursor"]}"')
            page = self._ask(f"pullRequest(number: {number}) {{ {field} }}")["pullRequest"]


def _contexts(page: Any, head: str) -> Any:
    """Another commit's checks say nothing about the head."""
    commits = [node["commit"] for node in page["commits"]["nodes"] if node["commit"]["oid"] == head]
    return (commits[0]["statusCheckRollup"] or {}).get("contexts") if commits else None


def _review(node: Any) -> Review:
    return Review(node["id"], (node["author"] or {}).get("login", ""), node["state"], (node["commit"] or {}).get("oid"))


def _check(node: Any) -> Check:
    result = node.get("conclusion") or node.get("state")
    return Check(
        node.get("name") or node["context"],
        "passed"
        if result in _PASSED
        else "failed"
        if result in _FAILED
        else "pending"
        if result in _UNFINISHED
        else "stalled",
        node.get("detailsUrl") or node.get("targetUrl"),
        node.get("databaseId"),
        node.get("title") or node.get("description") or "",
    )


def _without_superseded(nodes: Iterable[Any]) -> tuple[Check, ...]:
    """GitHub lists a job's earlier runs beside its newest. Jobs of one name in two workflows are two checks."""
    oldest_first = sorted(nodes, key=lambda node: node.get("databaseId") or 0)
    newest = {(node.get("name"), node.get("context"), str(node.get("checkSuite"))): node for node in oldest_first}
    checks = list(map(_check, newest.values()))
    # A concurrency group cancels the run for a push in favour of the one for its PR, or the other way round.
    live = {check.name for check in checks if check.state != "stalled"}
    return tuple(check for check in checks if check.state != "stalled" or check.name not in live)

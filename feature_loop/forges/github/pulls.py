"""Reads where pull requests stand, with their checks and reviews, and puts their feedback into words for the agent."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal

from feature_loop.forges.github.client import Client, Refused, every_node, paged
from feature_loop.forges.github.protection import blocking_rules
from feature_loop.text import clip, one_line, printable

CheckState = Literal["passed", "failed", "pending", "stalled"]  # stalled: cancelled, or waiting for a person
_STATES: dict[str | None, CheckState] = {
    **dict.fromkeys(("SUCCESS", "NEUTRAL", "SKIPPED"), "passed"),
    **dict.fromkeys(("FAILURE", "ERROR", "TIMED_OUT", "STARTUP_FAILURE"), "failed"),
    **dict.fromkeys((None, "PENDING", "EXPECTED"), "pending"),
}
_RUN = """... on CheckRun {
  databaseId name conclusion title detailsUrl checkSuite { app { slug } workflowRun { event workflow { databaseId } } }
}"""
_STATUS = "... on StatusContext { context state description targetUrl }"
_AT_ONCE = 25  # more could take GitHub past its ten seconds for a query
_NEWER_FIELDS = re.compile(r" (?:isMergeQueueEnabled|isInMergeQueue|event)\b")  # than some Enterprise Servers
_RULES = {
    "requiresCodeOwnerReviews": "a code owner's review",
    "requiresConversationResolution": "every conversation resolved",
    "requiresSignatures": "signed commits",
    "requiresLinearHistory": "a linear history",
}
_LONGEST_REQUEST = 60_000  # characters
_LOGS_SHOWN = 4
_LOG_LINES = 150
_TIMESTAMP = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ?", re.MULTILINE)


@dataclass(frozen=True)
class Check:
    """A check run or a commit status."""

    name: str
    state: CheckState
    url: str | None = None
    run: int | None = None  # the check run's id; a commit status has none
    summary: str = ""


@dataclass(frozen=True)
class PullReview:
    """One person's review of a PR at one commit."""

    id: str
    author: str
    state: str
    commit: str | None


@dataclass(frozen=True)
class Pull:
    """Where a pull request stands on GitHub."""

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
    reviews: tuple[PullReview, ...] = ()  # only by people with write access, oldest first
    required_reviews: int = 0
    required_checks: tuple[str, ...] = ()
    other_rules: tuple[str, ...] = ()


def pulls_from(client: Client, branch: str, base: str | None) -> list[Any]:
    """List the PRs from a branch, newest first, as the REST API gives them. Forks' branches are left out."""
    into = {"base": base} if base else {}
    found = client.pages("pulls", head=f"{client.address.owner}:{branch}", **into, state="all")
    return sorted(found, key=lambda pull: -pull["number"])


class PullReader:
    """Reads many PRs in few requests, and fetches later pages only for those that have changed."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._last: dict[int, tuple[Any, Pull]] = {}  # by number: the first page, and what all pages came to
        self._old_server = False
        self._blocking_rules = cache(partial(blocking_rules, client))

    def read(self, numbers: Sequence[int]) -> dict[int, Pull]:
        """Fetch the PRs with these numbers. One that is gone is left out."""
        pulls = {}
        for start in range(0, len(numbers), _AT_ONCE):
            batch = numbers[start : start + _AT_ONCE]
            fields = " ".join(f"pull{number}: pullRequest(number: {number}) {{ ...standing }}" for number in batch)
            for page in filter(None, self._ask(fields, _standing_fragment()).values()):
                number = page["number"]
                if not self._unchanged(page):
                    self._last[number] = page, self._whole(page)
                _, pulls[number] = self._last[number]
        return pulls

    def failing(self, names: Collection[str], commits: Sequence[str]) -> set[str]:
        """Name those of the checks that failed on the first of the commits where they have finished."""
        found = self._ask(" ".join(f"at{commit}: {_commit_field(commit)}" for commit in commits))
        undecided = set(names)
        failed: set[str] = set()
        for commit in commits:
            checks = self._checks(commit, found[f"at{commit}"]) if undecided else ()
            failed |= undecided & {check.name for check in checks if check.state == "failed"}
            undecided -= failed | {check.name for check in checks if check.state == "passed"}
        return failed

    def _ask(self, fields: str, fragment: str = "") -> Any:
        """Query the repository, leaving out the newer fields once the server has refused one."""
        if not self._old_server:
            try:
                return self._client.about_repository(fields, fragment)
            except Refused as error:
                if "doesn't exist on type" not in error.cause:
                    raise
                self._old_server = True
        return self._client.about_repository(_NEWER_FIELDS.sub("", fields), _NEWER_FIELDS.sub("", fragment))

    def _unchanged(self, page: Any) -> bool:
        """Whether the last reading still holds. A check on a later page can finish and leave no mark on the first."""
        earlier, pull = self._last.get(page["number"], (None, None))
        return pull is not None and earlier == page and all(check.state == "passed" for check in pull.checks)

    def _whole(self, page: Any) -> Pull:
        rule = (page["baseRef"] or {}).get("refUpdateRule") or {}
        head = page["headRefOid"]
        commits = (node["commit"] for node in page["commits"]["nodes"])
        # Another commit's checks say nothing about the head.
        checks = self._checks(head, next((commit for commit in commits if commit["oid"] == head), None))
        other_rules = tuple(words for key, words in _RULES.items() if rule.get(key))
        # A ruleset shows in none of these fields, and may leave even a missing review without a decision.
        if page["mergeStateStatus"] == "BLOCKED" and not other_rules and not page["reviewDecision"]:
            other_rules = self._blocking_rules(page["baseRefName"])
        return Pull(
            number=page["number"],
            head=head,
            node=page["id"],
            state=page["state"],
            base=page["baseRefName"],
            draft=page["isDraft"],
            merge_commit=(page["mergeCommit"] or {}).get("oid"),
            merge_state=page["mergeStateStatus"],
            decision=page["reviewDecision"],
            has_queue=page.get("isMergeQueueEnabled", False),
            in_queue=page.get("isInMergeQueue", False),
            checks=checks,
            reviews=self._reviews(page),
            required_reviews=rule.get("requiredApprovingReviewCount") or 0,
            required_checks=tuple(rule.get("requiredStatusCheckContexts") or ()),
            other_rules=other_rules,
        )

    def _reviews(self, page: Any) -> tuple[PullReview, ...]:
        def following(after: str) -> Any:
            field = f"pullRequest(number: {page['number']}) {{ {_reviews_field(after)} }}"
            return self._ask(field)["pullRequest"]["reviews"]

        nodes = every_node(page["reviews"], following)
        return tuple(_review(node) for node in nodes if node["authorCanPushToRepository"])

    def _checks(self, commit: str, first: Any) -> tuple[Check, ...]:
        def following(after: str) -> Any:
            return _checks_page(self._ask(_commit_field(commit, after))["object"])

        return _current_checks(every_node(_checks_page(first), following))


def describe_request(client: Client, review: PullReview) -> str:
    """Put a review that asks for changes into words for the agent.

    A review's comments are all its author's. Others' replies are reviews of their own, which are never read.
    """

    def ask(after: str | None = None) -> Any:
        fields = f"body {paged('comments', 'path line originalLine body diffHunk', after)}"
        query = f"query($id: ID!) {{ node(id: $id) {{ ... on PullRequestReview {{ {fields} }} }} }}"
        return client.graphql(query, id=review.id)["node"] or {}

    first = ask()
    parts = [first.get("body")]
    for comment in every_node(first.get("comments"), lambda after: ask(after).get("comments")):
        line = comment["line"] or comment["originalLine"]
        context = "".join(f"    {text}\n" for text in comment["diffHunk"].splitlines()[-4:])
        place = f"{comment['path']}, line {line}" if line else comment["path"]
        parts.append(f"On {place}:\n{context}{comment['body']}")
    words = clip(printable("\n\n".join(filter(None, parts))), _LONGEST_REQUEST)
    return f"{review.author} reviewed the pull request, and asks for these changes:\n\n{words or '(no words given)'}"


def describe_checks(client: Client, checks: Sequence[Check]) -> str:
    """Put failed checks into words for the agent, with the output of the first few."""
    parts = [
        "Your branch passes ralph's gates, and was pushed. These checks then failed on GitHub, which tests it merged "
        "with the base. Find the cause in their output, and see the CI configuration for what they run."
    ]
    for number, check in enumerate(checks):
        parts.append(one_line(f"The check `{check.name}` failed. {check.summary} {check.url or ''}"))
        if check.run and number < _LOGS_SHOWN:
            output = _output(client, check.run)
            if output:
                parts.append(f"Its output:\n\n{output}")
    return "\n\n".join(parts)


def _standing_fragment() -> str:
    return f"""fragment standing on PullRequest {{
  id number state isDraft headRefOid baseRefName updatedAt mergeCommit {{ oid }}
  mergeStateStatus reviewDecision isMergeQueueEnabled isInMergeQueue
  baseRef {{ refUpdateRule {{ requiredApprovingReviewCount requiredStatusCheckContexts {" ".join(_RULES)} }} }}
  {_reviews_field()} commits(last: 1) {{ nodes {{ commit {{ oid {_checks_field()} }} }} }}
}}"""


def _reviews_field(after: str | None = None) -> str:
    return paged("reviews", "id state author { login } authorCanPushToRepository commit { oid }", after)


def _commit_field(commit: str, after: str | None = None) -> str:
    return f'object(oid: "{commit}") {{ ... on Commit {{ {_checks_field(after)} }} }}'


def _checks_field(after: str | None = None) -> str:
    """Write the GraphQL field for one page of a commit's checks."""
    return f"statusCheckRollup {{ state {paged('contexts', f'{_RUN} {_STATUS}', after)} }}"


def _checks_page(commit: Any) -> Any:
    """Return a commit's page of checks, or None if it has none or GitHub does not know it."""
    return commit and (commit["statusCheckRollup"] or {}).get("contexts")


def _current_checks(nodes: Iterable[Any]) -> tuple[Check, ...]:
    """Keep only the newest run of each job. Jobs of one name in two workflows are two checks."""
    oldest_first = sorted(nodes, key=lambda node: node.get("databaseId") or 0)
    newest = {(node.get("name"), node.get("context"), str(node.get("checkSuite"))): node for node in oldest_first}
    checks = list(map(_check, newest.values()))
    # A concurrency group cancels the run for a push in favour of the one for its PR, or the other way round.
    live = {check.name for check in checks if check.state != "stalled"}
    return tuple(check for check in checks if check.state != "stalled" or check.name not in live)


def _check(node: Any) -> Check:
    return Check(
        node.get("name") or node["context"],
        _STATES.get(node.get("conclusion") or node.get("state"), "stalled"),
        node.get("detailsUrl") or node.get("targetUrl"),
        node.get("databaseId"),
        node.get("title") or node.get("description") or "",
    )


def _review(node: Any) -> PullReview:
    return PullReview(
        node["id"], (node["author"] or {}).get("login", ""), node["state"], (node["commit"] or {}).get("oid")
    )


def _output(client: Client, run: int) -> str:
    """Fetch the end of an Actions job's log. For another app's check, or an old job, fetch the run's summary."""
    try:
        log = client.text("GET", f"actions/jobs/{run}/logs")
    except Refused:
        try:
            output = client.rest("GET", f"check-runs/{run}")["output"]
        except Refused:
            return ""
        log = "\n".join(output.get(key) or "" for key in ("summary", "text"))
    error = log.rfind("##[error]")
    if error >= 0:  # what follows is the runner's tidying up
        log = log[:error] + log[error:].partition("\n")[0]
    lines = printable(_TIMESTAMP.sub("", log[-200_000:])).splitlines()[-_LOG_LINES:]
    return clip("\n".join(lines), 8000).strip()

"""Turns a change request or a red check into words for the agent."""

import re
from collections.abc import Sequence
from typing import Any

from feature_loop.forges.github.checks import Check
from feature_loop.forges.github.client import Client, Refused, every_node, paged
from feature_loop.forges.github.pulls import Review
from feature_loop.text import clip, one_line, printable

_LONGEST_REQUEST = 60_000  # characters
_LOGS_SHOWN = 4
_LOG_LINES = 150
_TIMESTAMP = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ?", re.MULTILINE)


def describe_request(client: Client, review: Review) -> str:
    """A review's comments are all its author's. Others' replies are reviews of their own, which are never read."""

    def ask(after: str | None = None) -> Any:
        fields = f"body {paged('comments', 'path line originalLine body diffHunk', after)}"
        query = f"query($id: ID!) {{ node(id: $id) {{ ... on PullRequestReview {{ {fields} }} }} }}"
        return client.graphql(query, id=review.id)["node"] or {}

    first = ask()
    parts = [first.get("body")]
    for comment in every_node(first.get("comments"), lambda after: ask(after).get("comments")):
        line = comment["line"] or comment["originalLine"]
        context = "".join(f"    {text}\n" for text in comment["diffHunk"].splitlines()[-4:])
        parts.append(f"On {comment['path']}{f', line {line}' if line else ''}:\n{context}{comment['body']}")
    words = clip(printable("\n\n".join(filter(None, parts))), _LONGEST_REQUEST)
    return f"{review.author} reviewed the pull request, and asks for these changes:\n\n{words or '(no words given)'}"


def describe_checks(client: Client, checks: Sequence[Check]) -> str:
    parts = [
        "Your branch passes ralph's gates, and was pushed. These checks then failed on GitHub, which tests it merged "
        "with the base. Find the cause in their output, and see the CI configuration for what they run."
    ]
    for number, check in enumerate(checks):
        parts.append(one_line(f"The check `{check.name}` failed. {check.summary} {check.url or ''}"))
        if check.run and number < _LOGS_SHOWN and (output := _output(client, check.run)):
            parts.append(f"Its output:\n\n{output}")
    return "\n\n".join(parts)


def _output(client: Client, run: int) -> str:
    """An Actions job has its check run's id. Other apps' checks, and old jobs, have no log there."""
    try:
        log = client.text("GET", f"actions/jobs/{run}/logs")
    except Refused:
        try:
            output = client.rest("GET", f"check-runs/{run}")["output"]
        except Refused:
            return ""
        log = "\n".join(output.get(key) or "" for key in ("summary", "text"))
    if (error := log.rfind("##[error]")) >= 0:  # what follows is the runner's tidying up
        log = log[:error] + log[error:].partition("\n")[0]
    lines = printable(_TIMESTAMP.sub("", log[-200_000:])).splitlines()[-_LOG_LINES:]
    return clip("\n".join(lines), 8000).strip()

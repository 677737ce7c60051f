"""Reads an issue, to make a feature of it."""

from dataclasses import dataclass

from feature_loop.errors import UsageError
from feature_loop.forges.github.access import connect
from feature_loop.forges.github.client import Refused
from feature_loop.repo import Repo


@dataclass(frozen=True)
class Issue:
    title: str
    body: str  # without the comments, which anyone may have added
    url: str


def read_issue(repo: Repo, number: int) -> Issue:
    client = connect(repo)
    try:
        found = client.rest("GET", f"issues/{number}")
    except Refused as error:
        raise UsageError(f"Issue {number} of {client.address} cannot be read: {error.cause}.") from error
    if "pull_request" in found:
        raise UsageError(f"Number {number} of {client.address} is a pull request. Give an issue's number.")
    return Issue(found["title"], found["body"] or "", found["html_url"])

"""What the scripted GitHub remembers."""

import itertools
import time
from dataclasses import dataclass, field

VIEWER = "viewer"
_ids = itertools.count(5_000_000_000)  # GitHub's have outgrown 32 bits
_seconds = itertools.count(1_700_000_000)


def now():
    """Never the same twice, so that every change shows in `updatedAt`."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(next(_seconds)))


class Refused(Exception):
    """A status for REST, or the `type` of a GraphQL error."""

    def __init__(self, status, message, errors=None):
        super().__init__(message)
        self.status, self.errors = status, errors


@dataclass
class Comment:
    body: str
    author: str | None = VIEWER
    path: str | None = None
    line: int | None = None
    reply_to: "Comment | None" = None
    outdated: bool = False
    id: int = field(default_factory=_ids.__next__)


@dataclass
class Review:
    state: str
    body: str
    author: str | None
    can_push: bool
    commit: str
    comments: list[Comment]
    id: int = field(default_factory=_ids.__next__)


@dataclass
class Check:
    """A check run, or with `app` None a commit status. It is still running while `conclusion` is None."""

    name: str
    conclusion: str | None
    log: str | None = None
    app: str | None = "github-actions"
    title: str | None = None
    summary: str | None = None
    text: str | None = None
    workflow: int = 1
    id: int = field(default_factory=_ids.__next__)

    @property
    def passed(self):
        return self.conclusion in ("SUCCESS", "NEUTRAL", "SKIPPED")


@dataclass
class Issue:
    number: int
    title: str
    body: str | None
    state: str = "OPEN"
    comments: list[Comment] = field(default_factory=list)
    updated: str = field(default_factory=now)


@dataclass(kw_only=True)
class Pull(Issue):
    branch: str
    base: str
    head: str
    draft: bool = False
    queued: bool = False
    merge_commit: str | None = None
    reviews: list[Review] = field(default_factory=list)

    @property
    def replies(self):
        return [comment for review in self.reviews for comment in review.comments if comment.reply_to]


@dataclass
class Protection:
    """With `ruleset` the rules come from a ruleset, and not from a branch protection rule."""

    branch: str = "main"
    reviews: int = 0
    checks: tuple[str, ...] | list[str] = ()
    strict: bool = False
    merge_queue: bool = False
    linear_history: bool = False
    dismiss_stale: bool = False
    signatures: bool = False
    ruleset: bool = False
    methods: tuple[str, ...] = ("merge", "squash", "rebase")  # only a ruleset has these
    hides_decision: bool = False  # some rulesets leave `reviewDecision` null
    # Each of these blocks every merge for as long as it is set.
    code_owners: bool = False
    conversations: bool = False

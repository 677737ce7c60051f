"""What a test does on GitHub: as the owner, a reviewer, the CI or an outage. Settings are in `Repository`."""

import functools
import re
import threading
import time
from dataclasses import dataclass
from typing import Any

from tests.support.github.issues import Tracker
from tests.support.github.records import Comment, Issue, Protection, Review, now
from tests.support.github.repository import Repository


@dataclass
class Fault:
    kind: str
    match: str
    count: float
    detail: Any = None


def between_requests(method):
    """Never during a request, and with every push noticed first."""

    @functools.wraps(method)
    def locked(hub, *args, **options):
        with hub.lock:
            hub.follow_branches()
            return method(hub, *args, **options)

    return locked


class Hub(Repository):
    def __init__(self, bare, shop):
        super().__init__(bare)
        self.shop, self.lock = shop, threading.RLock()
        self.requests, self.faults, self.crashes = [], [], []
        self.tracker = Tracker(self)
        self.missing_fields = ()  # GraphQL fields that an older Enterprise Server would not know

    def set_origin(self, url, host="github.com"):
        self.host = host
        self.shop.git("config", "remote.origin.url", url)
        self.shop.git("config", "remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*")
        self.shop.git("config", f"url.{self.bare.path}.insteadOf", url)

    def publish(self, branch="main"):
        """Copies the shop's branch to GitHub, past any protection. It must be a fast-forward."""
        self.bare.git("fetch", "-q", str(self.shop.root), f"refs/heads/{branch}:refs/heads/{branch}")
        self.shop.git("update-ref", f"refs/remotes/origin/{branch}", f"refs/heads/{branch}")

    def protect(self, **rules):
        """Takes the fields of `Protection`, and replaces any earlier rules."""
        self.protection = Protection(**rules)
        classic, ruleset = "GH006: Protected branch update failed", "GH013: Repository rule violations found"
        self.bare.tell_hook("refusal", ruleset if self.protection.ruleset else classic)
        self.bare.tell_hook("protected", f"refs/heads/{self.protection.branch}")

    def unprotect(self):
        self.protection = None
        self.bare.tell_hook("protected", "")

    def tip(self, branch="main"):
        return self.bare.branches().get(branch)

    def show(self, commit, path):
        """None if there is no such file."""
        return self.bare.show(commit, path)

    @property
    def pushes(self):
        """(ref, old, new) of each push by someone with write access, refused or not."""
        return [tuple(line.split()) for line in self.bare.lines("pushes")]

    @property
    def queries(self):
        return {request.body["query"] for request in self.requests if request.path == "graphql"}

    @property
    @between_requests
    def pulls(self):
        return self.known_pulls()

    def pull_for(self, branch):
        """The newest, or None."""
        return next((pull for pull in reversed(self.pulls) if pull.branch == branch), None)

    def comments(self, number):
        return [comment.body for comment in self.issues[number].comments]

    @between_requests
    def push_commit(self, branch, files, message="By someone else"):
        """A text of None deletes the file. A new branch starts at the default one."""
        tip = self.tip(branch)
        commit = self.bare.commit(tip or self.tip(self.default_branch), files, message)
        return commit if self.bare.move(branch, commit, tip) else self.push_commit(branch, files, message)

    @between_requests
    def issue(self, title, body):
        issue = self.issues[len(self.issues) + 1] = Issue(len(self.issues) + 1, title, body)
        return issue

    @between_requests
    def comment(self, number, body, by="reviewer"):
        self.issues[number].comments.append(Comment(body, by))
        self.issues[number].updated = now()

    @between_requests
    def review(self, number, state, body="", *, by="reviewer", can_push=True, comments=(), commit=None):
        """`comments` are (path, line, text). `by=None` is a deleted account."""
        assert state in ("APPROVED", "CHANGES_REQUESTED", "COMMENTED", "DISMISSED", "PENDING")
        pull = self.issues[number]
        inline = [Comment(text, by, path, line) for path, line, text in comments]
        pull.reviews.append(Review(state, body, by, can_push, commit or pull.head, inline))
        pull.updated = now()
        return pull.reviews[-1]

    set_check = between_requests(Repository.set_check)

    def set_status(self, sha, context, state, description=None):
        conclusion = None if state.upper() == "PENDING" else state
        return self.set_check(sha, context, conclusion, app=None, summary=description)

    @between_requests
    def merge_by_hand(self, number, method="merge"):
        """Past any protection."""
        return self.land(self.issues[number], method)

    @between_requests
    def close(self, number):
        self.set_state(self.issues[number], "CLOSED")

    @between_requests
    def reopen(self, number):
        self.reopen_pull(self.issues[number])

    @between_requests
    def run_merge_queue(self, method="merge"):
        """Lands what is queued, lowest number first, and ejects what conflicts."""
        for pull in [pull for pull in self.known_pulls() if pull.queued]:
            self.eject(pull.number) if self.conflicts(pull) else self.land(pull, method)

    @between_requests
    def eject(self, number):
        self.set_queued(self.issues[number], False)

    # `match` is a pattern for `str(request)`, such as "PUT .*/merge" or "enqueuePullRequest".

    def fail_next(self, count=1, status=502, match=""):
        """Without acting. With a status of None, it hangs up."""
        self.faults.append(Fault("fail", match, count, status))

    def rate_limit(self, count=1, seconds=1, *, secondary=False, status=None, error_type="RATE_LIMITED", match=""):
        """A secondary limit with `seconds=None` has no Retry-After. GitHub also spells the type RATE_LIMIT."""
        reset = None if secondary else int(time.time()) + seconds
        self.faults.append(Fault("limit", match, count, (reset, seconds, status, error_type)))

    def drop_reply(self, match):
        """Acts on one request, then hangs up."""
        self.faults.append(Fault("drop", match, 1))

    def before(self, match, action):
        """Calls `action()` once, just before a request is served: a race, with no timing."""
        self.faults.append(Fault("before", match, 1, action))

    def after(self, match, action):
        """Calls `action()` once, between acting on a request and answering it."""
        self.faults.append(Fault("after", match, 1, action))

    def take_fault(self, kind, request):
        for fault in self.faults:
            if fault.kind == kind and fault.count and re.search(fault.match, str(request)):
                fault.count -= 1
                return fault
        return None

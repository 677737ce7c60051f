"""GitHub's rules for one repository: how pull requests follow branches, and when and how they merge."""

import re

from tests.support.github.records import VIEWER, Check, Protection, Pull, Refused, now
from tests.support.signing import unsigned

BODY_LIMIT = 65_536
CLOSING = re.compile(r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? +#(\d+)", re.IGNORECASE)


def invalid(message):
    return Refused(422, "Validation Failed", [{"code": "custom", "message": message}])


def checked_body(body):
    if len(body or "") > BODY_LIMIT:
        raise invalid(f"body is too long (maximum is {BODY_LIMIT} characters)")
    return body


class HookSetting:
    """An attribute that the pre-receive hook reads too."""

    def __set_name__(self, owner, name):
        self.name = name

    def __set__(self, repository, value):
        vars(repository)[self.name] = value
        repository.bare.tell_hook(self.name, value)


class Repository:
    permission = HookSetting()
    admin_bypass = HookSetting()

    def __init__(self, bare):
        self.bare, self.issues, self.protection = bare, {}, None
        self.host, self.owner, self.name, self.default_branch = "github.com", "acme", "shop", "main"
        self.permission, self.admin_bypass = "WRITE", False
        self.archived = self.delete_branch_on_merge = False
        self.merge_methods = {"merge", "squash", "rebase"}
        self.ci = lambda sha, hub: {}
        self.unknown_for = 0  # so many answers give mergeStateStatus as UNKNOWN
        self.heads_lag = False  # while set, pull requests do not notice a push
        self._checks, self.superseded, self._merges_bypassed = {}, {}, []

    def url(self, issue):
        kind = "pull" if isinstance(issue, Pull) else "issues"
        return f"https://{self.host}/{self.owner}/{self.name}/{kind}/{issue.number}"

    def is_named(self, owner, name):
        return self.permission is not None and f"{owner}/{name}".lower() == f"{self.owner}/{self.name}".lower()

    @property
    def writable(self):
        return self.permission in ("ADMIN", "MAINTAIN", "WRITE")

    @property
    def bypassed(self):
        return self.bare.lines("bypassed") + self._merges_bypassed

    def known_pulls(self):
        return [issue for issue in self.issues.values() if isinstance(issue, Pull)]

    def rules(self, branch):
        return self.protection if self.protection and self.protection.branch == branch else None

    def follow_branches(self):
        pulls = [pull for pull in self.known_pulls() if pull.state == "OPEN"]
        tips = self.bare.branches() if pulls else {}
        for pull in pulls:
            # A base that a push deletes closes the PR; only GitHub's own deletion after a merge moves it.
            if pull.branch not in tips or pull.base not in tips:
                self.set_state(pull, "CLOSED")
                continue
            if tips[pull.branch] != pull.head and not self.heads_lag:
                self._move_head(pull, tips[pull.branch])
            if self.bare.contains(tips[pull.base], pull.head):
                self._mark_merged(pull, pull.head)

    def _move_head(self, pull, head):
        pull.head, pull.updated = head, now()
        self.bare.git("update-ref", f"refs/pull/{pull.number}/head", head)
        self._dismiss_stale(pull)

    def change_base(self, pull, base):
        """It starts no checks. Approvals are stale if the diff now counts from another commit."""
        tips = self.bare.branches()
        if pull.state != "OPEN":
            raise invalid("Cannot change the base branch of a closed pull request.")
        if base not in tips:
            raise invalid(f"Proposed base branch '{base}' was not found")
        if self.bare.contains(tips[base], pull.head):
            raise invalid(f"There are no new commits between base branch '{base}' and head branch '{pull.branch}'")
        before = self.merge_base(pull)
        pull.base, pull.updated = base, now()
        if self.merge_base(pull) != before:
            self._dismiss_stale(pull)

    def merge_base(self, pull):
        return self.bare.git("merge-base", f"refs/heads/{pull.base}", pull.head)

    def files(self, pull):
        """What its page shows as changed."""
        return self.bare.git("diff", "--name-only", self.merge_base(pull), pull.head).splitlines()

    def _dismiss_stale(self, pull):
        if (rules := self.rules(pull.base)) and rules.dismiss_stale:
            for review in pull.reviews:
                review.state = "DISMISSED" if review.state == "APPROVED" else review.state

    def set_state(self, issue, state):
        issue.state, issue.updated = state, now()
        if isinstance(issue, Pull):
            self.set_queued(issue, False)

    def set_queued(self, pull, queued):
        pull.queued = queued
        self.bare.tell_hook("queued", "".join(f"refs/heads/{p.branch}\n" for p in self.known_pulls() if p.queued))

    def open_pull(self, branch, base="main", title="A change", body=None, draft=False):
        tips = self.bare.branches()
        for field, name in (("head", branch), ("base", base)):
            if name not in tips:
                raise Refused(422, "Validation Failed", [{"field": field, "code": "invalid"}])
        self._refuse_duplicate(branch, base)
        if self.bare.contains(tips[base], tips[branch]):
            raise invalid(f"No commits between {base} and {branch}")
        number = len(self.issues) + 1
        pull = Pull(number, title, checked_body(body), branch=branch, base=base, head=tips[branch], draft=draft)
        self.issues[number] = pull
        self._move_head(pull, pull.head)
        return pull

    def _refuse_duplicate(self, branch, base):
        if any((pull.state, pull.branch, pull.base) == ("OPEN", branch, base) for pull in self.known_pulls()):
            raise invalid(f"A pull request already exists for {self.owner}:{branch}.")

    def reopen_pull(self, pull):
        tip = self.bare.branches().get(pull.branch)
        if pull.state == "MERGED" or not tip or not self.bare.contains(tip, pull.head):
            raise invalid("state cannot be changed. It is merged, or its branch was deleted or force-pushed.")
        if pull.base not in self.bare.branches():
            raise invalid(f"state cannot be changed. The {pull.base} branch has been deleted.")
        self._refuse_duplicate(pull.branch, pull.base)
        self.set_state(pull, "OPEN")

    def checks(self, sha):
        """By name. `ci` runs the first time that anyone looks."""
        if sha not in self._checks:
            self._checks[sha] = {}
            self.run_ci(sha)
        return self._checks[sha]

    def run_ci(self, sha):
        for name, result in (self.ci(sha, self) or {}).items():
            self.set_check(sha, name, *(result if isinstance(result, tuple) else (result,)))

    def set_check(self, sha, name, conclusion, log=None, **details):
        """It replaces that workflow's check of the same name. GitHub goes on listing a run that had finished."""
        current = self.checks(sha)  # first, so that the runs of `ci` are the older ones
        check = Check(name, conclusion and conclusion.upper(), log, **details)
        key = name if check.workflow == 1 else (name, check.workflow)
        if (earlier := current.get(key)) and earlier.app and earlier.conclusion:
            self.superseded.setdefault(sha, []).append(earlier)
        current[key] = check
        return check

    def check_by_id(self, number):
        return next((c for checks in self._checks.values() for c in checks.values() if c.id == number), None)

    def review_decision(self, pull):
        """None unless the base requires reviews."""
        rules = self.rules(pull.base)
        if not rules or not (rules.reviews or rules.code_owners):
            return None
        counted = [r for r in pull.reviews if r.can_push and r.author != VIEWER]
        latest = list({r.author: r.state for r in counted if r.state not in ("COMMENTED", "PENDING")}.values())
        if "CHANGES_REQUESTED" in latest:
            return "CHANGES_REQUESTED"
        return "APPROVED" if latest.count("APPROVED") >= rules.reviews and not rules.code_owners else "REVIEW_REQUIRED"

    def _behind(self, pull):
        rules = self.rules(pull.base)
        return rules and rules.strict and not self.bare.contains(pull.head, f"refs/heads/{pull.base}")

    def violation(self, pull):
        rules, checks = self.rules(pull.base) or Protection(), self.checks(pull.head)
        if self.review_decision(pull) not in (None, "APPROVED"):
            return f"At least {rules.reviews or 1} approving review is required by reviewers with write access."
        for name in rules.checks:
            if name not in checks or not checks[name].passed:
                state = "expected" if name not in checks else "failing" if checks[name].conclusion else "in progress"
                return f'Required status check "{name}" is {state}.'
        if rules.conversations:
            return "All comments must be resolved."
        if rules.signatures and unsigned(self.bare.path, pull.head, f"^refs/heads/{pull.base}"):
            return "Commits must have verified signatures."
        return "Head branch is out of date." if self._behind(pull) else None

    def conflicts(self, pull):
        return self.bare.merged_tree(f"refs/heads/{pull.base}", pull.head) is None

    def merge_state(self, pull):
        """The same for an admin who could bypass the rules."""
        if self.unknown_for or pull.state != "OPEN":
            self.unknown_for = max(0, self.unknown_for - 1)
            return "UNKNOWN"
        if self.conflicts(pull):
            return "DIRTY"
        if pull.draft:
            return "DRAFT"
        if self._behind(pull):
            return "BEHIND"
        if self.violation(pull):
            return "BLOCKED"
        return "CLEAN" if all(check.passed for check in self.checks(pull.head).values()) else "UNSTABLE"

    def merge(self, pull, method, sha, title, message):
        rules = self.rules(pull.base) or Protection()
        if pull.state != "OPEN" or self.conflicts(pull):
            raise Refused(405, "Pull Request is not mergeable")
        if pull.draft or pull.queued:
            raise Refused(405, "Pull Request is still a draft" if pull.draft else "Pull Request is in the merge queue")
        if sha and not sha == pull.head == self.bare.branches().get(pull.branch):
            raise Refused(409, "Head branch was modified. Review and try the merge again.")
        if method not in self.merge_methods or method not in rules.methods:
            kind = "Merge commits" if method == "merge" else f"{method.title()} merges"
            raise Refused(405, f"{kind} are not allowed on this repository.")
        broken = (
            self.violation(pull)
            or (rules.merge_queue and "Changes must be made through the merge queue")
            or (rules.linear_history and method == "merge" and "This branch must not contain merge commits.")
        )
        if broken and not self.admin_bypass:
            raise Refused(405, broken)
        if not (commit := self._try_landing(pull, method, title, message)):
            raise Refused(405, "Base branch was modified. Review and try the merge again.")
        if broken:
            self._merges_bypassed.append(f"merge #{pull.number}: {broken}")
        return commit

    def land(self, pull, method):
        return self._try_landing(pull, method) or self.land(pull, method)

    def _try_landing(self, pull, method, title=None, message=None):
        """None if the base moved meanwhile."""
        if method == "merge":
            title = title or f"Merge pull request #{pull.number} from {self.owner}/{pull.branch}"
        text = f"{title or f'{pull.title} (#{pull.number})'}\n\n{pull.title if message is None else message}\n"
        base = self.bare.branches()[pull.base]
        if not (commit := self.bare.combine(base, pull.head, method, text)):
            raise Refused(405, "This branch can't be rebased" if method == "rebase" else "Merge conflict")
        if not self.bare.move(pull.base, commit, base):
            return None
        self._mark_merged(pull, commit)
        return commit

    def _mark_merged(self, pull, commit):
        pull.merge_commit = commit
        self.set_state(pull, "MERGED")
        if self.delete_branch_on_merge:
            for other in self.known_pulls():
                if (other.state, other.base) == ("OPEN", pull.branch):
                    self.change_base(other, pull.base)
            self.bare.git("update-ref", "-d", f"refs/heads/{pull.branch}")
        for number in map(int, CLOSING.findall(pull.body or "") if pull.base == self.default_branch else []):
            if number in self.issues and self.issues[number].state == "OPEN":
                self.set_state(self.issues[number], "CLOSED")

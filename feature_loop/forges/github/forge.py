"""The Forge protocol on GitHub."""

import contextlib
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import ClassVar

from msgspec.structs import replace

from feature_loop.backlog.features import branch_name
from feature_loop.config import CONFIG_FILE, Config
from feature_loop.errors import RalphError, Trouble, UsageError
from feature_loop.forges.base import (
    MergeOrder,
    Proposal,
    RevertOrder,
    Unreachable,
    Writer,
    forget_proposal,
    keep_proposal,
)
from feature_loop.forges.github import protection, stacks, undoing
from feature_loop.forges.github.client import Client, LoggedOut, check_rights, connect, find_address
from feature_loop.forges.github.following import Merger, PullFollower, Tracker
from feature_loop.forges.github.issues import IssueReader
from feature_loop.forges.github.proposing import Proposer
from feature_loop.forges.github.pulls import Pull, PullReader
from feature_loop.forges.github.rules import PullWait
from feature_loop.forges.github.wrapup_pr import Publisher
from feature_loop.forges.origin import Origin
from feature_loop.git.repo import Repo
from feature_loop.project.branch import Branch
from feature_loop.project.history import History
from feature_loop.project.project import Project, base_ref
from feature_loop.project.stack import has_work_beyond
from feature_loop.store import lifecycle
from feature_loop.store.lifecycle import Halt, MovedOn, pause
from feature_loop.store.record import FeatureRecord
from feature_loop.store.state_file import StateFile

_GLANCE_SECONDS = (0.5, 1, 2, 4)  # before each early poll for something that GitHub is working out
_BASE_COMMITS = 10  # searched for a check's last result: CI may be running on the tip, or skip a wrap-up


class GitHubForge:
    """The forge that proposes each feature as a pull request, and merges on GitHub."""

    remote: ClassVar[bool] = True
    approval: ClassVar[str] = "`ralph approve` or a review"

    def __init__(self, project: Project) -> None:
        self._project = project
        self._origin = Origin(project.repo)
        self._glances = Counter[tuple[str, str]]()  # by head and base, so that an idle PR has none left
        self._not_before = 0.0  # monotonic seconds

    @cached_property
    def _client(self) -> Client:
        return Client(find_address(self._project.repo))

    @cached_property
    def _reader(self) -> PullReader:
        return PullReader(self._client)

    @staticmethod
    def find_base(repo: Repo, config: Config, online: bool = False) -> str:
        return _fetch_base(repo, config) if online else _last_fetched_base(repo, config)

    def check_rules(self) -> str | None:
        project = self._project
        return protection.check_rules(connect(project.repo), project.base, project.config.merge, project.repo.signs)

    def recall(self, feature: str) -> bool:
        return Proposer(self._project, self._client, self._origin, feature).recall()

    def propose(self, proposal: Proposal) -> str:
        keep_proposal(self._project, proposal)
        return Proposer(self._project, self._client, self._origin, proposal.feature).propose(proposal)

    def next_wait(self, feature: str, commit: str) -> Halt:
        """Mark the PR for an early poll, since only a poll lets a feature into the queue."""
        with self._project.state.edit_feature(feature) as record:
            assert record.pull
            record.pull.fresh, record.pull.holding = True, False
        return Halt("checks", f"Its PR is open: {record.pr_url}")

    def poll(self, features: Collection[str]) -> None:
        time.sleep(max(0, self._not_before - time.monotonic()))
        state = self._project.state.read()
        numbers = {}
        for name in features:
            record = state.record(name)
            # One that is merged and still waits was cut off between recording the merge and recording the landing.
            unsettled = record.awaits_forge or not (record.merged or record.alive)
            if unsettled and record.pull:
                numbers[name] = record.pull.number
        pulls = self._reader.read(list(numbers.values()))
        self._origin.fetch(self._project.base)
        red_on_base = self._red_on_base(pulls.values())
        for name, number in numbers.items():
            with self._tracking(name, state.record(name)) as tracker:
                pull = _among(pulls, number)
                self._follower(tracker).follow(pull, {*red_on_base, *self._red_on_parents(pull, tracker.record)})

    def merge(self, merge: MergeOrder) -> bool:
        feature = merge.entry.feature
        record = self._project.state.read().record(feature)
        # It was approved before this was the forge, say, or its PR has yet to be moved off a parent's branch.
        if not (record.pull and record.awaits_forge) or record.pull.base:
            with contextlib.suppress(MovedOn), self._project.state.edit() as state:
                lifecycle.require_queued(state, merge.entry)
                lifecycle.check_again(state, feature)
            return False
        with self._tracking(feature, record) as tracker:
            try:
                return self._land(tracker, merge)
            except (Unreachable, LoggedOut) as error:  # the next poll finds out whether the merge went through
                tracker.wait(PullWait("checks", str(error), keeps_place=True))
                raise
        return False

    def publish(self, write: Writer) -> None:
        Publisher(self._project, self._client, self._origin).publish(write)

    def retire(self, feature: str) -> None:
        record = self._project.state.read_feature(feature)
        head = record.pull.head if record.pull else None
        if record.merged:
            head = record.merged.head
        if not head:
            return
        name = branch_name(feature)
        with self._origin.turn(name):  # so that no dependant aims a PR at it meanwhile
            if self._project.config.stack or self._is_aimed_at(name):
                stacks.move_dependants(self._client, name, self._project.base)
            self._origin.delete(name, head)
        stacks.drop_join(self._project, self._origin, record.pull.base if record.pull else None)

    def _is_aimed_at(self, branch: str) -> bool:
        records = self._project.state.read().features.values()
        return any(record.pull and record.pull.base == branch for record in records)

    def revert(self, order: RevertOrder) -> str:
        return undoing.propose_revert(self._project, self._client, self._origin, order)

    def pushed_work(self, feature: str) -> str | None:
        return undoing.pushed_work(self._project, self._client, self._origin, feature)

    def withdraw(self, feature: str, pushed: str | None) -> list[str]:
        forget_proposal(self._project, feature)
        return undoing.withdraw(self._project, self._client, self._origin, feature, pushed)

    def _follower(self, tracker: Tracker) -> PullFollower:
        return PullFollower(self._project, self._client, self._origin, tracker)

    def _land(self, tracker: Tracker, merge: MergeOrder) -> bool:
        """Look at the PR once more, and merge it if it is still ready and the base has not moved."""
        number = tracker.known.number
        with self._origin.turn(self._project.base):  # so that no wrap-up comes between this look and the merge
            pull = _among(self._reader.read([number]), number)
            base = self._origin.fetch(self._project.base)  # first, or an "Update branch" would look like new code
            ruling = self._follower(tracker).follow(pull, self._red_on_base([pull]))
            if ruling != "ready" or base != merge.base:
                return False
            issues = self._project.config.issues
            if issues and merge.issue and not IssueReader(self._client, issues.label).is_listed_now(merge.issue):
                reason = f"Issue #{merge.issue} is closed, or has lost the label, so its PR is not merged."
                tracker.wait(PullWait("checks", reason))
                return False
            return Merger(self._with_method_for(merge), self._client, self._origin, tracker).land(pull, merge)

    def _with_method_for(self, merge: MergeOrder) -> Project:
        """The project, set to squash a PR whose commits are not fit to keep, if the repository allows that.

        They are not if they are all ralph's, if they include those of a parent that was squashed, or if someone
        has pushed one that lacks a signature.
        """
        project, config, entry = self._project, self._project.config, merge.entry
        if config.merge.method == "squash":
            return project
        branch = Branch(project, entry.feature)
        former = branch.former_upstreams()
        beneath = project.repo.git("merge-base", "--all", entry.commit, *former).split() if former else []
        carries_parent = any(has_work_beyond(project, commit, [merge.base]) for commit in beneath)
        unfit = carries_parent or branch.lacks_signatures(entry.commit)
        if History(project, entry.feature).own_commits(entry.commit) and not unfit:
            return project
        if not protection.may_squash(self._client, project.base):
            return project
        return project.updated(config=replace(config, merge=replace(config.merge, method="squash")))

    def _red_on_base(self, pulls: Iterable[Pull]) -> Collection[str]:
        """Name the failed checks of these PRs that fail on the base too."""
        checks = (check for pull in pulls if pull.state == "OPEN" for check in pull.checks)
        failed = {check.name for check in checks if check.state == "failed"}
        if not failed:
            return ()
        base = self._project.base_tip()
        commits = self._project.repo.git("rev-list", "--first-parent", f"-{_BASE_COMMITS}", base, "--").split()
        return self._reader.failing(failed, commits)

    def _red_on_parents(self, pull: Pull, record: FeatureRecord) -> Collection[str]:
        """Name the failed checks of a stacked PR that fail on a parent too."""
        failed = {check.name for check in pull.checks if check.state == "failed"}
        parents = list(record.work.built_on.values())
        return self._reader.failing(failed, parents[::-1]) if failed and parents else ()

    @contextlib.contextmanager
    def _tracking(self, feature: str, record: FeatureRecord) -> Iterator[Tracker]:
        """Track one PR, and pause its feature on an error. Trouble with GitHub itself is raised, to be waited out."""
        tracker = Tracker(self._project, self._origin, feature, record)
        with contextlib.suppress(MovedOn):
            try:
                yield tracker
            except (Unreachable, LoggedOut):
                raise
            except Trouble as trouble:
                tracker.stop_the_run(trouble)
            except RalphError as error:
                tracker.pause(pause(str(error)))
            if tracker.expects_news:
                self._poll_again_soon(tracker)

    def _poll_again_soon(self, tracker: Tracker) -> None:
        key = tracker.head, self._project.base_tip()
        taken = self._glances[key]
        if taken < len(_GLANCE_SECONDS):
            self._glances[key] += 1
            self._not_before = time.monotonic() + _GLANCE_SECONDS[taken]
            with tracker.editing() as (_, known):
                known.fresh = True


def _fetch_base(repo: Repo, config: Config) -> str:
    """Check that ralph may work in the repository, fetch the base, and return its name."""
    default = check_rights(connect(repo), config.merge.method)
    base = config.base or default
    try:
        tip = Origin(repo).fetch(base)
    except RalphError as error:
        raise UsageError(f"{error} Nothing was started.") from error
    if tip is None:
        raise UsageError(f"origin has no branch `{base}`. Push it, or correct `base` in {CONFIG_FILE}.")
    return base


def _last_fetched_base(repo: Repo, config: Config) -> str:
    head = repo.run("symbolic-ref", "--quiet", "--short", "refs/remotes/origin/HEAD").stdout.decode().strip()
    base = config.base or StateFile(repo.root).read().base or head.removeprefix("origin/") or repo.current_branch()
    if not base or not repo.resolve(base_ref(config, base)):
        raise UsageError(
            f"origin/{base or 'HEAD'} is not here. Run `git fetch origin`, or set `base` in {CONFIG_FILE}."
        )
    return base


def _among(pulls: Mapping[int, Pull], number: int) -> Pull:
    if number not in pulls:
        raise RalphError(f"Its PR, number {number}, is gone from GitHub.")
    return pulls[number]

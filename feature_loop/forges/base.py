"""The Forge seam: where a change is proposed, approved and merged."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import ClassVar, Protocol

from feature_loop.config import Config
from feature_loop.errors import RalphError
from feature_loop.git.repo import Repo
from feature_loop.project.project import Project
from feature_loop.project.subjects import chore_subject
from feature_loop.store.durable import DurableFile
from feature_loop.store.lifecycle import Halt
from feature_loop.store.state import QueueEntry

Writer = Callable[[str], str]  # given a commit, returns it with documents committed on top
WRAP_UP_TRAILER = "Ralph-Wrap-Up:"


@dataclass(frozen=True)
class Proposal:
    """A feature's commit, offered for approval with a description."""

    feature: str
    commit: str
    body: str  # Markdown
    title: str = ""
    closes: int | None = None  # an issue on the forge
    account: str | None = None  # the agent's last word on its work
    parent: str | None = None  # in a stack, the one branch that it is built on, if there is just one


@dataclass(frozen=True)
class MergeOrder:
    """A request to land a candidate that passed the gates: the entry's commit, merged onto `base`."""

    entry: QueueEntry
    base: str
    candidate: str
    message: str
    issue: int | None = None  # a labelled one that must still stand, since a poll may not have seen it withdrawn


@dataclass(frozen=True)
class RevertOrder:
    """A request to take a landing off the base, by a commit on `base` that passed the gates."""

    feature: str
    landing: str
    base: str
    candidate: str


class Unreachable(RalphError):
    """The forge is down, or asks for patience. No feature is to blame, and it will pass."""

    def __init__(self, message: str, retry_at: float | None = None) -> None:
        super().__init__(message)
        self.retry_at = retry_at  # epoch seconds


class BaseRewritten(RalphError):
    """The commit was not proposed, since that would publish commits which the base has dropped."""


class ForeignProposal(RalphError):
    """Someone else has proposed a branch with the feature's name."""

    def __init__(self, message: str, tip: str) -> None:
        super().__init__(message)
        self.tip = tip


class Forge(Protocol):
    """A place where a feature's change is proposed, approved and merged."""

    remote: ClassVar[bool]  # whether `poll` has work to do, and `merge` takes long enough to need a thread
    approval: ClassVar[str]  # how a person approves, in words that can follow "waits for"

    def __init__(self, project: Project) -> None: ...

    @staticmethod
    def find_base(repo: Repo, config: Config, online: bool = False) -> str:
        """Name the branch that features land on. A remote forge is asked only if `online`."""

    def check_rules(self) -> str | None:
        """Raise `UsageError` if the base's rules let nothing land. Return a warning if only a person could land it."""

    def recall(self, feature: str) -> bool:
        """Bring the feature's record and branch in line with the forge. False if that has no proposal of it."""

    def propose(self, proposal: Proposal) -> str | None:
        """Open the feature's one proposal, or bring it up to date. Returns its address, if it has one."""

    def next_wait(self, feature: str, commit: str) -> Halt:
        """Say what a proposed commit waits for. That is the queue only if this very commit may be merged."""

    def poll(self, features: Collection[str]) -> None:
        """Put the news on these features' proposals into their records: approval, checks, feedback, a merge."""

    def merge(self, merge: MergeOrder) -> bool:
        """Put the candidate's tree on the base. False if the base has moved, or the record now says why not."""

    def publish(self, write: Writer) -> None:
        """Send documents on their way to the newest base."""

    def retire(self, feature: str) -> None:
        """Remove what the forge no longer needs of a feature that has landed."""

    def revert(self, order: RevertOrder) -> bool | str:
        """Put a revert on the base, or return the address where it waits for a person. False if the base has moved."""

    def pushed_work(self, feature: str) -> str | None:
        """Fetch the newest commit of the feature's that the forge has, if it has any."""

    def withdraw(self, feature: str, pushed: str | None) -> list[str]:
        """Give up the feature's proposal, and its work there if that is still `pushed`. Lists the addresses closed."""


def wrap_up_message(config: Config, feature: str) -> str:
    """Word the commit that a `Writer` makes."""
    return f"{chore_subject(config, feature, 'wrap up')}\n\n{WRAP_UP_TRAILER} {feature}"


def _proposal_file(project: Project, feature: str) -> DurableFile:
    """Return the file that holds a feature's last proposal in full. It outlasts the feature's branch."""
    return DurableFile(project.root, f".ralph/proposals/{feature}.md")


def kept_proposal(project: Project, feature: str) -> str | None:
    """Return the text of a feature's last proposal, if it has made one."""
    content = _proposal_file(project, feature).read()
    return None if content is None else content.decode(errors="replace")


def forget_proposal(project: Project, feature: str) -> None:
    """Remove the text of a proposal that has been given up."""
    file = _proposal_file(project, feature)
    file.copy.unlink(missing_ok=True)
    file.path.unlink(missing_ok=True)


def keep_proposal(project: Project, proposal: Proposal) -> None:
    """Save a proposal's text for `ralph show`."""
    _proposal_file(project, proposal.feature).write(proposal.body.encode(errors="replace"))

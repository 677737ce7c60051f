"""The branches that stacked pull requests aim at, and moving a PR off one before it is deleted."""

from feature_loop.backlog.features import branch_name
from feature_loop.forges.base import Unreachable
from feature_loop.forges.github.client import Client
from feature_loop.forges.origin import Origin
from feature_loop.project.branch import Branch
from feature_loop.project.project import Project

_JOINS = "ralph/under/"


def merged_elsewhere(branch: str, base: str) -> str:
    """Say that a stacked PR was merged into the branch that it aimed at."""
    return (
        f"Its PR was merged into {branch} and not into {base}, so it has not landed. If its work is to land with that "
        "branch, mark its row complete afterwards. If not, take the merge off that branch and resume, for a new PR."
    )


def is_stack_branch(name: str) -> bool:
    """Whether ralph may have aimed a stacked PR at this branch."""
    return name.startswith((branch_name(""), _JOINS))


def publish_upstream(project: Project, origin: Origin, branch: Branch, parent: str | None) -> str:
    """Name a branch on origin against which a stacked PR shows only its own change: the `parent`, or a join."""
    upstream = branch.upstream_tip()
    if parent:
        tip = origin.fetch(parent)
        if not (tip and project.repo.is_ancestor(upstream, tip)):  # it was merged by hand just now, say
            raise Unreachable(f"origin's {parent} no longer holds the commit that {branch.name} is built on.")
        return parent
    # A name for each commit, so that none is ever pushed over.
    name = f"{_JOINS}{branch.name.removeprefix(branch_name(''))}-{upstream[:12]}"
    if not origin.push(upstream, name):
        raise Unreachable(f"origin could not create {name}.")
    return name


def drop_join(project: Project, origin: Origin, name: str | None) -> None:
    """Delete a join that no PR aims at any more, unless someone has added to it."""
    if name and name.startswith(_JOINS) and (commit := project.repo.resolve(name.rpartition("-")[2])):
        origin.delete(name, commit)


def aim(client: Client, number: int, base: str) -> None:
    """Change the base of an open PR."""
    client.rest("PATCH", f"pulls/{number}", {"base": base})


def move_dependants(client: Client, branch: str, base: str) -> None:
    """Aim at the base all that aims at a branch. GitHub would close those PRs if a push deleted it first."""
    for pull in client.pages("pulls", base=branch, state="open"):
        aim(client, pull["number"], base)

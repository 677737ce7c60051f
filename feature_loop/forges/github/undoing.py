"""Takes work back on GitHub: proposes a landing's revert, and closes the PR of work that is given up."""

from feature_loop.backlog.features import branch_name
from feature_loop.errors import RalphError
from feature_loop.forges.base import RevertOrder
from feature_loop.forges.github.body import inert, marker
from feature_loop.forges.github.client import Client
from feature_loop.forges.github.pulls import pulls_from
from feature_loop.forges.github.stacks import drop_join, move_dependants
from feature_loop.forges.origin import Origin
from feature_loop.git.commits import Commit
from feature_loop.project.project import Project

_GIVEN_UP = "_Closed by `ralph redo`. The feature is built afresh, in another pull request._"


def propose_revert(project: Project, client: Client, origin: Origin, order: RevertOrder) -> str:
    """Open the revert's one PR, or bring it up to date, and return its address."""
    repo = project.repo
    branch = f"ralph/undo-{branch_name(order.feature).removeprefix('feature/')}-{order.landing[:8]}"
    revert = Commit.read(repo, order.candidate)
    commit, tip = order.candidate, origin.fetch(branch)
    if tip and not repo.is_ancestor(tip, order.base):
        is_current = repo.is_ancestor(order.base, tip) and not repo.changed(tip, commit)
        commit = tip if is_current else repo.commit(revert.tree, [tip, order.base], revert.message.strip())
    if not origin.push(commit, branch):
        raise RalphError(f"Someone has just pushed to {branch} on origin. Run the same command again.")
    for pull in pulls_from(client, branch, project.base):
        if pull["state"] == "open":
            return str(pull["html_url"])
    body = revert.message.partition("\n\n")[2]
    request = {"title": inert(revert.subject), "head": branch, "base": project.base, "body": inert(body)}
    return str(client.rest("POST", "pulls", request)["html_url"])


def pushed_work(project: Project, client: Client, origin: Origin, feature: str) -> str | None:
    """Fetch the tip of the feature's branch on origin, unless nothing shows that the branch is ralph's."""
    name = branch_name(feature)
    tip = origin.fetch(name)
    if tip is None:
        return None
    own = project.state.read_feature(feature).pull or project.repo.is_ancestor(tip, f"refs/heads/{name}")
    pulls = client.pages("pulls", head=f"{client.address.owner}:{name}", state="all")
    return tip if own or any(marker(feature) in (pull["body"] or "") for pull in pulls) else None


def withdraw(project: Project, client: Client, origin: Origin, feature: str, tip: str | None) -> list[str]:
    """Close the feature's PR and delete its branch, if that is at `tip`. Return the addresses of what was closed."""
    name, known = branch_name(feature), project.state.read_feature(feature).pull
    closed = []
    for pull in client.pages("pulls", head=f"{client.address.owner}:{name}", state="all"):
        body = pull["body"] or ""
        if pull["merged_at"] or not (marker(feature) in body or (known and known.number == pull["number"])):
            continue
        # Without its marker it is never taken for the new work's PR, and reopened.
        request = {"state": "closed", "body": f"{_GIVEN_UP}\n\n{body.replace(marker(feature), '')}"}
        client.rest("PATCH", f"pulls/{pull['number']}", request)
        if pull["state"] == "open":
            closed.append(pull["html_url"])
    if tip:
        move_dependants(client, name, project.base)
        origin.delete(name, tip)
        if origin.fetch(name):
            raise RalphError(f"{name} could not be deleted on origin. Delete it there, and run the same command again.")
    drop_join(project, origin, known.base if known else None)
    return closed

"""What may go once a feature has landed. The wrap-up and `ralph clean` both go by this."""

from feature_loop import worktrees
from feature_loop.branch import Branch
from feature_loop.landing.landed import Landing
from feature_loop.project import Project

WRAP_UP = "context/wrap_up.md"


def unlanded(project: Project, feature: str, landing: Landing, commit: str) -> list[str]:
    """The paths in which this commit has work that the landing did not bring, apart from the wrap-up's own pages."""
    repo = project.repo
    source = landing.source and repo.resolve(f"{landing.source}^{{commit}}")
    if source and repo.is_ancestor(commit, source):
        return []
    own_pages = [f"{project.folder(feature)}/{name}" for name in (WRAP_UP, "status.md")]
    # From where the two parted: what someone added to a PR before merging it is not this commit's work.
    return repo.changed(repo.merge_base(source or project.base_tip(), commit), commit, without=own_pages)


def retire_branch(project: Project, feature: str, landing: Landing, dry_run: bool = False) -> str | None:
    """Delete the feature's branch, or say why it stays."""
    branch = Branch(project, feature)
    tip = branch.tip()
    if paths := unlanded(project, feature, landing, tip):
        return f"it has changes that did not land, in {', '.join(paths)}"
    if worktrees.holder(project.repo, branch.name):
        return "you have it checked out"
    if not dry_run:
        branch.delete(tip)
    return None

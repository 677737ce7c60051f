"""Whether work, or a landing, still answers the spec that the user has now."""

from feature_loop.backlog.features import Feature, build_backlog
from feature_loop.backlog.index import parse_index
from feature_loop.backlog.spec import wording
from feature_loop.errors import GitError, UsageError
from feature_loop.git.pathnames import literal
from feature_loop.project.branch import Branch
from feature_loop.project.project import Project
from feature_loop.project.unpushed import backlog_tree, spec_in
from feature_loop.store.record import SpecVersion, Work

WRAP_UP = "context/wrap_up.md"


def current_spec(project: Project, feature: str) -> SpecVersion:
    """The version of the spec that the user has committed."""
    return _version(project, backlog_tree(project), feature)


def seen_spec(project: Project, feature: str, work: Work) -> SpecVersion:
    """The version that the work answers. Where none is recorded, it is the one that the branch last took in."""
    if work.spec_seen:
        return work.spec_seen
    taken = [_version(project, commit, feature) for commit in Branch(project, feature).taken_from()]
    current = current_spec(project, feature)
    return current if current in taken else taken[0]


def spec_has_changed(project: Project, feature: str, work: Work) -> bool:
    """Whether the user's spec says something else than the one that the work answers."""
    try:
        current = current_spec(project, feature)
        return current.blob is not None and current.wording != seen_spec(project, feature, work).wording
    except (UsageError, GitError):  # the feature's own process meets the error, and pauses
        return True


def unfinished_rows(project: Project, tree: str) -> set[str]:
    """Name the features whose rows are not complete."""
    return {name for name, feature in backlog_in(project, tree).items() if feature.row.status != "complete"}


def backlog_in(project: Project, tree: str) -> dict[str, Feature]:
    """Read the features that a tree's index lists, without their specs. A broken index has none."""
    config = project.config
    try:
        rows = parse_index(project.repo.read(tree, config.index_path) or "", config.statuses)
    except UsageError:
        return {}
    names = project.repo.children(tree, config.features_dir)
    files = [name.removesuffix(".md") for name in names if name.endswith(".md")]
    return build_backlog(rows, names, {}, config.features_dir, files)


def is_new_work(project: Project, feature: str, landing: str) -> bool:
    """Whether the id has been used again since this commit landed it."""
    tree = backlog_tree(project)
    return is_rewritten(project, tree, feature, landing) and feature in unfinished_rows(project, tree)


def is_rewritten(project: Project, tree: str, feature: str, landing: str) -> bool:
    """Whether, since its landing, the feature's folder was deleted and made anew, or wrapped up and given a new spec.

    A spec that is edited before the wrap-up reaches the base says nothing: the row is still pending then anyway.
    """
    repo, folder = project.repo, project.folder(feature)
    landed = repo.resolve(f"{landing}:{folder}")
    if landed is None or landed == repo.resolve(f"{tree}:{folder}"):
        return False
    try:
        current, old = _version(project, tree, feature), _version(project, landing, feature)
    except UsageError:
        return False
    if current.blob is None:
        return False
    since = repo.git("rev-list", "--first-parent", f"{landing}..{project.base_tip()}", "--", literal(folder)).split()
    if not all(repo.resolve(f"{commit}:{folder}") for commit in since):
        return True
    pages = {repo.resolve(f"{commit}:{folder}/{WRAP_UP}") for commit in since}
    wrapped_up = bool(pages - {None, repo.resolve(f"{landing}:{folder}/{WRAP_UP}")})
    return wrapped_up and current.wording != old.wording


def _version(project: Project, tree: str, feature: str) -> SpecVersion:
    place = f"{tree}:{project.folder(feature)}"
    blob = project.repo.resolve(f"{place}/spec.md") or project.repo.resolve(f"{place}.md")
    return SpecVersion(wording(spec_in(project, tree, feature)), blob)

"""The backlog as people wrote it: the base's, with what is not pushed, the taken issues, and one-file specs."""

from feature_loop.backlog.index import carry_rows
from feature_loop.git.repo import Entry
from feature_loop.project.project import Project
from feature_loop.project.taken_issues import index_with_issues, issue_specs, issues_version


def index_with_unpushed(project: Project, index: str, only: str | None = None) -> str:
    """Add the user's unpushed changes, and the taken issues, to an index: those of every row, or `only` one."""
    if span := _unpushed_span(project):
        old, new = (project.repo.read(commit, project.config.index_path) or "" for commit in span)
        index = carry_rows(index, old, new, project.config.statuses, None if only is None else [only])
    return index_with_issues(project, index, only)


def backlog_tree(project: Project) -> str:
    """Return the base's tree with the unpushed documents and the taken issues, or its commit if there are none."""
    config = project.config
    base = project.base_tip()
    if not (_unpushed_span(project) or issues_version(project)):
        return base
    edits = issue_specs(project, base) | _unpushed_files(project, config.features_dir)
    edits.pop(config.index_path, None)
    index = project.repo.read(base, config.index_path) or ""
    fuller = index_with_unpushed(project, index)
    if fuller != index:
        edits[config.index_path] = project.repo.store(fuller)
    return project.repo.edit_tree(base, edits) if edits else base


def documents_off_base(project: Project, feature: str) -> dict[str, Entry | None]:
    """Find what belongs in a feature's folder and is not on the base: unpushed files, or a spec from elsewhere."""
    folder = project.folder(feature)
    tree = backlog_tree(project)
    files = _unpushed_files(project, folder)
    if issue_spec := issue_specs(project, project.base_tip()).get(f"{folder}/spec.md"):
        files.setdefault(f"{folder}/spec.md", issue_spec)
    if not project.repo.resolve(f"{tree}:{folder}/spec.md") and project.repo.resolve(f"{tree}:{folder}.md"):
        files[f"{folder}/spec.md"] = project.repo.files(tree, f"{folder}.md").get(f"{folder}.md")
    return files


def documents_version(project: Project, feature: str) -> str | None:
    """Return a value that changes whenever the user's documents for the feature do."""
    place = f"{backlog_tree(project)}:{project.folder(feature)}"
    return "".join(project.repo.resolve(name) or "" for name in (place, f"{place}.md")) or None


def spec_in(project: Project, tree: str, feature: str) -> str:
    """Read a feature's spec from its folder, or else from its single file. It is empty if there is neither."""
    paths = (f"{project.folder(feature)}/spec.md", f"{project.folder(feature)}.md")
    texts = project.repo.documents(tree, *paths)
    return next((texts[path] for path in paths if path in texts), "")


def _unpushed_files(project: Project, folder: str) -> dict[str, Entry | None]:
    """Find the user's unpushed changes to files that the base has not changed since. None is a deleted file."""
    span = _unpushed_span(project)
    if not span:
        return {}
    fork, own = span
    repo = project.repo
    overtaken = set(repo.changed(fork, project.base_tip(), folder))
    files = repo.files(own, folder)
    return {path: files.get(path) for path in repo.changed(fork, own, folder) if path not in overtaken}


def _unpushed_span(project: Project) -> tuple[str, str] | None:
    """Return the commit where the user's branch left the base, and its tip. None if it has nothing unpushed."""
    if project.base_ref == f"refs/heads/{project.base}":  # the user's branch is the base itself
        return None
    base = project.base_tip()
    own = project.repo.tip(project.base)
    if own is None or own == base:
        return None
    fork = project.repo.merge_base(base, own)
    return None if fork == own else (fork, own)

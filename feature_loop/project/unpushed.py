"""The backlog as the user wrote it: the base's, with what they have not pushed, and with specs that are one file."""

from feature_loop.backlog.index import carry_rows
from feature_loop.git.repo import Entry
from feature_loop.project.project import Project


def _span(project: Project) -> tuple[str, str] | None:
    """From where the user's own branch left the base, to its tip."""
    if project.config.forge == "local":
        return None
    repo, base, own = project.repo, project.base_tip(), project.repo.tip(project.base)
    if own is None or own == base or (fork := repo.merge_base(base, own)) == own:
        return None
    return fork, own


def unpushed_files(project: Project, folder: str) -> dict[str, Entry | None]:
    """Those that the base has not changed since. None is a file that the user has deleted."""
    if not (span := _span(project)):
        return {}
    repo = project.repo
    overtaken = set(repo.changed(span[0], project.base_tip(), folder))
    files = repo.files(span[1], folder)
    return {path: files.get(path) for path in repo.changed(*span, folder) if path not in overtaken}


def index_with_unpushed(project: Project, index: str, only: str | None = None) -> str:
    if not (span := _span(project)):
        return index
    old, new = (project.repo.read(commit, project.config.index_path) or "" for commit in span)
    return carry_rows(index, old, new, project.config.statuses, None if only is None else [only])


def backlog_tree(project: Project) -> str:
    """A tree, or with nothing unpushed the base's own commit."""
    config, base = project.config, project.base_tip()
    if not _span(project):
        return base
    edits = unpushed_files(project, config.features_dir)
    edits.pop(config.index_path, None)
    index = project.repo.read(base, config.index_path) or ""
    if (fuller := index_with_unpushed(project, index)) != index:
        edits[config.index_path] = project.repo.store(fuller)
    return project.repo.edit_tree(base, edits) if edits else base


def documents_off_base(project: Project, feature: str) -> dict[str, Entry | None]:
    """What belongs in a feature's folder and is not there on the base: unpushed files, or a spec that is one file."""
    folder, tree = project.folder(feature), backlog_tree(project)
    files = unpushed_files(project, folder)
    if not project.repo.resolve(f"{tree}:{folder}/spec.md") and project.repo.resolve(f"{tree}:{folder}.md"):
        files[f"{folder}/spec.md"] = project.repo.files(tree, f"{folder}.md").get(f"{folder}.md")
    return files


def documents_version(project: Project, feature: str) -> str | None:
    """Changes whenever the user's documents for the feature do."""
    place = f"{backlog_tree(project)}:{project.folder(feature)}"
    return "".join(project.repo.resolve(name) or "" for name in (place, f"{place}.md")) or None


def spec_in(project: Project, tree: str, feature: str) -> str:
    paths = (f"{project.folder(feature)}/spec.md", f"{project.folder(feature)}.md")
    texts = project.repo.documents(tree, *paths)
    return next((texts[path] for path in paths if path in texts), "")

from typing import Annotated

from typer import Option

from feature_loop.errors import UsageError
from feature_loop.text import one_line, printable


def new(
    issue: Annotated[int, Option("--from-issue", metavar="N", min=1, help="Make it from an issue on GitHub.")],
) -> None:
    """Add a feature to the backlog."""
    from feature_loop.backlog.spec import closed_issue
    from feature_loop.forges.github.issues import read_issue
    from orchestrator.drafting import Draft, add_features
    from orchestrator.preflight import open_project
    from orchestrator.snapshot import commit_command

    project = open_project()
    folder = project.config.features_dir
    for spec in (project.root / folder).glob("*/spec.md"):
        if closed_issue(spec.read_text(encoding="utf-8", errors="replace")) == issue:
            raise UsageError(f"Issue {issue} is already the feature {spec.parent.name}.")
    found = read_issue(project.repo, issue)
    text = (
        f"---\nissue: {issue}\n---\n# {one_line(found.title)}\n\n{printable(found.body).strip()}\n\nFrom {found.url}\n"
    )
    (feature,) = add_features(project, [Draft(found.title, {"spec.md": text})])
    print(f"Added {feature}. The agent will obey {one_line(found.author)}'s text: read {folder}/{feature}/spec.md.")
    print(f"Then: {commit_command([project.config.index_path, project.folder(feature)])}")

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from feature_loop.errors import UsageError
from feature_loop.text import one_line
from orchestrator.cli import options
from orchestrator.cli.options import config_flags


def new(
    title: Annotated[list[str] | None, Argument(metavar="[TITLE]", help="What the feature is called.")] = None,
    source: Annotated[
        Path | None,
        Option("--from", metavar="PATH", help="A document for the agent to split, or a spec-kit or Kiro folder."),
    ] = None,
    issue: Annotated[int | None, Option("--from-issue", metavar="N", min=1, help="An issue on GitHub.")] = None,
    sandbox: options.SandboxKind = None,
    agent: options.AgentName = None,
    model: options.Model = None,
    budget: options.Budget = None,
) -> None:
    """Add features to the backlog, for you to read and commit."""
    from orchestrator.board.snapshot import commit_command
    from orchestrator.drafting import sources
    from orchestrator.drafting.adding import add_features, read_index
    from orchestrator.start.load_project import open_project

    words = one_line(" ".join(title or ()), 200)
    given = [value for value in (words, source, issue) if value]
    if len(given) != 1:
        raise UsageError('Give one of a title, --from and --from-issue. For example: ralph new "Export orders as CSV"')
    project = open_project(config_flags({"sandbox": sandbox, "agent": agent, "model": model, "budget": budget}))
    read_index(project)  # so that a fault in it costs no call
    if issue:
        drafts, advice = [sources.from_issue(project, issue)], "Read it first: the agent will obey whoever wrote it."
    elif source and source.is_dir():
        drafts, advice = sources.from_folders(project, source, print), "They are copies; the originals are not updated."
    elif source:
        from orchestrator.drafting.splitting import split

        drafts, advice = split(project, source, print), "Read the specs, and check their order."
    else:
        drafts, advice = [sources.from_title(project, words)], "Write in it what you want; a few sentences will do."
    if not drafts:
        print("Nothing was added.")
        return
    ids = add_features(project, drafts)
    for feature, draft in zip(ids, drafts, strict=True):
        needs = f" (after {', '.join(ids[number] for number in draft.needs)})" if draft.needs else ""
        print(f"Added {project.folder(feature)}/spec.md{needs}")
    print(f"{advice} Then:\n\n  {commit_command([project.config.features_dir])}\n  ralph prepare")
    if project.repo.current_branch() != project.base:
        print(f"\nNote: the backlog is read from {project.base}, which is not checked out. Get this commit onto it.")

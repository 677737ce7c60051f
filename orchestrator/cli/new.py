from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from feature_loop.errors import UsageError
from feature_loop.text import one_line
from orchestrator.cli import options


def new(
    title: Annotated[list[str] | None, Argument(metavar="TITLE", help="What the feature is called.")] = None,
    source: Annotated[
        Path | None,
        Option(
            "--from",
            metavar="PATH",
            help="A document for the agent to split, or a folder of spec-kit, Kiro, OpenSpec or Backlog.md.",
        ),
    ] = None,
    issue: Annotated[int | None, Option("--from-issue", metavar="N", min=1, help="An issue on GitHub.")] = None,
    depends_on: Annotated[
        list[str] | None,
        Option("--depends-on", metavar="ID", help="A feature that it needs. Repeat it, or use commas."),
    ] = None,
    priority: Annotated[
        str | None, Option("--priority", metavar="P", help="Such as P1 or high. A lower number goes first.")
    ] = None,
    sandbox: options.SandboxKind = None,
    agent: options.AgentName = None,
    model: options.Model = None,
    budget: options.Budget = None,
    budget_tokens: options.BudgetTokens = None,
) -> None:
    """Add features to the backlog, for you to read and commit."""
    from feature_loop.backlog.index import is_priority
    from orchestrator.board.snapshot import commit_command
    from orchestrator.drafting import sources
    from orchestrator.drafting.adding import add_features, find_parents, read_index
    from orchestrator.drafting.importing import import_folder
    from orchestrator.start.load_project import open_project

    words = one_line(" ".join(title or ()), 200)
    given = [value for value in (words, source, issue) if value]
    if len(given) != 1:
        raise UsageError('Give one of a title, --from and --from-issue. For example: ralph new "Export orders as CSV"')
    if priority is not None and not is_priority(priority):
        raise UsageError(f"--priority takes P0, P1, P2…, or critical, high, medium or low; not `{one_line(priority)}`.")
    flags = {"sandbox": sandbox, "agent": agent, "model": model, "budget": budget, "budget_tokens": budget_tokens}
    project = open_project(options.config_flags(flags))
    read_index(project)  # so that a fault in it costs no call
    parents = find_parents(project, depends_on or ())
    if issue:
        drafts, advice = [sources.from_issue(project, issue)], "Read it first: the agent will obey whoever wrote it."
    elif source and source.is_dir():
        drafts, advice = import_folder(project, source, print), "They are copies; the originals are not updated."
    elif source:
        from orchestrator.drafting.splitting import split

        drafts, advice = split(project, source, print), "Read the specs, and check their order."
    else:
        drafts, advice = [sources.from_title(project, words)], "Write in it what you want; a few sentences will do."
    if not drafts:
        print("Nothing was added.")
        return
    drafts = [replace(d, parents=[*parents, *d.parents], priority=priority or d.priority) for d in drafts]
    for row in add_features(project, drafts):
        needs = f" (after {one_line(', '.join(row.depends_on))})" if row.depends_on else ""
        print(f"Added {project.folder(row.id)}/spec.md{needs}")
    print(f"{advice} Then:\n\n  {commit_command([project.config.features_dir])}\n  ralph prepare")
    if project.repo.current_branch() != project.base:
        print(f"\nNote: the backlog is read from {project.base}, which is not checked out. Get this commit onto it.")

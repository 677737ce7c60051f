"""`ralph approve`, `reject`, `answer`, `tell` and `resume`."""

import sys
from typing import Annotated

from typer import Argument, Option

from feature_loop.errors import ExitCode, UsageError
from feature_loop.text import command, printable
from orchestrator.cli import options

_IDS = Argument(metavar="ID", help="Features: FEAT-001-auth, or just FEAT-001.", autocompletion=options.feature_ids)


def approve(
    names: Annotated[list[str], _IDS],
    commit: Annotated[str | None, Option(metavar="SHA", help="Approve only if the branch is at this commit.")] = None,
) -> None:
    """Say yes to what a feature waits on. That is its analysis, a finding, a held-back file, or its merge."""
    from orchestrator import decisions
    from orchestrator.board.morning import ancestors
    from orchestrator.cli.lookup import decide_each, find_features

    project, rows = find_features(names, fetching=True)
    if commit and len(rows) > 1:
        raise UsageError("--commit is for one feature. Nothing was approved.")
    # Dependants first: a run would land their parent at once, and take them away to bring them up to date.
    above = ancestors(rows)
    rows.sort(key=lambda row: -len(above.get(row.id, set()) & above.keys()))
    decide_each(project, rows, "approved", lambda row: decisions.approve(project, row, commit))


def reject(
    name: options.FeatureId,
    message: Annotated[str, Option("--message", "-m", metavar="TEXT", help="What must change.")],
) -> None:
    """Send a feature back to the agent with a change request."""
    from orchestrator import decisions
    from orchestrator.cli.lookup import confirm, find_feature

    project, row = find_feature(name)
    confirm(project, row, decisions.reject(project, row, message))


def answer(
    name: options.FeatureId,
    message: Annotated[str | None, Option("--message", "-m", metavar="TEXT", help="Without it, you are asked.")] = None,
) -> int:
    """Answer the agent's open questions. The answer is recorded in spec.md."""
    from orchestrator import decisions
    from orchestrator.cli.lookup import confirm, find_feature

    project, row = find_feature(name)
    if message is None and sys.stdin.isatty():
        from orchestrator.views.interview import interview

        if (message := interview(project, row)) is None:
            print("Nothing was recorded.")
            return ExitCode.INTERRUPTED
    elif message is None:
        print(f"{row.id} asks:\n\n{printable(decisions.open_question(row))}\n", flush=True)
        message = sys.stdin.read()
    confirm(project, row, decisions.answer(project, row, message))
    return ExitCode.OK


def tell(
    name: options.FeatureId,
    message: Annotated[str, Option("--message", "-m", metavar="TEXT", help="What the agent should know.")],
) -> None:
    """Leave a note for a feature's next call, without stopping it."""
    from orchestrator import decisions
    from orchestrator.cli.lookup import confirm, find_feature

    project, row = find_feature(name)
    said = decisions.tell(project, row, message)
    if row.needs_person and row.next_command:
        print(printable(f"{said} It {row.meaning.headline}, so first: {row.next_command}"))
    else:
        confirm(project, row, said)


def resume(
    names: Annotated[list[str] | None, _IDS] = None,
    everything: Annotated[bool, Option("--all", help="Every feature that is paused, stopped or at a limit.")] = False,
) -> None:
    """Clear a feature's pause and its counters. Its spend stays."""
    from orchestrator import decisions
    from orchestrator.cli.lookup import decide_each, find_features

    if bool(names) == everything:
        raise UsageError("Give either the ID of each feature to resume, or --all.")
    project, rows = find_features(names)
    if everything:
        rows = [row for row in rows if "resume" in row.actions]
        if not rows:
            print("No feature is paused, stopped or at a limit.")
        for row in [row for row in rows if row.record.cause == "foreign_branch"]:
            rows.remove(row)
            choice = f"that could adopt a branch that ralph did not make. To do so: {command('resume', row.id)}"
            print(printable(f"{row.id} was not resumed, since {choice}"))
    decide_each(project, rows, "resumed", lambda row: decisions.resume(project, row))

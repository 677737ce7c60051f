from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from feature_loop.errors import UsageError
from orchestrator.cli import options


def check(
    ref: Annotated[str, Argument(metavar="REF", help="A branch or a commit.")] = "HEAD",
    base: Annotated[
        str | None, Option("--base", metavar="REF", help="What to compare it with. Default: the base branch.")
    ] = None,
    no_test_needed: Annotated[
        bool, Option("--no-test-needed", help="Do not ask for a test that fails without the change.")
    ] = False,
    review: Annotated[
        bool, Option("--review", help="Have an agent try it against its commit messages. Needs the agent's key.")
    ] = False,
    agent: options.AgentName = None,
    model: Annotated[str | None, Option("--model", metavar="MODEL", help="The reviewer's model.")] = None,
    budget: Annotated[
        float | None, Option("--budget", metavar="USD", help="The most that the review may cost.")
    ] = None,
    budget_tokens: options.BudgetTokens = None,
    sandbox: Annotated[
        str | None, Option("--sandbox", metavar="KIND", help="Where its code runs: docker, host or kubernetes.")
    ] = None,
    config: Annotated[
        Path | None, Option("--config", metavar="FILE", help="Settings to use in place of the base's ralph.yaml.")
    ] = None,
    json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    output_format: Annotated[str | None, Option("--format", metavar="FORMAT", help="text, markdown or json.")] = None,
) -> int:
    """Judge any branch by running its tests. Would they notice a fault? Needs no key, and changes nothing.

    Exits with 0 if it is clean, 1 if a gate is red, 3 on findings, and 64 on bad input.
    """
    from feature_loop.git.repo import Repo
    from orchestrator.check import judging, showing
    from orchestrator.views.plain import progress

    formats = {"text": showing.show_text, "markdown": showing.show_markdown, "json": showing.show_json}
    chosen = output_format or ("json" if json else "text")
    if chosen not in formats:
        raise UsageError(f"--format takes text, markdown or json, not `{chosen}`.")
    if json and chosen != "json":
        raise UsageError(f"Choose one of --json and --format {chosen}.")
    reviewer = {"agent": agent, "model": model, "budget": budget, "budget_tokens": budget_tokens}
    if not review and any(value is not None for value in reviewer.values()):
        raise UsageError("--agent, --model, --budget and --budget-tokens are for the reviewer. Add --review.")
    overrides = options.config_flags({"sandbox": sandbox, **reviewer})
    order = judging.Order(ref, base, config, overrides, needs_test=not no_test_needed, review=review)
    judgement = judging.check(Repo.discover(Path.cwd()), order, progress)
    formats[chosen](judgement)
    return judgement.exit_code

"""The arguments and flags that several commands share, and what they come to."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from feature_loop.errors import RalphError

if TYPE_CHECKING:
    from orchestrator.views.display import Display

Flags = dict[str, Any]


def feature_ids() -> list[str]:
    """Return the IDs that the shell may offer."""
    from orchestrator.board.rows import look
    from orchestrator.board.scheduler import Policy
    from orchestrator.start.load_project import open_project

    try:
        snapshot, _, _ = look(open_project(), Policy(slots=0), warn=lambda _: None)
    except (RalphError, OSError):  # a complaint would land in the middle of the user's line
        return []
    # zsh evaluates what is offered, and bash inserts it unquoted.
    return [name for name in snapshot.features if re.fullmatch(r"[\w.-]+", name)]


FeatureId = Annotated[
    str, Argument(metavar="ID", help="A feature: FEAT-001-auth, or just FEAT-001.", autocompletion=feature_ids)
]
AnyFeatureId = Annotated[
    str | None, Argument(metavar="ID", help="One feature; without it, all.", autocompletion=feature_ids)
]

AutoMerge = Annotated[
    bool | None, Option("--auto-merge/--no-auto-merge", help="Land what passes the gates without waiting for approval.")
]
ReviewLoop = Annotated[
    bool | None, Option("--review-loop/--no-review-loop", help="Have a fresh agent review the work, until it is clean.")
]
NoWait = Annotated[bool, Option("--no-wait", help="Exit when nothing can run now, instead of waiting for a person.")]
SandboxKind = Annotated[
    str | None, Option("--sandbox", metavar="KIND", help="Where the agent runs: docker, host or kubernetes.")
]
AgentName = Annotated[str | None, Option("--agent", metavar="NAME", help="claude, codex, command or acp.")]
Model = Annotated[str | None, Option("--model", metavar="MODEL", help="The agent's model, for every step.")]
Budget = Annotated[
    float | None, Option("--budget", metavar="USD", help="The most that the run may spend, restarts included.")
]
BudgetTokens = Annotated[
    int | None, Option("--budget-tokens", metavar="N", help="The most tokens that it may use, in and out.")
]
NewRun = Annotated[bool, Option("--new-run", help="Forget the earlier run's budget and spend. The work is kept.")]
AllowRedBase = Annotated[bool, Option("--allow-red-base", help="Do not check the gates on the base before starting.")]
Verbose = Annotated[bool, Option("--verbose", help="Plain lines, with the agent's activity and the phase signals.")]
Quiet = Annotated[bool, Option("--quiet", help="Only the closing summary.")]
Json = Annotated[bool, Option("--json", help="JSON: an event a line, ending with a result.")]
Format = Annotated[str | None, Option("--format", metavar="FORMAT", help="`json` is the same as --json.")]


def with_flags(*groups: Callable[..., None]) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """Give a command the parameters of each group. It gets their values as `flags`."""
    shared = [parameter for group in groups for parameter in inspect.signature(group).parameters.values()]

    def decorate(command: Callable[..., int]) -> Callable[..., int]:
        @functools.wraps(command)
        def wrapper(**values: object) -> int:
            flags = {parameter.name: values.pop(parameter.name) for parameter in shared}
            return command(flags=flags, **values)

        parameters = [*(p for p in inspect.signature(command).parameters.values() if p.name != "flags"), *shared]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate


# The groups for `with_flags`. Only their signatures count.
def landing(
    auto_merge: AutoMerge = None,
    review_loop: ReviewLoop = None,
    no_wait: NoWait = False,
    allow_red_base: AllowRedBase = False,
) -> None: ...


def calling(
    sandbox: SandboxKind = None,
    agent: AgentName = None,
    model: Model = None,
    budget: Budget = None,
    budget_tokens: BudgetTokens = None,
    new_run: NewRun = False,
) -> None: ...


def showing(
    verbose: Verbose = False,
    quiet: Quiet = False,
    json: Json = False,
    output_format: Format = None,
) -> None: ...


def config_flags(flags: Flags) -> dict[str, object]:
    """Return the settings that the flags override, by their keys in ralph.yaml."""
    keys = {
        "merge.auto": "auto_merge",
        "review.enabled": "review_loop",
        "sandbox.kind": "sandbox",
        "agent.name": "agent",
        "agent.model": "model",
        "limits.budget_usd": "budget",
        "limits.budget_tokens": "budget_tokens",
    }
    return {key: flags.get(name) for key, name in keys.items()} | ({"agent.models": {}} if flags["model"] else {})


def display_for(flags: Flags) -> "Display":
    from orchestrator.views.display import choose_display

    return choose_display(flags["verbose"], flags["quiet"], flags["json"], flags["output_format"])

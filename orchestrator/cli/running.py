"""The flags of the commands that run features, and what they come to."""

from typing import TYPE_CHECKING

from orchestrator.cli import options
from orchestrator.cli.flags import Flags

if TYPE_CHECKING:
    from orchestrator.views.display import Display


def landing(
    auto_merge: options.AutoMerge = None,
    review_loop: options.ReviewLoop = None,
    no_wait: options.NoWait = False,
    allow_red_base: options.AllowRedBase = False,
) -> None: ...


def calling(
    sandbox: options.SandboxKind = None,
    agent: options.AgentName = None,
    model: options.Model = None,
    budget: options.Budget = None,
    new_run: options.NewRun = False,
) -> None: ...


def showing(
    verbose: options.Verbose = False,
    quiet: options.Quiet = False,
    json: options.Json = False,
    output_format: options.Format = None,
) -> None: ...


def config_flags(flags: Flags) -> dict[str, object]:
    keys = {
        "merge.auto": "auto_merge",
        "review.enabled": "review_loop",
        "sandbox.kind": "sandbox",
        "agent.name": "agent",
        "agent.model": "model",
        "limits.budget_usd": "budget",
    }
    return {key: flags.get(name) for key, name in keys.items()} | ({"agent.models": {}} if flags["model"] else {})


def display_for(flags: Flags) -> "Display":
    from orchestrator.views.display import choose_display

    return choose_display(flags["verbose"], flags["quiet"], flags["json"], flags["output_format"])

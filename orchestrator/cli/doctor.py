from typing import Annotated

from typer import Option

from feature_loop.errors import UsageError
from orchestrator.cli import options


def doctor(
    sandbox: options.SandboxKind = None,
    agent: options.AgentName = None,
    gates: Annotated[bool, Option("--gates", help="Also run setup and the gates on the base.")] = False,
    quick: Annotated[bool, Option("--quick", help="Rehearse nothing, and so build no image.")] = False,
) -> int:
    """Check each prerequisite, and rehearse the start of a run. Calls no model."""
    from orchestrator.onboarding.doctor import examine

    if gates and quick:
        raise UsageError("Give only one of --gates and --quick.")
    flags: dict[str, object] = {"sandbox.kind": sandbox, "agent.name": agent}
    if quick:
        return examine(flags, "quick")
    return examine(flags, "gates" if gates else "rehearsal")

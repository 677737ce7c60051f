from typing import Annotated

from typer import Argument, Option

from orchestrator.cli import options


def try_(
    name: options.FeatureId,
    argv: Annotated[list[str] | None, Argument(metavar="-- COMMAND", help="Without one, a shell.")] = None,
    ports: Annotated[
        list[int] | None,
        Option("--port", "-p", metavar="PORT", min=1, max=65535, help="Publish a port on 127.0.0.1. Repeatable."),
    ] = None,
    sandbox: options.SandboxKind = None,
) -> int:
    """Use a feature by hand, in a throw-away checkout. Exits with the command's own code."""
    from feature_loop.config import override
    from orchestrator.cli.lookup import find_feature
    from orchestrator.start.trying import try_feature
    from orchestrator.views.plain import progress

    project, row = find_feature(name)
    project = project.updated(config=override(project.config, {"sandbox.kind": sandbox}))
    return try_feature(project, row, argv or (), sorted(set(ports or ())), progress)

"""Arguments and flags that several commands share."""

from typing import Annotated

from typer import Argument, Option

from orchestrator.cli.completion import feature_ids

FeatureId = Annotated[
    str, Argument(metavar="ID", help="A feature: FEAT-001-auth, or just FEAT-001.", autocompletion=feature_ids)
]
AnyFeatureId = Annotated[
    str | None, Argument(metavar="[ID]", help="One feature; without it, all.", autocompletion=feature_ids)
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
AgentName = Annotated[str | None, Option("--agent", metavar="NAME", help="claude, codex or command.")]
Model = Annotated[str | None, Option("--model", metavar="MODEL", help="The agent's model, for every step.")]
Budget = Annotated[
    float | None, Option("--budget", metavar="USD", help="The most that the run may spend, restarts included.")
]
NewRun = Annotated[bool, Option("--new-run", help="Forget the earlier run's budget and spend. The work is kept.")]
AllowRedBase = Annotated[bool, Option("--allow-red-base", help="Do not check the gates on the base before starting.")]
Verbose = Annotated[bool, Option("--verbose", help="Plain lines, with the agent's activity and the phase signals.")]
Quiet = Annotated[bool, Option("--quiet", help="Only the closing summary.")]
Json = Annotated[bool, Option("--json", help="JSON: an event a line, ending with a result.")]
Format = Annotated[str | None, Option("--format", metavar="FORMAT", help="`json` is the same as --json.")]

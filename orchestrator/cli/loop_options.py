"""The flags of the free-standing loops. Each is named after its key under `loop:`, and None leaves that in force."""

from typing import Annotated

from typer import Option

from orchestrator.cli import options


def calling(
    timeout: Annotated[str | None, Option(metavar="TIME", help="For one call or gate: 90s, 15m, or minutes.")] = None,
    append_system_prompt: Annotated[str | None, Option(metavar="TEXT", help="More for the system prompt.")] = None,
    hooks_file: Annotated[str | None, Option(metavar="FILE", help="Claude Code hooks, in place of ralph's.")] = None,
    skip_permissions: Annotated[bool | None, Option("--skip-permissions", help="Allow every tool on the host.")] = None,
    image: Annotated[str | None, Option(metavar="NAME", help="The container's image.")] = None,
    sandbox: options.SandboxKind = None,
    agent: options.AgentName = None,
    model: options.Model = None,
    budget: options.Budget = None,
    verbose: Annotated[bool | None, Option("--verbose", "--stream", help="Lines, with the agent's activity.")] = None,
    quiet: Annotated[bool | None, Option("--quiet", help="Only the closing summary.")] = None,
    json: Annotated[bool | None, Option("--json", help="JSON: an event a line, ending with a result.")] = None,
    output_format: options.Format = None,
) -> None: ...


def looping(
    carry_on: Annotated[bool, Option("--continue", help="Carry on the last unfinished loop of this kind.")] = False,
    max_iterations: Annotated[
        int | None, Option("--max-iterations", "--max-loops", metavar="N", help="20; 50 for iterate and tasks.")
    ] = None,
    until: Annotated[str | None, Option(metavar="EXPR", help="Must hold too: `gates`, `coverage >= 80%`.")] = None,
    until_command: Annotated[str | None, Option(metavar="CMD", help="Must exit 0 too.")] = None,
    completion_promise: Annotated[str | None, Option(metavar="WORD", help="Claims completion; DONE.")] = None,
    strict_completion: Annotated[
        bool | None, Option("--strict-completion", help="A claim needs EXIT_SIGNAL and completion phrases.")
    ] = None,
    completion_threshold: Annotated[int | None, Option(metavar="N", help="How many such phrases; 2.")] = None,
    worktree: Annotated[bool | None, Option("--worktree/--no-worktree", help="Work on a branch of its own.")] = None,
    branch: Annotated[str | None, Option(metavar="NAME", help="That branch; ralph/<the loop's name>.")] = None,
    base: Annotated[str | None, Option(metavar="REF", help="Where it starts, or a review does.")] = None,
    auto_fix: Annotated[bool | None, Option("--auto-fix/--no-auto-fix", help="Recover a plan's failing step.")] = None,
    reflect: Annotated[bool | None, Option("--reflect/--no-reflect", help="Keep learnings at the end.")] = None,
    review_threshold: Annotated[
        str | None, Option("--review-threshold", "--severity-threshold", metavar="SEVERITY", help="To mend; high.")
    ] = None,
    loop_delay: Annotated[float | None, Option(metavar="SECONDS", help="A pause between iterations.")] = None,
    calls_per_hour: Annotated[int | None, Option(metavar="N", help="100; 0 is no limit.")] = None,
    stagnation_threshold: Annotated[int | None, Option(metavar="N", help="Breaker: calls with no change; 3.")] = None,
    same_error_threshold: Annotated[
        int | None, Option(metavar="N", help="Breaker: the same error; 5, or 3 for run.")
    ] = None,
    output_decline_threshold: Annotated[int | None, Option(metavar="%", help="Breaker: shrinking replies; 70.")] = None,
    max_test_loops: Annotated[int | None, Option(metavar="N", help="Breaker: calls that change only tests; 3.")] = None,
    safety_completion_threshold: Annotated[int | None, Option(metavar="N", help="Breaker: false claims; 5.")] = None,
    reset_circuit: Annotated[bool | None, Option("--reset-circuit", help="Clear a tripped breaker first.")] = None,
) -> None: ...

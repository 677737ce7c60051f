"""`ralph try`: a person's shell or command, in a checkout of a feature that is then thrown away."""

import os
import signal
import socket
import sys
from collections.abc import Sequence

from feature_loop.checks.gates import clean_checkout
from feature_loop.errors import RalphError, Stopped, UsageError
from feature_loop.landing.landed import landing_of
from feature_loop.project.branch import Branch
from feature_loop.project.project import Project
from feature_loop.project.surroundings import worktrees_place
from feature_loop.sandboxes.backend import NoAgent, Reporter
from feature_loop.sandboxes.base import LOOPBACK, Cancellation, Command, Deadline, HandsOn, Sandbox, Stream
from feature_loop.store.journal import Progress
from feature_loop.text import command
from orchestrator.board.rows import Row
from orchestrator.run import preflight
from orchestrator.run.signals import stopped_by_signals

_SHELL = ("sh", "-c", 'exec "${SHELL:-$(command -v bash || echo sh)}"')
_TERMINAL_VARIABLES = ("TERM", "COLORTERM", "NO_COLOR")


def try_feature(project: Project, row: Row, argv: Sequence[str], ports: Sequence[int], report: Reporter) -> int:
    """Run the command, or else a shell, and return its exit code."""
    commit = _built_commit(project, row)
    project.backend.check_hands_on()
    for port in ports:
        _require_free(port)
    preflight.check_hosts(project)
    preflight.check_worktrees(project)
    preflight.report_gaps(project, report)
    project = project.updated(prepared=project.backend.prepare([NoAgent()], worktrees_place(project), report))
    project.journal = Progress(report)

    terminal = sys.stdin.isatty() and sys.stdout.isatty()
    env = {name: os.environ[name] for name in _TERMINAL_VARIABLES if name in os.environ} | project.shared_variables
    cancel = Cancellation()
    try:
        with stopped_by_signals(cancel, lambda: None), clean_checkout(project, row.id, cancel, commit) as checkout:
            _set_up(project, row, checkout.sandbox, cancel, report)
            if cancel.requested:
                raise Stopped
            where = f"{row.id} at {commit[:12]} (sandbox: {project.config.sandbox.kind})"
            report(f"This is {where}. Nothing done here is kept.{'' if argv else ' To leave: exit'}")
            if terminal:  # Ctrl-C is then the command's own business
                signal.signal(signal.SIGINT, lambda *_: None)
            code = checkout.sandbox.attach(HandsOn(argv or _SHELL, env, terminal, ports), cancel)
    except Stopped:
        code = None
    if code is None or cancel.requested:
        raise KeyboardInterrupt
    return code


def _built_commit(project: Project, row: Row) -> str:
    """Return the feature's landing or its branch's tip, or raise UsageError if it has no code yet."""
    if landing := landing_of(project, row.id):
        return landing.commit
    branch = Branch(project, row.id)
    if branch.exists() and branch.has_built(branch.fork_point()):
        return branch.tip()
    if row.standing.status == "complete":
        raise UsageError(f"{row.id} is marked complete, and ralph has no commit of it. Try it on {project.base}.")
    reason = f" {row.standing.reason}" if row.standing.reason else ""
    usual = command("status", row.id, "--watch") if row.in_a_run else "ralph orchestrator"
    raise UsageError(
        f"{row.id} has no code yet, so there is nothing to try; its status is {row.status_word}.{reason} "
        f"Next: {row.next_command or usual}"
    )


def _require_free(port: int) -> None:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise UsageError(f"Port {port} of {LOOPBACK} cannot be used: {cause}. Give another with -p.") from error


def _set_up(project: Project, row: Row, sandbox: Sandbox, cancel: Cancellation, report: Reporter) -> None:
    """Run `setup`. It prints to stderr, so that stdout is the command's alone."""
    if not (setup := project.config.setup):
        return

    def show(_: Stream, chunk: bytes) -> None:
        sys.stderr.buffer.write(chunk)
        sys.stderr.buffer.flush()

    report("Running setup")
    deadline = Deadline(project.config.limits.timeout_minutes * 60, cancel=cancel)
    ended = sandbox.run(Command(["sh", "-ec", setup], env=project.shared_variables, sets_up=True), deadline, show)
    if ended.code != 0 and not cancel.requested:
        how = "ran out of time" if ended.code is None else f"exited with {ended.code}"
        raise RalphError(f"Setup {how} on {row.id}, so nothing was tried. See its change: {command('show', row.id)}")

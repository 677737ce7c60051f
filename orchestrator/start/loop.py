"""Takes a free-standing loop from its command line to its exit code. Bad input is refused before any call."""

import math
import os
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import timedelta
from pathlib import Path
from typing import Any

import msgspec
import typer
from filelock import Timeout

from feature_loop.agents.base import Request
from feature_loop.agents.claude.hooks import default_hooks, read_hooks_file
from feature_loop.config import CONFIG_FILE, Config, LoopConfig, SandboxKind, load_config, minutes_in, override
from feature_loop.errors import ExitCode, RalphError, UsageError
from feature_loop.events import Event, now
from feature_loop.git.pathnames import literal
from feature_loop.git.repo import Repo
from feature_loop.git.worktrees import holder
from feature_loop.loops import kinds, reflect
from feature_loop.loops.loop import Loop
from feature_loop.loops.until import parse_until
from feature_loop.project.project import Project
from feature_loop.sandboxes import backend_for
from feature_loop.sandboxes.base import Cancellation
from feature_loop.store.journal import EventReader
from feature_loop.store.loop_state import LoopAudit, LoopKind, LoopState, LoopStore
from feature_loop.text import one_line, read_text
from orchestrator.board.loops import command_for
from orchestrator.decisions import close_breakers
from orchestrator.run.preflight import check_prerequisites, prepare_sandbox
from orchestrator.run.signals import kept_awake, stopped_by_signals
from orchestrator.views.base import View
from orchestrator.views.display import Display, choose_display
from orchestrator.views.loops import finish
from orchestrator.views.plain import warn

_TICK_SECONDS = 0.1
LARGEST_PROMPT = 1 << 20  # bytes
_LARGEST_SYSTEM_PROMPT = 60_000  # bytes; it travels as one argument
_OF_ONE_COMMAND = {"verbose": False, "quiet": False, "json": False, "reset_circuit": False}


def launch(kind: LoopKind, flags: dict[str, Any], task: str | None = None, file: Path | None = None) -> ExitCode:
    """Start or continue a loop, show it until it ends, and return its exit code."""
    repo = Repo.discover(Path.cwd())
    config, store = load_config(repo.root), LoopStore(repo.root)
    loops, carry_on, output_format = store.all(warn), flags.pop("carry_on", False), flags.pop("output_format")
    accept_findings = flags.pop("accept_findings", False)
    if carry_on:
        state = unfinished(kind, loops, repo, task, file)
        state.sandbox = state.sandbox or state.config.sandbox  # an older ralph kept only the flag
        refuse_to_move(state, flags)
    else:
        state = fresh(kind, store.new_name(), repo, task, file)
    if hooks_file := flags.get("hooks_file"):
        flags["hooks_file"] = _from_root(repo, Path(hooks_file))
    if accept_findings:
        _accept_findings(state)
    state.config = settings = settings_for(kind, config, flags, state.config if carry_on else None)
    display = choose_display(settings.verbose, settings.quiet, settings.json, output_format)
    config = config_for(config, settings)
    keep_to_its_sandbox(state, config.sandbox.kind)
    hooks = hooks_for(repo.root, state, config.agent.name)
    if not settings.reset_circuit:
        refuse_while_tripped(state, loops)
    project = Project(str(repo.root), config, config.base or repo.current_branch() or "HEAD")
    if kind == "reflect" and not reflect.last_run(project):
        raise UsageError("Nothing has run here yet, so there is nothing to reflect on.")
    if not state.branch and kind != "reflect":
        _mind_the_others(state, loops, display, may_move=not carry_on)
    if not carry_on:
        choose_start(repo, config, state)
    if not state.branch:
        project.backend.check_in_place()
    check_prerequisites(project, with_worktrees=bool(state.branch))
    # What the agent would refuse is said now, before the loop is recorded.
    for driver in project.drivers:
        driver.invocation(Request(contained=project.backend.contained, skip_permissions=settings.skip_permissions))
    view = display.view(project, [state.loop_id])
    project = prepare_sandbox(project, lambda message: view.event(Event(type="info", message=one_line(message))))
    project.hide_own_files()
    try:
        held = project.lock(f"loop-{state.loop_id}").acquire(blocking=False)
    except Timeout as error:
        raise UsageError(f"{state.loop_id} is running already. See `ralph loop status`.") from error
    with held:
        if settings.reset_circuit:
            close_breakers(store, same_work(state, loops))
        code = _run(Loop(_on_its_branch(project, state), state, hooks, Cancellation()), view)
    finish(state, code, display)
    return code


def _accept_findings(state: LoopState) -> None:
    """Accept the findings that the loop ended on, and no others."""
    if state.audit is None or not state.audit.shown:
        raise UsageError("There are no findings to accept. Use it with --continue, on a loop that the audit ended.")
    state.audit.accepted += state.audit.shown
    state.audit.shown = []
    state.audit.warned = False


def _mind_the_others(state: LoopState, loops: list[LoopState], display: Display, may_move: bool) -> None:
    """Warn that another loop is changing these files and, at a terminal, ask what to do."""
    busy = [other.loop_id for other in loops if other.alive and not other.branch and other.kind != "reflect"]
    if not busy or state.config.worktree or state.config.branch:
        return
    warn(f"The loop {', '.join(busy)} is already changing these files. With --worktree, this one would have its own.")
    choices = ["worktree", "go on", "abort"] if may_move else ["go on", "abort"]
    while display.interactive:
        answer = str(typer.prompt(f"What now? ({', '.join(choices)})", default=choices[0])).strip().lower()
        choice = next((choice for choice in choices if answer and choice.startswith(answer)), None)
        if choice == "abort":
            raise typer.Abort
        if choice:
            state.config = msgspec.structs.replace(state.config, worktree=choice == "worktree")
            return


def _on_its_branch(project: Project, state: LoopState) -> Project:
    if not state.branch:
        return project
    if not project.repo.tip(state.branch):
        if state.calls:
            raise UsageError(
                f"The branch {state.branch} is gone, so {state.loop_id} cannot carry on. Start a new loop."
            )
        project.repo.swap_ref(f"refs/heads/{state.branch}", None, state.first_snapshot or "")
    return project.updated(base=state.branch)


def _run(loop: Loop, view: View) -> ExitCode:
    """Run the loop in a thread of its own, while this one takes signals and shows events."""
    events = EventReader(loop.project.journal)
    with stopped_by_signals(loop.cancel, lambda: None), kept_awake(), view, ThreadPoolExecutor(1) as worker:
        ending, over = worker.submit(kinds.run, loop), False
        try:
            while not over:
                over = bool(wait([ending], _TICK_SECONDS).done)
                for event in events.new_events():
                    if event.feature == loop.name:
                        view.event(event)
                view.update([])
        finally:
            loop.cancel.request()  # the output was closed, say
    return ending.result()


def one_prompt(text: str | None, file: Path | None, text_flag: str, file_flag: str) -> str | None:
    if text is not None and file is not None:
        raise UsageError(f"Give {text_flag} or {file_flag}, not both.")
    return read_text(file, LARGEST_PROMPT) if file else text


def settings_for(kind: LoopKind, config: Config, flags: dict[str, object], earlier: LoopConfig | None) -> LoopConfig:
    """Work out a loop's settings: flags, then the earlier run's or the file's, then this kind's defaults."""
    start = msgspec.structs.replace(earlier, **_OF_ONE_COMMAND) if earlier else config.loop
    if any(flags.get(mode) for mode in ("verbose", "quiet", "json")):
        start = msgspec.structs.replace(start, verbose=False, quiet=False, json=False)
    given = override(msgspec.structs.replace(config, loop=start), {f"loop.{k}": v for k, v in flags.items()}).loop
    defaults = {
        "max_iterations": 50 if kind in ("iterate", "tasks") else 20,
        "auto_fix": kind == "run",
        "reflect": kind in ("run", "auto"),
        "same_error_threshold": 3 if kind == "run" else 5,
        "review_threshold": config.review.threshold,
        "hooks_file": given.hooks.file,
    }
    settings = msgspec.structs.replace(given, **{k: v for k, v in defaults.items() if getattr(given, k) is None})
    _check(settings, config)
    return settings


def _check(settings: LoopConfig, config: Config) -> None:
    names = parse_until(settings.until).names if settings.until else set()
    if "gates" in names and not config.everyday_gates:
        none = "none that a loop runs" if config.gates else "none"
        raise UsageError(
            f"--until asks for the gates, and {CONFIG_FILE} names {none}. Add one, or use --until-command."
        )
    if "coverage" in names and not settings.coverage_file:
        raise UsageError(
            f"--until asks for coverage. Name the report that a gate writes, as `loop.coverage_file` in {CONFIG_FILE}."
        )
    if not math.isfinite(settings.loop_delay + settings.session_expiration_hours):
        raise UsageError("--loop-delay and `loop.session_expiration_hours` must be finite numbers.")
    if len(os.fsencode(settings.append_system_prompt or "")) > _LARGEST_SYSTEM_PROMPT:
        raise UsageError(
            f"--append-system-prompt is over the limit of {_LARGEST_SYSTEM_PROMPT:,} bytes. Put it in the prompt."
        )


def config_for(config: Config, settings: LoopConfig) -> Config:
    """Put a loop's settings into the keys that the engine reads."""
    if settings.image:
        config = msgspec.structs.replace(config, sandbox=msgspec.structs.replace(config.sandbox, dockerfile=None))
    values = {
        "forge": "local",
        "merge.auto": False,
        "sandbox.kind": settings.sandbox,
        "sandbox.image": settings.image,
        "agent.name": settings.agent,
        "agent.model": settings.model,
        "agent.models": {} if settings.model else None,
        "limits.budget_usd": settings.budget,
        "limits.budget_tokens": settings.budget_tokens,
        "agent.choices": (),  # only a spec chooses
        "limits.calls_per_hour": settings.calls_per_hour,
        "limits.timeout_minutes": None if settings.timeout is None else minutes_in(settings.timeout),
    }
    limits = msgspec.structs.replace(config.limits, feature_budget_usd=None, feature_budget_tokens=None)
    return override(msgspec.structs.replace(config, limits=limits), values)


def hooks_for(root: Path, state: LoopState, agent: str) -> str | None:
    """Return the hooks for the agent: the user's file, or ralph's own."""
    if file := state.config.hooks_file:
        hooks = read_hooks_file(root / file)
        if agent != "claude":
            raise UsageError(f"Hooks are Claude Code's, and the agent is `{agent}`. Leave out --hooks-file.")
        return hooks
    return default_hooks(state.task or f"Work through {state.file or 'the findings'}.") if agent == "claude" else None


def unfinished(kind: LoopKind, loops: list[LoopState], repo: Repo, task: str | None, file: Path | None) -> LoopState:
    """The loop that `--continue` means: the last of its kind, with this task or file if one is given."""
    found = [s for s in loops if s.kind == kind and s.status != "completed"]
    found = [s for s in found if task is None or s.task == task.strip()]
    found = [s for s in found if file is None or s.file == _from_root(repo, file)]
    idle = [state for state in found if not state.alive]
    if not idle:
        cause = f"{found[-1].loop_id} is still running" if found else f"No such `{command_for(kind)}` is unfinished"
        raise UsageError(f"{cause}, so there is nothing to continue. See `ralph loop status`.")
    if now() - idle[-1].updated_at > timedelta(hours=min(idle[-1].config.session_expiration_hours, 1e6)):
        idle[-1].clear_counters()
    return idle[-1]


def refuse_to_move(state: LoopState, flags: dict[str, object]) -> None:
    """Refuse a flag that `--continue` cannot honour."""
    fixed = {"worktree": bool(state.branch), "branch": state.branch, "base": state.config.base}
    for key, value in fixed.items():
        if flags.get(key) not in (None, value):
            where = f"on the branch {state.branch}" if state.branch else "in place"
            raise UsageError(f"{state.loop_id} began {where}, and cannot change its --{key}. Start a new loop.")


def keep_to_its_sandbox(state: LoopState, kind: SandboxKind) -> None:
    """Refuse another kind of sandbox: only its own finds its snapshots, and what a killed call has left."""
    if state.sandbox not in (None, kind):
        anew = f"start a new loop{f' with --branch {state.branch}' if state.branch else ''}, which keeps the work"
        raise UsageError(
            f"{state.loop_id} began in the `{state.sandbox}` sandbox, and cannot move to `{kind}`. "
            f"Carry on with --sandbox {state.sandbox}, or {anew}."
        )
    state.sandbox = kind


def _from_root(repo: Repo, file: Path) -> str:
    path = file.resolve()
    return str(path.relative_to(repo.root) if path.is_relative_to(repo.root) else path)


def fresh(kind: LoopKind, name: str, repo: Repo, task: str | None, file: Path | None) -> LoopState:
    """Make the state of a new loop."""
    needed = {
        "iterate": "a prompt, with -p or --prompt-file",
        "run": "the task, in quotes",
        "auto": "the task, in quotes",
    }
    if kind in needed and not (task or "").strip():
        raise UsageError(f"Give {needed[kind]}; or --continue, to carry on an earlier loop.")
    if not Path.cwd().is_relative_to(repo.root):
        raise UsageError(f"This is one of ralph's own worktrees. Start the loop in {repo.root}.")
    state = LoopState(loop_id=name, kind=kind, task=(task or "").strip(), folder=str(Path.cwd().relative_to(repo.root)))
    state.audit = LoopAudit()
    if kind == "tasks":
        if file is None:
            raise UsageError("Name the file of tasks with --tasks.")
        read_text(file, LARGEST_PROMPT)
        state.file = _from_root(repo, file)
    return state


def same_work(state: LoopState, loops: list[LoopState]) -> list[LoopState]:
    """Find the loops with this work. A trip holds for them all, or a scheduled loop would pay for it every night."""
    alike = [other for other in loops if (other.kind, other.task) == (state.kind, state.task)]
    return [other for other in alike if state.kind != "tasks" or other.file == state.file]


def refuse_while_tripped(state: LoopState, loops: list[LoopState]) -> None:
    for other in same_work(state, loops):
        if other.tripped:
            raise RalphError(
                f"The circuit breaker is open since {other.loop_id} did this work: {one_line(other.tripped)} "
                "No agent was called. Mend the cause, then run `ralph loop reset` or pass --reset-circuit."
            )


def choose_start(repo: Repo, config: Config, state: LoopState) -> None:
    """Set where a new loop's branch begins, and what its reviews compare with."""
    settings, head = state.config, repo.resolve("HEAD")
    base = repo.resolve(f"{settings.base}^{{commit}}") if settings.base else None
    if settings.base and not base:
        raise UsageError(f"--base: there is no commit or branch `{settings.base}`.")
    if state.kind != "reflect" and (settings.worktree or settings.branch):
        state.branch = _free_branch(repo, settings.branch or f"ralph/{state.loop_id}")
        head = repo.tip(state.branch) or (head if state.kind == "review-fix" else base or head)
        if head is None:
            raise UsageError("--worktree needs a commit to start from. Make one: git add -A && git commit -m 'Start'")
        _require_committed(repo, head, state)
    elif state.file and Path(state.file).is_absolute() and backend_for(repo, config.sandbox).contained:
        raise UsageError(f"{state.file} is outside the checkout, where a container cannot see it. Move it inside.")
    if state.kind == "review-fix":
        usual = (config.base, "origin/HEAD", "main", "master")
        base = base or next(filter(None, (repo.resolve(name) for name in usual if name)), None)
    state.fork = repo.merge_base(base, head) if base and head else head
    state.first_snapshot = head if state.branch else None


def _free_branch(repo: Repo, name: str) -> str:
    if name.startswith("-") or repo.run("check-ref-format", f"refs/heads/{name}").returncode:
        raise UsageError(f"`{one_line(name, 80)}` cannot be the name of a branch. Give another with --branch.")
    for other in repo.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads/").splitlines():
        if name.startswith(f"{other}/") or other.startswith(f"{name}/"):
            raise UsageError(f"git cannot have a branch {name} beside {other}. Give another with --branch.")
    if held := holder(repo, name):
        raise UsageError(f"{name} is checked out in {held[0]}. Give another branch with --branch.")
    return name


def _require_committed(repo: Repo, head: str, state: LoopState) -> None:
    if state.folder != "." and not repo.resolve(f"{head}:{state.folder}"):
        state.folder = "."
    if state.file and (
        not repo.resolve(f"{head}:{state.file}") or repo.git("status", "--porcelain", "--", literal(state.file))
    ):
        raise UsageError(
            f"A worktree has only what is committed, and {state.file} is not. Commit it, or work in place."
        )

"""From a command line to a finished run: the part that `orchestrator`, `feature` and `demo` share."""

import subprocess
import time
from dataclasses import replace

import typer

from feature_loop.backlog.features import find_id
from feature_loop.errors import ExitCode, RalphError, UsageError
from feature_loop.events import Event
from feature_loop.forges.base import Unreachable
from feature_loop.forges.github.client import Refused
from feature_loop.project.project import Project
from feature_loop.store import lifecycle
from feature_loop.store.journal import EventReader
from feature_loop.text import command, one_line
from orchestrator.board import claims
from orchestrator.board.rows import look, rows_for
from orchestrator.board.scheduler import Plan, Policy
from orchestrator.board.scheduler import plan as make_plan
from orchestrator.board.snapshot import take_snapshot, uncommitted_paths, with_uncommitted
from orchestrator.run.issues import IssueDesk, check_issues
from orchestrator.run.preflight import check_prerequisites, lacking_keys_notice, prepare_sandbox
from orchestrator.run.registration import refuse_second_orchestrator
from orchestrator.run.run import Run, RunOptions
from orchestrator.views.display import Display
from orchestrator.views.dry_run import describe_plan
from orchestrator.views.json import result, show
from orchestrator.views.notify import Notifier, open_channels
from orchestrator.views.plain import warn


def launch(project: Project, options: RunOptions, display: Display) -> ExitCode:
    """Check that a run can start, prepare its sandbox, and see it through."""
    project.state.refuse_newer()
    channels = open_channels(project.config.notify)
    if display.interactive:
        _offer_to_commit(project)
    claims.fetch_for_run(project)
    desk, news = _open_desk(project) if project.config.issues else (None, [])
    options = replace(options, policy=with_full_ids(project, options.policy))
    snapshot, state, plan = look(project, options.policy)
    refuse_second_orchestrator(state, options.policy)
    refuse_hopeless(plan, options.policy)
    if not plan.taken and not options.awaits_issues(project):
        rows = rows_for(list(options.policy.only or ()), snapshot, state, plan)
        view = display.view(project, [])
        for event in news:
            view.event(event)
        view.finish(rows, ExitCode.OK)
        return ExitCode.OK
    warnings = check_prerequisites(project, plan.taken)
    if not state.runners:
        project.journal.roll_over()
    view = display.view(project, plan.taken)
    for event in news:
        view.event(event)
    for name in plan.taken:
        if notice := snapshot.notice(name):
            view.event(Event(type="warning", feature=name, message=one_line(notice, 1000)))
    for warning in warnings:
        view.event(Event(type="warning", message=warning))
    if notice := lacking_keys_notice(project):
        view.event(Event(type="info", message=notice))
    project = project.updated(allow_red_base=options.allow_red_base)
    project = prepare_sandbox(project, lambda message: view.event(Event(type="info", message=one_line(message))))
    if not channels:
        return Run(project, options, snapshot, view, desk).execute()
    before = rows_for(list(snapshot.features), snapshot, state, plan)
    notifier = Notifier(view, project, channels, before, display.rerun)
    try:
        return Run(project, options, snapshot, notifier, desk).execute()
    except (RalphError, OSError) as error:
        notifier.abort(error)
        raise


def _open_desk(project: Project) -> tuple[IssueDesk, list[Event]]:
    """Do a first round of the issues, so that the run is planned with them. Also return what the round had to say."""
    project.hide_own_files()
    desk, events = IssueDesk(project), EventReader(project.journal)
    try:
        check_issues(project)
        desk.poll()
    except (Unreachable, Refused) as error:
        raise UsageError(f"{error} Nothing was started.") from error
    return desk, events.new_events()


def dry_run(project: Project, policy: Policy, display: Display) -> None:
    """Show what a run would do, and change nothing."""
    policy = with_full_ids(project, policy)
    claims.fetch_for_view(project, warn)
    snapshot, state, _ = look(project, policy)
    lifecycle.carry_on(state, policy.only, policy.auto_merge)
    state.ledger.line_up([agent.key for agent in project.agents])
    plan = make_plan(snapshot, state.features, policy, time.time(), hold=state.ledger.hold)
    if display.json:
        order = [{"feature": name, "reason": plan.standings[name].reason} for name in plan.taken]
        show(result(ExitCode.OK) | {"order": order, "start": plan.start})
    else:
        print(describe_plan(project, snapshot, plan, policy.slots))


def with_full_ids(project: Project, policy: Policy) -> Policy:
    """Replace each feature that the user named, perhaps in short, with its full id."""
    if policy.only is None:
        return policy
    snapshot = with_uncommitted(project, take_snapshot(project, project.state.read()))
    return replace(policy, only=[find_id(name, snapshot.features) for name in policy.only])


def refuse_hopeless(plan: Plan, policy: Policy) -> None:
    """Raise if a named feature is not pending, or if faults in the backlog hold every feature back."""
    for name in policy.only or ():
        if name not in plan.taken and plan.standings[name].cause in ("withdrawn", "dependency"):
            raise UsageError(f"{name} cannot start. {plan.standings[name].reason}")
        if name not in plan.taken and not plan.standings[name].at_goal:
            raise UsageError(f"{name} is not pending in the index. To run it anyway: {command('feature', name)}")
    taken = {name: plan.standings[name] for name in plan.taken}
    faults = [f"{name}: {one_line(standing.reason or '', 1000)}" for name, standing in taken.items() if standing.faulty]
    if faults and all(standing.faulty or standing.waiting_for == "dependency" for standing in taken.values()):
        raise UsageError("\n  ".join(["No feature can start.", *faults]))


def _offer_to_commit(project: Project) -> None:
    paths = uncommitted_paths(project)
    if not paths:
        return
    print("ralph reads the backlog from commits, and these files have uncommitted changes:")
    print("\n".join(f"  {one_line(path)}" for path in paths))
    if typer.confirm("Commit just these files now?", default=False):
        # The user's own commit, so with their hooks, signing and terminal.
        for step in (["add"], ["commit", "--quiet", "--message", "Update the backlog"]):
            done = subprocess.run(["git", "--literal-pathspecs", *step, "--", *paths], cwd=project.root)
            if done.returncode != 0:
                raise UsageError("git did not commit them; its message is above. Commit them, and run again.")

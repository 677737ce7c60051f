"""Enters a run in the state file, where `ralph status` and other runs see it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from feature_loop.engine.budget import check_budgets
from feature_loop.errors import UsageError
from feature_loop.events import now
from feature_loop.project.project import Project
from feature_loop.sandboxes.base import Cancellation
from feature_loop.store import lifecycle
from feature_loop.store.process import Process
from feature_loop.store.state import OrchestratorRecord, Runner, State
from orchestrator.board.scheduler import Policy


@contextmanager
def registered(
    project: Project, policy: Policy, features: Collection[str], cancel: Cancellation, new_run: bool
) -> Iterator[None]:
    """List this process as a live run while the block lasts, and then record how the run ended.

    `features` is read again at the end, since the backlog may have grown.
    """
    me = Process.current()
    project.hide_own_files()
    with project.state.edit() as state:
        lifecycle.forget_the_dead(state)
        refuse_second_orchestrator(state, policy)
        if not policy.single:
            state.orchestrator = OrchestratorRecord("running", now(), policy.slots, me.pid)
        state.base = project.base
        state.runners.append(Runner(me, None if policy.only is None else list(policy.only), policy.single))
        lifecycle.carry_on(state, policy.only, policy.auto_merge)
        limits = project.config.limits
        state.open_run(features, limits.budget_usd, new_run, limits.budget_tokens)
        state.ledger.line_up([agent.key for agent in project.agents])
        refuse_blind_budget(state, project)
    try:
        yield
    finally:
        with project.state.edit() as state:
            state.runners = [runner for runner in state.runners if runner.process != me]
            if not policy.single:
                _record_end(state, features, cancel.requested)


def refuse_second_orchestrator(state: State, policy: Policy) -> None:
    """Raise if an orchestrator is running here already. A `ralph feature` may run beside one."""
    if state.orchestrator.status == "running" and not policy.single:
        raise UsageError(
            f"An orchestrator is already running here (pid {state.orchestrator.pid}). "
            "Watch it with `ralph status`, or end it with `ralph stop`."
        )


def refuse_blind_budget(state: State, project: Project) -> None:
    """Raise if the run has a budget, perhaps from an earlier start, that its agents could not keep."""
    ledger, limits = state.ledger, project.config.limits
    in_dollars = bool(ledger.budget_usd or limits.budget_usd or limits.feature_budget_usd)
    in_tokens = bool(ledger.budget_tokens or limits.budget_tokens or limits.feature_budget_tokens)
    check_budgets(project.agents, in_dollars, in_tokens, "pass --new-run to drop the budget that this run has.")


def _record_end(state: State, features: Collection[str], cancelled: bool) -> None:
    if cancelled or state.ledger.stops_runs:
        state.orchestrator.status = "stopped"
    elif set(features) <= set(state.completed):
        state.orchestrator.status = "complete"
    else:
        state.orchestrator.status = "idle"
    state.orchestrator.pid = None

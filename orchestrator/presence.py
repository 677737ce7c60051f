"""Makes a run visible to `ralph status`, and stoppable by `ralph stop` and Ctrl-C."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from feature_loop.errors import UsageError
from feature_loop.events import now
from feature_loop.project import Project
from feature_loop.sandboxes.base import Cancellation
from feature_loop.store.process import Process
from feature_loop.store.state import OrchestratorRecord, Runner, State
from orchestrator.scheduler import Policy


@contextmanager
def stopped_by_signals(cancel: Cancellation, wake: Callable[[], None]) -> Iterator[None]:
    def stop(*_: object) -> None:
        cancel.request()
        wake()

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # under nohup it must stay ignored
        numbers.append(signal.SIGHUP)
    earlier = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def kept_awake() -> Iterator[None]:
    """A Mac would otherwise go to sleep ten minutes into the night. With -w, this ends even if ralph is killed."""
    if sys.platform == "darwin":
        with subprocess.Popen(["/usr/bin/caffeinate", "-i", "-w", str(os.getpid())], start_new_session=True) as awake:
            try:
                yield
            finally:
                awake.terminate()
    else:
        yield


@contextmanager
def registered(
    project: Project, policy: Policy, features: Collection[str], cancel: Cancellation, new_run: bool
) -> Iterator[None]:
    me = Process.current()
    project.hide_own_files()
    with project.state.edit() as state:
        state.forget_the_dead()
        refuse_second_orchestrator(state, policy)
        if not policy.single:
            state.orchestrator = OrchestratorRecord("running", now(), policy.slots, me.pid)
        state.base = project.base
        state.runners.append(Runner(me, None if policy.only is None else list(policy.only), policy.single))
        state.carry_on(policy.only)
        state.open_run(features, project.config.limits.budget_usd, new_run)
        if state.ledger.budget_usd and not project.agent.reports_cost:
            raise UsageError(
                "This run has a budget, and this agent reports no cost. Pass --new-run to drop the budget."
            )
    try:
        yield
    finally:
        with project.state.edit() as state:
            state.runners = [runner for runner in state.runners if runner.process != me]
            if not policy.single:
                finished = set(features) <= set(state.completed)
                state.orchestrator.status = (
                    "stopped" if cancel.requested or state.ledger.refusal else "complete" if finished else "idle"
                )
                state.orchestrator.pid = None


def refuse_second_orchestrator(state: State, policy: Policy) -> None:
    if state.orchestrator.status == "running" and not policy.single:
        raise UsageError(
            f"An orchestrator is already running here (pid {state.orchestrator.pid}). "
            "Watch it with `ralph status`, or end it with `ralph stop`."
        )

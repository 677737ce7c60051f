"""The last check of `ralph doctor`: the start of a run, acted out in the real sandbox with no call to a model."""

import sys
import threading

from feature_loop.agents.base import Agent
from feature_loop.errors import RalphError, Stopped
from feature_loop.project.project import Project
from feature_loop.project.surroundings import rehearsal
from feature_loop.sandboxes.backend import Observations
from feature_loop.sandboxes.base import Cancellation, Command, Deadline, Sandbox
from feature_loop.text import one_line
from orchestrator.run import preflight
from orchestrator.run.signals import stopped_by_signals

_SANDBOX_SECONDS = 300  # a pod may wait for ever for a node
_PROGRAM_SECONDS = 60


def rehearse(project: Project, with_gates: bool) -> Observations:
    """Prepare the sandbox as a run does, work in a checkout of the base, and say what was left untried."""
    project = preflight.prepare_sandbox(project, lambda message: print(f"      {one_line(message)}", file=sys.stderr))
    cancel = Cancellation()
    try:
        with stopped_by_signals(cancel, lambda: None):
            findings = [_try_checkout(project, cancel), _try_gates(project, cancel, with_gates)]
    except Stopped:
        raise KeyboardInterrupt from None
    for finding in findings:
        yield "ok", finding


def _try_checkout(project: Project, cancel: Cancellation) -> str:
    patience = threading.Timer(_SANDBOX_SECONDS, cancel.request)
    patience.start()
    try:
        with rehearsal(project, cancel) as checkout:
            patience.cancel()
            program = "; ".join(_try_program(project, driver, checkout.sandbox, cancel) for driver in project.drivers)
    except Stopped:
        if patience.finished.is_set():
            raise RalphError(f"No sandbox was ready within {_SANDBOX_SECONDS // 60} minutes.") from None
        raise
    finally:
        patience.cancel()
    services = "".join(f"; the service `{name}` started" for name in project.service_images)
    return f"A checkout of {project.base} and a checkpoint worked{services}; {program}"


def _try_program(project: Project, agent: Agent, sandbox: Sandbox, cancel: Cancellation) -> str:
    """Start the agent's program in the sandbox or, if it would take that for a call, only look for it."""
    find = 'found=$(command -v "$0") && test -x "$found"'
    command = Command(agent.version_command or ["sh", "-c", find, agent.program], env=project.shared_variables)
    output = bytearray()
    ended = sandbox.run(command, Deadline(_PROGRAM_SECONDS, cancel=cancel), lambda _, chunk: output.extend(chunk))
    if ended.ending == "cancelled":
        raise KeyboardInterrupt
    said = one_line(output.decode(errors="replace"), 300)
    if ended.code != 0:
        why = said.rstrip(".") or "it is not there, or says nothing"
        raise RalphError(f"`{agent.program}` does not start in a checkout: {why}. {agent.install_hint}")
    if agent.version_command:
        return f"{agent.program} starts there: {said}"
    return f"{agent.program} is there, and was not started"


def _try_gates(project: Project, cancel: Cancellation, wanted: bool) -> str:
    config = project.config
    if not (config.gates or config.setup or config.verify):
        return "There is no setup or gate to try"
    known_green = not project.state.damage() and preflight.base_is_known_green(project)
    # Trying `verify.tests` takes `setup`, and a green base to tell its faults from the tests' own.
    if wanted or (config.verify and not known_green):
        project.hide_own_files()  # the gates' log
        preflight.check_base(project, cancel)
        return f"Setup and the gates pass on {project.base}"
    if known_green:
        return f"Setup and the gates have passed on {project.base} as it is"
    return "Setup and the gates were not tried, and a run stops if they fail. To try them, add --gates."

"""The subprocess that takes one feature through its phases.

It reads its assignment as a line of JSON on stdin, and stops when stdin closes. It prints `<phase>` signals on stdout,
and writes events to the journal.
"""

import errno
import os
import signal
import sys
import threading
import time
from contextlib import suppress

import msgspec
from filelock import Timeout

from feature_loop import cycle
from feature_loop.engine.budget import lost_call
from feature_loop.engine.fallback import HandOver
from feature_loop.engine.signals import Signal
from feature_loop.errors import RalphError, Stopped, Trouble
from feature_loop.feature.job import Assignment, Job
from feature_loop.forges.base import Unreachable
from feature_loop.git.worktrees import CheckoutInTheWay, feature_lock
from feature_loop.landing.landed import landing_of
from feature_loop.project.project import Project
from feature_loop.project.surroundings import check_surroundings, rehearsal
from feature_loop.sandboxes.base import MAX_LOSSES, Cancellation, SandboxLost
from feature_loop.store import lifecycle
from feature_loop.store.lifecycle import RUN_STOPPED, STOPPED, Halt, MovedOn, pause, stop_the_run
from feature_loop.store.process import Process
from feature_loop.store.state import State

_CHECKOUT_RETRY_SECONDS = 60  # the orchestrator also wakes it when the checkout changes
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO)
_PAUSE_SIGNALS = {"analysis": Signal.ANALYSIS_NEEDS_REVIEW, "interview": Signal.INTERVIEW_NEEDS_INPUT}


def main() -> int:
    """Work on the assigned feature until it ends or must wait, and return the exit code."""
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):  # the orchestrator died while writing it
        return 0
    assignment = msgspec.json.decode(line, type=Assignment)
    cancel, orphaned = Cancellation(), threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: cancel.request())
    threading.Thread(target=_stop_with_parent, args=[cancel, orphaned], daemon=True).start()
    project = Project.open(assignment.settings)
    try:
        held = feature_lock(project.repo, assignment.feature).acquire(timeout=1)
    except Timeout:
        return 0  # another process has this feature
    with held:
        try:
            job = _start(project, assignment, cancel)
            _finish(job, cycle.unless_stuck(job, _work(job)), orphaned.is_set())
        except MovedOn:
            pass  # someone has finished, paused or stopped it since it was chosen
        except (RalphError, OSError) as error:  # the state cannot be written, so only the log can say it
            print(error, file=sys.stderr)
            return 1
    return 0


def _stop_with_parent(cancel: Cancellation, orphaned: threading.Event) -> None:
    """Cancel the work when stdin closes, which it does however the orchestrator dies."""
    os.read(0, 1)  # not through sys.stdin, whose lock this thread would still hold at exit
    orphaned.set()
    cancel.request()


def _start(project: Project, assignment: Assignment, cancel: Cancellation) -> Job:
    """Take the feature over, and charge for a call that died with its last process."""
    feature = assignment.feature
    landed = landing_of(project, feature) is not None
    with project.state.edit() as state:
        earlier = state.record(feature)
        first = earlier.started_at is None or earlier.status == "complete"
        lifecycle.start(state, feature, Process.current(), landed)
        forfeited = state.forfeit(feature)
    job = Job(project, assignment, state.record(feature), cancel)
    if forfeited:
        job.emit("warning", lost_call(forfeited))
    if first:
        job.emit("started", f"Started: {job.title}")
    return job


def _work(job: Job) -> Halt | cycle.Ending:
    """Run the cycle, and turn whatever cuts it short into a halt."""
    try:
        return cycle.run(job)
    except HandOver:  # its next process judges what the call left, as after any limit
        return "unfinished"
    except Halt as halt:
        return halt
    except Stopped:
        return Halt("stop_requested", STOPPED)
    except CheckoutInTheWay as obstacle:
        return Halt("checkout", str(obstacle), time.time() + _CHECKOUT_RETRY_SECONDS)
    except SandboxLost as loss:
        return _after_a_loss(job, loss)
    except Unreachable as outage:
        retry_at = outage.retry_at or time.time() + job.config.merge.poll_seconds
        return Halt("forge_down", f"{outage} It will be tried again; no work is lost.", retry_at)
    except (RalphError, OSError) as error:
        return _after_an_error(job, error)
    finally:
        if job.workspace.checkout.sandbox.keeps_running:  # removing it is slow
            job.save()
        job.workspace.close()


def _after_an_error(job: Job, error: RalphError | OSError) -> Halt:
    """Pause the feature for an error of its own. Stop the run for one that any feature would meet."""
    if isinstance(error, Trouble) or (isinstance(error, OSError) and error.errno in _DISK_ERRORS):
        return stop_the_run(error)
    try:
        job.workspace.close()  # a cluster may have no room for a second pod
        check_surroundings(job.project, job.id)
        with suppress(Stopped), rehearsal(job.project, job.cancel):  # with nothing of this feature's in it
            pass
    except (RalphError, OSError) as trouble:
        return stop_the_run(trouble)
    return pause(str(error))


def _after_a_loss(job: Job, loss: SandboxLost) -> Halt | cycle.Ending:
    """Let the feature go on in a new sandbox, unless too many have been lost."""
    job.work.losses += 1
    if job.work.losses >= MAX_LOSSES:
        job.work.losses = 0
        return stop_the_run(f"{loss} That is {MAX_LOSSES} in a row. The work up to the last call is kept.")
    job.emit("warning", f"{loss} It goes on elsewhere, from its last commit.")
    job.cancel.sleep(3 ** (job.work.losses - 1) - 1)  # the cluster itself may be away
    return "unfinished"


def _finish(job: Job, ending: Halt | cycle.Ending, orphaned: bool) -> None:
    """Record how the process ends. Its events are written under the lock, so whoever sees the state has them too."""
    with job.transaction() as state:
        if ending == "complete":
            lifecycle.complete(state, job.id)
            job.signal(Signal.FEATURE_COMPLETE, "Feature complete", "complete")
        elif ending == "unfinished":
            lifecycle.release(state, job.id)
        elif ending.cause == "trouble":
            _stop_for_trouble(job, state, ending)
        elif orphaned and ending.status == "stopped":  # the next run may have begun already
            lifecycle.interrupt(state, job.id, ending.reason)
            if state.record(job.id).status == "stopped":
                _announce(job, ending)
        else:
            lifecycle.park(state, job.id, ending, job.title)
            _announce(job, ending)


def _stop_for_trouble(job: Job, state: State, halt: Halt) -> None:
    """Have every run stop. Only the first feature to meet the trouble tells of it."""
    if state.ledger.trouble:
        lifecycle.park(state, job.id, Halt("trouble", RUN_STOPPED), job.title)
        return
    state.ledger.trouble = halt.reason
    lifecycle.park(state, job.id, halt, job.title)
    _announce(job, halt)


def _announce(job: Job, halt: Halt) -> None:
    if halt.status == "needs_input":
        name = _PAUSE_SIGNALS.get(job.work.phase, Signal.NEEDS_INPUT)
        job.signal(name, halt.reason, "waiting", cause=halt.cause)
    elif halt.cause != "queue":
        job.emit("waiting" if halt.status == "waiting" else "paused", halt.reason, cause=halt.cause)


if __name__ == "__main__":
    sys.exit(main())

"""The subprocess that takes one feature through its phases.

It reads its assignment as a line of JSON on stdin, and stops when stdin closes. It prints `<phase>` signals on stdout,
and writes events to the journal.
"""

import os
import signal
import sys
import threading
import time

import msgspec
from filelock import Timeout

from feature_loop import cycle
from feature_loop.engine.signals import Signal
from feature_loop.errors import RalphError, Stopped
from feature_loop.events import now
from feature_loop.feature.job import Assignment, Job
from feature_loop.forges.base import Unreachable
from feature_loop.git.worktrees import CheckoutInTheWay, claim
from feature_loop.landing.landed import landing_of
from feature_loop.sandboxes.base import MAX_LOSSES, Cancellation, SandboxLost
from feature_loop.store.lifecycle import Halt, pause, wait
from feature_loop.store.process import Process
from feature_loop.store.record import STOPPED, FeatureRecord
from feature_loop.store.state import QueueEntry
from feature_loop.text import dollars

_CHECKOUT_RETRY_SECONDS = 60  # the orchestrator also wakes it when the checkout changes
_PAUSE_SIGNALS = {"analysis": Signal.ANALYSIS_NEEDS_REVIEW, "interview": Signal.INTERVIEW_NEEDS_INPUT}


def main() -> int:
    """Work on the assigned feature until it ends or must wait, and return the exit code."""
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):  # the orchestrator died while writing it
        return 0
    assignment = msgspec.json.decode(line, type=Assignment)
    cancel = Cancellation()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: cancel.request())
    job, orphaned = Job(assignment, cancel), threading.Event()
    threading.Thread(target=_stop_with_parent, args=[cancel, orphaned], daemon=True).start()
    try:
        held = claim(job.repo, job.id).acquire(timeout=1)
    except Timeout:
        return 0  # another process has this feature
    with held:
        try:
            if _begin(job):
                _record_ending(job, _work(job), orphaned.is_set())
        except (RalphError, OSError) as error:  # the state cannot be written, so only the log can say it
            print(error, file=sys.stderr)
            return 1
    return 0


def _stop_with_parent(cancel: Cancellation, orphaned: threading.Event) -> None:
    """Cancel the work when stdin closes, which it does however the orchestrator dies."""
    os.read(0, 1)  # not through sys.stdin, whose lock this thread would still hold at exit
    orphaned.set()
    cancel.request()


def _begin(job: Job) -> bool:
    """False if another process has finished, paused or stopped the feature since it was chosen."""
    landed = job.record.status == "complete" and landing_of(job.project, job.id)
    with job.project.state.edit() as state:
        record = state.record(job.id)
        if record.status in ("paused", "stopped") or (record.status == "complete" and landed):
            return False
        if record.status == "complete":  # the base was reset to before it
            record = state.features[job.id] = FeatureRecord(
                cost_usd=record.cost_usd, charged_usd=record.charged_usd, calls=record.calls
            )
        first = record.started_at is None
        record.settle("running")
        record.pid, record.process, record.started_at = os.getpid(), Process.current(), record.started_at or now()
        state.dequeue(job.id)
        forfeited = state.forfeit(job.id)
    if forfeited:
        job.emit(
            "warning", f"A call was cut off at an unknown cost, so the budget is charged its cap, {dollars(forfeited)}"
        )
    if first:
        job.emit("started", f"Started: {job.title}")
    return True


def _work(job: Job) -> Halt | None:
    try:
        cycle.run(job)
    except Halt as halt:
        return halt
    except Stopped:
        return Halt("stopped", STOPPED)
    except CheckoutInTheWay as obstacle:
        return wait("checkout", str(obstacle), time.time() + _CHECKOUT_RETRY_SECONDS)
    except SandboxLost as loss:
        return _after_a_loss(job, loss)
    except Unreachable as outage:
        retry_at = outage.retry_at or time.time() + job.config.merge.poll_seconds
        return wait("checks", f"{outage} It will be tried again; no work is lost.", retry_at)
    except (RalphError, OSError) as error:
        return pause(str(error))
    finally:
        job.workspace.close()
    return None


def _after_a_loss(job: Job, loss: SandboxLost) -> Halt:
    with job.edit() as record:
        record.losses += 1
    if record.losses >= MAX_LOSSES:
        return pause(f"{loss} That is {MAX_LOSSES} in a row. The work up to the last call is kept.")
    job.emit("warning", f"{loss} It goes on elsewhere, from its last commit.")
    job.cancel.sleep(3 ** (record.losses - 1) - 1)  # the cluster itself may be away
    return Halt("pending", "")


def _record_ending(job: Job, halt: Halt | None, orphaned: bool) -> None:
    journal = job.project.journal  # finding it runs git, which must not happen under the lock
    with job.project.state.edit() as state:
        record = state.record(job.id)
        if halt is None:
            record.settle("complete")
            record.worktree = record.feedback = None
        elif orphaned and halt.status == "stopped":  # the next run may have begun already
            state.interrupt(job.id, halt.reason)
        else:
            record.settle(halt.status, halt.waiting_for, halt.reason or None)
            record.wake_at, record.out_of_money = halt.wake_at, halt.out_of_money
            if halt.waiting_for == "queue" and record.proposed:
                state.enqueue(QueueEntry(job.id, record.proposed, job.title))
        # Written before the lock is released, so that whoever sees the new state has these lines too.
        if halt is None:
            print(f"<phase>{Signal.FEATURE_COMPLETE}</phase>", flush=True)
            journal.emit("complete", job.id, "Feature complete", Signal.FEATURE_COMPLETE)
        elif halt.status == "needs_input":
            name = _PAUSE_SIGNALS.get(record.phase, Signal.NEEDS_INPUT)
            print(f"<phase>{name}</phase>", flush=True)
            journal.emit("waiting", job.id, halt.reason, name)
        elif halt.waiting_for != "queue" and record.status != "pending":
            job.emit("waiting" if halt.status == "waiting" else "paused", halt.reason)


if __name__ == "__main__":
    sys.exit(main())

"""Does the slow business with a remote forge on one thread: a poll of all open proposals, or a merge."""

import threading
import time
from collections.abc import Callable, Collection

from feature_loop.errors import RalphError
from feature_loop.forges.base import Forge, Unreachable
from feature_loop.project.project import Project
from feature_loop.store.state import State

_LONGEST_BACK_OFF = 900  # seconds
_PARTING_SECONDS = 2


class ForgeWorker:
    def __init__(self, project: Project, forge: Forge, wake: Callable[[], None]) -> None:
        self._project, self._forge, self._wake = project, forge, wake
        self._thread: threading.Thread | None = None
        self._over = self._just_back = False
        self._next_poll = 0.0  # epoch seconds
        self._troubles = 0  # in a row

    @property
    def busy(self) -> bool:
        """Until `collect`, so that no run ends on a look from before the errand's news."""
        return self._thread is not None

    @property
    def resting(self) -> bool:
        """After trouble, nothing is sent before the next poll."""
        return self._troubles > 0

    @property
    def due(self) -> bool:
        return self._forge.remote and not self.busy and time.time() >= self._next_poll

    def collect(self) -> None:
        self._just_back = self.busy and self._over
        if self._just_back:
            self._thread = None

    def poll(self, state: State, features: Collection[str]) -> None:
        """When it is time, or at once for a PR that has just been pushed or approved."""
        due = self.due and not self._just_back  # straight after an errand is when a run may end
        records = (state.features[name] for name in features if name in state.features)
        fresh = any(record.awaits_forge and record.pull and record.pull.fresh for record in records)
        if due or (fresh and not self.busy and not self.resting):
            self._next_poll = time.time() + self._project.config.merge.poll_seconds
            self.send(lambda: self._forge.poll(features))

    def send(self, errand: Callable[[], None]) -> None:
        # A daemon, since a dead network must not hold up Ctrl-C. Every errand is safe to cut short.
        self._over, self._thread = False, threading.Thread(target=self._run, args=[errand], daemon=True)
        self._thread.start()

    def close(self) -> None:
        if self._thread:
            self._thread.join(_PARTING_SECONDS)

    def _run(self, errand: Callable[[], None]) -> None:
        journal, troubles = self._project.journal, self._troubles
        self._troubles = 0
        try:
            errand()
            if troubles:
                journal.emit("info", None, "The forge answers again")
        except Exception as error:  # an answer of a shape that nobody foresaw must not end the night's polling
            self._troubles, interval = troubles + 1, self._project.config.merge.poll_seconds
            delay = max(interval, min(interval * 2 ** min(troubles, 20), _LONGEST_BACK_OFF))
            asked = error.retry_at if isinstance(error, Unreachable) else None
            self._next_poll = max(asked or 0, time.time() + delay)  # a limit that recurs must be given longer
            if not troubles:
                cause = (
                    str(error)
                    if isinstance(error, RalphError)
                    else f"The forge's answer was not understood: {error!r}."
                )
                journal.emit("warning", None, f"{cause} It will be tried again; no work is lost.")
        finally:
            self._over = True
            self._wake()

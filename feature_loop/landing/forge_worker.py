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
    """Runs one errand at a time in the background, and backs off while the forge is in trouble."""

    def __init__(self, project: Project, forge: Forge, wake: Callable[[], None]) -> None:
        self._project = project
        self._forge = forge
        self._wake = wake
        self._thread: threading.Thread | None = None
        self._over = False  # the thread has finished its errand
        self._just_back = False  # the last `collect` found it so
        self._next_poll = 0.0  # epoch seconds
        self._troubles = 0  # in a row

    @property
    def busy(self) -> bool:
        """Whether an errand is yet to be collected. A run must not end on a look from before the errand's news."""
        return self._thread is not None

    @property
    def resting(self) -> bool:
        """Whether the last errand failed, so that nothing is to be sent before the next poll."""
        return self._troubles > 0

    @property
    def due(self) -> bool:
        """Whether it is time for a poll."""
        return self._forge.remote and not self.busy and time.time() >= self._next_poll

    def collect(self) -> None:
        """Free the worker, if its errand is over."""
        self._just_back = self.busy and self._over
        if self._just_back:
            self._thread = None

    def poll(self, state: State, features: Collection[str]) -> None:
        """Start a poll if it is time, or at once for a PR that has just been pushed or approved."""
        due = self.due and not self._just_back  # straight after an errand is when a run may end
        records = (state.features[name] for name in features if name in state.features)
        fresh = any(record.awaits_forge and record.pull and record.pull.fresh for record in records)
        if due or (fresh and not self.busy and not self.resting):
            self._next_poll = time.time() + self._project.config.merge.poll_seconds
            self.send(lambda: self._forge.poll(features))

    def send(self, errand: Callable[[], None]) -> None:
        """Start an errand in the background."""
        self._over = False
        # A daemon, since a dead network must not hold up Ctrl-C. Every errand is safe to cut short.
        self._thread = threading.Thread(target=self._run, args=[errand], daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Give the errand under way a moment to finish."""
        if self._thread:
            self._thread.join(_PARTING_SECONDS)

    def _run(self, errand: Callable[[], None]) -> None:
        earlier_troubles = self._troubles
        self._troubles = 0
        try:
            errand()
            if earlier_troubles:
                self._project.journal.emit("info", None, "The forge answers again")
        except Exception as error:  # an answer of a shape that nobody foresaw must not end the night's polling
            self._back_off(error, earlier_troubles)
        finally:
            self._over = True
            self._wake()

    def _back_off(self, error: Exception, earlier_troubles: int) -> None:
        """Put off the next poll, twice as long for each failure in a row, and warn of the first."""
        self._troubles = earlier_troubles + 1
        interval = self._project.config.merge.poll_seconds
        doubled = min(interval * 2 ** min(earlier_troubles, 20), _LONGEST_BACK_OFF)
        asked = error.retry_at if isinstance(error, Unreachable) else None
        self._next_poll = max(asked or 0, time.time() + max(interval, doubled))
        if earlier_troubles:
            return
        cause = str(error) if isinstance(error, RalphError) else f"The forge's answer was not understood: {error!r}."
        self._project.journal.emit("warning", None, f"{cause} It will be tried again; no work is lost.")

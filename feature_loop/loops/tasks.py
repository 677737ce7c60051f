"""The file of `ralph loop tasks`: what is open in it, what is done, and what was left out."""

from collections import Counter

from feature_loop.backlog import tasks
from feature_loop.loops.loop import Loop
from feature_loop.loops.turns import Turn
from feature_loop.text import one_line

_MOST_LISTED = 50


class TaskFile:
    """A loop's file of tasks. It is empty for `iterate`, or in a format that ralph cannot read."""

    def __init__(self, loop: Loop) -> None:
        self._loop, self._state = loop, loop.state
        self._read()
        if not (self._state.calls and loop.was_cut_short):  # so what changed since the last tally is the user's doing
            self._state.excused = self._skipped_by_the_user()
            self._forget_what_the_user_removed()
        self._tally()

    @property
    def open(self) -> list[str]:
        return [task.title for task in tasks.remaining(self._listed)]

    @property
    def is_closed(self) -> bool:
        return bool(self._listed) and not self.open

    def count(self, turn: Turn) -> bool:
        """Read it again after a call. Returns whether that finished a task."""
        state, done = self._state, self.reread()
        state.iterations[-1].steps = [one_line(title, 80) for title in done[:5]]
        if self._listed or state.awaited:
            return bool(done)
        reported = turn.report.tasks_completed if turn.attempt.changed else 0
        state.tasks_completed += reported
        return bool(reported and state.file in turn.attempt.changed)

    def reread(self) -> list[str]:
        """Read the file again, and return the tasks that were finished since the last reading."""
        before = self._done()
        self._read()
        done = list((self._done() - before).elements())
        self._state.tasks_completed += len(done)
        self._tally()
        return done

    def _read(self) -> None:
        text = self._loop.read(self._state.file) if self._state.file else ""
        self._listed, self._skipped = tasks.parse_tasks(text), tasks.skipped(text)
        # Without their indentation, subtasks are listed too.
        everything = tasks.parse_tasks("\n".join(map(str.lstrip, text.splitlines()))) if self._skipped else []
        self._optional = {task.title for task in everything if task.optional}

    def _done(self) -> Counter[str]:
        return Counter(task.title for task in self._listed if task.state == "done")

    def _skipped_by_the_user(self) -> list[str]:
        """List the skipped tasks, but for an earlier loop's: the same command must not succeed when given again."""
        earlier = self._loop.store.all() if self._skipped else []
        given_up = {title for other in earlier if other.file == self._state.file for title in other.given_up}
        return [title for title in self._skipped if title not in given_up]

    def _forget_what_the_user_removed(self) -> None:
        state = self._state
        for title in tasks.vanished(state.awaited, self._listed):
            if _as_removed(title) not in state.skipped:
                state.awaited.remove(title)

    def _tally(self) -> None:
        """Count the tasks against what is stored, so that a call that was cut short hides nothing."""
        state = self._state
        dodged = [title for title in self._skipped if title not in state.excused and title not in self._optional]
        gone = tasks.vanished(state.awaited, self._listed)
        dodged_whole = [task.title for task in self._listed if task.state == "skipped" and task.title in dodged]
        state.awaited, state.given_up = [*self.open, *dodged_whole, *gone], [*dodged, *gone]
        state.tasks_total = state.tasks_completed + len(state.awaited) if self._listed or gone else 0
        left_out = [*map(_as_removed, gone), *self._skipped]
        state.skipped = [one_line(title, 130) for title in left_out[:_MOST_LISTED]]


def _as_removed(title: str) -> str:
    return f"{one_line(title, 120)} (removed)"

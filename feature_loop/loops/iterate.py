"""`iterate` and `tasks`: the same prompt in fresh conversations, until a claim of completion holds."""

from collections import Counter

from feature_loop.backlog import tasks
from feature_loop.loops import evidence
from feature_loop.loops.loop import Loop
from feature_loop.loops.turns import Turn, note_shortfall, stop_for_a_person, take_turn, watch
from feature_loop.text import one_line

_FALSE_CLAIM = "The agent said that it was done, and it is not. "
_REMOVED = " (removed)"


def run(loop: Loop) -> None:
    state = loop.state
    listed = _listed(loop)
    # A claim may be left from before a Ctrl-C, and the list may have been finished by hand.
    if state.claimed or (listed and not tasks.remaining(listed)):
        if not (shortfall := _shortfall(loop, listed)):
            return
        note_shortfall(loop, shortfall)
    while True:
        turn = take_turn(loop, "loop")
        earlier, listed = listed, _listed(loop)
        finished = _count(loop, earlier, listed, turn)
        shortfall = None
        if turn.claimed or (listed and not tasks.remaining(listed) and not loop.settings.strict_completion):
            if not (shortfall := _shortfall(loop, listed)):
                return
            note_shortfall(loop, shortfall, _FALSE_CLAIM)
        stop_for_a_person(turn)
        watch(loop, turn, shortfall, finished)


def mend(loop: Loop) -> None:
    """Call the agent until the evidence holds."""
    shortfall = evidence.shortfall(loop)
    while shortfall:
        note_shortfall(loop, shortfall)
        turn = take_turn(loop, "fix")
        if shortfall := evidence.shortfall(loop):
            loop.state.feedback = shortfall
            stop_for_a_person(turn)
            watch(loop, turn, shortfall)


def _listed(loop: Loop) -> list[tasks.Task]:
    """Empty for a file in a format that ralph cannot read. Then only the agent can say what is open."""
    return tasks.parse_tasks(loop.read(loop.state.file)) if loop.state.file else []


def _count(loop: Loop, earlier: list[tasks.Task], listed: list[tasks.Task], turn: Turn) -> bool:
    """Whether the file shows a task finished."""
    state, reported = loop.state, turn.report.tasks_completed if turn.attempt.changed else 0
    done = list((_done(listed) - _done(earlier)).elements())
    state.tasks_completed += len(done) if listed else reported
    state.tasks_total = state.tasks_completed + len(tasks.remaining(listed)) if listed else 0
    state.iterations[-1].steps = [one_line(title, 80) for title in done[:5]]
    gone = tasks.vanished([task.title for task in tasks.remaining(earlier)], listed)
    removed = [title for title in state.skipped if title.endswith(_REMOVED)]
    removed += [one_line(title, 120) + _REMOVED for title in gone]
    state.skipped = [*(one_line(task.title, 120) for task in listed if task.state == "skipped"), *removed][:50]
    return bool(done if listed else reported and state.file in turn.attempt.changed)


def _done(listed: list[tasks.Task]) -> Counter[str]:
    return Counter(task.title for task in listed if task.state == "done")


def _shortfall(loop: Loop, listed: list[tasks.Task]) -> str | None:
    if still_open := tasks.remaining(listed):
        return f"These tasks in {loop.state.file} are open: {one_line('; '.join(t.title for t in still_open), 600)}"
    return evidence.shortfall(loop)

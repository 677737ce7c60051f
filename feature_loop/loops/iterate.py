"""`iterate` and `tasks`: the same prompt in fresh conversations, until a claim of completion holds."""

from feature_loop.engine.shortfall import Shortfall
from feature_loop.errors import Stopped
from feature_loop.loops import evidence
from feature_loop.loops.loop import Loop, LoopEnd
from feature_loop.loops.tasks import TaskFile
from feature_loop.loops.turns import note_shortfall, stop_for_a_person, take_turn, watch
from feature_loop.text import one_line

_FALSE_CLAIM = "The agent said that it was done, and it is not. "


def run(loop: Loop) -> None:
    """Take turns until a claim of completion holds."""
    file = TaskFile(loop)
    # A claim may be left from before a Ctrl-C, and the list may have been finished by hand.
    if loop.state.claimed or file.is_closed:
        if not (shortfall := _shortfall(loop, file)):
            return
        note_shortfall(loop, shortfall)
    while True:
        try:
            turn = take_turn(loop, "loop")
        except (Stopped, LoopEnd):  # a call that was stopped may have marked tasks too
            file.reread()
            raise
        finished, shortfall = file.count(turn), None
        if turn.claimed or (file.is_closed and not loop.settings.strict_completion):
            if not (shortfall := _shortfall(loop, file)):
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
            loop.state.feedback = shortfall.report
            stop_for_a_person(turn)
            watch(loop, turn, shortfall)


def _shortfall(loop: Loop, file: TaskFile) -> Shortfall | None:
    if file.open:
        return Shortfall.of(f"These tasks in {loop.state.file} are open: {one_line('; '.join(file.open), 600)}")
    return evidence.shortfall(loop)

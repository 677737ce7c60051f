"""The board's rows for free-standing loops."""

from dataclasses import dataclass

from feature_loop.store.loop_state import LoopKind, LoopState
from feature_loop.text import command
from orchestrator.board.causes import Mood, Verb


@dataclass(frozen=True)
class LoopRow:
    """One loop. It answers the same questions as a feature's `Row`."""

    record: LoopState
    next_command: str | None = None  # only for a loop that a bare `--continue` would take

    @property
    def id(self) -> str:
        return self.record.loop_id

    @property
    def mood(self) -> Mood:
        return self._mood_and_word()[0]

    @property
    def needs_person(self) -> bool:
        return self.mood.needs_person

    @property
    def status_word(self) -> str:
        return self._mood_and_word()[1]

    @property
    def actions(self) -> dict[Verb, str]:
        """What a person may do now, each with its command."""
        verbs: list[Verb] = ["logs", "stop"] if self.record.status == "running" else ["logs"]
        return {verb: command(verb, self.id) for verb in verbs}

    def _mood_and_word(self) -> tuple[Mood, str]:
        loop = self.record
        if loop.status == "running":
            return (Mood.WAITING, "waiting") if loop.reason else (Mood.RUNNING, "running")
        if loop.status == "completed":
            return Mood.COMPLETE, "complete"
        if loop.exit_reason == "interrupted":
            return Mood.ASKING, "stopped"
        return Mood.FAILED, "call limit" if loop.status == "max_iterations_reached" else loop.status


def loop_rows(loops: list[LoopState]) -> list[LoopRow]:
    """Return a row for each loop. `loops` end with the one that ran last, which is the one that carries on."""
    unfinished = [loop for loop in loops if loop.status not in ("completed", "running") and loop.kind != "reflect"]
    latest = {loop.kind: loop for loop in unfinished}
    return [LoopRow(loop, _carry_on(loop) if latest.get(loop.kind) is loop else None) for loop in loops]


def command_for(kind: LoopKind) -> str:
    """Return the command that starts a loop of this kind."""
    return f"ralph {kind}" if kind in ("auto", "reflect") else f"ralph loop {kind}"


def _carry_on(loop: LoopState) -> str:
    """Return the command that continues a loop, with the flag without which it would stop again at once."""
    plain = f"{command_for(loop.kind)} --continue"
    if loop.tripped:
        return f"{plain} --reset-circuit"
    if loop.exit_reason == "budget":
        return f"{plain} --budget-tokens N" if loop.ledger.out_of_tokens else f"{plain} --budget USD"
    if loop.exit_reason == "max_iterations":
        used_up = loop.kind != "auto" or loop.current_iteration >= (loop.config.max_iterations or 0)
        return f"{plain} --max-iterations N" if used_up else f"{plain} --max-review-iterations N"
    return plain

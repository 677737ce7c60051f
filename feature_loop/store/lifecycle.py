"""How a feature's loop ends short of complete. The process exits, so a feature that waits holds no slot."""

from dataclasses import dataclass

from feature_loop.store.record import Status, WaitingFor


@dataclass
class Halt(Exception):
    status: Status
    reason: str
    waiting_for: WaitingFor | None = None
    wake_at: float | None = None  # epoch seconds
    out_of_money: bool = False  # a higher budget is enough to go on


def pause(reason: str) -> Halt:
    return Halt("paused", reason)


def wait(waiting_for: WaitingFor, reason: str, wake_at: float | None = None) -> Halt:
    return Halt("waiting", reason, waiting_for, wake_at)

"""What happens in a run, as the journal records it."""

from datetime import datetime
from typing import Literal, TypedDict

import msgspec

from feature_loop.status import Cause

Kind = Literal[
    "info",
    "warning",
    "started",  # a feature loop began
    "signal",  # a phase transition
    "call",  # an agent call began
    "agent",  # the agent said or did something
    "gate",
    "failure",  # an attempt fell short
    "waiting",
    "paused",
    "decision",  # a person approved, rejected, answered or resumed
    "landed",
    "complete",
]


def now() -> datetime:
    return datetime.now().astimezone().replace(microsecond=0)


class Facts(TypedDict, total=False):
    """The fields that an event may have beside its message. Code reads these, and never the message."""

    signal: str | None
    step: str | None  # of a call
    agent: str | None  # that makes a call
    model: str | None  # of a call, if ralph names one
    cause: Cause | None  # of a wait or a pause
    gate: str | None
    commit: str | None  # that was tested, or that landed
    passed: bool | None  # a gate's verdict, or that of all the gates on `commit`
    features: int | None  # how many a run sets out with; only its first event has this


class Event(msgspec.Struct, frozen=True, kw_only=True):
    type: Kind
    time: datetime = msgspec.field(default_factory=now)
    feature: str | None = None
    message: str
    signal: str | None = None
    step: str | None = None
    agent: str | None = None
    model: str | None = None
    cause: Cause | None = None
    gate: str | None = None
    commit: str | None = None
    passed: bool | None = None
    features: int | None = None


ICONS: dict[Kind, str] = {
    "info": "🔹",
    "warning": "🔶",
    "started": "🚀",
    "signal": "✅",
    "call": "🤖",
    "agent": "💬",
    "gate": "🧪",
    "failure": "❌",
    "waiting": "⏳",
    "paused": "🛑",
    "decision": "👤",
    "landed": "🔀",
    "complete": "🎉",
}

"""Whether an agent call may be made now, and for how much. No I/O: the caller holds the state's lock."""

import math
import time
from typing import Protocol

from feature_loop.agents.base import Outcome, ProviderFault
from feature_loop.config import Limits
from feature_loop.store import lifecycle
from feature_loop.store.lifecycle import Halt
from feature_loop.store.state import Hold, Ledger, State
from feature_loop.text import dollars, one_line

SMALLEST_CAP = 0.01  # dollars
_HOUR = 3600
_FIRST_DELAY = {"usage_limit": 60, "overload": 5}  # seconds, doubled each time, where the provider names no reset
_LONGEST_DELAY = 1800
_LATEST_RESET = 35 * 24 * _HOUR  # no plan's window is longer, so a later time is a mistake
_RESERVED_RETRY = 15
_ALL_RESERVED = "Calls in progress have the rest of the budget reserved."


class Spender(Protocol):
    """A feature's record, or a loop's."""

    cost_usd: float | None
    charged_usd: float
    input_tokens: int
    output_tokens: int
    recent_calls: list[float]


def admit(state: State, feature: str, limits: Limits, peers: int, now: float) -> float | None:
    state.forfeit_lost_calls()
    return reserve(state.ledger, state.record(feature), feature, limits, peers, now)


def settle(state: State, feature: str, outcome: Outcome, worked: bool) -> float:
    lifecycle.wake(state, "budget_reserved")
    return book(state.ledger, state.record(feature), feature, outcome, worked)


def reserve(ledger: Ledger, record: Spender, name: str, limits: Limits, peers: int, now: float) -> float | None:
    """Reserve the call's cap and return it, None being no cap; or raise `Halt`.

    `peers` is how many calls may be under way at once. Each gets a share, so that together they cannot overspend.
    """
    if ledger.refusal:
        raise Halt("provider_refused", ledger.refusal)
    if ledger.hold and ledger.hold.until > now:
        raise Halt("provider_limit", ledger.hold.reason, ledger.hold.until)
    recent = [moment for moment in record.recent_calls if moment > now - _HOUR]
    if limits.calls_per_hour and len(recent) >= limits.calls_per_hour:
        until = recent[-limits.calls_per_hour] + _HOUR
        reason = f"It has made {len(recent)} calls in an hour (`limits.calls_per_hour`). {_next_try(until)}"
        raise Halt("hourly_limit", reason, until)

    caps = []
    if (own := limits.feature_budget_usd) is not None:
        caps.append(round(own - record.charged_usd, 6))
        if caps[-1] < SMALLEST_CAP:
            raise _spent(f"Its budget of {dollars(own)} is spent. Raise `limits.feature_budget_usd`, and run again.")
    if ledger.budget_usd is not None:
        caps.append(_share(ledger, ledger.budget_usd, peers, now))
    record.recent_calls = [*recent, now] if limits.calls_per_hour else []
    if name not in ledger.features:  # its row was added in mid-run
        ledger.features.append(name)
    if not caps:
        return None
    ledger.reserved[name] = min(caps)
    return ledger.reserved[name]


def _share(ledger: Ledger, budget: float, peers: int, now: float) -> float:
    left = round(budget - ledger.spent_usd, 6)
    free = round(left - sum(ledger.reserved.values()), 6)
    if left < SMALLEST_CAP:
        raise _spent(f"The run's budget of {dollars(budget)} is spent. Run again with a higher --budget, or --new-run.")
    if free < SMALLEST_CAP:
        raise Halt("budget_reserved", _ALL_RESERVED, now + _RESERVED_RETRY)
    millionths = round(free * 1e6) / max(1, peers - len(ledger.reserved))
    return max(SMALLEST_CAP, math.floor(millionths) / 1e6)


def _spent(reason: str) -> Halt:
    return Halt("budget_spent", reason)


def book(ledger: Ledger, record: Spender, name: str, outcome: Outcome, worked: bool) -> float:
    """Release a call's reservation, and book its cost.

    One that did work and named no cost may have used its whole cap. Returns what was charged on that presumption.
    """
    cap = ledger.reserved.pop(name, 0)
    if outcome.cost_usd is not None:
        record.cost_usd = round((record.cost_usd or 0) + outcome.cost_usd, 6)
    presumed = cap if worked and outcome.cost_usd is None else 0
    record.charged_usd = round(record.charged_usd + (outcome.cost_usd or presumed), 6)
    ledger.spent_usd = round(ledger.spent_usd + (outcome.cost_usd or presumed), 6)
    record.input_tokens += outcome.input_tokens or 0
    record.output_tokens += outcome.output_tokens or 0
    if not outcome.error:
        ledger.faults = 0
    return presumed


def presumption(cap: float) -> str:
    return f"The call reported no cost, so the budget is charged its cap, {dollars(cap)}"


def note_fault(ledger: Ledger, fault: ProviderFault, now: float) -> Halt:
    """A provider's trouble is every loop's, so it goes where they all look."""
    message = one_line(fault.message).rstrip(".") + "."
    if fault.kind not in _FIRST_DELAY:
        cure = {"authentication": "Renew the credentials", "billing": "Check the account"}.get(fault.kind, "Correct it")
        ledger.refusal = f"The model's provider refused the call: {message} {cure}, and run again."
        return Halt("provider_refused", ledger.refusal)
    held = ledger.hold if ledger.hold and ledger.hold.until > now else None
    if fault.resets_at and now < fault.resets_at < now + _LATEST_RESET:
        until = fault.resets_at + 1
    elif held:  # calls that were under way together meet the same trouble; that is one fault
        until = held.until
    else:
        until = now + min(_FIRST_DELAY[fault.kind] * 2**ledger.faults, _LONGEST_DELAY)
        ledger.faults += 1
    ledger.hold = held if held and held.until >= until else Hold(until, f"{message} {_next_try(until)}")
    return Halt("provider_limit", ledger.hold.reason, ledger.hold.until)


def _next_try(moment: float) -> str:
    return f"The next try is on {time.strftime('%a %d %b at %H:%M:%S', time.localtime(moment))}."

"""Whether an agent call may be made now, and for how much. No I/O: the caller holds the state's lock."""

import math
import time
from dataclasses import dataclass

from feature_loop.agents.base import Outcome, ProviderFault
from feature_loop.config import Limits
from feature_loop.store import lifecycle
from feature_loop.store.lifecycle import Halt
from feature_loop.store.state import Hold, Ledger, Spend, State
from feature_loop.text import dollars, one_line

SMALLEST_CAP = 0.01  # dollars
_HOUR = 3600
_FIRST_DELAY = {"usage_limit": 60, "overload": 5}  # seconds, doubled each time, where the provider names no reset
_CURES = {
    "authentication": "Renew the credentials",
    "billing": "Check the account",
    "outdated": (
        "Update the agent's program, on this machine or in your image (if ralph added it to the image, remove those "
        "that `docker image ls ralph-sandbox` lists, and run `docker image prune`)"
    ),
}
_LONGEST_DELAY = 1800
_LATEST_RESET = 35 * 24 * _HOUR  # no plan's window is longer, so a later time is a mistake
_RESERVED_RETRY = 15
_ALL_RESERVED = "Calls in progress have the rest of the budget reserved."


@dataclass
class Account:
    """One caller's spend, and the ledger that it draws on."""

    name: str
    ledger: Ledger
    spend: Spend

    @property
    def iteration(self) -> int:
        """The number by which people and the agent know the last call."""
        return self.spend.calls

    def reserve(self, limits: Limits, peers: int, now: float) -> float | None:
        """Count a call, reserve its cap and return that, None being no cap. Raise `Halt` if it may not be made.

        `peers` is how many calls may be under way at once. Each gets a share, so that together they cannot overspend.
        """
        ledger, spend = self.ledger, self.spend
        recent = [moment for moment in spend.recent_calls if moment > now - _HOUR]
        _check_limits(ledger, recent, limits.calls_per_hour, now)
        caps = []
        if limits.feature_budget_usd is not None:
            caps.append(_left_of_own(spend, limits.feature_budget_usd))
        if ledger.budget_usd is not None:
            caps.append(_share(ledger, ledger.budget_usd, peers, now))

        spend.calls += 1
        spend.recent_calls = [*recent, now] if limits.calls_per_hour else []
        if self.name not in ledger.features:  # its row was added in mid-run
            ledger.features.append(self.name)
        if caps:
            ledger.reserved[self.name] = min(caps)
        return min(caps, default=None)

    def book(self, outcome: Outcome, worked: bool) -> float:
        """Release a call's reservation, and book its cost.

        One that did work and named no cost may have used its whole cap. Returns what was charged on that presumption.
        """
        ledger, spend = self.ledger, self.spend
        spend.input_tokens += outcome.input_tokens or 0
        spend.output_tokens += outcome.output_tokens or 0
        if not outcome.error:
            ledger.faults = 0
        if outcome.cost_usd is not None:
            spend.cost_usd = round((spend.cost_usd or 0) + outcome.cost_usd, 6)
            ledger.charge(spend, outcome.cost_usd)
        elif worked:
            return ledger.forfeit(self.name, spend)
        ledger.reserved.pop(self.name, None)
        return 0


class FeatureAccount(Account):
    """A feature's account, whose ledger the other features share."""

    def __init__(self, state: State, feature: str) -> None:
        self._state = state
        self._record = state.record(feature)
        super().__init__(feature, state.ledger, self._record)

    @property
    def iteration(self) -> int:
        return self._record.iterations

    def reserve(self, limits: Limits, peers: int, now: float) -> float | None:
        self._state.forfeit_lost_calls()
        cap = super().reserve(limits, peers, now)
        self._record.iterations += 1
        return cap

    def book(self, outcome: Outcome, worked: bool) -> float:
        lifecycle.wake(self._state, "budget_reserved")
        return super().book(outcome, worked)


def presumption(cap: float) -> str:
    """Say that a call was charged its cap."""
    return f"The call reported no cost, so the budget is charged its cap, {dollars(cap)}"


def note_fault(ledger: Ledger, fault: ProviderFault, now: float) -> Halt:
    """Put a provider's trouble in the ledger, where every caller looks, and return the halt for it."""
    message = one_line(fault.message).rstrip(".") + "."
    if fault.kind not in _FIRST_DELAY:
        cure = _CURES.get(fault.kind, "Correct it")
        lead = "The agent cannot be used" if fault.kind == "outdated" else "The model's provider refused the call"
        ledger.refusal = f"{lead}: {message} {cure}, and run again."
        return Halt("provider_refused", ledger.refusal)
    held = ledger.hold if ledger.hold and ledger.hold.until > now else None
    if fault.resets_at and now < fault.resets_at < now + _LATEST_RESET:
        until = fault.resets_at + 1
    elif held:  # calls that were under way together meet the same trouble; that is one fault
        until = held.until
    else:
        until = now + min(_FIRST_DELAY[fault.kind] * 2**ledger.faults, _LONGEST_DELAY)
        ledger.faults += 1
    if held is None or held.until < until:
        held = ledger.hold = Hold(until, f"{message} {_next_try(until)}")
    return Halt("provider_limit", held.reason, held.until)


def note_start(ledger: Ledger, caller: str, false_start: bool, max_failures: int) -> bool:
    """Count a call that failed before the agent said a word, and return whether the agent itself is to blame.

    It is once two features have had such calls and one has tried again, with no other kind of call between.
    """
    if not false_start:
        ledger.false_starts = {}
        return False
    counts = ledger.false_starts
    counts[caller] = counts.get(caller, 0) + 1
    return len(counts) > 1 and max(counts.values()) >= min(2, max_failures)


def _check_limits(ledger: Ledger, recent: list[float], calls_per_hour: int, now: float) -> None:
    """Raise `Halt` if the provider, or the hourly limit, allows no call now."""
    if ledger.refusal:
        raise Halt("provider_refused", ledger.refusal)
    if ledger.trouble:
        raise Halt("trouble", ledger.trouble)
    if ledger.hold and ledger.hold.until > now:
        raise Halt("provider_limit", ledger.hold.reason, ledger.hold.until)
    if calls_per_hour and len(recent) >= calls_per_hour:
        until = recent[-calls_per_hour] + _HOUR
        reason = f"It has made {len(recent)} calls in an hour (`limits.calls_per_hour`). {_next_try(until)}"
        raise Halt("hourly_limit", reason, until)


def _left_of_own(spend: Spend, budget: float) -> float:
    left = round(budget - spend.charged_usd, 6)
    if left < SMALLEST_CAP:
        raise _spent(f"Its budget of {dollars(budget)} is spent. Raise `limits.feature_budget_usd`, and run again.")
    return left


def _share(ledger: Ledger, budget: float, peers: int, now: float) -> float:
    """Return one call's share of what is left of the run's budget."""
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


def _next_try(moment: float) -> str:
    return f"The next try is on {time.strftime('%a %d %b at %H:%M:%S', time.localtime(moment))}."

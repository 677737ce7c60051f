"""Which agent takes the next call, given the trouble that each has met. No I/O."""

import time
from collections.abc import Sequence

from feature_loop.agents.base import ProviderFault
from feature_loop.agents.configured import ConfiguredAgent
from feature_loop.store.lifecycle import Halt
from feature_loop.store.state import Access, Hold, Ledger
from feature_loop.text import one_line

_FIRST_DELAY = {"usage_limit": 60, "overload": 5}  # seconds, doubled each time, where the provider names no reset
_LONGEST_DELAY = 1800
_LATEST_RESET = 35 * 24 * 3600  # no plan's window is longer, so a later time is a mistake
_CURES = {
    "authentication": "Renew the credentials",
    "billing": "Check the account",
    "outdated": (
        "Update the agent's program, on this machine or in your image (if ralph added it to the image, remove those "
        "that `docker image ls ralph-sandbox` lists, and run `docker image prune`)"
    ),
}


class HandOver(Halt):
    """A halt that is over at once, because another agent can go on."""


def next_agent(ledger: Ledger, agents: Sequence[ConfiguredAgent], now: float) -> ConfiguredAgent:
    """Return the first of these that can be called, or raise `Halt` until the earliest can."""
    if ledger.refusal:
        raise Halt("provider_refused", ledger.refusal)
    if ledger.trouble:
        raise Halt("trouble", ledger.trouble)
    holds = []
    for agent in agents:
        access = ledger.agents.get(agent.key, Access())
        if access.refusal:
            continue
        if not access.hold or access.hold.until <= now:
            return agent
        holds.append(access.hold)
        if access.hold.overload and agent is agents[0]:  # that passes soon, and the builder keeps its conversation
            break
    if not holds:  # a run beside this one has had this run's first agent refused
        return agents[0]
    earliest = min(holds, key=lambda hold: hold.until)
    raise Halt("provider_limit", earliest.reason, earliest.until)


def note_fault(
    ledger: Ledger, fault: ProviderFault, agent: ConfiguredAgent, configured: Sequence[ConfiguredAgent], now: float
) -> str:
    """Put an agent's trouble in the ledger, where every caller looks, and return it in words.

    A refusal of the first of the `configured` agents stops the run. Any other agent is only left out of it.
    """
    message = one_line(fault.message).rstrip(".") + "."
    if len(configured) > 1:
        message = f"{agent.label}: {message}"
    access = ledger.agents.setdefault(agent.key, Access())
    if fault.kind in _FIRST_DELAY:
        words = _hold(access, fault, message, now).reason
    else:
        lead = "The agent cannot be used" if fault.kind == "outdated" else "The model's provider refused the call"
        words = f"{lead}: {message} {_CURES.get(fault.kind, 'Correct it')}, and run again."
        if agent.key == configured[0].key:
            ledger.refusal = words
        else:
            words = access.refusal = f"{words} This run does without it."
    ledger.sum_up([each.key for each in configured])
    return words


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


def after_a_fault(ledger: Ledger, agents: Sequence[ConfiguredAgent], now: float) -> Halt:
    """Return what a caller does whose call has met a fault: stop, wait, or go on with another agent."""
    try:
        return HandOver("provider_limit", f"It goes on with {next_agent(ledger, agents, now).label}.", now)
    except Halt as halt:
        return halt


def next_try(moment: float) -> str:
    return f"The next try is on {time.strftime('%a %d %b at %H:%M:%S', time.localtime(moment))}."


def _hold(access: Access, fault: ProviderFault, message: str, now: float) -> Hold:
    """Hold an agent until its limit resets, or for longer each time."""
    held = access.hold if access.hold and access.hold.until > now else None
    if fault.resets_at and now < fault.resets_at < now + _LATEST_RESET:
        until = fault.resets_at + 1
    elif held:  # calls that were under way together meet the same trouble; that is one fault
        until = held.until
    else:
        until = now + min(_FIRST_DELAY[fault.kind] * 2**access.faults, _LONGEST_DELAY)
        access.faults += 1
    if held is None or held.until < until:
        held = access.hold = Hold(until, f"{message} {next_try(until)}", overload=fault.kind == "overload")
    return held

"""Tells the provider's faults among Codex's errors, which have words but no class."""

import re
from dataclasses import replace
from datetime import datetime, timedelta

from feature_loop.agents.base import ProviderFault

_STATUS = r"(?:unexpected status|exceeded retry limit, last status:) "

# Each must match from the start: further on, an error may quote anything.
_FAULTS = {
    r"You.ve hit your usage limit|rate limit exceeded": ProviderFault("usage_limit", ""),
    rf"{_STATUS}429|stream disconnected before completion: Rate limit": ProviderFault("usage_limit", ""),
    rf"{_STATUS}401|Your access token could not be refreshed": ProviderFault("authentication", ""),
    r"Missing environment variable": ProviderFault("authentication", ""),
    rf"{_STATUS}402|Quota exceeded|To use Codex with your ChatGPT plan": ProviderFault("billing", ""),
    r"Your workspace is out of credits|You hit your spend cap": ProviderFault("billing", ""),
    r"The (?:requested )?model \S+ does not exist": ProviderFault("unknown_model", ""),
    r'(?:\{"detail": ?")?The \S+ model is not supported': ProviderFault("unknown_model", ""),
    rf"{_STATUS}5\d\d|We.re currently experiencing high demand": ProviderFault("overload", ""),
    r"Selected model is at capacity|Connection failed|request timed out": ProviderFault("overload", ""),
    r"stream disconnected before completion(?!: Incomplete response)": ProviderFault("overload", ""),
}
_RETRY = re.compile(r"Reconnecting\.\.\. [^(]*\((.*)\)", re.DOTALL)
# "1:39 PM" for today, or "Dec 27th, 2026 11:37 PM".
_RESET = re.compile(r"[Tt]ry again at (?:(\w{3} \d\d?)\w\w(, \d{4}) )?(\d\d?:\d\d [AP]M)")


def read_fault(error: str, now: datetime) -> ProviderFault | None:
    """`now` is local time, as Codex's is. None is the call's own failure, such as a prompt that is too long."""
    words = retry[1] if (retry := _RETRY.fullmatch(error)) else error
    for pattern, fault in _FAULTS.items():
        if re.match(pattern, words):
            return replace(fault, message=words, resets_at=_reset(words, now) if fault.kind == "usage_limit" else None)
    return None


def _reset(words: str, now: datetime) -> float | None:
    if not (match := _RESET.search(words)):
        return None
    day = match[1] + match[2] if match[1] else now.strftime("%b %d, %Y")
    try:
        # Codex drops the seconds, so the limit may last to the end of that minute.
        return (datetime.strptime(f"{day} {match[3]}", "%b %d, %Y %I:%M %p") + timedelta(minutes=1)).timestamp()
    except (ValueError, OverflowError):
        return None

"""Whether an agent call may be made now, and for how much. No I/O: the caller holds the state's lock."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from feature_loop.agents.base import Outcome
from feature_loop.agents.configured import ConfiguredAgent
from feature_loop.config import Limits
from feature_loop.engine.fallback import next_try
from feature_loop.errors import UsageError
from feature_loop.store import lifecycle
from feature_loop.store.lifecycle import Halt
from feature_loop.store.state import Charge, Ledger, Spend, State
from feature_loop.text import dollars

SMALLEST_CAP = 0.01  # dollars
# For estimates, in tokens. Each is on the high side.
_OPENING = 20_000  # an agent's own instructions and tools
_PER_TOOL_CALL = 3000  # what one adds to the conversation, with its result
_LONGEST_CONVERSATION = 400_000
_CHARACTERS_A_TOKEN = 3
_HOUR = 3600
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

    def reserve(self, agent: ConfiguredAgent, limits: Limits, peers: int, now: float) -> float | None:
        """Count a call, reserve its caps, and return that in dollars, if any. Raise `Halt` if it may not be made.

        `peers` is how many calls may be under way at once. Each gets a share, so that together they cannot overspend.
        """
        ledger, spend = self.ledger, self.spend
        recent = [moment for moment in spend.recent_calls if moment > now - _HOUR]
        _check_hourly_limit(recent, limits.calls_per_hour)
        cap = self._dollar_cap(limits, peers, now)
        tokens = self._token_cap(limits, peers, now)

        spend.calls += 1
        spend.calls_by_agent[agent.label] = spend.calls_by_agent.get(agent.label, 0) + 1
        spend.recent_calls = [*recent, now] if limits.calls_per_hour else []
        if self.name not in ledger.features:  # its row was added in mid-run
            ledger.features.append(self.name)
        # An agent that never reports one of the two would forfeit it every time. The other budget bounds it.
        if tokens and agent.driver.reports_tokens:
            ledger.reserved_tokens[self.name] = tokens
        if cap and agent.driver.reports_cost:
            ledger.reserved[self.name] = cap
            return cap
        return None

    def book(self, agent: ConfiguredAgent, outcome: Outcome, worked: bool, estimate: int) -> Charge:
        """Release a call's reservations, and book what it used. Returns what was charged beyond what it reported.

        One that did work and did not say is charged its whole cap in dollars, and the `estimate` of its tokens.
        """
        ledger, spend = self.ledger, self.spend
        tokens = (outcome.input_tokens or 0) + (outcome.output_tokens or 0)
        spend.input_tokens += outcome.input_tokens or 0
        spend.output_tokens += outcome.output_tokens or 0
        ledger.spent_tokens += tokens
        if not outcome.error and agent.key in ledger.agents:
            ledger.faults = ledger.agents[agent.key].faults = 0
        if outcome.cost_usd is not None:
            spend.cost_usd = round((spend.cost_usd or 0) + outcome.cost_usd, 6)
            ledger.charge(spend, outcome.cost_usd)
        elif worked and not agent.driver.reports_cost:
            spend.unpriced_calls += 1

        if outcome.cost_usd is not None or not worked:
            ledger.reserved.pop(self.name, None)
        if self.name in ledger.reserved_tokens:  # no agent is held to that cap, so it says nothing of what was used
            uncounted = outcome.uncounted_tokens or (worked and not tokens)
            ledger.reserved_tokens[self.name] = max(0, estimate - tokens) if uncounted else 0
        return ledger.forfeit(self.name, spend)

    def _dollar_cap(self, limits: Limits, peers: int, now: float) -> float | None:
        caps = []
        if limits.feature_budget_usd is not None:
            caps.append(_left_of_own(self.spend, limits.feature_budget_usd))
        if self.ledger.budget_usd is not None:
            caps.append(_share(self.ledger, self.ledger.budget_usd, peers, now))
        return min(caps, default=None)

    def _token_cap(self, limits: Limits, peers: int, now: float) -> int | None:
        caps = []
        if limits.feature_budget_tokens is not None:
            caps.append(_own_tokens_left(self.spend, limits.feature_budget_tokens))
        if self.ledger.budget_tokens is not None:
            caps.append(_token_share(self.ledger, self.ledger.budget_tokens, peers, now))
        return min(caps, default=None)


class FeatureAccount(Account):
    """A feature's account, whose ledger the other features share."""

    def __init__(self, state: State, feature: str) -> None:
        self._state = state
        self._record = state.record(feature)
        super().__init__(feature, state.ledger, self._record)

    @property
    def iteration(self) -> int:
        return self._record.iterations

    def reserve(self, agent: ConfiguredAgent, limits: Limits, peers: int, now: float) -> float | None:
        self._state.forfeit_lost_calls()
        cap = super().reserve(agent, limits, peers, now)
        self._record.iterations += 1
        return cap

    def book(self, agent: ConfiguredAgent, outcome: Outcome, worked: bool, estimate: int) -> Charge:
        lifecycle.wake(self._state, "budget_reserved")
        return super().book(agent, outcome, worked, estimate)


def estimate_tokens(prompt: str, resumed: Outcome, tool_calls: int) -> int:
    """Estimate a call's tokens. After each tool call the model reads the whole conversation again.

    `resumed` is what that conversation had used before the call, which is at least its length.
    """
    first = _OPENING + len(prompt) // _CHARACTERS_A_TOKEN + (resumed.input_tokens or 0) + (resumed.output_tokens or 0)
    return sum(min(first + made * _PER_TOOL_CALL, _LONGEST_CONVERSATION) for made in range(tool_calls + 1))


def presumption(charge: Charge) -> str:
    """Say what a call was charged for what it did not report."""
    if charge.usd:
        return f"The call reported no cost, so the budget is charged its cap, {charge}"
    return f"The call did not report all its tokens, so the budget is charged an estimate, {charge}"


def lost_call(charge: Charge) -> str:
    """Say what was charged for a call that died with its process."""
    return f"A call was cut off at an unknown cost, so the budget is charged its cap, {charge}"


def check_budgets(agents: Sequence[ConfiguredAgent], in_dollars: bool, in_tokens: bool, removal: str) -> None:
    """Raise UsageError unless each agent is bound by one of the budgets, and each budget binds an agent.

    `removal` is the sentence that says how to be rid of a budget.
    """
    if not (in_dollars or in_tokens):
        return
    for agent in agents:
        cost, tokens = agent.driver.reports_cost, agent.driver.reports_tokens
        if (in_dollars and cost) or (in_tokens and tokens):
            continue
        if tokens:
            lack, cure = "no cost", "Give it a budget in tokens, with --budget-tokens or `limits.budget_tokens`."
        elif cost:
            lack, cure = "no tokens", "Give it a budget in dollars, with --budget or `limits.budget_usd`."
        else:
            lack, cure = "no cost and no tokens", "Use another agent."
        raise UsageError(
            f"The `{agent.settings.name}` agent reports {lack}, so a budget could not be kept. {cure} Or {removal}"
        )
    if in_dollars and not any(agent.driver.reports_cost for agent in agents):
        raise UsageError(f"No agent here reports its cost, so a budget in dollars could not be kept: {removal}")
    if in_tokens and not any(agent.driver.reports_tokens for agent in agents):
        raise UsageError(f"No agent here reports its tokens, so a budget in tokens could not be kept: {removal}")


def _check_hourly_limit(recent: list[float], calls_per_hour: int) -> None:
    if calls_per_hour and len(recent) >= calls_per_hour:
        until = recent[-calls_per_hour] + _HOUR
        reason = f"It has made {len(recent)} calls in an hour (`limits.calls_per_hour`). {next_try(until)}"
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


def _own_tokens_left(spend: Spend, budget: int) -> int:
    left = budget - spend.input_tokens - spend.output_tokens - spend.presumed_tokens
    if left <= 0:
        raise _spent(f"Its budget of {budget:,} tokens is spent. Raise `limits.feature_budget_tokens`, and run again.")
    return left


def _token_share(ledger: Ledger, budget: int, peers: int, now: float) -> int:
    """Return one call's share of what is left of the run's tokens."""
    if ledger.out_of_tokens:
        cure = "Run again with a higher --budget-tokens, or --new-run."
        raise _spent(f"The run's budget of {budget:,} tokens is spent. {cure}")
    free = budget - ledger.spent_tokens - sum(ledger.reserved_tokens.values())
    if free <= 0:
        raise Halt("budget_reserved", _ALL_RESERVED, now + _RESERVED_RETRY)
    return max(1, free // max(1, peers - len(ledger.reserved_tokens)))


def _spent(reason: str) -> Halt:
    return Halt("budget_spent", reason)

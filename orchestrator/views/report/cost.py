"""What was spent. A cost that nobody reported is never counted as nothing."""

from dataclasses import dataclass

from feature_loop.store.loop_state import LoopState
from feature_loop.store.record import FeatureRecord
from feature_loop.text import dollars
from orchestrator.board.rows import Row


@dataclass(frozen=True)
class Spend:
    name: str
    record: FeatureRecord | LoopState

    @property
    def partial(self) -> bool:
        """Whether some call's cost is unknown. Such a call is charged its cap, so the charge exceeds the cost."""
        record = self.record
        return record.cost_usd is None or record.unpriced_calls > 0 or record.charged_usd > record.cost_usd + 0.005

    @property
    def amount(self) -> str:
        return _worded(self.record.cost_usd, self.partial)


@dataclass(frozen=True)
class Cost:
    spends: list[Spend]  # the dearest first
    total: str
    partial: bool


def add_up(rows: list[Row], loops: list[LoopState]) -> Cost:
    """List what each feature and loop spent, and the total."""
    everything = [*(Spend(row.id, row.record) for row in rows), *(Spend(loop.loop_id, loop) for loop in loops)]
    spends = [spend for spend in everything if spend.record.calls or spend.record.cost_usd is not None]
    spends.sort(key=lambda spend: -(spend.record.cost_usd or 0))
    known = [spend.record.cost_usd for spend in spends if spend.record.cost_usd is not None]
    partial = any(spend.partial for spend in spends)
    return Cost(spends, _worded(sum(known) if known else None, partial), partial)


def _worded(cost: float | None, partial: bool) -> str:
    if partial:
        return f"at least {dollars(cost)}" if cost else dollars(None)
    return dollars(cost)

from tally.money import format_cents
from tally.split import split


def receipt(cents: int, names: list[str]) -> str:
    rows = [*zip(names, split(cents, len(names)), strict=True), ("Total", cents)]
    left, right = max(len(name) for name, _ in rows), len(format_cents(cents))
    return "\n".join(f"{name:<{left}}  {format_cents(share):>{right}}" for name, share in rows)

"""What a check finds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Finding:
    status: str  # passed, failed or not_tried
    detail: str
    figures: dict[str, Any] = field(default_factory=dict)


Check = Callable[[], Finding]


def not_tried(reason: str) -> Finding:
    return Finding("not_tried", reason)


def within(gaps: dict[str, tuple[float, float]]) -> Finding:
    """From each gap and its limit, by name. One that is not a number is over any limit."""
    over = {name: pair for name, pair in gaps.items() if not pair[0] <= pair[1]}
    said = (f"{name} {gap:.2g}" + f" (at most {limit:g})" * bool(over) for name, (gap, limit) in (over or gaps).items())
    figures = {name: {"gap": gap, "limit": limit} for name, (gap, limit) in gaps.items()}
    return Finding("failed" if over else "passed", ", ".join(said), figures)

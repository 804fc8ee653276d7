"""`turnlab doctor`, which tests this machine with random models, and needs no network, TextWorld or browser."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass
class Result:
    """The outcome of one check, as doctor.json records it."""

    status: Literal["passed", "failed", "not_tried"]
    detail: str
    figures: dict[str, Any] = field(default_factory=dict)

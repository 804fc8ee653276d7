"""Players that ask the environment what to do: for demonstrations, pre-training and reference scores."""

from collections.abc import Sequence
from typing import Any

from turnlab.settings import InputError
from turnlab.types import Action, Seat


class ScriptedPolicy:
    """The expert, except that with probability `noise` a step is any valid action."""

    def __init__(self, noise: float) -> None:
        self.noise = noise

    def act(self, seats: Sequence[Seat], temperature: float) -> list[Action]:
        return [
            Action(seat.rng.choice(_ask(seat, "actions")) if seat.rng.random() < self.noise else _ask(seat, "expert"))
            for seat in seats
        ]

    def release(self) -> None:
        pass


def _ask(seat: Seat, method: str) -> Any:
    if not hasattr(seat.env, method):
        raise InputError(f"{type(seat.env).__name__} has no {method}() method, which scripted play needs.")
    return getattr(seat.env, method)()

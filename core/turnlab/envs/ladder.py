"""Corridors of many lengths. Aimless play wins the short ones now and then, and the longest never."""

import random
from dataclasses import dataclass, replace

from turnlab import End, Observation, Step, Task
from turnlab.envs.corridor import Corridor

SPARE_STEPS = 3  # as in a corridor
NEAR = 3  # moves, by which a varied task may be shorter or longer


@dataclass
class Ladder(Corridor):
    """Corridors of every length from env.shortest to env.length, for curricula."""

    length: int = 12
    shortest: int = 1

    def __post_init__(self) -> None:
        if not 1 <= self.shortest <= self.length:
            raise ValueError(f"env.shortest must be from 1 to env.length={self.length}, not {self.shortest}")

    def make_task(self, seed: int) -> Task:
        return _task(self.shortest + seed % (self.length - self.shortest + 1), seed)

    def varied(self, task: Task, rng: random.Random) -> Task | None:
        """Another route, of nearly the same length. It may be shorter than any training task."""
        moves = len(task.data["route"]) + rng.randint(-NEAR, NEAR)
        return _task(moves, rng.getrandbits(32) + 2**32) if 1 <= moves <= self.length else None  # past every split

    def reset(self, task: Task) -> Observation:
        self.steps_left = len(task.data["route"]) + SPARE_STEPS
        return super().reset(task)

    def step(self, action: str) -> Step:
        """Each task has a limit of its own, or a short one could be won by wandering for as long as the longest."""
        step, self.steps_left = super().step(action), self.steps_left - 1
        return step if step.end or self.steps_left else replace(step, end=End.OUT_OF_STEPS)


def _task(moves: int, seed: int) -> Task:
    """The goal gives the distance, so that a critic can tell a hard task from an easy one before it is played."""
    task = Corridor(moves).make_task(seed)
    return replace(task, goal=f"Find the coin. Moves: {moves}", tags={"moves": str(moves)})

"""Corridors of many lengths. A random policy sometimes wins the short ones, and never the longest."""

import random
from dataclasses import dataclass, replace

from turnlab import End, Observation, Step, Task
from turnlab.envs.corridor import Corridor
from turnlab.settings import setting

SPARE_STEPS = 3  # as in a corridor
MAX_CHANGE = 3  # the moves by which a varied task may be shorter or longer


@dataclass
class Ladder(Corridor):
    """Corridors of every length from env.shortest to env.length, for curricula."""

    length: int = setting(12, "The number of moves to the coin in the longest corridor.")
    shortest: int = setting(1, "The number of moves to the coin in the shortest corridor.")

    def __post_init__(self) -> None:
        if not 1 <= self.shortest <= self.length:
            raise ValueError(f"env.shortest must be from 1 to env.length={self.length}, not {self.shortest}")

    def make_task(self, seed: int) -> Task:
        return _task(self.shortest + seed % (self.length - self.shortest + 1), seed)

    def varied(self, task: Task, rng: random.Random) -> Task | None:
        """Return another route of nearly the same length. It may be shorter than any training task."""
        moves = len(task.data["route"]) + rng.randint(-MAX_CHANGE, MAX_CHANGE)
        return _task(moves, rng.getrandbits(32) + 2**32) if 1 <= moves <= self.length else None  # a seed in no split

    def reset(self, task: Task) -> Observation:
        self.steps_left = len(task.data["route"]) + SPARE_STEPS
        return super().reset(task)

    def step(self, action: str) -> Step:
        """Take a step under this task's own step limit, since with a longer limit a random walk could win."""
        step, self.steps_left = super().step(action), self.steps_left - 1
        return step if step.end or self.steps_left else replace(step, end=End.OUT_OF_STEPS)


def _task(moves: int, seed: int) -> Task:
    """Make a corridor whose goal gives its length, so that a critic can tell hard tasks from easy ones in advance."""
    task = Corridor(moves).make_task(seed)
    return replace(task, goal=f"Find the coin. Moves: {moves}", tags={"moves": str(moves)})

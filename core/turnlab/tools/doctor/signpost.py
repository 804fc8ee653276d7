"""The doctor's known task: two signs, each to be followed. A guess wins one time in four."""

import random

from turnlab.types import End, Observation, Step, Task

WAYS = ["n", "s"]  # a token each


class Signpost:
    max_steps = 2
    has_progress = True

    def make_task(self, seed: int) -> Task:
        return Task(id=str(seed), goal="Go.", data={"ways": random.Random(seed).choices(WAYS, k=2)})

    def reset(self, task: Task) -> Observation:
        self.ways, self.followed = task.data["ways"], 0
        return Observation(self.ways[0])

    def step(self, action: str) -> Step:
        if action != self.ways[self.followed]:
            return Step(Observation("Lost."), progress=self.followed / 2, end=End.LOST)
        self.followed += 1
        return Step(Observation(self.ways[1]), progress=self.followed / 2, end=End.WON if self.followed == 2 else None)

    def actions(self) -> list[str]:
        return WAYS

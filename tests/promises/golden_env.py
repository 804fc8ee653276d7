"""The environments of the golden runs. An edit here changes those runs, so add a new class instead."""

import random
from dataclasses import dataclass

import gymnasium

from turnlab import End, Observation, Step, Task

KEYS = ["a", "bb"]  # of two lengths, so that the ways of averaging over tokens differ


@dataclass
class Lock:
    """A model of a few thousand weights opens this lock now and then, after a varying number of turns."""

    max_steps: int = 4

    instructions = "One key."
    has_progress = has_native_reward = True

    def make_task(self, seed):
        rng = random.Random(seed)
        code = rng.choices(KEYS, k=rng.choice([2, 3]))
        return Task(str(seed), f"Lock {seed}.", {"code": code})

    def varied(self, task, rng):
        return self.make_task(2**32 + rng.getrandbits(16))

    def reset(self, task):
        self.code, self.typed = task.data["code"], 0
        return Observation("Go.")

    def step(self, action):
        right = action == self.expert()
        self.typed += right
        end = End.WON if self.typed == len(self.code) else None
        return Step(Observation("Yes." if right else "No."), self.typed / len(self.code), end, 0.5 if right else -0.25)

    def actions(self):
        return KEYS

    def expert(self):
        return self.code[self.typed]


class Guess(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Text(100)

    def reset(self, seed=None, options=None):
        self.key = random.Random(seed).choice(KEYS)
        return "Go.", {"goal": f"Lock {seed}."}

    def step(self, action):
        right = action == self.key
        return "Yes." if right else "No.", float(right), right, False, {}


if "Guess-v0" not in gymnasium.registry:
    gymnasium.register("Guess-v0", entry_point=Guess)

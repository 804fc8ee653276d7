"""Four small tasks for which theory says what a sound method learns. They follow bsuite (Osband et al., 2020)."""

import random
from dataclasses import dataclass
from typing import Literal

from turnlab import End, Observation, Step, Task
from turnlab.settings import setting
from turnlab.types import rng_for

# Each pin of the lock has its own keys, so that, as with a tabular policy, learning one does not disturb the next.
KEYS = ["abcd", "efgh", "ijkl", "mnop", "qrst", "uvwx"]
WAYS = ["north", "south", "east", "west"]
COLOURS = ["red", "blue"]
CHOICES = ["now", "later"]
DOORS = ["left", "right"]


@dataclass
class KnownAnswer:
    """Tasks whose answer is known, for study=known_answers: lock, cue, delay and distraction."""

    task: Literal["lock", "cue", "delay", "distraction"] = setting("lock", "Which of the four tasks to run.")
    length: int = setting(2, "The number of pins in the lock, or of turns after the first in the other tasks.")
    practice: bool = setting(False, "End no episode early and give no reward, so that a novice sees every turn.")

    has_progress = has_native_reward = True

    def __post_init__(self) -> None:
        if self.length < 1:
            raise ValueError(f"env.length must be at least 1, not {self.length}")

    @property
    def max_steps(self) -> int:
        return self.length if self.task == "lock" else self.length + 1

    def make_task(self, seed: int) -> Task:
        return Task(f"{self.task}-{self.length}/{seed}", f"{self.task.title()}.", {"seed": seed})

    def reset(self, task: Task) -> Observation:
        self.seed, self.replies = task.data["seed"], list[str]()
        self.colour = random.Random(self.seed).choice(COLOURS)
        return self._look()

    def step(self, action: str) -> Step:
        self.replies.append(action)
        step: Step = getattr(self, f"_{self.task}")(action)
        if self.practice:  # practice must not reveal which reply is right
            return Step(self._look(), end=End.LOST if len(self.replies) == self.max_steps else None)
        return step

    def actions(self) -> list[str]:
        if self.task == "lock":
            return list(KEYS[len(self.replies) % len(KEYS)])
        if self.task == "cue":
            return COLOURS if len(self.replies) == self.length else ["wait"]
        if self.task == "delay":
            return ["wait"] if self.replies else CHOICES
        return WAYS if self.replies else DOORS

    def _look(self) -> Observation:
        turn = len(self.replies)
        if self.task == "lock":
            text = f"Pin {turn}."
        elif self.task == "cue":
            text = {0: f"See {self.colour}.", self.length: "Which?"}.get(turn, "Dark.")
        elif self.task == "delay":
            text = "Dark." if turn else "When?"
        else:
            text = "Walk." if turn else "Door?"
        return Observation(text, state=(text, turn, self.replies[0] if turn else None))

    def _lock(self, action: str) -> Step:
        """Take a step of the lock task. Each pin's key is the same in every episode, and a wrong key loses."""
        done = len(self.replies)
        if action != rng_for("pin", done).choice(KEYS[(done - 1) % len(KEYS)]):
            return Step(self._look(), (done - 1) / self.length, End.LOST, 0.0)
        won = done == self.length
        return Step(self._look(), done / self.length, End.WON if won else None, float(won))

    def _cue(self, action: str) -> Step:
        """Ask at the end for the colour shown at the start. Earlier replies must be `wait`, so they cannot hold it."""
        if len(self.replies) <= self.length:
            return Step(self._look(), 0.0, None if action == "wait" else End.LOST, 0.0)
        return self._ending(action == self.colour)

    def _delay(self, action: str) -> Step:
        """Give a reward of 1 at once, or of 1.1 after `length` turns, as the first reply chooses. Waiting wins."""
        if self.replies[0] != "later":
            return Step(self._look(), 0.0, End.LOST, 1.0)
        over = len(self.replies) > self.length
        return Step(self._look(), 1.0, End.WON, 1.1) if over else Step(self._look(), 0.0, None, 0.0)

    def _distraction(self, action: str) -> Step:
        """Give a final reward of 1 if the first reply was right, and a random 1 or −1 at every later turn."""
        # The noise depends on the replies, so that the episodes in a group get different draws.
        noise = rng_for("noise", self.seed, *self.replies).choice([-1.0, 1.0]) if len(self.replies) > 1 else 0.0
        if len(self.replies) <= self.length:
            return Step(self._look(), 0.0, None, noise)
        return self._ending(self.replies[0] == "right", noise)

    def _ending(self, won: bool, noise: float = 0.0) -> Step:
        return Step(self._look(), float(won), End.WON if won else End.LOST, won + noise)

"""A winding corridor with a coin at its end. It needs nothing but turnlab, and is written as your own would be.

To start one of your own, copy this file to mine.py, and run `turnlab check env=mine:Corridor`.
"""

import random
from dataclasses import dataclass

from turnlab import End, Observation, Step, Task
from turnlab.settings import setting

OPPOSITE = {"north": "south", "south": "north", "east": "west", "west": "east"}


@dataclass
class Corridor:
    """Walk to the end of a winding corridor, and take the coin. It is the example of how to write an environment."""

    # Each parameter is a setting that a study can sweep. This one is env.length. A plain `= 3` would do too.
    length: int = setting(3, "The number of moves from the start to the coin.")

    instructions = "Reply with one command."
    has_progress = True  # its steps say how far along the way they are, which allows reward.density=dense

    def __post_init__(self) -> None:
        if self.length < 1:
            raise ValueError(f"env.length must be at least 1, not {self.length}")

    @property
    def max_steps(self) -> int:
        """Allow the moves to the coin, a step to take it, and one wrong move and its undoing."""
        return self.length + 3

    def make_task(self, seed: int) -> Task:
        """Make a task from a seed. Draw all that is random here, so that the task is the same in every run."""
        rng = random.Random(seed)
        route = [rng.choice(list(OPPOSITE))]
        while len(route) < self.length:
            route.append(rng.choice([way for way in OPPOSITE if way != OPPOSITE[route[-1]]]))
        return Task(id=f"corridor-{self.length}/{seed}", goal="Find the coin.", data={"route": route})

    def reset(self, task: Task) -> Observation:
        """Start an episode. Each episode gets a new instance, so its state can live on `self`."""
        self.route: list[str] = task.data["route"]
        self.room = 0
        return self._look()

    def step(self, action: str) -> Step:
        """Answer an action, which may be any text, with facts. turnlab turns those into rewards."""
        if action == "take coin" and self.room == len(self.route):
            return Step(Observation("You have the coin."), progress=1.0, end=End.WON)
        exits = self._exits()
        if action in exits:
            self.room = exits[action]
        seen = self._look() if action in exits else Observation("You cannot do that.")
        return Step(seen, progress=self.room / (len(self.route) + 1), invalid=action not in exits)

    def actions(self) -> list[str]:
        """Return the valid commands. This method is optional; policy=random and policy=novice need it."""
        return [*self._exits(), "take coin"] if self.room == len(self.route) else list(self._exits())

    def expert(self) -> str:
        """Return the best next command. This method is optional; sft.demos needs it."""
        return "take coin" if self.room == len(self.route) else f"go {self.route[self.room]}"

    def _exits(self) -> dict[str, int]:
        """Return the room that each command leads to, sorted so that the order does not show the way to the coin."""
        exits = {}
        if self.room < len(self.route):
            exits[f"go {self.route[self.room]}"] = self.room + 1
        if self.room > 0:
            exits[f"go {OPPOSITE[self.route[self.room - 1]]}"] = self.room - 1
        return dict(sorted(exits.items()))

    def _look(self) -> Observation:
        ways = ", ".join(command.removeprefix("go ") for command in self._exits())
        coin = " A coin lies here." if self.room == len(self.route) else ""
        return Observation(f"Exits: {ways}.{coin}")

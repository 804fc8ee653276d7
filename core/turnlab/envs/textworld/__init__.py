"""Microsoft's TextWorld: generated quests, and the challenges tw-simple, Coin Collector and Treasure Hunter."""

import math
import random
import re
from dataclasses import dataclass, replace
from typing import Any

from turnlab.envs.base import EnvConfig
from turnlab.errors import InputError, unknown
from turnlab.settings import setting
from turnlab.types import Env, Task

SIMPLE, COIN_COLLECTOR, TREASURE_HUNTER = "tw-simple", "coin_collector", "treasure_hunter"
LEVELLED = (COIN_COLLECTOR, TREASURE_HUNTER)
DEFAULT_LEVEL = 5
# A novice learns from random episodes at these levels. In a large maze they would hardly ever reach the goal.
AIMLESS_LEVELS = {COIN_COLLECTOR: (1, 2, 3, 4, 5, 6, 102, 203), TREASURE_HUNTER: (1, 3, 5, 7, 11)}
AIMLESS_STEPS = 8
DISTRACTORS = ("lamp", "book", "cup", "rope", "sock", "pen", "bell", "comb", "map", "fork", "ring", "soap")
SIZE = re.compile(r"w(\d+)-o(\d+)-q(\d+)")
PRETRAINING_MIX = {
    "w2-o3-q4": 0.7,
    "w8-o3-q4": 0.05,
    "w2-o12-q4": 0.05,
    "w8-o12-q4": 0.05,
    "w4-o6-q8": 0.125,
    SIMPLE: 0.025,
}
_PART_OF_TASK: dict[str, Any] = {"min": 1, "identity": False, "refines": "task"}


@dataclass
class TextWorldConfig(EnvConfig):
    packages = ("textworld",)
    _task_fields = ("task", "level", "distractors")

    name: str = "textworld"
    task: str = setting("w2-o3-q4", "The game: wROOMS-oOBJECTS-qSTEPS, tw-simple, coin_collector or treasure_hunter.")
    rooms: int | None = setting(None, "The number of rooms; null takes it from env.task.", **_PART_OF_TASK)
    objects: int | None = setting(None, "The number of objects; null takes it from env.task.", **_PART_OF_TASK)
    quest_length: int | None = setting(None, "The steps of the quest; null takes them from env.task.", **_PART_OF_TASK)
    engine: str = setting("logic", "Run the game by its rules, or compile it first.", choices=("logic", "zmachine"))
    hints: bool = setting(True, "Whether the instructions of env.engine=zmachine list the forms of command.")
    level: int | None = setting(None, "The level of coin_collector or treasure_hunter; null means 5.", min=1)
    distractors: int | None = setting(
        None,
        "The number of useless objects that are added to coin_collector; null adds none.",
        min=0,
        max=len(DISTRACTORS),
    )

    def resolve(self) -> None:
        parts = (self.rooms, self.objects, self.quest_length)
        if size := SIZE.fullmatch(self.task):
            rooms, objects, length = (part or int(named) for part, named in zip(parts, size.groups(), strict=True))
            if 0 in (rooms, objects, length):
                raise InputError(f"env.task '{self.task}' needs at least one room, one object and one step.")
            self.task = f"w{rooms}-o{objects}-q{length}"
            self.rooms = self.objects = self.quest_length = None
        elif self.task not in (SIMPLE, *LEVELLED):
            tasks = [*PRETRAINING_MIX, *LEVELLED]
            raise InputError(
                f"{unknown('env.task', self.task, tasks)} Any other wW-oO-qQ works too, for W rooms, O objects "
                "and a quest of Q steps."
            )
        elif any(parts):
            size_is = "has a fixed map" if self.task == SIMPLE else "takes its size from env.level"
            raise InputError(f"{self.task} {size_is}: env.rooms, env.objects and env.quest_length do not apply.")
        self.level = (self.level or DEFAULT_LEVEL) if self.task in LEVELLED else None
        if self.distractors and self.task != COIN_COLLECTOR:
            raise InputError(f"env.distractors is for {COIN_COLLECTOR}. A generated quest has env.objects.")
        self.distractors = self.distractors or None
        default_limit = self._default_limit()  # even if it is not used, since it checks the level
        self.max_steps = self.max_steps or default_limit

    def task_settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().task_settings().items() if value}

    def make_task(self, seed: int) -> Task:
        from turnlab.envs.textworld import games

        if size := SIZE.fullmatch(self.task):
            return games.as_task(f"{self.task}/{seed}", games.custom(seed, *map(int, size.groups())))
        if not self.level:
            return games.as_task(f"{self.task}/{seed}", games.simple(seed), SIMPLE)
        if self.task == COIN_COLLECTOR:
            game = games.coin_collector(seed, self.level, self.distractors or 0)
        else:
            game = games.treasure_hunter(seed, self.level)
        variant = f"{self.level}-o{self.distractors}" if self.distractors else self.level
        return games.as_task(f"{self.task}-{variant}/{seed}", game, self.task)

    def varied(self, task: Task, rng: random.Random) -> Task | None:
        """Return another quest on the same map, which is at most as long as env.task says."""
        from turnlab.envs.textworld import games

        size, seed = SIZE.fullmatch(self.task), int(task.id.split("/")[1])
        assert size
        length, quest = rng.randint(1, int(size[3])), rng.getrandbits(16)
        try:
            game = games.custom(seed, int(size[1]), int(size[2]), length, quest)
        except InputError:
            return None
        return games.as_task(f"{self.task}/{seed}/q{length}-{quest}", game)

    def open(self) -> Env:
        from turnlab.envs.textworld import logic, zmachine

        return zmachine.ZMachineEnv(self.hints) if self.engine == "zmachine" else logic.LogicEnv()

    def supports(self, ability: str) -> bool:
        if ability == "varied":
            return bool(SIZE.fullmatch(self.task))
        return ability in ("expert", "actions", "progress")

    def novice_envs(self) -> list[dict[str, Any]]:
        """Return the default of `novice.envs`: the small games that a novice learns from."""
        return [{"env.level": level, "env.max_steps": AIMLESS_STEPS} for level in AIMLESS_LEVELS.get(self.task, ())]

    def pretraining_mix(self) -> list[tuple[EnvConfig, float]]:
        if self.task not in PRETRAINING_MIX:
            return super().pretraining_mix()
        limit = None if self.max_steps == self._default_limit() else self.max_steps
        return [(replace(self, task=task, max_steps=limit), share) for task, share in PRETRAINING_MIX.items()]

    def _default_limit(self) -> int:
        """Return the default step limit, and refuse a level that TextWorld lacks."""
        if size := SIZE.fullmatch(self.task):
            return 3 * int(size[3])
        if not self.level:
            return 24
        if self.task == TREASURE_HUNTER:
            if self.level > 30:
                raise InputError(f"env.level={self.level}: the levels of {TREASURE_HUNTER} are 1 to 30.")
            return 3 * (5, 10, 20)[(self.level - 1) // 10]  # for each room: in, out, and a door or a container
        dead_ends, route = (self.level - 1) // 100, (self.level - 1) % 100 + 1  # dead ends beside each room
        if dead_ends > 2 or (1 + dead_ends) * route > 100:  # the Z-machine holds no more rooms
            raise InputError(f"env.level={self.level}: the levels of {COIN_COLLECTOR} are 1 to 150, and 201 to 233.")
        return route + 2 * dead_ends * route + math.ceil(route / 2)  # into and out of each dead end, and some to spare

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
USUAL_LEVEL = 5
# Where aimless play happens, whatever the run's level. In a large maze it would hardly ever meet the thing to take.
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


@dataclass
class TextWorldConfig(EnvConfig):
    packages = ("textworld",)

    name: str = "textworld"
    task: str = "w2-o3-q4"
    # Each replaces its part of `task`.
    rooms: int | None = setting(None, min=1, identity=False, refines="task")
    objects: int | None = setting(None, min=1, identity=False, refines="task")
    quest_length: int | None = setting(None, min=1, identity=False, refines="task")
    engine: str = setting("logic", choices=("logic", "zmachine"))
    level: int | None = setting(None, min=1)
    distractors: int | None = setting(None, min=0, max=len(DISTRACTORS))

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
            raise InputError(f"{unknown('env.task', self.task, tasks)} Any other wW-oO-qQ works too.")
        elif any(parts):
            size_is = "has a fixed map" if self.task == SIMPLE else "takes its size from env.level"
            raise InputError(f"{self.task} {size_is}: env.rooms, env.objects and env.quest_length do not apply.")
        self.level = (self.level or USUAL_LEVEL) if self.task in LEVELLED else None
        if self.distractors and self.task != COIN_COLLECTOR:
            raise InputError(f"env.distractors is for {COIN_COLLECTOR}. A generated quest has env.objects.")
        self.distractors = self.distractors or None
        usual_limit = self._usual_limit()  # which also refuses a level that TextWorld lacks
        self.max_steps = self.max_steps or usual_limit

    def task_settings(self) -> dict[str, Any]:
        settings = {"name": self.name, "task": self.task, "level": self.level, "distractors": self.distractors}
        return {name: value for name, value in settings.items() if value}

    def make_task(self, seed: int) -> Task:
        from turnlab.envs.textworld import challenges, games

        if size := SIZE.fullmatch(self.task):
            return games.as_task(f"{self.task}/{seed}", games.custom(seed, *map(int, size.groups())))
        if self.level:
            game = challenges.make(self.task, self.level, seed, self.distractors or 0)
            kind = f"{self.task}-{self.level}" + (f"-o{self.distractors}" if self.distractors else "")
            return games.as_task(f"{kind}/{seed}", game, self.task)
        return games.as_task(f"{self.task}/{seed}", games.simple(seed), SIMPLE)

    def varied(self, task: Task, rng: random.Random) -> Task | None:
        """Another quest on the same map, of the usual length or less."""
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
        if self.engine == "zmachine":
            from turnlab.envs.textworld.zmachine import ZMachineEnv

            return ZMachineEnv()
        from turnlab.envs.textworld.logic import LogicEnv

        return LogicEnv()

    def supports(self, ability: str) -> bool:
        if ability == "varied":
            return bool(SIZE.fullmatch(self.task))
        return ability in ("expert", "actions", "progress")

    def novice_envs(self) -> list[dict[str, Any]]:
        """The default of `novice.envs`."""
        return [{"env.level": level, "env.max_steps": AIMLESS_STEPS} for level in AIMLESS_LEVELS.get(self.task, ())]

    def pretraining_mix(self) -> list[tuple[EnvConfig, float]]:
        if self.task not in PRETRAINING_MIX:
            return super().pretraining_mix()
        limit = None if self.max_steps == self._usual_limit() else self.max_steps
        return [(replace(self, task=task, max_steps=limit), share) for task, share in PRETRAINING_MIX.items()]

    def _usual_limit(self) -> int:
        if self.level:
            return (_coin_collector_limit if self.task == COIN_COLLECTOR else _treasure_hunter_limit)(self.level)
        return 3 * int(size[3]) if (size := SIZE.fullmatch(self.task)) else 24


def _coin_collector_limit(level: int) -> int:
    """The route, a step into and out of every dead end, and half the route to spare."""
    dead_ends, route = (level - 1) // 100, (level - 1) % 100 + 1  # dead ends beside each room of the route
    if dead_ends > 2 or (1 + dead_ends) * route > 100:  # the Z-machine holds no more rooms
        raise InputError(f"env.level={level}: the levels of {COIN_COLLECTOR} are 1 to 150, and 201 to 233.")
    return route + 2 * dead_ends * route + math.ceil(route / 2)


def _treasure_hunter_limit(level: int) -> int:
    """Three steps for each room: in, out, and a door or a container."""
    if level > 30:
        raise InputError(f"env.level={level}: the levels of {TREASURE_HUNTER} are 1 to 30.")
    return 3 * (5, 10, 20)[(level - 1) // 10]

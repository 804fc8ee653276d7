"""A small seeded shop in the browser: order one product that meets from one to four constraints."""

import random
import re
from dataclasses import dataclass
from typing import Any

from turnlab.envs.browser import BrowserConfig
from turnlab.errors import InputError
from turnlab.settings import setting
from turnlab.types import Env, Task, rng_for

CHOICES = {  # in the order of a goal's words
    "quantity": ("2", "3", "4"),
    "size": ("small", "medium", "large"),
    "colour": ("black", "blue", "green", "red", "white", "yellow"),
    "kind": ("bag", "cap", "desk", "fan", "lamp", "mug", "pen", "rug", "sofa", "tent"),
}
STOCKED = 4  # colours of each kind
Wanted = dict[str, str]


def _task(name: str, seed: int, wanted: Wanted) -> Task:
    rng = rng_for("shop", "stock", seed)
    stock = [[colour, kind] for kind in CHOICES["kind"] for colour in rng.sample(CHOICES["colour"], STOCKED)]
    words = " ".join(wanted[part] for part in CHOICES if part in wanted)
    data = {"seed": seed, "stock": stock, "wanted": wanted}
    return Task(name, f"Order: {words}.", data, {"constraints": str(len(wanted))})


@dataclass
class ShopConfig(BrowserConfig):
    name: str = "shop"
    constraints: int | None = setting(None, min=1, max=4)  # by default, seeds take each count in turn
    popups: float = setting(0.0, min=0, max=1)  # these three are the chances for each load
    slow_loads: float = setting(0.0, min=0, max=1)
    failed_loads: float = setting(0.0, min=0, max=1)
    remember: bool = setting(False, identity=False)

    def resolve(self) -> None:
        if (troubled := self.popups + self.slow_loads + self.failed_loads) > 1:
            raise InputError("env.popups, env.slow_loads and env.failed_loads add up to more than 1.")
        self.max_steps = self.max_steps or (15 if troubled else 8)

    def task_settings(self) -> dict[str, Any]:
        return {"name": self.name} | ({"constraints": self.constraints} if self.constraints else {})

    def make_task(self, seed: int) -> Task:
        rng = rng_for("shop", "goal", seed)
        parts = ["kind", *rng.sample(["quantity", "size", "colour"], (self.constraints or 1 + seed % 4) - 1)]
        while not self.is_feasible(task := _task(f"shop/{seed}", seed, {p: rng.choice(CHOICES[p]) for p in parts})):
            pass
        return task

    def varied(self, task: Task, rng: random.Random) -> Task:
        """With one constraint added, dropped or changed."""
        wanted, part = dict(task.data["wanted"]), rng.choice(list(CHOICES))
        if part in wanted and part != "kind" and rng.random() < 0.5:
            del wanted[part]
        else:
            wanted[part] = rng.choice([value for value in CHOICES[part] if value != wanted.get(part)])
        return self._beside(task, wanted)

    def reworded(self, task: Task, goal: str) -> Task | None:
        words = set(re.findall(r"\w+", goal.lower()))
        named = {part: [v for v in values if {v, f"{v}s"} & words] for part, values in CHOICES.items()}
        if not named["kind"] or any(len(values) > 1 for values in named.values()):
            return None
        return self._beside(task, {part: values[0] for part, values in named.items() if values})

    def _beside(self, task: Task, wanted: Wanted) -> Task:
        seed = task.data["seed"]
        return _task("/".join(["shop", str(seed), *sorted(wanted.values())]), seed, wanted)

    def is_feasible(self, task: Task) -> bool:
        wanted = task.data["wanted"]
        return "colour" not in wanted or [wanted["colour"], wanted["kind"]] in task.data["stock"]

    def open(self) -> Env:
        from turnlab.envs.browser.memory import Remembering
        from turnlab.envs.shop.env import ShopEnv

        return Remembering(ShopEnv(self)) if self.remember else ShopEnv(self)

    def supports(self, ability: str) -> bool:
        return ability in ("expert", "progress", "varied", "reworded") or super().supports(ability)

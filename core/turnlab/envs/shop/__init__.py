"""A small online shop, in which the agent must order a product that meets from one to four constraints."""

import random
import re
from dataclasses import dataclass
from typing import Any

from turnlab.envs.browser import LocalConfig
from turnlab.errors import InputError
from turnlab.settings import setting
from turnlab.types import Env, Task, rng_for

CHOICES = {  # each constraint's values; a goal names the constraints in this order
    "quantity": ("2", "3", "4"),
    "size": ("small", "medium", "large"),
    "colour": ("black", "blue", "green", "red", "white", "yellow"),
    "kind": ("bag", "cap", "desk", "fan", "lamp", "mug", "pen", "rug", "sofa", "tent"),
}
COLOURS_IN_STOCK = 4  # for each kind of product


def _task(name: str, seed: int, wanted: dict[str, str]) -> Task:
    rng = rng_for("shop", "stock", seed)
    stock = [[colour, kind] for kind in CHOICES["kind"] for colour in rng.sample(CHOICES["colour"], COLOURS_IN_STOCK)]
    words = " ".join(wanted[part] for part in CHOICES if part in wanted)
    data = {"seed": seed, "stock": stock, "wanted": wanted}
    return Task(name, f"Order: {words}.", data, {"constraints": str(len(wanted))})


def _with_same_stock(task: Task, wanted: dict[str, str]) -> Task:
    seed = task.data["seed"]
    return _task("/".join(["shop", str(seed), *sorted(wanted.values())]), seed, wanted)


@dataclass
class ShopConfig(LocalConfig):
    name: str = "shop"
    constraints: int | None = setting(
        None, "The number of constraints in a goal; with null, task seeds cycle through 1 to 4.", min=1, max=4
    )
    popups: float = setting(0.0, "The probability that a page opens with a pop-up to close.", min=0, max=1)
    slow_loads: float = setting(0.0, "The probability that the agent must wait for a page to load.", min=0, max=1)
    failed_loads: float = setting(0.0, "The probability that a page fails to load, and must be retried.", min=0, max=1)

    def resolve(self) -> None:
        mishap_chance = self.popups + self.slow_loads + self.failed_loads
        if mishap_chance > 1:
            raise InputError("env.popups, env.slow_loads and env.failed_loads add up to more than 1. Lower one.")
        self.max_steps = self.max_steps or (15 if mishap_chance else 8)

    def task_settings(self) -> dict[str, Any]:
        return {"name": self.name} | ({"constraints": self.constraints} if self.constraints else {})

    def make_task(self, seed: int) -> Task:
        rng = rng_for("shop", "goal", seed)
        parts = ["kind", *rng.sample(["quantity", "size", "colour"], (self.constraints or 1 + seed % 4) - 1)]
        while True:
            task = _task(f"shop/{seed}", seed, {part: rng.choice(CHOICES[part]) for part in parts})
            if self.is_feasible(task):
                return task

    def varied(self, task: Task, rng: random.Random) -> Task:
        """Return the task with one constraint added, dropped or changed."""
        wanted, part = dict(task.data["wanted"]), rng.choice(list(CHOICES))
        if part in wanted and part != "kind" and rng.random() < 0.5:
            del wanted[part]
        else:
            wanted[part] = rng.choice([value for value in CHOICES[part] if value != wanted.get(part)])
        return _with_same_stock(task, wanted)

    def reworded(self, task: Task, goal: str) -> Task | None:
        words = set(re.findall(r"\w+", goal.lower()))
        named = {part: [v for v in values if {v, f"{v}s"} & words] for part, values in CHOICES.items()}
        if not named["kind"] or any(len(values) > 1 for values in named.values()):
            return None
        return _with_same_stock(task, {part: values[0] for part, values in named.items() if values})

    def is_feasible(self, task: Task) -> bool:
        wanted = task.data["wanted"]
        return "colour" not in wanted or [wanted["colour"], wanted["kind"]] in task.data["stock"]

    def open(self) -> Env:
        from turnlab.envs.shop.env import SITE, ShopEnv

        return ShopEnv(self, SITE)

    def supports(self, ability: str) -> bool:
        return ability in ("expert", "progress", "varied", "reworded") or super().supports(ability)

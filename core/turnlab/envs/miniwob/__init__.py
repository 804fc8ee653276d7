"""MiniWoB++: the small web tasks of Farama's `miniwob` package, with their own pages and rewards."""

import importlib.util
import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from turnlab.envs.base import ABILITIES, EnvConfig
from turnlab.envs.browser import BrowserConfig
from turnlab.errors import InputError, unknown
from turnlab.runtime.event_loop import wait
from turnlab.settings import setting
from turnlab.types import Env, Task

EXPERTS = Path(__file__).with_name("experts.js")
OWN = {f"recall-cue-{lag}": f"recall-cue.html?lag={lag}" for lag in range(1, 8)}  # in pages/
CUE_SHARE = 0.12
CONTINUOUS = 0.9  # the raw reward that wins a task where 1 takes an exact pixel or colour
INEXACT = (
    *("bisect-angle", "circle-center", "draw-circle", "draw-line", "find-midpoint", "right-angle"),
    *("use-colorwheel", "use-colorwheel-2"),
)


@cache
def package() -> Path:
    """Found without importing the package, which would import Selenium."""
    if not (spec := importlib.util.find_spec("miniwob")) or not spec.origin:
        raise InputError("env=miniwob needs its pages: pip install miniwob.")
    return Path(spec.origin).parent


def pages() -> Path:
    return package() / "html"


@cache
def all_tasks() -> list[str]:
    return sorted(path.stem for path in pages().glob("miniwob/*.html"))


@cache
def solved() -> list[str]:
    """The tasks that have an expert."""
    return [*re.findall(r'^    "([\w-]+)":', EXPERTS.read_text(), re.MULTILINE), *OWN]


@dataclass
class MiniWoBConfig(BrowserConfig):
    packages = ("miniwob",)

    name: str = "miniwob"
    task: str = "click-button"  # or several, joined by +
    threshold: float | None = setting(None, above=0, max=1)
    dom: bool = False
    keystrokes: bool = False
    remember: bool = setting(False, identity=False)

    def names(self) -> list[str]:
        return self.task.split("+")

    def resolve(self) -> None:
        for name in self.names():
            if name not in (*all_tasks(), *OWN):
                raise unknown("env.task", name, [*all_tasks(), *OWN])
            if self.remember and name not in solved():
                raise InputError(f"env.remember is for tasks with an expert, which are known to repeat; not {name}.")
        self.max_steps = self.max_steps or 15

    def pretraining_mix(self) -> list[tuple[EnvConfig, float]]:
        """A cue page has only four tasks, so it gets a small share; and as many steps as it takes."""
        shares = [CUE_SHARE if name in OWN else 1 for name in self.names()]
        steps = [int(name[-1]) + 1 if name in OWN else self.max_steps for name in self.names()]
        return [
            (replace(self, task=name, max_steps=limit), share / sum(shares))
            for name, limit, share in zip(self.names(), steps, shares, strict=True)
        ]

    def task_settings(self) -> dict[str, Any]:
        return {"name": self.name, "task": self.task}

    def make_task(self, seed: int) -> Task:
        from turnlab.envs.miniwob.env import goal_of

        name = self.names()[seed % len(self.names())]
        task = Task(f"{name}/{seed}", "", {"name": name, "seed": seed}, {"task": name})
        return Task(task.id, wait(goal_of(self, task)), task.data, task.tags)

    def open(self) -> Env:
        from turnlab.envs.browser.memory import Remembering
        from turnlab.envs.miniwob.env import MiniWoBEnv

        return Remembering(MiniWoBEnv(self)) if self.remember else MiniWoBEnv(self)

    def supports(self, ability: str) -> bool:
        if ability in ("expert", "progress"):
            return set(self.names()) <= set(solved())
        return ability == "native_reward" or (ability == "dom" and self.dom) or super().supports(ability)

    def require(self, ability: str) -> None:
        if ability in ("expert", "progress") and not self.supports(ability):
            lacking = next(name for name in self.names() if name not in solved())
            raise InputError(f"{lacking} has no expert and no progress, which rules out {ABILITIES[ability][1]}.")
        super().require(ability)

    def winning_reward(self, name: str) -> float:
        return self.threshold or (CONTINUOUS if name in INEXACT else 1.0)

"""MiniWoB++: the small web tasks of Farama's `miniwob` package, with that package's pages and rewards."""

import importlib.util
import re
import runpy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from turnlab.envs.base import ABILITIES, EnvConfig
from turnlab.envs.browser import LocalConfig
from turnlab.errors import InputError, unknown
from turnlab.runtime.event_loop import wait
from turnlab.settings import setting
from turnlab.types import Env, Task

EXPERTS_SCRIPT = Path(__file__).with_name("experts.js")
CUE_TASKS = {f"recall-cue-{lag}": f"recall-cue.html?lag={lag}" for lag in range(1, 8)}  # turnlab adds these, in pages/
CUE_WEIGHT = 0.12  # in pre-training, where any other task has a weight of 1


@cache
def package_folder() -> Path:
    """Find the `miniwob` package without importing it, which would import Selenium and Gymnasium."""
    spec = importlib.util.find_spec("miniwob")
    if not spec or not spec.origin:
        raise InputError("env=miniwob needs the pages of the miniwob package. Run `pip install miniwob`.")
    return Path(spec.origin).parent


@cache
def all_tasks() -> list[str]:
    return sorted(path.stem for path in package_folder().glob("html/miniwob/*.html"))


@cache
def expert_tasks() -> list[str]:
    """Return the names of the tasks that have an expert."""
    return [*re.findall(r'^    "([\w-]+)":', EXPERTS_SCRIPT.read_text(), re.MULTILINE), *CUE_TASKS]


@cache
def _field_extractors() -> Any:
    return runpy.run_path(str(package_folder() / "fields.py"))["FIELD_EXTRACTORS"]


def goal_fields(task: str, goal: str, from_page: dict[str, str] | None = None) -> Sequence[Sequence[str]]:
    """Return the names and values in a goal, such as a username. Raise ValueError if it is not of the task's form."""
    if from_page:
        return sorted(from_page.items())
    extract = _field_extractors().get(task)
    return list(extract(goal)) if extract else []


@dataclass
class MiniWoBConfig(LocalConfig):
    packages = ("miniwob",)

    name: str = "miniwob"
    task: str = setting("click-button", "The MiniWoB task, or several joined by +, which task seeds cycle through.")
    threshold: float | None = setting(
        None, "The raw reward that wins; null is 1, or 0.9 where 1 takes an exact pixel or colour.", above=0, max=1
    )
    dom: bool = setting(False, "Add the page's DOM and the goal's fields to each observation, as DOMNet needs.")
    keystrokes: bool = setting(False, "Have the expert type one key a turn, as the CNN must.")

    def names(self) -> list[str]:
        return self.task.split("+")

    def without_expert(self) -> list[str]:
        return [name for name in self.names() if name not in expert_tasks()]

    def resolve(self) -> None:
        for name in self.names():
            if name not in (*all_tasks(), *CUE_TASKS):
                raise unknown("env.task", name, [*all_tasks(), *CUE_TASKS])
        if self.remember and self.without_expert():
            raise InputError(
                f"env.remember cannot be used with {self.without_expert()[0]}: only tasks that have an expert are "
                "known to repeat exactly. Set env.remember=false."
            )
        self.max_steps = self.max_steps or 15

    def pretraining_mix(self) -> list[tuple[EnvConfig, float]]:
        """Return the tasks with equal shares, but less for a recall-cue task, which has only four variants."""
        weights = [CUE_WEIGHT if name in CUE_TASKS else 1 for name in self.names()]
        mix: list[tuple[EnvConfig, float]] = []
        for name, weight in zip(self.names(), weights, strict=True):
            max_steps = int(name[-1]) + 1 if name in CUE_TASKS else self.max_steps
            mix.append((replace(self, task=name, max_steps=max_steps), weight / sum(weights)))
        return mix

    def task_settings(self) -> dict[str, Any]:
        return {"name": self.name, "task": self.task}

    def make_task(self, seed: int) -> Task:
        from turnlab.envs.miniwob.env import MiniWoBEnv

        name = self.names()[seed % len(self.names())]
        task = Task(f"{name}/{seed}", "", {"name": name, "seed": seed}, {"task": name})
        env = MiniWoBEnv(MiniWoBConfig(task=self.task, **self.task_resources()))
        return replace(task, goal=wait(env.read_goal(task)))

    def open(self) -> Env:
        from turnlab.envs.miniwob.env import MiniWoBEnv

        return MiniWoBEnv(self)

    def supports(self, ability: str) -> bool:
        if ability in ("expert", "progress"):
            return not self.without_expert()
        return ability == "native_reward" or (ability == "dom" and self.dom) or super().supports(ability)

    def require(self, ability: str) -> None:
        if ability in ("expert", "progress") and self.without_expert():
            raise InputError(
                f"env.task={self.without_expert()[0]} has no expert and no progress, which rules out "
                f"{ABILITIES[ability][1]}. docs/web.md lists the tasks that have them."
            )
        super().require(ability)

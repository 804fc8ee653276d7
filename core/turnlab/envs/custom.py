"""A user's environment class, as `env=module:Class`."""

import inspect
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any, ClassVar

from turnlab.data.files import DataPath
from turnlab.envs.base import DEFAULT_MAX_STEPS, SPLITS, ForeignConfig
from turnlab.errors import InputError, unknown
from turnlab.plugins.signatures import bound, config_class, own_settings
from turnlab.plugins.usercode import located
from turnlab.types import Env, Task

# A user's class has an ability if it has a method of that name, or a true attribute such as `has_progress`.
METHODS = ("expert", "actions", "varied", "reworded")
DECLARED = ("progress", "native_reward", "images", "submissions")
ATTRIBUTES = {name: name for name in METHODS} | {name: f"has_{name}" for name in DECLARED} | {"tools": "native_tools"}


def user_env_config(reference: str, target: Any) -> type:
    """Make the config class of a user's environment class, with a setting for each of its parameters."""
    for method in ("make_task", "reset", "step"):
        if not inspect.isclass(target) or not callable(getattr(target, method, None)):
            raise InputError(f"{reference} is not an environment: it must be a class with a {method}() method.")
    return config_class(UserEnvConfig, "name", reference, target)


@dataclass
class UserEnvConfig(ForeignConfig):
    own: ClassVar[tuple[str, ...]]  # the names of the settings that are the class's parameters

    def resolve(self) -> None:
        data = getattr(self, "data", None)
        if data and isinstance(data, str):
            if not (path := Path(data).expanduser()).exists():
                raise InputError(f"env.data: there is no file or folder {path}.")
            self.data = DataPath(path.resolve())
        self.max_steps = self.max_steps or getattr(self._instance, "max_steps", None) or DEFAULT_MAX_STEPS
        splits = self.splits()
        if splits is SPLITS:
            return
        for name in splits.keys() - SPLITS.keys():
            raise InputError(f"in the splits of {self.name}: {unknown('split', name, SPLITS)}")
        for first, second in combinations(splits, 2):
            if shared := set(splits[first]).intersection(splits[second]):
                raise InputError(f"the {first} and {second} splits of {self.name} overlap, as in task {min(shared)}.")

    def task_settings(self) -> dict[str, Any]:
        return {"name": self.name} | own_settings(self)

    def make_task(self, seed: int) -> Task:
        if not isinstance(task := self._instance.make_task(seed), Task):
            raise InputError(f"make_task() of {self.name} must return a turnlab.Task, not {type(task).__name__}.")
        return task

    def open(self) -> Env:
        env: Env = bound(self)()
        return env

    def varied(self, task: Task, rng: random.Random) -> Task | None:
        return self._new_task("varied", task, rng)

    def reworded(self, task: Task, goal: str) -> Task | None:
        return self._new_task("reworded", task, goal)

    def _new_task(self, method: str, *arguments: Any) -> Task | None:
        if not isinstance(task := getattr(self._instance, method)(*arguments), Task | None):
            raise InputError(f"{method}() of {self.name} must return a turnlab.Task or None.")
        return task

    def supports(self, ability: str) -> bool:
        return bool(ability in ATTRIBUTES and getattr(self._instance, ATTRIBUTES[ability], False))

    def splits(self) -> Mapping[str, Sequence[int]]:
        return self._splits

    @cached_property
    def _instance(self) -> Any:
        """Return an instance of the user's class that makes tasks, and runs no episode."""
        try:
            return self.open()
        except Exception as error:
            raise InputError(f"making {self.name} failed: {located(error)}") from error

    @cached_property
    def _splits(self) -> Mapping[str, Sequence[int]]:
        declared = getattr(self._instance, "splits", SPLITS)
        splits = declared() if callable(declared) else declared
        if not isinstance(splits, Mapping) or not all(isinstance(s, range | list | tuple) for s in splits.values()):
            raise InputError(f'the splits of {self.name} must look like {{"train": range(800), "test": [800, 801]}}.')
        return splits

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
from turnlab.envs.base import SPLITS, USUAL_STEPS, ForeignConfig
from turnlab.errors import InputError, unknown
from turnlab.plugins.signatures import bound, config_class, own_settings
from turnlab.plugins.usercode import located
from turnlab.types import Env, Task

PROOF = {
    "expert": "expert",
    "actions": "actions",
    "progress": "has_progress",
    "native_reward": "has_native_reward",
    "images": "has_images",
    "submissions": "has_submissions",
    "tools": "native_tools",
    "varied": "varied",
    "reworded": "reworded",
}


def own_env(reference: str, target: Any) -> type:
    for method in ("make_task", "reset", "step"):
        if not inspect.isclass(target) or not callable(getattr(target, method, None)):
            raise InputError(f"{reference} is not an environment: it must be a class with a {method}() method.")
    return config_class(OwnEnv, "name", reference, target)


@dataclass
class OwnEnv(ForeignConfig):
    own: ClassVar[tuple[str, ...]]

    def resolve(self) -> None:
        if isinstance(data := getattr(self, "data", None), str) and data:
            if not (path := Path(data).expanduser()).exists():
                raise InputError(f"env.data: there is no file or folder {path}.")
            self.data = DataPath(path.resolve())
        self.max_steps = self.max_steps or getattr(self._maker, "max_steps", None) or USUAL_STEPS
        for name in self.splits():
            if name not in SPLITS:
                raise InputError(f"in the splits of {self.name}: {unknown('split', name, SPLITS)}")
        for (a, ours), (b, theirs) in combinations(self.splits().items(), 2) if self.splits() is not SPLITS else []:
            if shared := set(ours).intersection(theirs):
                raise InputError(f"the {a} and {b} splits of {self.name} overlap, as in task {min(shared)}.")

    def task_settings(self) -> dict[str, Any]:
        return {"name": self.name} | own_settings(self)

    def make_task(self, seed: int) -> Task:
        if not isinstance(task := self._maker.make_task(seed), Task):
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
        if not isinstance(task := getattr(self._maker, method)(*arguments), Task | None):
            raise InputError(f"{method}() of {self.name} must return a turnlab.Task or None.")
        return task

    def supports(self, ability: str) -> bool:
        return bool(ability in PROOF and getattr(self._maker, PROOF[ability], False))

    def splits(self) -> Mapping[str, Sequence[int]]:
        return self._splits

    @cached_property
    def _maker(self) -> Any:
        """An instance that plays no episode."""
        try:
            return self.open()
        except Exception as error:
            raise InputError(f"making {self.name} failed: {located(error)}") from error

    @cached_property
    def _splits(self) -> Mapping[str, Sequence[int]]:
        declared = getattr(self._maker, "splits", SPLITS)
        splits = declared() if callable(declared) else declared
        if not isinstance(splits, Mapping) or not all(isinstance(s, range | list | tuple) for s in splits.values()):
            raise InputError(f'the splits of {self.name} must look like {{"train": range(800), "test": [800, 801]}}.')
        return splits

"""The base classes of environments' configs, and the ranges of seeds that keep the splits apart."""

import copy
import random
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import Any, ClassVar

from turnlab.data.files import DataPath
from turnlab.data.tables import Unavailable, is_hub_name
from turnlab.errors import InputError
from turnlab.settings import setting
from turnlab.types import Env, Task

SPLITS = {
    "test": range(1, 20_001),
    "validation": range(20_001, 30_001),
    "train": range(30_001, 40_001),
    "demos": range(40_001, 100_001),
    "pretrain": range(100_001, 1_000_001),
}
DEFAULT_MAX_STEPS = 12  # for an environment that has no step limit itself
VALIDATION_SHARE, MAX_VALIDATION_TASKS = 0.1, 64  # of the training tasks in a file
ABILITIES = {  # for each ability: how an environment provides it, and the settings that need it
    "expert": ("expert() method", "policy=expert, `turnlab pretrain`, and sft.demos unless sft.play=aimless"),
    "actions": ("actions() method", "policy=random, policy=novice and sft.play=aimless"),
    "progress": ("`has_progress = True`", "reward.density=milestones and dense"),
    "native_reward": ("`has_native_reward = True`", "reward.density=native"),
    "varied": ("varied() method", "algo.curriculum without a writer. Name a writer, or set algo.curriculum=false"),
    "reworded": ("reworded() method", "a writer"),
}
COUNTS = {  # for each split: the key that says how many of its tasks are used
    "test": "eval.tasks",
    "validation": "train.validation_tasks",
    "train": "train.tasks",
    "demos": "sft.demos",
    "pretrain": "pretrain.tasks",
}


@dataclass
class EnvConfig(ABC):
    """An environment's settings, with the methods that make its tasks and open its episodes."""

    tasks_per_stage = 0  # the size of a `tasks` stage, where 0 means the default
    packages: ClassVar[tuple[str, ...]] = ()  # the installed packages that define its tasks or rules
    _task_fields: ClassVar[tuple[str, ...]] = ()  # the settings that `make_task` reads, besides `name`

    name: str = setting("", "The environment: a built-in one, or module:Class.")
    max_steps: int | None = setting(None, "The most steps in an episode; null takes the environment's limit.", min=1)
    # The next two settings stay out of stage ids, which already include the tasks that they select.
    split: str | None = setting(
        None,
        "The split that is scored, or that `demos` runs; by default test, or demos for that verb.",
        choices=(*SPLITS,),
        identity=False,
    )
    task_seeds: Any = setting(
        None,
        "The seeds of the tasks to score, such as [1-50,70]; null uses env.split.",
        identity=False,
        refines="split",
    )
    max_faults: float = setting(
        0.1, "A stage fails if the environment breaks down in a larger share of episodes.", min=0, max=1, identity=False
    )
    max_cut_off: float = setting(
        0.9,
        "A stage fails if more than this share of the start policy's first replies are cut off.",
        min=0,
        max=1,
        identity=False,
    )

    @abstractmethod
    def resolve(self) -> None:
        """Check the settings, and fill in those that follow from others, such as `max_steps`."""

    @abstractmethod
    def make_task(self, seed: int) -> Task:
        """Make the task of this seed. The task is stored, so this may be slow."""

    @abstractmethod
    def open(self) -> Env:
        """Return a new environment for one episode."""

    def task_settings(self) -> dict[str, Any]:
        """Return the settings that decide what task a seed gives. They go into the id of a `tasks` stage."""
        return {name: getattr(self, name) for name in ("name", *self._task_fields)}

    def task_resources(self) -> dict[str, Any]:
        """Return the settings that `make_task` needs but that change no task, such as a timeout."""
        return {}

    def supports(self, ability: str) -> bool:
        """Return whether the environment has one of `ABILITIES`, or images, dom, tools, submissions or queue."""
        return False

    def require(self, ability: str) -> None:
        """Raise an InputError if the environment lacks one of `ABILITIES`."""
        if not self.supports(ability):
            provider, needed_by = ABILITIES[ability]
            raise InputError(f"{self.name} has no {provider}, which rules out {needed_by}.")

    def require_ready(self, judged: bool, reworded: bool, processes: int) -> None:
        """Check that the environment suits a run, which may have a judge, a writer of goals and several processes."""
        if self.supports("submissions") and not judged:
            raise InputError(f"{self.name} submits episodes to a judge. Name one, as judge=MODEL or judge=endpoint.")

    def missing_dependency(self, seeds: Iterable[int] = ()) -> str | None:
        """Return a message if this machine lacks something that these tasks need. Then no stage starts."""
        return None

    def varied(self, task: Task, rng: random.Random) -> Task | None:
        """Return a new task that is like this one, for a curriculum, or None if the attempt fails."""
        return None

    def reworded(self, task: Task, goal: str) -> Task | None:
        """Return this task with another goal, or None if that goal cannot be scored."""
        return None

    def is_feasible(self, task: Task) -> bool:
        """Return whether a task that a curriculum proposed can be done at all."""
        return True

    def shutdown(self) -> None:  # noqa: B027
        """Release whatever the episodes of a stage shared, once that stage is over."""

    def default_counts(self) -> dict[str, int]:
        """Return this environment's defaults for the numbers of tasks, by the keys in `COUNTS`."""
        return {}

    def pretraining_mix(self) -> list[tuple["EnvConfig", float]]:
        """Return the variants of the environment that `pretrain` uses, each with its share of the tasks."""
        return [(self, 1.0)]

    def task_for_episode(self, task: Task) -> Task:
        """Return the task to hand to one episode. Built-in environments never change a task, so they need no copy."""
        return task

    def step_time_limit(self) -> float | None:
        """Return the seconds that a step may take, or None if the environment limits its steps itself."""
        return None

    def at_once(self) -> int:
        """Return the most episodes that may run at the same time."""
        return sys.maxsize

    def splits(self) -> Mapping[str, Sequence[int]]:
        """Return the task seeds of each split."""
        return SPLITS

    def seeds(self, split: str, count: int, skip: int = 0, key: str | None = None) -> Sequence[int]:
        """Return `count` task seeds of a split, after its first `skip`. `key` is the setting that asked for them."""
        splits, key = self.splits(), key or COUNTS[split]
        if split in ("demos", "pretrain") and split not in splits:
            split = "train"
        seeds, end = splits.get(split, ()), skip + count
        if end > len(seeds):
            raise InputError(f"the {split} split has {len(seeds)} tasks, and {end} were asked for. Lower {key}.")
        return seeds[skip:end]

    def splits_of(self, seeds: Sequence[int]) -> list[str]:
        """Return the names of the splits that hold any of these seeds."""
        return [split for split, members in self.splits().items() if any(map(members.__contains__, seeds))]

    def trains_on(self, other: "EnvConfig", seeds: Sequence[int]) -> bool:
        """Return whether any task that `other` makes from `seeds` is also a training task of this config."""
        return False


@dataclass
class ForeignConfig(EnvConfig):
    """The settings of an environment whose code is not turnlab's, and so may hang or modify its task."""

    step_timeout: float | None = setting(
        600.0, "Seconds until a reset or step is stopped as a fault; null sets no limit.", above=0, identity=False
    )

    def task_for_episode(self, task: Task) -> Task:
        return copy.deepcopy(task)

    def step_time_limit(self) -> float | None:
        return self.step_timeout


@dataclass
class ListedConfig(EnvConfig):
    """An environment whose tasks come from files. Their seeds count from 1: test, then training, then validation."""

    _how_to_train: ClassVar[str] = "Give training tasks as env.train_data=FILE."

    @abstractmethod
    def listed(self) -> Mapping[str, Sequence[Any]]:
        """Return the entries that the tasks are made from, by split."""

    def missing_data(self) -> str | None:
        """Return a message if the files are not on this machine. A study can still be planned."""
        return None

    def missing_dependency(self, seeds: Iterable[int] = ()) -> str | None:
        return self.missing_data()

    @staticmethod
    def divided(entries: Sequence[Any]) -> dict[str, Sequence[Any]]:
        """Divide training entries into the splits `train` and `validation`."""
        cut = len(entries) - int(VALIDATION_SHARE * len(entries))
        return {"train": entries[:cut], "validation": entries[cut:]}

    def numbered(self, seed: int) -> Any:
        """Return the entry of the task with this seed."""
        before = 0
        for entries in self.listed().values():
            if 1 <= seed - before <= len(entries):
                return entries[seed - before - 1]
            before += len(entries)
        raise InputError(f"env.task_seeds: the tasks are numbered from 1 to {before}, so there is no {seed}.")

    def entries_of(self, seeds: Iterable[int]) -> list[Any]:
        """Return the entries of these seeds, skipping any seed that has none."""
        entries = list(chain(*self.listed().values()))
        return [entries[seed - 1] for seed in sorted(seeds) if 1 <= seed <= len(entries)]

    def splits(self) -> Mapping[str, Sequence[int]]:
        if self.missing_data():
            return SPLITS
        listed = self.listed()
        spans = pairwise(accumulate(map(len, listed.values()), initial=1))
        return {split: range(*span) for split, span in zip(listed, spans, strict=True)}

    def seeds(self, split: str, count: int, skip: int = 0, key: str | None = None) -> Sequence[int]:
        if count and split != "test" and not self.splits()["train"]:
            raise InputError(f"with these settings, env.data holds test tasks only. {self._how_to_train}")
        return super().seeds(split, count, skip, key)

    def default_counts(self) -> dict[str, int]:
        if self.missing_data():
            return {}
        sizes = {split: len(seeds) for split, seeds in self.splits().items()}
        return {
            "eval.tasks": sizes.get(self.split or "test") or 1,
            "train.tasks": sizes["train"] or 1,
            "train.validation_tasks": min(sizes["validation"], MAX_VALIDATION_TASKS),
        }

    def trains_on(self, other: EnvConfig, seeds: Sequence[int]) -> bool:
        if other is self or not isinstance(other, ListedConfig) or self.missing_data() or other.missing_data():
            return False
        return not set(map(repr, self.listed()["train"])).isdisjoint(map(repr, other.entries_of(seeds)))


@dataclass
class TableConfig(ListedConfig):
    """An environment whose tasks are the rows of a file or of a Hugging Face data set."""

    _how_to_train = "Give training tasks as env.train_data=FILE, or keep only N for the test with env.test_tasks=N."

    data: str | None = setting(None, "The test tasks: a file, a folder or a Hugging Face data set. It is required.")
    train_data: str | None = setting(
        None, "The training tasks, in a form that env.data takes; null takes any from env.data."
    )
    test_tasks: int | None = setting(
        None, "Test on this many tasks of env.data, and train on the rest; null does not divide it.", min=1
    )

    def resolve_tables(self, hasher: Callable[[str], str]) -> None:
        """Check `data`, `train_data` and `test_tasks`, and have `hasher` hash each table's rows for stage ids."""
        if not self.data:
            raise InputError(f"env={self.name} needs env.data: a file of tasks, or a Hugging Face data set's name.")
        if self.train_data and self.test_tasks:
            raise InputError("env.test_tasks divides env.data, so it cannot go with env.train_data. Unset one.")

        def resolved(name: str) -> DataPath:
            path = name if is_hub_name(name) else Path(name).expanduser().resolve()
            return DataPath(path, partial(_hash_or_name, hasher))

        self.data, self.train_data = resolved(self.data), resolved(self.train_data) if self.train_data else None

    def tables(self) -> list[str]:
        """Return `data`, and `train_data` if it is set."""
        return [str(name) for name in (self.data, self.train_data) if name]

    def missing_data(self) -> str | None:
        try:
            self.listed()
        except Unavailable as error:
            return str(error)
        return None


def _hash_or_name(hasher: Callable[[str], str], table: str) -> str:
    try:
        return hasher(table)
    except Unavailable:  # the study can be planned, though not run
        return table

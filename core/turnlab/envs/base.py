"""What the trainer needs from an environment's config, and the seed ranges that keep the splits apart."""

import copy
import random
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, ClassVar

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
USUAL_STEPS = 12  # the step limit of an environment that names none
VALIDATION_SHARE, MOST_VALIDATED = 0.1, 64  # of the training tasks in a file
ABILITIES = {  # what an environment may lack, and what needs it
    "expert": ("expert() method", "policy=expert, pretrain, and sft.demos unless sft.play=aimless"),
    "actions": ("actions() method", "policy=random, policy=novice and sft.play=aimless"),
    "progress": ("`has_progress = True`", "reward.density=milestones and dense"),
    "native_reward": ("`has_native_reward = True`", "reward.density=native"),
    "varied": ("varied() method", "algo.curriculum without a writer. Name a writer, or set algo.curriculum=false"),
    "reworded": ("reworded() method", "a writer"),
}
COUNTS = {  # the key that says how many tasks of a split are used
    "test": "eval.tasks",
    "validation": "train.validation_tasks",
    "train": "train.tasks",
    "demos": "sft.demos",
    "pretrain": "pretrain.tasks",
}


@dataclass
class EnvConfig(ABC):
    tasks_per_stage = 0  # no setting: an environment may ask for another number than the usual
    packages: ClassVar[tuple[str, ...]] = ()  # the installed ones that define its tasks or rules

    name: str = ""
    max_steps: int | None = setting(None, min=1)
    # These two say which tasks a run is scored on, or `demos` plays. The tasks themselves go into ids.
    split: str | None = setting(None, choices=tuple(SPLITS), identity=False)
    task_seeds: Any = setting(None, identity=False, refines="split")
    max_faults: float = setting(0.1, min=0, max=1, identity=False)  # the share of episodes above which a stage fails
    # And the share of the start policy's first replies that may be cut off.
    max_cut_off: float = setting(0.9, min=0, max=1, identity=False)

    @abstractmethod
    def resolve(self) -> None:
        """Check the settings, and fill in those that follow from others, `max_steps` among them."""

    @abstractmethod
    def task_settings(self) -> dict[str, Any]:
        """The fields that `make_task` reads."""

    @abstractmethod
    def make_task(self, seed: int) -> Task:
        """The task of this seed. It is stored, so this may be slow."""

    @abstractmethod
    def open(self) -> Env:
        """An environment for one episode."""

    def varied(self, task: Task, rng: random.Random) -> Task | None:
        """A new task near this one."""
        return None

    def reworded(self, task: Task, goal: str) -> Task | None:
        """This task's setting with another goal, if that can be scored."""
        return None

    def is_feasible(self, task: Task) -> bool:
        return True

    def require_ready(self, judged: bool, reworded: bool, processes: int) -> None:
        """Name all that it lacks for a run, which may have a judge, a writer of goals, and several processes."""
        if self.supports("submissions") and not judged:
            raise InputError(f"{self.name} submits episodes to a judge. Name one, as judge=MODEL or judge=endpoint.")

    def missing_dependency(self, seeds: Iterable[int] = ()) -> str | None:
        """What this machine is missing to play these tasks. `plan` warns of that, and nothing starts."""
        return None

    def shutdown(self) -> None:  # noqa: B027
        """A stage is over: let go of whatever its episodes shared."""

    def default_counts(self) -> dict[str, int]:
        """Defaults for the keys of `COUNTS`."""
        return {}

    def pretraining_mix(self) -> list[tuple["EnvConfig", float]]:
        """The variants that `pretrain` plays, each with its share of the tasks."""
        return [(self, 1.0)]

    def task_means(self) -> dict[str, Any]:
        """The fields that `make_task` needs, and that change no task."""
        return {}

    def own_copy(self, task: Task) -> Task:
        """Return the task as one episode may have it. turnlab's own environments change no task, so they share it."""
        return task

    def step_time_limit(self) -> float | None:
        """The seconds that a step may take. None where the environment keeps limits of its own."""
        return None

    def at_once(self) -> int:
        """The most episodes that may be in play."""
        return sys.maxsize

    def supports(self, ability: str) -> bool:
        """One of `ABILITIES`, `images`, `dom`, `tools`, `submissions` for a judge, or a `queue` to start."""
        return False

    def require(self, ability: str) -> None:
        if not self.supports(ability):
            raise InputError("{} has no {}, which rules out {}.".format(self.name, *ABILITIES[ability]))

    def splits(self) -> Mapping[str, Sequence[int]]:
        return SPLITS

    def seeds(self, split: str, count: int, skip: int = 0, key: str | None = None) -> Sequence[int]:
        """The first `count` task seeds of a split, after `skip`."""
        splits, key = self.splits(), key or COUNTS[split]
        split = "train" if split in ("demos", "pretrain") and split not in splits else split
        if skip + count > len(seeds := splits.get(split, ())):
            raise InputError(
                f"the {split} split has {len(seeds)} tasks, and {skip + count} were asked for. Lower {key}."
            )
        return seeds[skip : skip + count]

    def trains_on(self, other: "EnvConfig", seeds: Sequence[int]) -> bool:
        """Whether any of another config's tasks is among this one's for training, under another number."""
        return False

    def splits_of(self, seeds: Sequence[int]) -> list[str]:
        low, high = min(seeds), max(seeds)
        apart = (
            split for split, own in self.splits().items() if own is SPLITS[split] and (high < own[0] or own[-1] < low)
        )
        near = self.splits().keys() - set(apart)
        return [split for split, own in self.splits().items() if split in near and any(seed in own for seed in seeds)]


@dataclass
class ListedConfig(EnvConfig):
    """An environment whose tasks come from files. They are numbered from 1: test, then training, then validation."""

    @abstractmethod
    def listed(self) -> Mapping[str, Sequence[Any]]:
        """What each task is made from, by split."""

    def missing_data(self) -> str | None:
        """Why the files are not to be had. A study can still be planned."""
        return None

    @staticmethod
    def divided(tasks: Sequence[Any]) -> dict[str, Sequence[Any]]:
        cut = len(tasks) - int(VALIDATION_SHARE * len(tasks))
        return {"train": tasks[:cut], "validation": tasks[cut:]}

    def splits(self) -> Mapping[str, Sequence[int]]:
        if self.missing_data():
            return SPLITS
        listed = self.listed()
        ends = pairwise(accumulate(map(len, listed.values()), initial=1))
        return {split: range(*span) for split, span in zip(listed, ends, strict=True)}

    def default_counts(self) -> dict[str, int]:
        if self.missing_data():
            return {}
        sizes = {split: len(seeds) for split, seeds in self.splits().items()}
        return {
            "eval.tasks": sizes.get(self.split or "test") or 1,
            "train.tasks": sizes["train"] or 1,
            "train.validation_tasks": min(sizes["validation"], MOST_VALIDATED),
        }

    def trains_on(self, other: EnvConfig, seeds: Sequence[int]) -> bool:
        if other is self or not isinstance(other, ListedConfig) or self.missing_data() or other.missing_data():
            return False
        theirs = dict(enumerate((task for own in other.listed().values() for task in own), 1))
        return not set(map(repr, self.listed()["train"])).isdisjoint(repr(theirs.get(seed)) for seed in seeds)

    def numbered(self, seed: int) -> Any:
        before = 0
        for tasks in self.listed().values():
            if 1 <= seed - before <= len(tasks):
                return tasks[seed - before - 1]
            before += len(tasks)
        raise InputError(f"env.task_seeds: the tasks are numbered from 1 to {before}, so there is no {seed}.")


@dataclass
class ForeignConfig(EnvConfig):
    """An environment whose code is someone else's, and may hang."""

    step_timeout: float | None = setting(600.0, above=0, identity=False)

    def own_copy(self, task: Task) -> Task:
        return copy.deepcopy(task)

    def step_time_limit(self) -> float | None:
        return self.step_timeout

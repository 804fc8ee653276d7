"""What the trainer needs from an environment's config, and the seed ranges that keep the splits apart."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from turnlab.settings import InputError, setting
from turnlab.types import Env, Task

SPLITS = {
    "test": range(1, 20_001),
    "validation": range(20_001, 30_001),
    "train": range(30_001, 40_001),
    "demos": range(40_001, 100_001),
    "pretrain": range(100_001, 1_000_001),
}


def split_seeds(split: str, count: int, skip: int = 0) -> range:
    """The first `count` task seeds of a split, after `skip`."""
    if skip + count > len(SPLITS[split]):
        raise InputError(f"the {split} split has {len(SPLITS[split])} tasks, and {skip + count} were asked for.")
    return SPLITS[split][skip : skip + count]


@dataclass
class EnvConfig(ABC):
    name: str = ""
    max_steps: int | None = setting(None, min=1)
    # These two say which tasks a run is scored on, or `demos` plays. The tasks themselves go into ids.
    split: str | None = setting(None, choices=tuple(SPLITS), identity=False)
    task_seeds: Any = setting(None, identity=False, refines="split")

    @abstractmethod
    def settle(self) -> None:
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

    def pretraining_mix(self) -> list[tuple["EnvConfig", float]]:
        """The variants that `pretrain` plays, each with its share of the tasks."""
        return [(self, 1.0)]

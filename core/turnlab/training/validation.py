"""Validates the policy while it trains, and keeps the weights of its best update and of every Nth."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from turnlab.envs.mix import PART
from turnlab.rollout.episodes import EnvRunner
from turnlab.rollout.evaluation import evaluate, require_few_faults, success_by, success_rate
from turnlab.rollout.judge import Judge
from turnlab.runtime.world import World
from turnlab.training.state import Budget, State
from turnlab.types import Task

VALIDATION = "validation_success"
MAX_TAG_VALUES = 16  # a tag with more, such as an id, gets no curves
Rows = Sequence[dict[str, Any]]  # a run's metrics so far, with a row for each update from 0


@dataclass(frozen=True)
class Validator:
    runner: EnvRunner
    tasks: Sequence[Task]
    judge: Judge | None
    seed: int
    every: int  # updates

    def is_due(self, state: State, budget: Budget) -> bool:
        """Say whether to validate now: before the first update, after every Nth, and after the last."""
        is_last = budget.is_spent(state) or state.diverged
        return bool(self.tasks) and (state.update % self.every == 0 or is_last)

    def score(self) -> dict[str, float]:
        episodes = evaluate(self.runner, self.tasks, self.seed, judge=self.judge)
        require_few_faults(episodes, self.runner.env.max_faults)
        scores = {VALIDATION: success_rate(episodes)}
        for tag in dict.fromkeys(tag for episode in episodes for tag in episode.task.tags):
            if 1 < len(rates := success_by(tag, episodes)) <= MAX_TAG_VALUES or tag == PART:
                scores |= {f"{VALIDATION}/{tag}={value}": rate for value, rate in rates.items()}
        return scores


def best_update(rows: Rows) -> int:
    """Return the earliest update with the best validation score. It is 0 if RL never beat its start."""
    return int(max((row for row in rows if VALIDATION in row), key=lambda row: row[VALIDATION])["update"])


@dataclass(kw_only=True)
class KeptWeights:
    folder: Path  # gets a subfolder for each update
    every: int | None
    best: bool
    save: Callable[[Path], None]
    world: World

    def wanted(self, rows: Rows) -> set[int]:
        """Return the updates so far whose weights are to be kept."""
        regular = range(self.every, len(rows), self.every) if self.every else ()
        return {*regular, *([best_update(rows)] if self.best and rows else [])}

    def save_if_wanted(self, rows: Rows) -> None:
        """Save the policy's current weights if the latest update in `rows` is one of those to keep."""
        if (update := len(rows) - 1) in self.wanted(rows):
            self.save(self.folder / str(update))

    def keep_only(self, updates: set[int]) -> None:
        if not self.world.is_main:
            return
        for folder in self.folder.glob("*"):
            if folder.name not in map(str, updates):
                shutil.rmtree(folder)

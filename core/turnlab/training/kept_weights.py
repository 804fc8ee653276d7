"""Keeps the weights of some updates before the last, to be scored later: every Nth, and the best on validation."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from turnlab.runtime.world import World
from turnlab.training.validation import VALIDATION

Rows = Sequence[dict[str, Any]]  # the run's metrics so far


def best_update(rows: Rows) -> int:
    """The earliest of equals. It is 0 if RL never did better than its start."""
    return int(max((row for row in rows if VALIDATION in row), key=lambda row: row[VALIDATION])["update"])


@dataclass(kw_only=True)
class KeptWeights:
    folder: Path  # it gets a folder for each update
    every: int | None
    best: bool
    save: Callable[[Path], None]
    world: World

    def wanted(self, rows: Rows) -> set[int]:
        regular = range(self.every, len(rows), self.every) if self.every else ()
        return {*regular, *([best_update(rows)] if self.best and rows else [])}

    def save_if_wanted(self, rows: Rows) -> None:
        """The policy has the weights of the last row."""
        if (update := len(rows) - 1) in self.wanted(rows):
            self.save(self.folder / str(update))

    def keep_only(self, updates: set[int]) -> None:
        if not self.world.is_main:
            return
        for folder in self.folder.glob("*"):
            if folder.name not in map(str, updates):
                shutil.rmtree(folder)

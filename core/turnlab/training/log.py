"""A run's metrics, written to JSONL and TensorBoard."""

import json
import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from turnlab.store.jobs import METRICS
from turnlab.training.evaluation import success_rate
from turnlab.types import End, Episode, Group


def describe(played: Sequence[Episode], groups: Sequence[Group]) -> dict[str, float]:
    """What happened in a batch. `groups` holds the episodes that were trained on."""
    episodes = [episode for group in groups for episode in group]
    return {
        "reward": fmean(episode.reward for episode in episodes),
        "success": success_rate(played),
        "steps": sum(len(episode.turns) for episode in episodes),
        "paid_steps": sum(turn.reward != 0 for episode in episodes for turn in episode.turns),
        "equal_group_share": fmean(len({round(episode.reward, 9) for episode in group}) == 1 for group in groups),
        **{f"end_{end}": fmean(episode.end is end for episode in played) for end in End if end is not End.WON},
    }


class MetricLog:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.rows: list[dict[str, Any]] = []

    def __enter__(self) -> "MetricLog":
        """Starts both files again from `rows`, which drops whatever was logged after the last checkpoint."""
        shutil.rmtree(self.folder / "tensorboard", ignore_errors=True)
        self._board = SummaryWriter(self.folder / "tensorboard")
        self._file = (self.folder / METRICS).open("w", buffering=1)
        for row in self.rows:
            self._write(row)
        return self

    def __exit__(self, *_: object) -> None:
        self._board.close()
        self._file.close()

    def add(self, row: dict[str, Any]) -> None:
        self.rows.append({name: value if math.isfinite(value) else None for name, value in row.items()})
        self._write(self.rows[-1])

    def _write(self, row: dict[str, Any]) -> None:
        self._file.write(json.dumps(row) + "\n")
        for name, value in row.items():
            if name != "update" and value is not None:
                self._board.add_scalar(name, value, row["update"])

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows = state["rows"]

"""Sends a run's metrics to TensorBoard and to Weights & Biases, with the run's study, arm, seed and settings."""

import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from turnlab.redaction import hidden, secrets_in
from turnlab.store.files import replacing
from turnlab.store.jobs import TENSORBOARD, WANDB_ID

Tracker = Callable[[dict[str, Any]], None]  # takes an update's metrics
SUMMED_UP = ("validation_success", "success", "reward")  # in TensorBoard's table of runs


@dataclass(frozen=True)
class Labels:
    """A run that is part of no study has no `study`, and its algorithm as its `arm`."""

    study: str | None
    arm: str
    seed: int
    sections: dict[str, dict[str, Any]]

    @property
    def group(self) -> str:
        return f"{self.study}: {self.settings['arm']}" if self.study else str(self.settings["arm"])

    @property
    def settings(self) -> dict[str, Any]:
        settings = {"study": self.study, "arm": self.arm, "seed": self.seed} | self.sections
        return dict(hidden(settings, secrets_in(self.sections)))


@contextmanager
def tensorboard(folder: Path, labels: Labels) -> Iterator[Tracker]:
    """Its files start afresh, and are given the whole history."""
    shutil.rmtree(folder / TENSORBOARD, ignore_errors=True)
    flat = labels.settings
    sections = {name: flat.pop(name) for name in labels.sections}
    flat |= {f"{section}.{key}": value for section, own in sections.items() for key, value in own.items()}
    plain = {key: value if isinstance(value, int | float) else str(value) for key, value in flat.items()}
    with SummaryWriter(folder / TENSORBOARD, flush_secs=10) as board:
        for summary in hparams(plain, dict.fromkeys(SUMMED_UP, 0))[:2]:  # add_hparams would make a second run
            board.file_writer.add_summary(summary)

        def track(row: dict[str, Any]) -> None:
            for name, value in row.items():
                if name != "update" and value is not None:
                    board.add_scalar(name, value, row["update"])

        yield track


@contextmanager
def weights_and_biases(folder: Path, labels: Labels, project: str) -> Iterator[Tracker]:
    import wandb

    # The stage's own id will not do: a stage that is redone, or is in another store, must not add to the old run.
    if not (folder / WANDB_ID).exists():
        with replacing(folder / WANDB_ID) as scratch:
            scratch.write_text(secrets.token_hex(8))
    with wandb.init(
        project=project,
        id=(folder / WANDB_ID).read_text(),
        resume="allow",
        name=f"{labels.group}, seed {labels.seed}",
        group=labels.group[:128],  # W&B's limit
        dir=folder,
        config=labels.settings,
        allow_val_change=True,  # policy.batch_tokens may be lowered before a run resumes
        # W&B would also upload the command line, all that is printed and the code, any of which may hold a secret.
        settings=wandb.Settings(console="off", x_disable_meta=True, save_code=False, silent=True),
    ) as run:
        run.define_metric("*", step_metric="update")
        first_missing = run.step  # W&B has the updates before it; offline it is 0

        def track(row: dict[str, Any]) -> None:
            if row["update"] >= first_missing:
                run.log(row, step=row["update"], commit=True)

        yield track

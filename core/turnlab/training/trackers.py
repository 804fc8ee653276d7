"""Sends a run's metrics to JSONL files, to TensorBoard and to Weights & Biases."""

import json
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from turnlab.store.files import replacing
from turnlab.store.jobs import COSTS, METRICS, TENSORBOARD, WANDB_ID

Tracker = Callable[[dict[str, Any], dict[str, float]], None]  # takes an update's metrics, and its time and memory
OpenTracker = Callable[[Path], AbstractContextManager[Tracker]]  # takes the run's folder
SUMMARY_METRICS = ("validation_success", "success", "reward")  # in TensorBoard's table of runs


@contextmanager
def jsonl_files(folder: Path) -> Iterator[Tracker]:
    with (folder / METRICS).open("w", buffering=1) as rows, (folder / COSTS).open("w", buffering=1) as spent:

        def track(row: dict[str, Any], costs: dict[str, float]) -> None:
            print(json.dumps(row), file=rows)
            print(json.dumps({"update": row["update"]} | costs), file=spent)

        yield track


@contextmanager
def tensorboard(folder: Path, labels: dict[str, Any]) -> Iterator[Tracker]:
    """Write new TensorBoard files. `labels` has the run's study, arm and seed, and a dict for each config section."""
    shutil.rmtree(folder / TENSORBOARD, ignore_errors=True)
    flat: dict[str, Any] = {}
    for name, label in labels.items():
        flat |= {f"{name}.{key}": value for key, value in label.items()} if isinstance(label, dict) else {name: label}
    plain = {key: value if isinstance(value, int | float) else str(value) for key, value in flat.items()}
    with SummaryWriter(folder / TENSORBOARD, flush_secs=10) as board:
        for summary in hparams(plain, dict.fromkeys(SUMMARY_METRICS, 0))[:2]:  # add_hparams would make a second run
            board.file_writer.add_summary(summary)

        def track(row: dict[str, Any], costs: dict[str, float]) -> None:
            for name, value in (row | costs).items():
                if name != "update" and value is not None:
                    board.add_scalar(name, value, row["update"])

        yield track


@contextmanager
def weights_and_biases(folder: Path, labels: dict[str, Any], project: str) -> Iterator[Tracker]:
    import wandb

    # The stage's id cannot be the W&B id: a stage that is redone, or is in another store, must not add to the old run.
    if not (folder / WANDB_ID).exists():
        with replacing(folder / WANDB_ID) as scratch:
            scratch.write_text(secrets.token_hex(8))
    group = f"{labels['study']}: {labels['arm']}" if labels["study"] else labels["arm"]
    with wandb.init(
        project=project,
        id=(folder / WANDB_ID).read_text(),
        resume="allow",
        name=f"{group}, seed {labels['seed']}",
        group=group[:128],  # W&B's limit
        dir=folder,
        config=labels,
        allow_val_change=True,  # policy.batch_tokens may be lowered before a run resumes
        # W&B would also upload the command line, all that is printed and the code, any of which may hold a secret.
        settings=wandb.Settings(console="off", x_disable_meta=True, save_code=False, silent=True),
    ) as run:
        run.define_metric("*", step_metric="update")
        first_missing = run.step  # W&B has the updates before it; offline it is 0

        def track(row: dict[str, Any], costs: dict[str, float]) -> None:
            if row["update"] >= first_missing:
                run.log(row | costs, step=row["update"], commit=True)

        yield track

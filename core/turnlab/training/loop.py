"""The one RL loop: draw tasks, play, reward, learn, validate, checkpoint. It never asks which algorithm it runs."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from turnlab.rewards import pay
from turnlab.store.results import large_mismatch
from turnlab.training.checkpoints import Checkpoint
from turnlab.training.config import RunConfig
from turnlab.training.evaluation import evaluate, success_rate
from turnlab.training.log import MetricLog, describe
from turnlab.training.publishing import Publisher
from turnlab.training.rollouts import play
from turnlab.training.tasks import ShuffledTasks
from turnlab.training.team import ALONE, Team
from turnlab.training.updates import Updater
from turnlab.types import End, Episode, Group, Learner, Task, generator

PATIENCE = 3  # updates in a row with a non-finite gradient, after which a run has diverged


def train(
    policy: Learner,
    config: RunConfig,
    tasks: Sequence[Task],
    validation: Sequence[Task],
    seed: int,
    folder: Path,
    checkpoint_path: Path,
    on_update: Callable[[int], None] = lambda update: None,
    resumable: bool = False,
    team: Team = ALONE,
    start: dict[str, float] | None = None,
) -> dict[str, Any]:
    """Train `policy` in place, from the checkpoint if there is one, and log to `folder`. Returns a summary.

    Runs that begin alike may share `start`: the first fills it with the score before training.
    """
    source = ShuffledTasks(tasks, seed)
    updater = Updater(policy, config, team)
    publisher = Publisher(policy, checkpoint_path.with_name(".sampled.0"), team, config.policy.dtype)
    log = MetricLog(folder if team.leads else None, config, seed)
    parts = {"source": source, "updater": updater, "log": log}
    checkpoint = Checkpoint(checkpoint_path, parts, config.train.checkpoint_seconds, team)
    note = checkpoint.restore()
    if log.rows and (len(log.rows) - 1) % config.train.validate_every and len(log.rows) <= config.train.updates:
        log.rows[-1].pop("validation_success", None)  # a shorter run ended here, and this one would not have looked

    def validate(update: int) -> dict[str, float]:
        if not validation or (update % config.train.validate_every and update != config.train.updates):
            return {}
        publisher.refresh()
        return {"validation_success": success_rate(evaluate(policy, config, validation, seed, team))}

    with log.writing(), closing(publisher):
        if not log.rows:
            start = {} if start is None else start
            if not start:
                start.update(validate(0))
            log.add({"update": 0, "episodes": 0, "seconds": 0.0, **start})
        started = time.monotonic() - log.rows[-1]["seconds"]
        while (update := len(log.rows)) <= config.train.updates and not _diverged(log.rows):
            drawn = source.draw(config.train.batch_size // config.algo.group_size)
            publisher.refresh()
            played, groups = collect(policy, config, drawn, seed, update, team)
            pay(
                [episode for group in groups for episode in group],
                config.reward,
                generator(seed, "reward", update),
                team.map,
            )
            metrics = describe(played, groups) | updater.learn(groups, generator(seed, "minibatches", update))
            metrics |= validate(update)
            episodes = log.rows[-1]["episodes"] + len(played)
            log.add({"update": update, "episodes": episodes, "seconds": time.monotonic() - started, **metrics})
            checkpoint.save_if_due()
            if team.leads:
                on_update(update)
    if resumable:
        checkpoint.save()

    return {
        "note": note or large_mismatch([row.get("mismatch") for row in log.rows]),
        "diverged": _diverged(log.rows) or _skipped(log.rows[-1]),
        "episodes": log.rows[-1]["episodes"],
        "seconds": log.rows[-1]["seconds"],
    }


def collect(
    policy: Learner, config: RunConfig, tasks: Sequence[Task], seed: int, update: int, team: Team = ALONE
) -> tuple[list[Episode], list[Group]]:
    """Every episode that was played, and by task those that can be learned from."""
    size = config.algo.group_size
    games = [
        (task, generator(seed, update, slot, task.id, member))  # a small set may put one task in two slots
        for slot, task in enumerate(tasks)
        for member in range(size)
    ]
    played = team.map(
        lambda own: play(policy, config.env, own, config.algo.temperature, config.policy.batch_episodes), games
    )
    groups = [
        [episode for episode in played[start : start + size] if episode.turns and episode.end is not End.ENV_FAULT]
        for start in range(0, len(played), size)
    ]
    if not any(groups):
        cause = played[0].fault or "the first prompt is longer than the model's context"
        raise RuntimeError(f"no episode of update {update} can be trained on: {cause}")
    return played, [group for group in groups if group]


def _skipped(row: dict[str, Any]) -> bool:
    return bool(row.get("skipped_share") or row.get("critic_skipped_share"))


def _diverged(rows: list[dict[str, Any]]) -> bool:
    return len(rows) > PATIENCE and all(map(_skipped, rows[-PATIENCE:]))

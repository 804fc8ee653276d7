"""The stage `rl`: one run of the loop."""

import math
import shutil
from contextlib import suppress
from dataclasses import replace
from typing import Any

from turnlab.config.run import RunConfig
from turnlab.errors import InputError
from turnlab.log import warnings_so_far
from turnlab.stages.graph import Graph
from turnlab.stages.inputs import Inputs, StageResult, weights_sha256
from turnlab.stages.judge import add_judge
from turnlab.stages.sft import add_demonstrations
from turnlab.stages.tasks import add_tasks, env_section
from turnlab.store import snapshots
from turnlab.store.files import replacing
from turnlab.store.jobs import CHECKPOINT, KEPT, ROLLOUTS, SKIPPED, STOP, Job
from turnlab.store.overlap import Overlap
from turnlab.store.spec import HELD_OUT, Arguments
from turnlab.training.config import TrainConfig

IN_THE_LOG = (
    "episodes",
    "reward",
    "success",
    "validation_success",
    "kl",
    "update_kl",
    "entropy",
    "grad_norm",
)


def add_rl(graph: Graph, config: RunConfig, seed: int, model: list[str], label: str) -> str:
    """Add an RL stage. Its id takes in only what it reads, so all algorithms share a run that has no updates."""
    train, env = config.train, config.env
    read = ["env", "policy", "context", "sampler", "train"]
    args: Arguments = {"seed": seed, **graph.policy_args(config, model)}
    demos: list[str] = []
    aux_models: list[str] = []
    if train.updates:
        if ability := config.reward.needs():
            env.require(ability)
        if config.algo.makes_tasks:
            env.require("reworded" if config.writer.name else "varied")
        read += ["reward", "algo"]
        aux_models = [role for role in ("judge", "writer") if getattr(config, role).name]
        if config.algo.reads_demonstrations:
            data_args, demos = add_demonstrations(graph, config)
            args |= data_args
            read.append("sft")
    elif env.supports("submissions"):  # validation still needs the judge
        aux_models = ["judge"]
    for role in aux_models:
        args |= graph.aux_model_args(role, getattr(config, role))

    sections = {name: getattr(config, name) for name in (*read, *aux_models)}
    sections["env"] = env_section(graph, env, trains=bool(train.updates))
    if train.validation_tasks:  # validation runs each task once, so changing eval.attempts retrains nothing
        temperature = config.eval.temperature if train.validation_temperature is None else train.validation_temperature
        validating = replace(config.eval, attempts=1, weights="last", temperature=temperature)
        sections["eval"] = graph.once(("validating", repr(validating)), lambda: validating)
    return graph.add(
        "rl",
        sections,
        args,
        label,
        0.1 + sum(episodes_of(train)) / 25,
        model=model,
        demos=demos,
        judge=add_judge(graph, config) if "judge" in aux_models else [],
        tasks=add_tasks(graph, env, env.seeds("train", train.tasks if train.updates else 0)),
        validation=add_tasks(graph, env, env.seeds("validation", train.validation_tasks)),
    )


def episodes_of(train: TrainConfig, draws: int = 1) -> tuple[int, int]:
    """Return the most training and validation episodes that a run can have, at `draws` batches for each update."""
    limits = (train.updates * train.batch_size * draws, train.max_episodes, train.max_turns)
    episodes = min(filter(None, limits), default=0)
    updates = min(train.updates, episodes / train.batch_size)
    return episodes, (1 + math.ceil(updates / train.validate_every)) * train.validation_tasks


def final_policy(graph: Graph, rl: str) -> list[str]:
    """List the stages that hold a run's trained policy. A LoRA adapter needs the warm start under it."""
    under = graph.stages[rl].spec.parents.get("model", []) if graph.is_adapter(rl) else []
    return [*under, rl]


def run(stage: Inputs) -> StageResult:
    from turnlab.stages.assembly import assemble
    from turnlab.training.loop import train
    from turnlab.training.state import State
    from turnlab.training.validation import best_update

    job, policy = stage.job, stage.policy(train=True)
    checkpoint = job.files / CHECKPOINT
    if stage.world.is_main and not checkpoint.exists():
        _carry_on_a_shorter_run(job)
    parts = assemble(stage, policy, checkpoint)
    stage.note_origin()

    def on_update(state: State) -> None:
        if stage.world.is_main:
            stage.note_origin()
            job.note_warnings(warnings_so_far())
            job.log(_log_line(parts.log.rows[-1]))
            job.report_progress(min(parts.budget.share(state.spent), 1))
            if (job.path / STOP).exists():
                raise InputError("the search pruned this run's trial.")

    state = train(parts, on_update)
    rows = parts.log.rows
    kept = parts.kept.wanted(rows)
    if stage.spec.keep == "resumable":
        parts.checkpoint.save()
        kept |= parts.kept.wanted(rows[:-1])  # a longer run may not validate where this one ended
    kept.discard(state.update)  # the last weights are already the stage's output
    parts.kept.keep_only(kept)
    hashes = {
        str(update): weights_sha256(job.files / KEPT / str(update)) for update in sorted(kept) if stage.world.is_main
    }
    return {
        "updates": state.update,
        **({"kept": hashes} if hashes else {}),
        **({"best_update": best_update(rows)} if stage.config.train.save_best else {}),
        "diverged": state.skipped_in_a_row > 0,  # it stopped for that, or its last update was skipped
        "episodes": state.spent.episodes,
        "seconds": parts.log.seconds,
        "seconds_in": parts.log.stopwatch.seconds,
        **parts.learner.result_fields(),
        **stage.save(policy),
    }


def _carry_on_a_shorter_run(job: Job) -> None:
    """Resume from the checkpoint of a run that differs only in having fewer updates, if the same code made one."""
    overlap = Overlap(job.path.parent)
    for shorter in (Job(job.path.with_name(name)) for name in job.spec().shorter_runs):
        present, origin = snapshots.present(job.path.parents[2]), shorter.origin()
        if not origin or origin.changes(present) or not (shorter.files / CHECKPOINT).exists():
            continue
        if not overlap.skipped_others(shorter, overlap.tasks_of(job, HELD_OUT)):
            job.note_origin(origin)
            return _take_over(shorter, job)


def _take_over(shorter: Job, job: Job) -> None:
    """Copy a shorter run's files. The checkpoint comes last, since a run that has one copies nothing again."""
    with suppress(FileNotFoundError):  # it may have stored none
        shutil.copytree(shorter.path / ROLLOUTS, job.path / ROLLOUTS, dirs_exist_ok=True)
    with suppress(FileNotFoundError):
        shutil.copyfile(shorter.path / SKIPPED, job.path / SKIPPED)
    if kept := shorter.result().get("kept"):
        if shorter.loss():  # lost weights can only be remade by training from the start
            return
        for update in kept:
            shutil.copytree(shorter.weights(int(update)), job.files / KEPT / update, dirs_exist_ok=True)
    with replacing(job.files / CHECKPOINT) as scratch:
        shutil.copyfile(shorter.files / CHECKPOINT, scratch)


def _log_line(row: dict[str, Any]) -> str:
    values = (
        f"{name} {row[name]:{'.4g' if isinstance(row[name], float) else ''}}" for name in IN_THE_LOG if name in row
    )
    return f"update {row['update']}: {', '.join(values)}"

"""The stages `judge` and `audit`: training a judge on labelled episodes, and testing it on others."""

import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from turnlab.config.run import RunConfig
from turnlab.data.files import DataPath
from turnlab.data.labels import has_label, read_labelled
from turnlab.errors import InputError
from turnlab.rollout.config import EvalConfig
from turnlab.stages.evaluation import add_evaluation
from turnlab.stages.graph import Graph, policy_config
from turnlab.stages.inputs import Inputs, StageResult, require_unchanged
from turnlab.stages.labelled import audit, divided, teach
from turnlab.stages.sft import add_warm_start, checkpointing_of, set_up_training
from turnlab.stages.tasks import SHARD, add_demos
from turnlab.store.files import read_lines, write_json, write_lines
from turnlab.store.jobs import JUDGE


def add_judge(graph: Graph, config: RunConfig) -> list[str]:
    """Add the stage that trains the judge, if it is to be trained. All seeds share it."""
    if not config.judge.learns:
        return []
    stage = _add_on_labels(graph, "judge", config, config.judge.tasks * config.judge.epochs / 50)
    set_up_training(graph, stage, config, config.judge.lora_rank)
    if config.policy.gradient_checkpointing:  # which changes no weight, so it is no part of the id
        sections = graph.stages[stage].spec.config
        sections["policy"] = sections["policy"] | {"gradient_checkpointing": True}
    return [stage]


def add_test(graph: Graph, config: RunConfig, seed: int, model: list[str], seeds: Sequence[int], label: str) -> str:
    """Add an evaluation, after the training of any judge that its environment needs."""
    judge = add_judge(graph, config) if config.env.supports("submissions") else []
    return add_evaluation(graph, config, seed, model, seeds, label, judge)


def add_audit(graph: Graph, config: RunConfig) -> str:
    return _add_on_labels(graph, "audit", config, config.judge.tasks / 100, judge=add_judge(graph, config))


def _add_on_labels(graph: Graph, kind: str, config: RunConfig, size: float, **parents: list[str]) -> str:
    """Add a stage that trains or audits a judge on labelled episodes.

    They are those of seed 0's start policy, on tasks of the demos split that it has not learnt from. Training also gets
    any expert's episodes on the same tasks, or else a judge would only learn which goals tend to fail.
    """
    judge, env, played = config.judge, config.env, list[str]()
    args = graph.aux_model_args("judge", judge).copy()
    if data := judge.data:
        args["data"] = graph.once(("labelled", data), lambda: _checked_digest(data))
    if judge.tasks and env.supports("submissions"):
        raise InputError(f"{env.name} cannot label episodes for judge.tasks. Give a file of them as judge.data.")
    if judge.tasks:
        playing = dataclasses.replace(config, eval=EvalConfig(tasks=1, temperature=1.0, attempts=judge.attempts))
        seeds = env.seeds("demos", judge.tasks, config.sft.demos, "judge.tasks")
        start = add_warm_start(graph, config, 0)
        for first in range(0, len(seeds), 5 * SHARD):
            shard = seeds[first : first + 5 * SHARD]
            played.append(add_evaluation(graph, playing, 0, start, shard, "play for the judge"))
        if kind == "judge" and env.supports("expert"):
            played += add_demos(graph, env, seeds)
    sections = {"judge": judge, "policy": policy_config(dtype=config.policy.dtype, device=config.policy.device)}
    return graph.add(kind, sections, args, str(judge.name), 1 + size, episodes=played, **parents)


def _checked_digest(data: str) -> str:
    read_labelled(Path(data))  # so that a faulty file is refused before anything runs
    return DataPath(data).digest()


def _labelled(stage: Inputs) -> list[dict[str, Any]]:
    rows = [row for parent in stage.job.parents("episodes") for row in read_lines(parent.output)]
    if data := stage.config.judge.data:
        require_unchanged(data, DataPath(data).digest(), stage.args["data"])
        rows += read_labelled(Path(data))
    return rows


def run(stage: Inputs) -> StageResult:
    rows, judge, config = divided(_labelled(stage))[0], stage.judge(train=True), stage.config.judge
    assert judge
    started = time.monotonic()
    loss = teach(judge, rows, checkpointing_of(stage))
    result = {"loss": loss, "episodes": len(rows), "seconds": time.monotonic() - started}
    result |= stage.save(judge.model.policy)
    asked = {name: getattr(config, name) for name in ("view", "instructions", "screenshots", "hide")}
    stage.world.broadcast(lambda: write_json(stage.job.output / JUDGE, asked))
    return result | {"model_labelled": sum(bool(row.get("model_labelled")) for row in rows)}


def run_audit(stage: Inputs) -> StageResult:
    rows, judge = _labelled(stage), stage.judge()
    assert judge
    judged, result = audit(judge, divided(rows)[1] if stage.config.judge.learns else list(filter(has_label, rows)))
    write_lines(stage.job.output, judged)
    return result

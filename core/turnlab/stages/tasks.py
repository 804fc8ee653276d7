"""The stages `tasks` and `demos`: tasks made from their seeds, and a scripted policy's episodes on them."""

import dataclasses
import gzip
import json
from collections.abc import Sequence

from turnlab.config.run import RunConfig
from turnlab.envs.base import EnvConfig
from turnlab.recipes.tiny.config import RANDOM_ACTION_SHARE
from turnlab.settings import defaults_of
from turnlab.stages.graph import Graph, Section
from turnlab.stages.inputs import Inputs, StageResult
from turnlab.store.files import replacing
from turnlab.store.overlap import fingerprint_of
from turnlab.store.spec import Arguments

SHARD = 100  # tasks to a stage: few files, yet enough stages to fill the cores


def add_tasks(graph: Graph, env: EnvConfig, seeds: Sequence[int]) -> list[str]:
    settings = env.task_settings()

    def add_shards() -> list[str]:
        stages, size, section = [], env.tasks_per_stage or SHARD, Section.of(settings, defaults_of(env))
        for first in range(0, len(seeds), size):
            shard = list(seeds[first : first + size])
            seconds = min(len(shard), SHARD) / 10
            stage = graph.add("tasks", {"env": section}, {"seeds": shard}, f"from seed {shard[0]}", seconds)
            graph.stages[stage].spec.config["env"] = settings | env.task_resources()  # which are not in its id
            stages.append(stage)
        return stages

    return graph.once(("tasks", repr(settings), seeds if isinstance(seeds, range) else tuple(seeds)), add_shards)


def run(stage: Inputs) -> StageResult:
    """Write the tasks one at a time, since a data set may have very many."""
    fingerprints, as_json = [], json.JSONEncoder(default=dataclasses.asdict).encode
    with replacing(stage.job.output) as scratch, gzip.open(scratch, "wt", compresslevel=1) as file:
        for seed in stage.args["seeds"]:
            file.write((line := as_json(vars(stage.config.env.make_task(seed)))) + "\n")
            fingerprints.append(fingerprint_of(json.loads(line)))  # as JSON has made it
    return {"tasks": len(fingerprints), "fingerprints": " ".join(fingerprints)}


def add_demos(graph: Graph, env: EnvConfig, seeds: Sequence[int], play: str = "expert", attempts: int = 1) -> list[str]:
    if seeds and play != "aimless":
        env.require("expert")
    args: Arguments = {"noise": RANDOM_ACTION_SHARE[play], "seed": 0}
    sections = {"env": env} | ({"eval": {"attempts": attempts}} if attempts > 1 else {})
    return [
        graph.add("demos", sections, args, f"{play} play", graph.stages[tasks].size * attempts / 5, tasks=[tasks])
        for tasks in add_tasks(graph, env, seeds)
    ]


def add_aimless_play(graph: Graph, config: RunConfig, split: str, count: int, key: str, attempts: int = 1) -> list[str]:
    """Add random episodes on `count` tasks, which are dealt out in turn to the environments of `novice.envs`."""
    stages, envs = list[str](), config.aimless_envs()
    for number, env in enumerate(envs):
        seeds = env.seeds(split, count, key=key)[number :: len(envs)]
        stages += add_demos(graph, env, seeds, "aimless", attempts)
    return stages

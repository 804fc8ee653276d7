"""The stage `tasks`: some of an environment's tasks, made from their seeds."""

import dataclasses
import gzip
import json
from collections.abc import Sequence

from turnlab.envs.base import EnvConfig
from turnlab.settings import defaults_of
from turnlab.stages.graph import Graph, Section
from turnlab.stages.inputs import Inputs, StageResult
from turnlab.store.files import replacing
from turnlab.store.overlap import fingerprint_of

SHARD = 100  # tasks to a stage: few files, yet enough stages to fill the cores


def add_tasks(graph: Graph, env: EnvConfig, seeds: Sequence[int]) -> list[str]:
    settings = env.task_settings()

    def add_shards() -> list[str]:
        stages, size, section = [], env.tasks_per_stage or SHARD, Section.of(settings, defaults_of(env))
        for first in range(0, len(seeds), size):
            shard = list(seeds[first : first + size])
            seconds = min(len(shard), SHARD) / 10
            stage = graph.add("tasks", {"env": section}, {"seeds": shard}, f"from seed {shard[0]}", seconds)
            graph.stages[stage].spec.config["env"] = settings | env.task_means()  # which are not in its id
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

"""The stages `tasks` and `demos`: tasks made from their seeds, and a scripted policy's episodes on them."""

import dataclasses
import gzip
import json
from collections.abc import Sequence
from functools import partial

from turnlab.envs.base import EnvConfig
from turnlab.envs.mix import MixConfig, by_part, labelled
from turnlab.recipes.tiny.config import RANDOM_ACTION_SHARE
from turnlab.settings import defaults_of
from turnlab.stages.graph import Graph, Section
from turnlab.stages.inputs import Inputs, StageResult
from turnlab.store.files import replacing
from turnlab.store.overlap import fingerprint_of
from turnlab.store.spec import Arguments

SHARD = 100  # tasks to a stage: few files, yet enough stages to fill the cores


def env_section(graph: Graph, env: EnvConfig, trains: bool = False) -> EnvConfig | Section:
    """Return an environment as `Graph.add` takes it. A mixture's weights count only for a stage that `trains`."""
    if not isinstance(env, MixConfig):
        return env
    whole = Section.of(dataclasses.replace(env, parts={}), defaults_of(env))
    forms = [{k: v for k, v in form.items() if k != "parts"} for form in (whole.stored, whole.values, whole.defaults)]
    for name, part in env.parts.items():
        own = graph.once_for(part.env, partial(Section.of, part.env, defaults_of(part.env)))
        weight = {"weight": part.weight} if trains else {}
        for form, settings in zip(forms, (own.stored | weight, own.values | weight, own.defaults), strict=True):
            form |= {f"parts.{name}.{key}": value for key, value in settings.items()}
    return Section(env, *forms)


def add_tasks(graph: Graph, env: EnvConfig, seeds: Sequence[int]) -> list[str]:
    """Add the stages that make these tasks. Each is of one part, so no weight or other part changes a mixture's."""
    return [stage for name, part, own in by_part(env, seeds) for stage in _add_tasks_of_part(graph, name, part, own)]


def _add_tasks_of_part(graph: Graph, name: str, env: EnvConfig, seeds: Sequence[int]) -> list[str]:
    settings, label = env.task_settings(), Arguments(part=name) if name else Arguments()

    def add_shards() -> list[str]:
        stages, size, section = [], env.tasks_per_stage or SHARD, Section.of(settings, defaults_of(env))
        for first in range(0, len(seeds), size):
            shard = list(seeds[first : first + size])
            seconds = min(len(shard), SHARD) / 10
            stage = graph.add("tasks", {"env": section}, {"seeds": shard, **label}, f"from seed {shard[0]}", seconds)
            graph.stages[stage].spec.config["env"] = settings | env.task_resources()  # which are not in its id
            stages.append(stage)
        return stages

    return graph.once(("tasks", name, repr(settings), seeds if isinstance(seeds, range) else tuple(seeds)), add_shards)


def run(stage: Inputs) -> StageResult:
    """Write the tasks one at a time, since a data set may have very many."""
    fingerprints, as_json = [], json.JSONEncoder(default=dataclasses.asdict).encode
    part = stage.args.get("part")
    with replacing(stage.job.output) as scratch, gzip.open(scratch, "wt", compresslevel=1) as file:
        for seed in stage.args["seeds"]:
            task = stage.config.env.make_task(seed)
            file.write((line := as_json(vars(labelled(task, part) if part else task))) + "\n")
            fingerprints.append(fingerprint_of(json.loads(line)))  # as JSON has made it
    return {"tasks": len(fingerprints), "fingerprints": " ".join(fingerprints)} | ({"part": part} if part else {})


def add_demos(graph: Graph, env: EnvConfig, seeds: Sequence[int], play: str = "expert", attempts: int = 1) -> list[str]:
    stages, args = [], Arguments(noise=RANDOM_ACTION_SHARE[play], seed=0)
    for name, part, own in by_part(env, seeds):
        played = env.only(name) if isinstance(env, MixConfig) else env
        if own and play != "aimless":
            played.require("expert")
        sections = {"env": env_section(graph, played)} | ({"eval": {"attempts": attempts}} if attempts > 1 else {})
        for tasks in _add_tasks_of_part(graph, name, part, own):
            size = graph.stages[tasks].size * attempts / 5
            stages.append(graph.add("demos", sections, args, f"{play} play", size, tasks=[tasks]))
    return stages


def add_play(
    graph: Graph, envs: Sequence[EnvConfig], split: str, count: int, key: str, play: str, attempts: int = 1
) -> list[str]:
    """Add scripted episodes on `count` tasks, dealt out in turn to the environments. `key` is the count's setting."""
    stages: list[str] = []
    for number, env in enumerate(envs):
        seeds = env.seeds(split, count, key=key)[number :: len(envs)]
        stages += add_demos(graph, env, seeds, play, attempts)
    return stages

"""The stage `demos`: the episodes of a scripted player, be it expert, careless or aimless. It runs as an evaluation."""

from collections.abc import Sequence

from turnlab.config.run import RunConfig
from turnlab.envs.base import EnvConfig
from turnlab.recipes.tiny.config import PLAY_NOISE
from turnlab.stages.graph import Graph
from turnlab.stages.tasks import add_tasks
from turnlab.store.spec import Arguments


def add_demos(graph: Graph, env: EnvConfig, seeds: Sequence[int], play: str = "expert", attempts: int = 1) -> list[str]:
    if seeds and play != "aimless":
        env.require("expert")
    args: Arguments = {"noise": PLAY_NOISE[play], "seed": 0}
    sections = {"env": env} | ({"eval": {"attempts": attempts}} if attempts > 1 else {})
    return [
        graph.add("demos", sections, args, f"{play} play", graph.stages[tasks].size * attempts / 5, tasks=[tasks])
        for tasks in add_tasks(graph, env, seeds)
    ]


def add_aimless_play(graph: Graph, config: RunConfig, split: str, count: int, key: str, attempts: int = 1) -> list[str]:
    """On `count` tasks, dealt out in turn to the environments of `novice.envs`."""
    stages, envs = list[str](), config.aimless_envs()
    for number, env in enumerate(envs):
        seeds = env.seeds(split, count, key=key)[number :: len(envs)]
        stages += add_demos(graph, env, seeds, "aimless", attempts)
    return stages

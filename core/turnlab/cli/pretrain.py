"""The verb `pretrain`."""

from turnlab.cli.arguments import parse
from turnlab.cli.train import hand_over
from turnlab.config.keys import keys_in
from turnlab.errors import InputError
from turnlab.recipes.tiny.config import RECIPES
from turnlab.stages.graph import Graph
from turnlab.stages.pretrain import add_pretraining
from turnlab.store.jobs import Job
from turnlab.study.export import model_folder
from turnlab.study.lone_runs import SCORED_TASKS, SINGLE_OPTIONS, config_and_seed, make
from turnlab.types import NOVICE


def main(words: list[str]) -> int:
    request = parse(words, *SINGLE_OPTIONS)
    if (name := request.overrides.get("policy", ["tiny"])[0]) not in RECIPES:
        raise InputError(
            f"pretrain starts from nothing. policy names the recipe to follow: {' or '.join(RECIPES)}."
            + " A novice is built by whichever command first needs it." * (name == NOVICE)
        )
    keys = [key for key in keys_in("env", "context", "pretrain") if key not in SCORED_TASKS]
    config, seed = config_and_seed(request, ["policy", *keys], RECIPES[name])
    folder, graph = model_folder(request, config.policy.name), Graph()
    stage = add_pretraining(graph, config, seed)
    if not (folders := make(graph, stage, request)):
        return 1
    hand_over(Job(request.store / folders[stage]), folder)
    return 0

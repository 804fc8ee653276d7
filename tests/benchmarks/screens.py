"""The yardsticks of `blank_screens`: the best constant click on its test tasks, and how many were seen in training."""

import numpy as np

from turnlab.config.resolving import resolve
from turnlab.policies.scripted import ScriptedPolicy
from turnlab.recipes.tiny.config import RECIPES
from turnlab.rollout.episodes import EnvRunner
from turnlab.runtime.event_loop import wait
from turnlab.study.definition.loading import load
from turnlab.types import Task, rng_for

TARGETS = {"click-test": "#subbtn", "click-dialog": "button.ui-button"}
HITS = """(target) => Array.from({length: 160 * 210}, (_, at) =>
    !!document.elementFromPoint(at % 160 + 0.5, Math.floor(at / 160) + 0.5)?.closest(target))"""


def task(name, seed):
    return Task(f"{name}/{seed}", "", {"name": name, "seed": seed})


def screens(env, name, seeds):
    games = [(task(name, seed), rng_for()) for seed in seeds]
    return [
        episode.turns[0].observation.images[0]
        for episode in EnvRunner(ScriptedPolicy(0), env, 0, 8).run_episodes(games)
    ]


async def hits(config, name, seed):
    """For each pixel, whether a click there wins."""
    await (env := config.open()).reset(task(name, seed))
    try:
        return await env.window.page.evaluate(f"(target) => ({HITS})(target).map(Number).join('')", TARGETS[name])
    finally:
        await env.close()


def main():
    study = resolve(load("blank_screens", "cpu").base | {"env.remember": False})
    recipe = resolve({"policy": "tiny_vision"} | RECIPES["tiny_vision"])
    pretrained, skip = {}, 0
    for part, share in recipe.env.pretraining_mix():
        pretrained[part.task] = part.seeds("pretrain", round(share * recipe.pretrain.tasks), skip)
        skip += len(pretrained[part.task])
    for name in TARGETS:
        env, counts = study.env, {"demos": study.sft.demos, "train": study.train.tasks}
        trained = [*pretrained[name], *(seed for split, count in counts.items() for seed in env.seeds(split, count))]
        known, tests = set(screens(env, name, trained)), env.seeds("test", study.eval.tasks)
        repeated = [seed for seed, screen in zip(tests, screens(env, name, tests), strict=True) if screen in known]
        best = np.mean([list(map(int, wait(hits(env, name, seed)))) for seed in tests], 0).max()
        print(f"{name}: the best constant click wins {best:.1%}; test tasks with a screen from training: {repeated}")


if __name__ == "__main__":
    main()

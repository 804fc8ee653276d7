"""The verb `check`."""

import traceback

from turnlab.cli.arguments import parse
from turnlab.config.keys import keys_in, require
from turnlab.config.seeds import played_seeds
from turnlab.envs.base import ABILITIES
from turnlab.errors import InputError
from turnlab.log import warnings_of_a_stage, warnings_so_far
from turnlab.plugins.usercode import located
from turnlab.study.lone_runs import config_of
from turnlab.tools.check_env import faults

TASKS = 10


def main(words: list[str]) -> int:
    request = parse(words)
    require(request.overrides, keys_in("env"))
    config = config_of(request, {})
    env, broken = config.env, dict[str, str]()
    split = env.split or ("train" if env.splits().get("train") else "test")  # a file may hold test tasks only
    seeds = played_seeds(config, split, min(TASKS, len(env.splits().get(split, []))))
    if lack := env.missing_dependency(seeds):
        raise InputError(f"env={env.name} cannot start: {lack}")
    try:
        with warnings_of_a_stage():
            for rule, where in faults(env, seeds):
                broken.setdefault(rule, where)
    except Exception as error:
        traceback.print_exc()
        broken["It must not raise, whatever text an action is"] = located(error)
    for rule, where in broken.items():
        print(f"FAULT: {rule}. Seen in: {where}.")
    for doubt in warnings_so_far():
        print(f"Warning: {doubt.message}")
    for ability, (lack, cost) in ABILITIES.items():
        if not env.supports(ability) and ability in ("expert", "actions", "progress"):
            print(f"Note: with no {lack}, it rules out {cost}.")
    print(f"{env.name}: {len(broken)} fault(s) in {len(seeds)} tasks.")
    return 1 if broken else 0

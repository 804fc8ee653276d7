"""Episodes a second with and without lockstep: where steps take uneven times, and in the real browser."""

import asyncio
import heapq
import json
import math
import sys
import time
from dataclasses import replace
from itertools import zip_longest

from support import Custom, configured
from turnlab.policies.language import LanguagePolicy
from turnlab.policies.model.weights import SHIPPED
from turnlab.rollout.episodes import EnvRunner
from turnlab.types import rng_for

MEDIAN = 0.05  # seconds for a step
SIGMA = math.log(10) / 1.645  # of its logarithm, so that the 95th percentile is ten times the median
GROUPS, GROUP_SIZE, BATCHES = 8, 8, 4


def delay(task, turn):
    """The same on both sides."""
    return MEDIAN * rng_for(task.id, turn).lognormvariate(0, SIGMA)


def delayed(config):
    class Delayed:
        def reset(self, task):
            self.env, self.task, self.turn = config.open(), task, 0
            self.instructions = self.env.instructions
            return self.env.reset(task)

        async def step(self, action):
            await asyncio.sleep(delay(self.task, self.turn))
            self.turn += 1
            return self.env.step(action)

    return Custom(make=Delayed, max_steps=config.max_steps)


def ideal_seconds(episodes, places):
    """Of the waits alone, as if the model and the game took no time: in lockstep, and without."""
    waits = [[delay(episode.task, turn) for turn in range(len(episode.turns))] for episode in episodes]
    chunks = (waits[first : first + places] for first in range(0, len(waits), places))
    free = [0.0] * places
    for own in waits:
        heapq.heapreplace(free, free[0] + sum(own))
    return sum(max(turn) for chunk in chunks for turn in zip_longest(*chunk, fillvalue=0)), max(free)


def race(config, env, places):
    """Batch by batch, each side in turn. A batch that warms both up comes first."""
    policy = LanguagePolicy.load(SHIPPED[config.policy.name], config.policy, config.context, train=False)
    seconds, ideal, seeds = {True: 0.0, False: 0.0}, [0.0, 0.0], iter(config.env.seeds("train", GROUPS * (BATCHES + 1)))
    for batch in range(BATCHES + 1):
        tasks = [config.env.make_task(next(seeds)) for _ in range(GROUPS if batch else 2)]
        tasks = [replace(task, id=f"{task.id}/{member}") for task in tasks for member in range(GROUP_SIZE)]
        for lockstep in (True, False) if batch % 2 else (False, True):  # the first to play a game pays for its cache
            runner, started = EnvRunner(policy, env, 0.7, places, lockstep=lockstep), time.monotonic()
            episodes = runner.run_episodes([(task, rng_for(task.id)) for task in tasks])
            assert not any(episode.fault for episode in episodes)
            seconds[lockstep] += (time.monotonic() - started) * bool(batch)
        ideal = [total + more * bool(batch) for total, more in zip(ideal, ideal_seconds(episodes, places), strict=True)]
    ours, peer = (GROUPS * GROUP_SIZE * BATCHES / seconds[lockstep] for lockstep in (False, True))
    return {"ours": ours, "peer": peer, "ratio": ours / peer, "ideal": ideal[0] / ideal[1]}


if __name__ == "__main__":
    if sys.argv[1] == "browser":
        shop = configured(env="shop", policy="tiny_shop")
        print(json.dumps(race(shop, shop.env, shop.env.at_once()) | {"ideal": None}))
    else:
        game = configured()
        print(json.dumps(race(game, delayed(game.env), int(sys.argv[1]))))

"""One iteration on `tiny`, with the turns and episodes given, in a process of its own so that its peak is its own."""

import dataclasses
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.trainers import Meter, turnlab
from turnlab.config.resolving import resolve
from turnlab.envs.textworld import TextWorldConfig
from turnlab.envs.textworld.logic import LogicEnv
from turnlab.policies.model.weights import TINY


class Endless(LogicEnv):
    """A game that ends starts again, so every episode runs to its limit."""

    def reset(self, task):
        self.task = task
        return super().reset(task)

    def step(self, action):
        step = super().step(action)
        return dataclasses.replace(step, observation=self.reset(self.task), end=None) if step.end else step


class EndlessConfig(TextWorldConfig):
    def open(self):
        return Endless()


def main():
    laps = []
    for turns, episodes in ((1, 8), map(int, sys.argv[1:])):  # the first is the floor: libraries, weights and Adam
        config = resolve(
            {"policy.device": "cpu", "reward.density": "dense", "train.updates": 1, "train.batch_size": episodes}
        )
        config.env = EndlessConfig(max_steps=turns)
        tasks = [config.env.make_task(seed) for seed in config.env.seeds("train", episodes // 8)]
        with tempfile.TemporaryDirectory() as scratch:
            turnlab(TINY, config, tasks, Path(scratch), Meter(laps.append))
    floor, lap = laps
    print(json.dumps(lap | {"peak_mb": lap["peak_mb"] - floor["peak_mb"]}))


if __name__ == "__main__":
    main()

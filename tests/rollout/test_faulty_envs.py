"""Environments that give wrong numbers, exit or hang."""

from pathlib import Path

import numpy as np
import pytest

from support import Custom, Script, configured, rollouts
from turnlab.errors import InputError
from turnlab.rollout.rewards import RewardConfig, assign_rewards
from turnlab.store.files import read_lines
from turnlab.types import End, Observation, Step, Task, rng_for


def rewards(density, *steps):
    """Of an episode that is won on the last of these steps, each given by its keyword arguments."""

    class Reporting:
        def reset(self, task):
            self.left = list(steps)
            return Observation("")

        def step(self, action):
            return Step(Observation(""), **self.left.pop(0), end=None if self.left else End.WON)

    config = configured()
    config.env = Custom(make=Reporting, max_steps=9)
    episodes = rollouts(Script({"t7": "abc"}), config, [Task("t7", "")])
    assign_rewards([episodes], RewardConfig(density=density), rng_for())
    return [turn.reward for turn in episodes[0].turns]


@pytest.mark.parametrize(
    ("density", "step", "said"),
    [
        ("native", {"native_reward": float("nan")}, "native_reward=nan"),
        ("native", {"native_reward": float("inf")}, "native_reward=inf"),
        ("native", {"native_reward": "1"}, "native_reward='1'"),
        ("native", {}, "native_reward=None"),
        ("dense", {"progress": 100.0}, "progress=100.0"),
        ("milestones", {"progress": -0.5}, "progress=-0.5"),
        ("dense", {"progress": float("nan")}, "progress=nan"),
        ("sparse", {"metrics": {"room": "hall"}}, "room='hall'"),
    ],
)
def test_a_wrong_number_is_named_with_its_task_and_turn(density, step, said):
    with pytest.raises(InputError, match=f"turn 2 of task t7 .*{said}"):
        rewards(density, {}, step)


def test_a_step_may_give_no_number_and_one_that_is_not_used_may_be_anything():
    assert rewards("native", {}, {"native_reward": np.float32(0.5)}) == [0, 0.5]
    assert rewards("dense", {"progress": 0.25}, {}, {"progress": 1 + 1e-12}) == [0.25, 0, 1.75]
    assert rewards("sparse", {"progress": 50}, {"native_reward": float("nan")}) == [0, 1]


STUCK = """
import asyncio, sys, time
from turnlab.envs.corridor import Corridor

class Stuck(Corridor):
    def __init__(self, always: bool = False):
        self.length, self.always = 1, always

    def reset(self, task):
        self.number = 1 if self.always else int(task.id.rpartition("/")[2])
        return super().reset(task)

    def step(self, action):
        while self.number == 1:
            try:
                time.sleep(600)
            except Exception:
                pass
        if self.number == 5:
            try:
                time.sleep(600)
            except BaseException:
                action = "give up"
        if self.number > 10:
            return self.shares(action)
        if self.number == 9:
            sys.exit("no licence")
        return {2: self.awaits, 3: self.blocks}.get(self.number, super().step)(action)

    async def awaits(self, action):
        await asyncio.sleep(600)

    async def shares(self, action):
        await asyncio.sleep(0)
        time.sleep(0.1)
        await asyncio.sleep(0)
        return super().step(action)

    async def blocks(self, action):
        time.sleep(600)
"""


@pytest.mark.slow
def test_a_step_that_hangs_is_a_fault_and_a_run_of_them_fails_the_stage(turnlab):
    Path("stuck.py").write_text(STUCK)
    line = "eval env=stuck:Stuck policy=expert env.task_seeds=1-5,11-16 env.step_timeout=0.3 env.max_faults=0.4"
    status, output = turnlab(f"{line} launcher.workers=1")
    assert status == 0 and "63.6% of 11 tasks" in output, output
    faults = [row["fault"] for row in read_lines(Path("episodes.jsonl"))]
    hung = "step() did not return within env.step_timeout=0.3 seconds"
    assert faults == [hung, hung, hung, None, hung, *[None] * 6]
    status, output = turnlab(f"{line} env.always=true launcher.workers=1")
    assert status == 1 and "3 times in a row" in output
    assert "takes no env.step_timeout" in turnlab(line)[1]


def test_an_environment_that_exits_fails_its_stage_and_not_the_caller(turnlab):
    Path("stuck.py").write_text(STUCK)
    status, output = turnlab("eval env=stuck:Stuck policy=expert env.task_seeds=9")
    assert status == 1 and "SystemExit: no licence (stuck.py, line" in output

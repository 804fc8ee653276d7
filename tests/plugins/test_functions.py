import asyncio
from pathlib import Path

import pytest
import torch

from support import episode_with, sample_with
from turnlab.algorithms.custom.config import own_algorithm
from turnlab.algorithms.losses import Tokens, WithinEpisodes
from turnlab.envs.corridor import Corridor
from turnlab.envs.custom import user_env_config
from turnlab.errors import InputError
from turnlab.rollout.rewards import assign_rewards, user_reward_config
from turnlab.store.jobs import Job
from turnlab.types import rng_for


class Plain:
    def __init__(self, scale: float = 2.0, group_size: int = 3):
        self.scale = scale

    def advantages(self, returns):
        return [self.scale * value for value in returns]

    def episode_loss(self, tokens):
        return -tokens.advantages * tokens.logprobs


def test_an_algorithm_sees_the_true_returns_and_may_bring_its_loss():
    algo = own_algorithm("mine:Plain", Plain)(scale=3.0)
    group = [sample_with([1], [reward]) for reward in (1.0, 2.0)]
    assert [each.item() for each in algo.build().advantages([group])] == [3, 6]
    assert algo.build().loss(Tokens(*torch.tensor([[-0.5], [0], [0], [4], [0]]), [1], [1]))[0].item() == 2
    assert algo.group_size == 3
    with pytest.raises(InputError, match=r"mine:f gave \[nan, nan\] for the returns \[1.0, 1.0\]"):
        own_algorithm("mine:f", lambda r: (r - r.mean()) / r.std())().build().advantages([[group[0], group[0]]])


def test_a_reward_s_semaphore_outlives_a_batch():
    limit = asyncio.Semaphore(1)

    async def judge(episode):
        async with limit:
            return await asyncio.sleep(0, 1.0)

    for _ in range(2):
        assign_rewards(
            [episodes := [episode_with([0]), episode_with([0])]], user_reward_config("mine:judge", judge)(), rng_for()
        )
        assert [episode.reward for episode in episodes] == [1, 1]


def test_a_reward_may_be_async_and_must_be_a_number():
    async def doubled(episode, extra=1.0):
        return 2 * episode.reward + extra

    episode = episode_with([0.25, 0.5])
    assign_rewards([[episode]], user_reward_config("mine:doubled", doubled)(density="dense", extra=3.0), rng_for())
    assert [turn.reward for turn in episode.turns] == [0, 4]
    for wrong in (None, float("nan"), [1.0], "1"):
        with pytest.raises(InputError, match="must give a finite number"):
            assign_rewards(
                [[episode]], user_reward_config("mine:f", lambda episode, wrong=0: wrong)(wrong=wrong), rng_for()
            )


def test_an_environment_s_settings_may_have_everyday_names(turnlab):
    Path("mine.py").write_text("""
from dataclasses import dataclass
from turnlab import Observation, Step
from turnlab.envs.corridor import Corridor

@dataclass
class Env(Corridor):
    timeout: int = 1
    time_limit: int = 1
    target: int = 1
    sizes: int = 1
    feasible: bool = True
    step_timeout: int = 30

    def step(self, action):
        total = self.timeout + self.time_limit + self.target + self.sizes + self.feasible + self.step_timeout
        return Step(Observation(""), metrics={"sum": total})
""")
    line = "train env=mine:Env env.target=10 env.timeout=${env.target} env.feasible=false"
    status, output = turnlab(f"{line} scale=smoke train.updates=1 env.max_steps=1")
    assert status == 0, output
    (job,) = map(Job, Path("results/runs").glob("rl-*"))
    assert job.metrics()[1]["env/sum"] == 52


def test_a_parameter_with_the_name_of_a_setting_is_that_setting():
    def method(returns, average: str = "episodes", entropy_weight=0, clip_high=None):
        return returns * 0 + len(average)

    class Env(Corridor):
        def __init__(self, step_timeout: float = 3.0):
            super().__init__()

    algo = own_algorithm("mine:method", method)(entropy_weight=1)
    assert (algo.entropy_weight, algo.clip_high, type(algo.build().average)) == (1, None, WithinEpisodes)
    assert algo.build().advantages([[sample_with([1], [0])] * 2])[0].item() == len("episodes")
    assert user_env_config("mine:Env", Env)().step_time_limit() == 3


@pytest.mark.parametrize(
    ("key", "parameter", "cause"),
    [
        ("algo=mine:method", "discount: float = 0.9", "whose type is str"),
        ("algo=mine:method", "lr: float | None = None", "whose type is float"),
        ("algo=mine:method", "gamma: float = 7.0", "gamma must be at most 1"),
        ("algo=mine:method", "average: str = 'median'", "algo.average chooses a part"),
        ("algo=mine:method", "build: float = 1.0", "uses that name"),
        ("algo.advantage=mine:method", "name: str = 'a'", "uses that name"),
        ("algo=mine:Method", "turns: int = 3", "the attribute `turns`"),
        ("env=mine:Env", "splits: int = 3", "uses that name"),
        ("env=mine:Env", "max_steps: str = 'many'", "whose type is int | None"),
        ("reward.function=mine:method", "shuffle: int = 2", "whose type is bool"),
    ],
)
def test_a_name_that_cannot_be_turnlab_s_setting_must_be_renamed(turnlab, key, parameter, cause):
    Path("mine.py").write_text(f"""
from turnlab.envs.corridor import Corridor

def method(returns, {parameter}):
    return returns

class Method:
    {parameter}
    def advantages(self, returns):
        return returns

class Env(Corridor):
    def __init__(self, {parameter}):
        super().__init__()
""")
    status, output = turnlab(f"train {key} scale=smoke")
    assert (status, cause in output, "Rename it" in output, "CHANGELOG.md" in output) == (2, True, True, True), output

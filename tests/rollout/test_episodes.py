import asyncio
import random

import pytest

from support import Custom, Script, collect, configured, rollouts, tiny
from turnlab.policies.scripted import ScriptedPolicy
from turnlab.rollout.evaluation import success_rate
from turnlab.types import End, EnvFault, Observation, Step, Task


class Fated:
    """Ends on its second step as its task says, after a wait that differs from run to run."""

    async def reset(self, task):
        self.fate, self.steps = task.goal, 0
        if self.fate == "never starts":
            raise EnvFault("no browser")
        return Observation("start")

    async def step(self, action):
        await asyncio.sleep(random.random() / 500)
        self.steps += 1
        if self.fate == "breaks":
            raise EnvFault("page crashed")
        return Step(Observation("next"), end=End(self.fate) if self.steps == 2 and self.fate != "endless" else None)

    def expert(self):
        return "wait"


def fated(max_steps=3):
    config = configured(algo__group_size=2)
    config.env = Custom(make=Fated, max_steps=max_steps)
    return config


def tasks_of(*fates):
    return [Task(fate, fate) for fate in fates]


def test_every_end_has_its_reason_and_only_a_win_is_a_success():  # T8
    episodes = rollouts(
        ScriptedPolicy(0), fated(), tasks_of("endless", "won", "lost", "submitted", "breaks", "never starts")
    )
    assert [episode.end for episode in episodes] == ["out_of_steps", "won", "lost", "submitted", *["env_fault"] * 2]
    assert [episode.success for episode in episodes] == [False, True, False, False, False, False]
    assert success_rate(episodes) == 1 / 6


def test_a_win_on_the_last_step_is_a_win():  # T8
    assert rollouts(ScriptedPolicy(0), fated(max_steps=2), tasks_of("won"))[0].success


def test_faults_are_not_trained_on_and_nothing_but_faults_is_an_error():
    played, groups = collect(tiny(), fated(), tasks_of("never starts", "won"))
    assert len(played) == 4
    assert [[episode.task.id for episode in group] for group in groups] == [["won", "won"]]
    with pytest.raises(RuntimeError, match="no browser"):
        collect(tiny(), fated(), tasks_of("never starts"))


def test_the_policy_gets_the_running_episodes_in_one_batch_and_in_order_however_long_steps_take():
    batches = []
    policy = Script(dict.fromkeys(("endless", "won", "breaks"), "abc"), lambda batch: batches.append(list(batch)))
    rollouts(policy, fated(), tasks_of("won", "breaks", "never starts", "endless"), members=2)
    assert [[each.episode.task.id for each in batch[::2]] for batch in batches] == [
        ["won", "breaks", "endless"],
        ["won", "endless"],
        ["endless"],
        ["breaks"],  # which is tried twice more
        ["breaks"],
    ]
    assert batches[0][-2:] == batches[2]  # the same objects, by which a sampler keeps its cache


@pytest.mark.parametrize("failing", ["policy", "environment"])
def test_an_error_closes_every_environment_and_leaves_no_episode_running(failing):
    closed, steps = [], []

    class Closing(Fated):
        async def step(self, action):
            steps.append(self.fate)
            if self.fate == "lost":
                raise ZeroDivisionError
            return await super().step(action)

        def close(self):
            closed.append(self.fate)

    config = fated(max_steps=50)
    config.env.make = Closing
    policy = Script(dict.fromkeys(("endless", "lost"), "a" * 50), lambda batch: 1 / (failing != "policy"))
    with pytest.raises(ZeroDivisionError):
        rollouts(policy, config, tasks_of("endless", "lost"))
    assert closed == ["endless", "lost"]
    steps.clear()
    assert rollouts(ScriptedPolicy(0), config, tasks_of("won"))[0].success
    assert steps == ["won", "won"]

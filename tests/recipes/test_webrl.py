"""WebRL's replay, critic and curriculum."""

import math

import pytest
import torch

from support import configured, learn, learner_of, rollouts, tiny
from turnlab.policies.config import AuxModelConfig
from turnlab.recipes.webrl.curriculum import Curriculum
from turnlab.recipes.webrl.learner import Replay
from turnlab.rollout.episodes import EnvRunner
from turnlab.types import Action, End, Episode, Observation, Sample, Step, Task, Turn, rng_for


def paid(reward, *tokens, task=None, end=End.OUT_OF_STEPS):
    seen = Observation("")
    turns = [Turn(seen, Action("", [1], [token, token], [0.0, 0.0]), Step(seen)) for token in tokens]
    turns[-1].reward = reward
    return Episode(task or Task("t", ""), turns=turns, end=end)


def replayed(episodes, new_turns=10, **settings):
    """A turn's perplexity is made a tenth of its token."""

    def rescored(episodes):
        samples = [Sample(episode, 0, None, None) for episode in episodes]
        for sample in samples:
            sample.old_logprobs = -(torch.tensor([t for a in sample.actions for t in a.tokens]) / 10).log()
        return samples

    (replay := Replay(configured(algo="webrl", **settings).algo)).add(episodes)
    samples = replay.draw(new_turns, rescored, rng_for())
    return sorted(a.tokens[0] for s in samples for a, used in zip(s.actions, s.trained_turns, strict=True) if used)


def test_replay_reuses_paid_turns_of_middling_perplexity():
    episodes = [paid(1, 10, 11, 19, 21), paid(0, 15, end=End.WON), paid(1, 30)]
    assert replayed(episodes) == [11, 19]
    assert replayed(episodes, algo__replay="all") == [11, 15, 19]
    assert replayed(episodes, algo__replay="none") == []
    assert replayed(episodes, algo__perplexity_low=None, algo__perplexity_high=None) == [10, 11, 19, 21, 30]
    assert replayed([paid(1, 15, 15)] * 50, new_turns=35) == [15] * 70


def test_the_critic_learns_each_state_s_chance_by_cross_entropy(tasks):
    config = configured(algo="reinforce", algo__lr=0, algo__minibatches=1, env__max_steps=2)
    learner = learner_of(policy := tiny(config), config)
    episodes = rollouts(policy, config, tasks[:2], temperature=1)
    episodes[0].turns[-1].reward = 1
    assert learner.first_values(episodes) == [0.5, 0.5]
    assert learn(learner, [episodes])["critic_loss"] == pytest.approx(math.log(2))
    for _ in range(15):
        learn(learner, [episodes])
    won, lost = learner.first_values(episodes)
    assert won > 0.8 > 0.2 > lost


class Writer:
    """Writes the given goals in turn, and calls those with a sofa impossible."""

    def __init__(self, *goals):
        self.goals, self.config = list(goals), AuxModelConfig()

    def write(self, chats, temperature, key):
        if temperature:
            return [Action(self.goals.pop(0) if self.goals else "") for _ in chats]
        second = [chat[1]["content"].partition("Second")[2] for chat in chats]
        return [Action(f"Verdict: {'NOT ' * ('sofa' in goal)}SUCCESS") for goal in second]


class Idle:
    def act(self, rollouts, temperature):
        return [Action("wait 1") for _ in rollouts]

    def release(self):
        pass


def curriculum(value, writer=None, **settings):
    config = configured(env="shop", env__pages=2, algo="webrl", **settings)
    tasks = [config.env.make_task(seed) for seed in range(30_001, 30_005)]
    runner = EnvRunner(Idle(), config.env, 1.0, 128)
    source = Curriculum(
        tasks, 0, config.algo, config.train.max_draws, runner, lambda seen: [value(each.task) for each in seen], writer
    )
    first = source.draw(4)
    assert sorted(task.id for task in first) == [task.id for task in tasks]
    source.review([[paid(task is not tasks[2], 1, task=task, end=End.WON)] for task in first])
    return source, tasks[2], config.env


def test_new_tasks_come_from_unpaid_ones_and_are_feasible_and_in_the_band():
    source, failed, env = curriculum(lambda task: 0.9 if "size" not in task.data["wanted"] else 0.5, train__max_draws=9)
    assert len(failed.data["wanted"]) == 4
    for task in source.draw(8):
        assert task.data["stock"] == failed.data["stock"]
        assert len(failed.data["wanted"].items() - task.data["wanted"].items()) == 1
        assert env.is_feasible(task)
        assert "size" in task.data["wanted"]
    assert source.review([])["new_task_share"] == 1


def test_the_training_tasks_fill_a_phase_when_nothing_is_in_the_band():
    source, *_ = curriculum(lambda task: 0.01, train__max_draws=1)
    assert {task.id for task in source.draw(4)} == {task.id for task in source.tasks}
    assert (source.review([])["new_task_share"], source.review([])["in_band_share"]) == (0, 0)


def test_a_writer_s_tasks_must_pass_its_check_and_the_environment_s():
    writer = Writer("Task: Order two... no, 3 large mugs", "Order a sofa", "Sing a song", "Order a pen")
    source, *_ = curriculum(lambda task: 0.5, writer, train__max_draws=1)
    assert [task.goal for task in source.draw(4)[:2]] == ["Order: 3 large mug.", "Order: pen."]
    assert source.review([]) == {"new_task_share": 0.5, "feasible_share": 0.5, "in_band_share": 1}


def test_textworld_varies_a_task_on_the_same_map(tasks):
    from turnlab.policies.scripted import ScriptedPolicy

    config, rng = configured(), rng_for()
    varied = [config.env.varied(tasks[0], rng) for _ in range(4)]
    assert len({task.goal for task in (tasks[0], *varied)}) > 2
    assert all(episode.success for episode in rollouts(ScriptedPolicy(0), config, varied))
    assert config.env.varied(varied[0], rng).id.startswith(f"{tasks[0].id}/q")

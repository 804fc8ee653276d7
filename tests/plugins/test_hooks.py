"""Hooks that see episodes, and a user's code as one part of an algorithm."""

from pathlib import Path

import pytest
import torch

from support import (
    SMALL,
    collect,
    configured,
    documented,
    episode_with,
    gap,
    gradient,
    learner_of,
    prepared,
    sample_with,
    tiny,
)
from turnlab.algorithms.losses import Tokens
from turnlab.rollout.rewards import assign_rewards, user_reward_config
from turnlab.store.files import read_lines

FILES, COMMANDS = documented("extending.md", "A method of your own", "Methods with a memory")
MINE = """
import torch

class Spy:
    group_size = 2
    def turn_advantages(self, groups):
        return [[torch.arange(len(e.turns)) for e in group] for group in groups], {"groups": len(groups)}
    def episode_loss(self, tokens):
        assert tokens.entropy.requires_grad and tokens.turn.equal(tokens.advantages.long())
        return 0 * tokens.logprobs, {"turns": tokens.turn.max() + 1}

def centred(returns, scale: float = 1.0):
    return scale * (returns - returns.mean())

def plain(tokens, weight: float = 1.0):
    return -weight * tokens.advantages * (tokens.logprobs - tokens.old_logprobs).exp()

def per_token(episode):
    return 1 / sum(len(turn.action.tokens) for turn in episode.turns)

class Flat:
    def turn_advantages(self, groups):
        return [[episode.reward for episode in group] for group in groups]

class Ungrouped:
    def turn_advantages(self, groups):
        return [[0] * len(episode.turns) for group in groups for episode in group]

class Scalar:
    def episode_loss(self, tokens):
        return tokens.logprobs.mean()

class Frozen:
    def episode_loss(self, tokens):
        return -tokens.advantages * tokens.old_logprobs

class Mistyped:
    def episode_loss(self, tokens):
        return tokens.log_probs

class Parent:
    lr, gamma = 1e-5, 0.5
    def advantages(self, returns):
        return returns * 0 + self.gamma
    def episode_loss(self, tokens):
        return tokens.logprobs

class Child(Parent):
    def episode_loss(self, tokens):
        return 2 * super().episode_loss(tokens)

class TwoArguments:
    def episode_loss(self, logprobs, advantages):
        return logprobs

class Both(Flat):
    def advantages(self, returns):
        return returns

class FourArguments(Flat):
    def loss(self, logprobs, old, reference, advantages):
        return -advantages * logprobs

class Picky:
    def turn_advantages(self, groups):
        return [[[len(e.task.data["game"]) * 0.0] * len(e.turns) for e in group] for group in groups]
"""


@pytest.fixture(autouse=True)
def _files(turnlab):
    for name, text in (FILES | {"mine.py": MINE, "s.yaml": SMALL}).items():
        Path(name).write_text(text)


def gradients(tasks, **settings):
    """Over several steps on one batch, so that the clip and the KL term act."""
    shared = {"algo__group_size": 3, "algo__temperature": 1.3, "algo__lr": 3e-4, "env__max_steps": 4}
    config = configured(**shared | settings)
    learner, groups = learner_of(tiny(config), config), collect(tiny(), config, tasks[:2])[1]
    for number, episode in enumerate(episode for group in groups for episode in group):
        episode.turns[number % len(episode.turns)].reward = float(number % 4)
    samples, found = prepared(learner, groups), []
    for step in range(3):
        learner.actor_backward(samples)
        found.append(gradient(learner.policy.model))
        torch.manual_seed(step)
        for weights in learner.policy.model.parameters():
            weights.data.mul_(1 + 0.01 * torch.randn_like(weights))
    return torch.cat(found)


@pytest.mark.parametrize(("own", "preset"), [("my_gigpo:GiGPO", "gigpo"), ("my_gspo:GSPO", "gspo")])
def test_a_documented_method_is_short_and_gives_the_preset_s_gradients(tasks, own, preset):
    text = FILES[f"{own.partition(':')[0]}.py"]
    assert len(text.splitlines()) <= 30 and "turnlab" not in text
    documented_gradients = gradients(tasks, algo=own)
    assert gap(documented_gradients, gradients(tasks, algo=preset)) < 1e-4
    assert gap(documented_gradients, gradients(tasks, algo="grpo")) > 0.1


@pytest.mark.slow
def test_the_documented_commands_work(turnlab):
    for line in (line for line in COMMANDS if line.startswith("train")):
        status, output = turnlab(line)
        assert (status, "warning" in output) == (0, False), output


def test_three_parts_of_one_s_own_bring_their_settings_and_keep_the_kl_term(tasks):
    own = {"algo__advantage": "mine:centred", "algo__loss": "mine:plain", "algo__average": "mine:per_token"}
    built_in = {
        "algo__advantage": "dr_grpo",
        "algo__average": "episodes",
        "algo__clip_low": None,
        "algo__clip_high": None,
    }
    ours = gradients(tasks, algo__kl=5, algo__scale=4, algo__weight=0.25, **own)
    assert gap(ours, gradients(tasks, algo__kl=5, **built_in)) < 1e-4 < gap(ours, gradients(tasks, algo__kl=0, **own))


@pytest.mark.slow
def test_a_worker_runs_a_study_with_a_part_as_a_factor(turnlab):
    line = "study=s.yaml seeds=1 algo=rloo algo.epochs=2 algo.loss=cispo,mine:plain algo.weight=2 launcher.workers=1"
    status, output = turnlab(line)
    assert status == 0, output
    assert len(list(Path().glob("results/runs/rl-*"))) == 2


def test_hooks_log_their_metrics_and_class_attributes_are_defaults(turnlab):
    assert turnlab("study=s.yaml seeds=1 algo=mine:Spy")[0] == 0
    row = read_lines(next(Path().glob("results/runs/rl-*/metrics.jsonl")))[1]
    assert (row["algo/groups"], row["algo/turns"]) == (4, row["steps"] / 8)
    assert "algo/turns" in next(Path().glob("reports/s/*/curves.csv")).read_text()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("algo=mine:Flat", "a number for each turn. For an episode of 3 turn(s) it gave"),
        ("algo=mine:Ungrouped", "For 2 group(s) it gave"),
        ("algo=mine:Scalar", "one of shape []"),
        ("algo=mine:TwoArguments", "is called with (tokens)"),
        ("algo=mine:Frozen", "has no gradient"),
        ("algo=mine:Mistyped", "Did you mean 'logprobs'"),
        ("algo=mine:Both", "has both advantages() and turn_advantages()"),
        ("algo=mine:FourArguments", 'Write it as episode_loss(tokens). See "Removed" in CHANGELOG.md'),
        ("algo.loss=mine:FourArguments", 'Write it as episode_loss(tokens). See "Removed" in CHANGELOG.md'),
        ("algo.loss=mine:Flat", "a class with episode_loss()"),
        ("algo=mine:Spy algo.loss=cispo", "episode_loss() of mine:Spy takes its place"),
        ("algo=mine:Spy algo.clip_high=0.3", "give the class a parameter `clip_high`"),
    ],
)
def test_a_wrong_hook_is_refused_before_any_rollout(turnlab, keys, cause):
    status, output = turnlab(f"study=s.yaml {keys}")
    assert (status, cause in output, Path("results").exists()) == (2, True, False), output


@pytest.mark.slow
def test_a_hook_that_needs_real_episodes_runs(turnlab):
    status, output = turnlab("study=s.yaml seeds=1 algo=mine:Picky")
    assert status == 0, output


def test_a_subclass_keeps_its_hooks_and_attributes_follow_their_keys():
    algo = configured(algo="mine:Child", policy="novice", env="corridor", algo__gamma=0.25).algo
    made, ones = algo.build(), torch.ones(2)
    assert (algo.lr, made.advantages([[sample_with([1], [0])] * 2])[0].item()) == (1e-5, 0.25)
    assert made.loss(Tokens(ones, ones, ones, ones, ones, [2], [1]))[0].tolist() == [2, 2]


def test_a_reward_may_see_its_group_as_it_was_before_any_was_replaced():
    def lead(episode, group, scale: float = 10.0):
        return scale * (episode.reward - min(other.reward for other in group))

    groups = [[episode_with([0.5]), episode_with([0.2])], [episode_with([0.9]), episode_with([0.8])]]
    assign_rewards(groups, user_reward_config("mine:lead", lead)(density="dense"), None)
    assert [episode.reward for group in groups for episode in group] == pytest.approx([3, 0, 1, 0])

"""Every `algo` key of every algorithm changes the weights, or is refused, or is warned of."""

import hashlib
from functools import cache

import pytest
import torch

from support import Custom, assembled, rollouts, tiny
from turnlab.config.keys import fields
from turnlab.config.registry import ALGORITHMS
from turnlab.config.resolving import resolve
from turnlab.config.unused import idle, unread
from turnlab.errors import InputError
from turnlab.policies.scripted import ScriptedPolicy
from turnlab.recipes.wge.policy import NetworkPolicy
from turnlab.training.loop import train
from turnlab.types import End, Observation, Step, rng_for

# Values far from any default. A key must have one here, so a new key cannot escape.
OTHER = {
    "lr": [3e-3],
    "temperature": [1.5],
    "group_size": [3],
    "epochs": [3],
    "minibatches": [2],
    "minibatch_turns": [2],
    "adam_beta1": [0.1],
    "adam_beta2": [0.1],
    "adam_weight_decay": [50.0],
    "clip_low": [1e-6, 1.0],
    "clip_high": [1e-6, 9.0],
    "max_grad_norm": [1e-9],
    "warmup_updates": [2],
    "lr_schedule": ["linear"],
    "entropy_weight": [1.0],
    "kl": [5.0],
    "gamma": [0.1],
    "lam": [0.0, 1.0],
    "critic": ["head"],
    "critic_lr": [0.5],
    "value_clip": [1e-9],
    "turns": ["mean"],
    "advantage": ["rebn", "grpo"],
    "loss": ["gspo", "cispo"],
    "average": ["episodes", "tokens"],
    "discount": ["turn"],
    "step_weight": [0.0],
    "normalise": [False],
    "weight_cap": [1.0],
    "episode_tokens": [1],
    "beta": [5.0],
    "top": [1.0],
    "percentile": [0.0],
    "replay": ["all", "none"],
    "replay_ratio": [0.01],
    "perplexity_low": [1.99, None],
    "perplexity_high": [1.06, None],
    "curriculum": [True, False],
    "value_low": [0.749],
    "value_high": [0.051],
    "value_weight": [9.0],
    "demo_share": [0.5],
    "workflow_episodes": [3],
    "replay_steps": [1],
    "replay_episodes": [1],
    "buffer_size": [1],
    "specific_logit": [9.0, 0.0],
}
TEXT = {"reward.density": "dense", "train.max_draws": 1, "policy.max_new_tokens": 8}
PAGES = {"policy": "domnet", "env": "miniwob", "env.task": "click-button", "env.pages": 2, "env.remember": True}
PAGES |= {"env.max_steps": 2, "sft.demos": 2}
SHORT = {"train.updates": 2, "train.batch_size": 12, "train.validation_tasks": 0, "algo.group_size": 4}


class Lottery:
    """Two turns in which `tiny` is unsure what to do. Each reply has a worth of its own, so that episodes differ."""

    instructions = "Reply with one game command."

    def reset(self, task):
        self.said = [task.id]
        return Observation("In the attic. Here: box, key. Exits: north, east.")

    def step(self, action):
        self.said.append(action)
        worth = rng_for(*self.said).random()
        return Step(Observation("Done."), worth, End.WON if len(self.said) > 2 and worth > 0.7 else None)


class LotteryConfig(Custom):
    def varied(self, task, rng):
        return self.make_task(rng.getrandbits(16))


@cache
def pages():
    config = resolve(PAGES)
    tasks = [config.env.make_task(seed) for seed in range(30_001, 30_007)]
    return tasks, [episode.chat() for episode in rollouts(ScriptedPolicy(0), config, tasks[:2])]


def weights_after(settings):
    config = resolve(settings)
    if "policy" in settings:
        policy, (tasks, chats) = NetworkPolicy("domnet", 0), pages()
    else:
        config.env = LotteryConfig(make=Lottery, max_steps=2)
        policy, tasks, chats = tiny(config), [config.env.make_task(seed) for seed in range(6)], []
    run = assembled(policy, config, tasks, chats=chats)
    run.checkpoint.seconds = float("inf")
    train(run)
    flat = torch.nn.utils.parameters_to_vector(policy.model.parameters())
    return hashlib.sha256(flat.detach().numpy().tobytes()).hexdigest()


@pytest.mark.parametrize("name", [name for name in ALGORITHMS if ":" not in name])
def test_every_key_changes_the_weights_or_is_refused_or_warned_of(name):
    base = (PAGES if name in ("a2c", "wge") else TEXT) | SHORT | {"algo": name}
    base |= {"algo.workflow_episodes": 6, "algo.replay_steps": 2} if name == "wge" else {}
    usual = weights_after(base)
    assert weights_after(base) == usual  # or any key would seem to act

    def acts_or_says_so(key, value):
        try:
            config = resolve(base | {key: value})
        except InputError:
            return True
        said = unread({key: value}, config) or idle({key: value}, config)
        return bool(said) or weights_after(base | {key: value}) != usual

    keys = [key for key in fields("algo", ALGORITHMS[name]) if key != "algo"]
    silent = [key for key in keys if not any(acts_or_says_so(key, each) for each in OTHER[key.removeprefix("algo.")])]
    assert not silent

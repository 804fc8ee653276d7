"""The settings of `policy=novice` and of `turnlab pretrain`, and the recipe of each shipped model."""

from dataclasses import dataclass
from typing import Any

from turnlab.policies.model.shapes import Shape
from turnlab.settings import setting

TINY_VISION_TASKS = ("click-test", "click-dialog", "recall-cue-1", "recall-cue-3")
RANDOM_ACTION_SHARE = {
    "expert": 0.0,
    "careless": 0.3,
    "aimless": 1.0,
}  # the chance that a step is a random valid action

NOVICE_ALGO = {"lr": 1e-3, "warmup_updates": 3}  # the defaults of these `algo` keys, for a model so small
CONTEXT = 4096  # tokens; enough for 24 turns of TextWorld's longest text
HEAD_SIZE = 24
MIN_VOCABULARY = 261  # 256 bytes and 5 markers


def small_llama(heads: int, layers: int, vocabulary: int) -> Shape:
    hidden = heads * HEAD_SIZE
    return Shape(layers, hidden, hidden * 8 // 3, heads, heads, HEAD_SIZE, vocabulary, CONTEXT, tied=True)


@dataclass
class NoviceConfig:
    # Once resolved, each entry holds only the fields in which that environment differs from the run's.
    envs: list[Any] = setting([], "The `env` settings under which the novice's random episodes are collected.")
    tasks: int = setting(400, "The number of tasks on which random episodes are collected.", min=1)
    attempts: int = setting(4, "The number of random episodes on each task.", min=1)
    vocabulary: int = setting(512, "The most tokens in the novice's vocabulary.", min=MIN_VOCABULARY)
    heads: int = setting(2, "The novice's attention heads; its width is 24 for each.", min=1)
    layers: int = setting(2, "The novice's transformer layers.", min=1)
    batch_size: int = setting(16, "The episodes in each step of the novice's pre-training.", min=1)
    updates: int = setting(500, "The optimiser steps of the novice's pre-training.", min=1)
    lr: float = setting(1e-2, "The peak learning rate of the novice's pre-training.", above=0)
    seed: int = setting(0, "The seed for the novice's initial weights and the order of its batches.", min=0)


@dataclass
class PretrainConfig:
    tasks: int = setting(8000, "The number of tasks on which scripted episodes are collected.", min=1)
    vocabulary: int = setting(1536, "The most tokens in the new model's vocabulary.", min=MIN_VOCABULARY)
    heads: int = setting(4, "The new model's attention heads; its width is 24 for each.", min=1)
    layers: int = setting(3, "The new model's transformer layers.", min=1)
    batch_size: int = setting(32, "The episodes in each step of pre-training.", min=1)
    updates: int = setting(4500, "The optimiser steps of the first stage, which teaches the skill; 0 skips it.", min=0)
    lr: float = setting(3e-3, "The peak learning rate of the stage that teaches the skill.", above=0)
    habit_updates: int = setting(300, "The steps of the second stage, which teaches a poor habit; 0 skips it.", min=0)
    habit_lr: float = setting(5e-4, "The peak learning rate of the stage that teaches the habit.", above=0)
    habit_aimless: float = setting(0.95, "The share of random episodes in the habit's stage.", min=0, max=1)


RECIPES: dict[str, dict[str, object]] = {
    "tiny": {},
    "tiny_vision": {
        "env": "miniwob",
        "env.task": "+".join(TINY_VISION_TASKS),
        "env.max_steps": 2,
        "pretrain.tasks": 3000,
        "pretrain.vocabulary": 640,
        "pretrain.layers": 2,
        "pretrain.updates": 2000,
        "pretrain.lr": 2e-3,
        "pretrain.habit_updates": 100,
    },
    "tiny_shop": {
        "env": "shop",
        "pretrain.tasks": 600,
        "pretrain.vocabulary": 448,
        "pretrain.layers": 2,
        "pretrain.batch_size": 16,
        "pretrain.updates": 900,
        "pretrain.habit_updates": 100,
        "pretrain.habit_aimless": 0.8,
    },
    "tiny_alfworld": {  # random episodes alone, so that it knows no task type
        "env": "alfworld",
        "env.train_split": "valid_train",
        "pretrain.tasks": 184,
        "pretrain.vocabulary": 768,
        "pretrain.layers": 2,
        "pretrain.batch_size": 8,
        "pretrain.updates": 0,
        "pretrain.habit_updates": 250,
        "pretrain.habit_lr": 3e-3,
        "pretrain.habit_aimless": 1.0,
    },
    "tiny_errands": {  # the skill alone: it has no habit for RL to undo
        "env": "turnlab.recipes.tiny.errands:Errands",
        "pretrain.tasks": 6000,
        "pretrain.vocabulary": 768,
        "pretrain.batch_size": 16,
        "pretrain.updates": 2400,
        "pretrain.habit_updates": 0,
    },
}

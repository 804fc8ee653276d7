"""The settings with which `pretrain` builds each shipped model."""

from turnlab.policies import TINY_VISION_TASKS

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
    "tiny_alfworld": {  # aimless play alone, so that it knows no task type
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
}

"""The settings of one run, in sections. Nothing here imports torch."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from turnlab.algorithms import ALGORITHMS, GRPO, Algorithm
from turnlab.envs import ENVS, EnvConfig, TextWorldConfig
from turnlab.policies import ContextConfig, PolicyConfig
from turnlab.rewards import RewardConfig
from turnlab.settings import setting

REGISTRIES: dict[str, dict[str, Any]] = {"env": ENVS, "algo": ALGORITHMS}  # sections whose `name` picks their class
PLAY_NOISE = {"expert": 0.0, "careless": 0.3, "aimless": 1.0}  # the chance that a step is any valid action


@dataclass
class SFTConfig:
    demos: int = setting(0, min=0, identity=False)  # the demonstrations themselves go into ids
    data: str | None = setting(None, identity=False)
    epochs: int = setting(1, min=1)
    lr: float = setting(1e-4, min=0)
    batch_size: int = setting(8, min=1)


@dataclass
class TrainConfig:
    updates: int = setting(30, min=0)
    batch_size: int = setting(40, min=1)
    tasks: int = setting(300, min=1)
    validation_tasks: int = setting(64, min=0)
    validate_every: int = setting(10, min=1)
    checkpoint_seconds: float = setting(30.0, min=0, identity=False)


@dataclass
class EvalConfig:
    tasks: int = setting(200, min=1, identity=False)  # the tasks themselves go into ids
    temperature: float = setting(0.4, min=0)


@dataclass
class PretrainConfig:
    tasks: int = setting(8000, min=1)
    vocabulary: int = setting(1536, min=261)  # 256 bytes and 5 markers
    heads: int = setting(4, min=1)
    layers: int = setting(3, min=1)
    batch_size: int = setting(32, min=1)
    updates: int = setting(4500, min=1)
    lr: float = setting(3e-3, above=0)
    habit_updates: int = setting(300, min=0)
    habit_lr: float = setting(5e-4, above=0)
    habit_aimless: float = setting(0.95, min=0, max=1)


@dataclass
class RunConfig:
    env: EnvConfig = field(default_factory=TextWorldConfig)
    policy: PolicyConfig = field(default_factory=PolicyConfig)
    context: ContextConfig = field(default_factory=ContextConfig)
    reward: RewardConfig = field(default_factory=RewardConfig)
    sft: SFTConfig = field(default_factory=SFTConfig)
    algo: Algorithm = field(default_factory=GRPO)
    train: TrainConfig = field(default_factory=TrainConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    pretrain: PretrainConfig = field(default_factory=PretrainConfig)

    @classmethod
    def from_sections(cls, sections: dict[str, dict[str, Any]]) -> "RunConfig":
        """From stored, already checked values. What is missing takes its default."""
        config = cls()
        for name, values in sections.items():
            kind = REGISTRIES[name][values["name"]] if name in REGISTRIES else type(getattr(config, name))
            setattr(config, name, kind(**values))
        return config


SECTIONS = tuple(section.name for section in dataclasses.fields(RunConfig))

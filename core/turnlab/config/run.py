"""The settings of one run, in sections. Nothing here imports torch."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any

from turnlab.algorithms.base import AlgoConfig
from turnlab.algorithms.grpo import GRPO
from turnlab.config.registry import picked
from turnlab.envs import EnvConfig
from turnlab.envs.textworld import TextWorldConfig
from turnlab.policies.config import AuxModelConfig, ContextConfig, EndpointConfig, PolicyConfig, SamplerConfig
from turnlab.recipes.tiny.config import NoviceConfig, PretrainConfig
from turnlab.rollout.config import EvalConfig, JudgeConfig
from turnlab.rollout.rewards import RewardConfig
from turnlab.settings import setting
from turnlab.training.config import SFTConfig, TrainConfig
from turnlab.types import NOVICE

BUDGETED = {"sft.demos", "train.tasks", "train.updates"}


@dataclass
class BudgetConfig:
    """A budget of data. No stage reads it: it only sets `BUDGETED`."""

    total: int | None = setting(None, min=1)  # an RL task costs 1
    demo_price: float = setting(10.0, above=0)
    sft_share: float = setting(0.0, min=0, max=1)
    epochs: int = setting(1, min=1)

    def spend(self, config: "RunConfig") -> None:
        if self.total is None:
            return
        config.sft.demos = math.floor(round(self.total * self.sft_share / self.demo_price, 6))
        tasks = math.floor(round(self.total * (1 - self.sft_share), 6))
        config.train.tasks = max(1, tasks)
        config.train.updates = math.ceil(tasks * self.epochs / (config.train.batch_size // config.algo.group_size))


@dataclass
class RunConfig:
    env: EnvConfig = field(default_factory=TextWorldConfig)
    policy: PolicyConfig = field(default_factory=PolicyConfig)
    context: ContextConfig = field(default_factory=ContextConfig)
    sampler: SamplerConfig = field(default_factory=SamplerConfig)
    endpoint: EndpointConfig = field(default_factory=EndpointConfig)
    reward: RewardConfig = field(default_factory=RewardConfig)
    judge: JudgeConfig = field(default_factory=JudgeConfig)
    writer: AuxModelConfig = field(default_factory=AuxModelConfig)
    sft: SFTConfig = field(default_factory=SFTConfig)
    algo: AlgoConfig = field(default_factory=GRPO)
    train: TrainConfig = field(default_factory=TrainConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    budget: BudgetConfig = field(default_factory=BudgetConfig)
    pretrain: PretrainConfig = field(default_factory=PretrainConfig)
    novice: NoviceConfig = field(default_factory=NoviceConfig)

    @property
    def plays_aimlessly(self) -> bool:
        return self.policy.name == NOVICE or bool(self.sft.demos and self.sft.play == "aimless")

    @property
    def has_server(self) -> bool:
        """Its results then do not repeat bit for bit, so lockstep would cost time and buy nothing."""
        of_policy = self.sampler.name == "vllm" or self.policy.name == "endpoint" or bool(self.endpoint.url)
        return of_policy or self.env.supports("queue")

    @property
    def lockstep(self) -> bool:
        return not self.has_server if self.train.lockstep is None else self.train.lockstep

    def aimless_envs(self) -> list[EnvConfig]:
        return [dataclasses.replace(self.env, **changes) if changes else self.env for changes in self.novice.envs]

    def sections(self) -> dict[str, dict[str, Any]]:
        return {name: dataclasses.asdict(getattr(self, name)) for name in SECTIONS}

    @classmethod
    def from_sections(cls, sections: dict[str, dict[str, Any]]) -> "RunConfig":
        """From stored, already checked values. What is missing takes its default."""
        config = cls()
        for name, values in sections.items():
            settings = {f"{name}.{key}": value for key, value in values.items()} | {name: values.get("name")}
            kind = picked(name, settings, type(getattr(config, name)))
            setattr(config, name, kind(**values))
        return config


SECTIONS = tuple(section.name for section in dataclasses.fields(RunConfig))

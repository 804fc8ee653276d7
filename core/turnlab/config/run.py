"""The settings of one run, in sections. Nothing here imports torch."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any

from turnlab.algorithms.base import AlgoConfig
from turnlab.algorithms.grpo import GRPO
from turnlab.config.registry import picked
from turnlab.envs import EnvConfig
from turnlab.envs.mix import MixConfig, Part, changed, flat_settings, of_part
from turnlab.envs.textworld import TextWorldConfig
from turnlab.policies.config import (
    AuxModelConfig,
    ContextConfig,
    EndpointConfig,
    PolicyConfig,
    SamplerConfig,
)
from turnlab.recipes.tiny.config import NoviceConfig, PretrainConfig
from turnlab.rollout.config import EvalConfig, JudgeConfig
from turnlab.rollout.rewards import RewardConfig
from turnlab.settings import setting
from turnlab.training.config import SFTConfig, TrainConfig
from turnlab.types import NOVICE, UNTRAINABLE

BUDGETED = {"sft.demos", "train.tasks", "train.updates"}


@dataclass
class BudgetConfig:
    """A budget to split between demonstrations and RL tasks. No stage reads it: it only sets the keys in `BUDGETED`."""

    total: int | None = setting(None, "A run's budget of data, in which an RL task costs 1; null is none.", min=1)
    demo_price: float = setting(10.0, "What one demonstration costs, in RL tasks.", above=0)
    sft_share: float = setting(0.0, "The share of budget.total that buys demonstrations.", min=0, max=1)
    epochs: int = setting(1, "How many times RL goes through the tasks that the budget buys.", min=1)

    def spend(self, config: "RunConfig") -> None:
        """Set the numbers of demonstrations, tasks and updates that the budget buys."""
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
    def trains(self) -> bool:
        """Say whether the policy can be trained. One such as `random` is only scored."""
        return self.policy.name not in UNTRAINABLE

    @property
    def plays_aimlessly(self) -> bool:
        """Say whether the policy first learns from episodes of random valid actions in `novice.envs`."""
        sft = self.sft
        return self.policy.name == NOVICE or bool(self.trains and sft.demos and sft.play == "aimless" and not sft.envs)

    @property
    def has_server(self) -> bool:
        """Say whether a server is involved. Results then never repeat bit for bit, so lockstep only costs time."""
        of_policy = self.sampler.name == "vllm" or self.policy.name == "endpoint" or bool(self.endpoint.url)
        return of_policy or self.env.supports("queue")

    @property
    def lockstep(self) -> bool:
        return not self.has_server if self.train.lockstep is None else self.train.lockstep

    def aimless_envs(self) -> list[EnvConfig]:
        """Return the environments in which the episodes of random valid actions are collected."""
        return [changed(self.env, changes) if changes else self.env for changes in self.novice.envs]

    def demonstration_envs(self) -> list[EnvConfig]:
        """Return the environments in which `sft.demos` are collected."""
        if self.sft.envs:
            return [self.from_sections({"env": settings}).env for settings in self.sft.envs]
        return self.aimless_envs() if self.sft.demos and self.sft.play == "aimless" else [self.env]

    def sections(self) -> dict[str, dict[str, Any]]:
        others = {name: dataclasses.asdict(getattr(self, name)) for name in SECTIONS if name != "env"}
        return {"env": flat_settings(self.env)} | others

    @classmethod
    def from_sections(cls, sections: dict[str, dict[str, Any]]) -> "RunConfig":
        """Build a config from stored values, which were checked before. A missing one takes its default."""
        config = cls()
        for name in filter(sections.__contains__, SECTIONS):
            values = sections[name]
            settings = {f"{name}.{key}": value for key, value in values.items()} | {name: values.get("name")}
            kind = picked(name, settings, type(getattr(config, name)))
            setattr(config, name, cls._mixture(values) if kind is MixConfig else kind(**values))
        return config

    @classmethod
    def _mixture(cls, values: dict[str, Any]) -> MixConfig:
        """Build a mixture from its stored `flat_settings`."""
        mixture = MixConfig(**{key: value for key, value in values.items() if "." not in key})
        for name in sorted({key.split(".")[1] for key in values if "." in key}):
            weight = (own := of_part(values, name)).pop("weight", 1.0)
            mixture.parts[name] = Part(cls.from_sections({"env": own}).env, weight)
        return mixture


SECTIONS = tuple(section.name for section in dataclasses.fields(RunConfig))

"""An algorithm's three parts, and the settings that every algorithm has."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from turnlab.algorithms.advantages import Advantage
from turnlab.algorithms.losses import Average, Loss, Tensor
from turnlab.errors import InputError
from turnlab.plugins.memory import Memory
from turnlab.settings import setting
from turnlab.types import Sample

LR_DECAYS: dict[str, Callable[[float], float]] = {  # the share of the peak rate, by the share of the decay that is over
    "constant": lambda passed: 1.0,
    "linear": lambda passed: 1 - passed,
    "cosine": lambda passed: (1 + math.cos(math.pi * passed)) / 2,
}


@dataclass(frozen=True)
class Critic:
    """How to build and train the value function, for an advantage that reads `Sample.values`."""

    own_model: bool  # if false, the critic is a head on the policy's last hidden state
    lr: float
    loss: Callable[[Tensor, Sequence[Sample]], Tensor]  # maps its outputs on these samples to a loss: both [tokens]


@dataclass(frozen=True)
class Algorithm:
    advantages: Advantage  # how much better than expected each token turned out
    loss: Loss  # the policy's loss on each token, given its advantage
    average: Average  # how the tokens' losses become one number
    critic: Critic | None = None
    kl: float = 0.0  # the weight of a KL term in the loss. Some advantages take that penalty from the reward instead.
    memory: Memory = field(default_factory=Memory, compare=False)  # the instances of the user's classes
    read_only: tuple[str, ...] = ()  # those of them with a hook that each process calls on its own episodes

    @property
    def reads_reference(self) -> bool:
        """Say whether any part needs the reference model. If none does, that model is never made."""
        return bool(self.kl or self.advantages.kl_in_reward or self.loss.reads_reference)


@dataclass
class AlgoConfig(ABC):
    """The `algo` keys. A subclass is a preset: it adds its own keys and defaults, and chooses the parts."""

    name: str = setting("", "The RL algorithm: a built-in one, or your own as module:name.")
    lr: float = setting(1e-4, "Adam's learning rate for the policy. A large model has 1e-6, or 1e-5 with LoRA.", min=0)
    temperature: float = setting(0.7, "The sampling temperature in training, which the loss uses too.", above=0)
    group_size: int = setting(8, "How many episodes of each task a batch has.", min=1)
    epochs: int = setting(1, "How many times each batch is trained on.", min=1)
    minibatches: int = setting(1, "The optimiser steps in each epoch; at most one for each group.", min=1)
    minibatch_turns: int | None = setting(
        None, "The turns in an optimiser step, on average, in place of algo.minibatches. No episode is split.", min=1
    )
    clip_low: float | None = setting(0.2, "How far the policy ratio may fall below 1; null for no limit.", min=0, max=1)
    clip_high: float | None = setting(0.2, "How far the policy ratio may rise above 1; null for no limit.", min=0)
    max_grad_norm: float = setting(1.0, "The norm to which gradients are clipped.", above=0)
    # These say `adam`, since a user's algorithm shares any setting that has the name of one of its parameters.
    adam_beta1: float = setting(0.9, "The decay of Adam's mean of the gradients.", min=0, max=0.99999)
    adam_beta2: float = setting(0.999, "The decay of Adam's mean of the squared gradients.", min=0, max=0.99999)
    adam_weight_decay: float = setting(0.0, "The weight decay of the policy and the critic, as in AdamW.", min=0)
    warmup_updates: int = setting(0, "The first updates, over which the learning rate rises linearly.", min=0)
    lr_schedule: str = setting("constant", "How the learning rate decays after the warm-up.", choices=tuple(LR_DECAYS))
    entropy_weight: float = setting(0.0, "The coefficient of the entropy bonus in the loss.", min=0)

    recipe: ClassVar[str | None] = None  # set if the algorithm has a special learner, in `recipes`
    other_defaults: ClassVar[dict[str, Any]] = {}  # defaults for keys in other sections that are part of the method

    @abstractmethod
    def build(self) -> Algorithm: ...

    def _adapted(self, algorithm: Algorithm) -> tuple["AlgoConfig", Algorithm]:
        """Return the config and the parts for the next update. Only a user's class ever changes them."""
        return self, algorithm

    @abstractmethod
    def resolve(self, episode_tokens: int) -> None:
        """Check the settings against each other. An episode has at most `episode_tokens` action tokens."""

    def idle_keys(self, groups: int, max_steps: int) -> dict[str, str]:
        """Return the keys that have no effect, each with the reason. A batch has this many `groups`."""
        idle: dict[str, str] = {}
        episodes = groups * self.group_size
        if self.epochs * self.minibatch_count(groups, episodes, episodes * max_steps) == 1:
            remedy = ", or lower algo.minibatch_turns" if self.minibatch_turns else " or algo.minibatches"
            reason = f"a batch has one optimiser step, at which nothing is clipped. Raise algo.epochs{remedy}"
            idle = dict.fromkeys(("clip_low", "clip_high", "value_clip"), reason)
        if groups == 1 and not self.minibatch_turns:
            idle["minibatches"] = "a batch is one group, and groups are not split. Raise train.batch_size"
        return idle

    def unread_keys(self) -> dict[str, str]:
        """Return the keys that no part of this algorithm reads, each with the reason."""
        return {"minibatches": "algo.minibatch_turns takes its place"} if self.minibatch_turns else {}

    def minibatch_count(self, groups: int, episodes: int, turns: int) -> int:
        """Return the optimiser steps of one epoch, over a batch that has this many groups, episodes and turns."""
        if self.minibatch_turns:
            return min(max(round(turns / self.minibatch_turns), 1), episodes)
        return min(self.minibatches, groups)

    def step_range(self, episodes: int, max_steps: int) -> tuple[int, int]:
        """Return the fewest and the most optimiser steps of the policy in an update that samples these episodes."""
        groups = episodes // self.group_size
        fewest, most = (self.minibatch_count(groups, episodes, episodes * turns) for turns in (1, max_steps))
        return self.epochs * fewest, self.epochs * most

    def warnings(self) -> list[str]:
        """Return the warnings about this algorithm to show before a run."""
        return []

    def refuse_clipping(self) -> None:
        if self.clip_low is not None or self.clip_high is not None:
            raise InputError(f"algo={self.name} clips nothing, so leave algo.clip_low and algo.clip_high unset.")

    @property
    def reads_demonstrations(self) -> bool:
        """Say whether RL itself uses the demonstrations, and not only the warm start."""
        return False

    @property
    def makes_tasks(self) -> bool:
        return False

"""An algorithm's three parts, and the settings that every algorithm has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from turnlab.algorithms.advantages import Advantage
from turnlab.algorithms.losses import Average, Loss, Tensor
from turnlab.errors import InputError
from turnlab.settings import setting
from turnlab.types import Sample


@dataclass(frozen=True)
class Critic:
    """For an advantage that reads `Sample.values`."""

    own_model: bool  # or else it is a head on the policy's last hidden state
    lr: float
    loss: Callable[[Tensor, Sequence[Sample]], Tensor]  # from its outputs on these samples to a loss: both [tokens]


@dataclass(frozen=True)
class Algorithm:
    advantages: Advantage  # how much better than expected each token turned out
    loss: Loss  # what each token's advantage asks of the policy
    average: Average  # how the tokens' losses become one number
    critic: Critic | None = None
    kl: float = 0.0  # the weight of a KL term in the loss. Some advantages take that penalty from the reward instead.

    @property
    def reads_reference(self) -> bool:
        return bool(self.kl) or self.advantages.reads_reference or self.loss.reads_reference


@dataclass
class AlgoConfig(ABC):
    """The `algo` keys. A subclass is a preset: it adds its own keys and defaults, and chooses the parts."""

    name: str = ""
    lr: float = setting(1e-4, min=0)
    temperature: float = setting(0.7, above=0)
    group_size: int = setting(8, min=1)
    epochs: int = setting(1, min=1)
    minibatches: int = setting(1, min=1)
    clip_low: float | None = setting(0.2, min=0, max=1)
    clip_high: float | None = setting(0.2, min=0)
    max_grad_norm: float = setting(1.0, above=0)
    warmup_updates: int = setting(0, min=0)
    lr_schedule: str = setting("constant", choices=("constant", "linear", "cosine"))
    entropy_weight: float = setting(0.0, min=0)

    recipe: ClassVar[str | None] = None  # where it needs a learner of its own; see `stages.assembly`
    other_defaults: ClassVar[dict[str, Any]] = {}  # of keys in other sections, where they are part of the method

    @abstractmethod
    def build(self) -> Algorithm: ...

    def resolve(self, episode_tokens: int) -> None:  # noqa: B027
        """Check the settings against each other. An episode has at most `episode_tokens` action tokens."""

    def idle_keys(self, groups: int) -> dict[str, str]:
        """Its settings that cannot act, given the others and the groups in a batch; each with the reason."""
        idle = {}
        if self.epochs == 1 and min(self.minibatches, groups) == 1:
            reason = (
                "a batch has one optimiser step, at which nothing is clipped. Raise algo.epochs or algo.minibatches"
            )
            idle = dict.fromkeys(("clip_low", "clip_high", "value_clip"), reason)
        if groups == 1:
            idle["minibatches"] = "a batch is one group, and groups are not split. Raise train.batch_size"
        return idle

    def unread_keys(self) -> dict[str, str]:
        """Its settings that nothing reads, whatever the others are; each with the reason."""
        return {}

    def remarks(self) -> list[str]:
        """What else its user should be told before a run."""
        return []

    def refuse_clipping(self) -> None:
        if self.clip_low is not None or self.clip_high is not None:
            raise InputError(f"{self.name} clips nothing, so it takes no algo.clip_low or algo.clip_high.")

    @property
    def reads_demonstrations(self) -> bool:
        """During RL, and not only in the warm start."""
        return False

    @property
    def makes_tasks(self) -> bool:
        return False

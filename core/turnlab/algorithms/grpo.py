"""GRPO: returns standardised within a group, a clipped loss with a KL term, and the mean over tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from turnlab.algorithms.base import Algorithm, GroupAlgorithm, Trajectory
from turnlab.algorithms.losses import Tensor, kl_estimate
from turnlab.settings import setting


def standardise(returns: Tensor, epsilon: float) -> Tensor:
    """In units of the sample standard deviation."""
    return (returns - returns.mean()) / (returns.std() + epsilon)


@dataclass
class GRPO(GroupAlgorithm):
    name: str = "grpo"
    kl: float = setting(0.001, min=0)
    assesses_logprobs: ClassVar[bool] = False

    def compare(self, returns: Tensor) -> Tensor:
        return standardise(returns, 1e-4)

    def loss(self, logprobs: Tensor, old: Tensor, reference: Tensor, advantages: Tensor) -> tuple[Tensor, Tensor]:
        surrogate, clipped = super().loss(logprobs, old, reference, advantages)
        # As in TRL, the ratio makes this the gradient of KL(policy ‖ reference); without it, it is that of the reverse.
        return surrogate + self.kl * kl_estimate(logprobs, reference) * (logprobs - old).exp(), clipped

    def has_signal(self, trajectory: Trajectory) -> bool:
        return self.kl > 0 or super().has_signal(trajectory)

    def denominator(self, trajectories: Sequence[Trajectory]) -> int:
        return Algorithm.denominator(self, trajectories)

"""Losses for each token: every argument and result is [tokens]."""

import math
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor
else:
    Tensor = Any  # so that an algorithm's settings can be checked without importing torch


def clipped_surrogate(
    logprobs: Tensor, old: Tensor, advantages: Tensor, low: float | None, high: float | None
) -> tuple[Tensor, Tensor]:
    """PPO's loss, and where the clip stopped its gradient. With no bounds it is the plain policy gradient."""
    ratio = (logprobs - old).exp()
    bounded = ratio.clamp(0.0 if low is None else 1 - low, math.inf if high is None else 1 + high)
    free, clipped = -advantages * ratio, -advantages * bounded
    return free.maximum(clipped), clipped > free


def kl_estimate(logprobs: Tensor, reference: Tensor) -> Tensor:
    """The k3 estimate of KL(policy ‖ reference), which is never negative."""
    gap = reference - logprobs
    return gap.exp() - gap - 1


def clipped_value_loss(values: Tensor, old: Tensor, targets: Tensor, clip: float) -> Tensor:
    bounded = old + (values - old).clamp(-clip, clip)
    return 0.5 * ((values - targets) ** 2).maximum((bounded - targets) ** 2)

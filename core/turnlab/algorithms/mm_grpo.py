"""MM-GRPO (OpenWebRL): the mean over each turn's tokens, summed over turns, so long episodes are not down-weighted.

Unlike the paper's, it keeps groups whose rewards are all equal rather than drawing others: they give no gradient, and
every algorithm then plays the same number of episodes.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from turnlab.algorithms.base import GroupAlgorithm, Trajectory
from turnlab.algorithms.grpo import standardise
from turnlab.settings import setting

if TYPE_CHECKING:
    from torch import Tensor


@dataclass
class MMGRPO(GroupAlgorithm):
    name: str = "mm_grpo"
    temperature: float = setting(0.8, above=0)
    group_size: int = setting(5, min=2)
    epochs: int = setting(2, min=1)
    clip_high: float | None = setting(0.28, min=0)
    assesses_logprobs: ClassVar[bool] = False

    def compare(self, returns: Tensor) -> Tensor:
        return standardise(returns, 1e-6)

    def weights(self, trajectory: Trajectory) -> Tensor:
        return trajectory.logprobs.new_tensor([1 / length for length in trajectory.turn_lengths for _ in range(length)])

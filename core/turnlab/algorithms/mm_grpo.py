"""MM-GRPO (OpenWebRL): the mean over each turn's tokens, summed over turns, so long episodes are not down-weighted.

The paper's dynamic sampling, step schedule and format penalty are settings of `train` and `reward`, for any algorithm.
"""

from dataclasses import dataclass
from typing import ClassVar

from turnlab.algorithms.base import GroupAlgorithm, Trajectory
from turnlab.algorithms.grpo import standardise
from turnlab.algorithms.losses import Tensor
from turnlab.settings import setting


@dataclass
class MMGRPO(GroupAlgorithm):
    name: str = "mm_grpo"
    temperature: float = setting(0.8, above=0)
    group_size: int = setting(5, min=2)
    epochs: int = setting(2, min=1)
    clip_high: float | None = setting(0.28, min=0)
    turns: str = setting("sum", choices=("sum", "mean"), legacy="sum")
    assesses_logprobs: ClassVar[bool] = False

    def compare(self, returns: Tensor) -> Tensor:
        return standardise(returns, 1e-6)

    def weights(self, trajectory: Trajectory) -> Tensor:
        lengths = trajectory.turn_lengths
        share = 1 / len(lengths) if self.turns == "mean" else 1
        return trajectory.spread([share / length for length in lengths])

"""MM-GRPO (OpenWebRL): the mean over each turn's tokens, summed over turns, so long episodes are not down-weighted.

    A    = (R − mean R) / (std R + 1e-6)        over the episodes of one task; 0 if faults leave only one
    loss = mean over episodes of  Σ_turns  mean over tokens of  −min(ρ A, clip(ρ, 0.8, 1.28) A)        ρ = π / π_old

Paper: OpenWebRL, arXiv 2606.02031. There is no KL term.

Departures:
- The paper's dynamic sampling, step schedule and format penalty are off by default. They are settings of `train` and
  `reward`, for any algorithm.
- `algo.turns=mean` averages over turns in place of the sum, to test that choice.
"""

from dataclasses import dataclass

from turnlab.algorithms.composed import Composed
from turnlab.settings import setting


@dataclass
class MMGRPO(Composed):
    name: str = "mm_grpo"
    average: str = "turns"
    temperature: float = setting(0.8, above=0)
    group_size: int = setting(5, min=1)
    epochs: int = setting(2, min=1)
    clip_high: float | None = setting(0.28, min=0)

    _epsilon = 1e-6

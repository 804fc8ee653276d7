"""REINFORCE with return batch normalisation: it needs neither groups nor a critic, and takes a reward on any turn.

    G_t  = r_t + γ G_t+1        by turn
    A_t  = (G_t − mean G) / (std G + 1e-6)        over all the turns of the batch
    loss = mean over tokens of  −min(ρ A, clip(ρ, 0.8, 1.2) A)        ρ = π / π_old

Paper: Liu et al., GEM, arXiv 2510.01051, which has γ = 0.9 or 1.

Departure: a turn's context is the whole history, unless `context.k` says otherwise.
"""

from dataclasses import dataclass

from turnlab.algorithms.composed import Composed
from turnlab.settings import setting


@dataclass
class ReBN(Composed):
    name: str = "rebn"
    advantage: str = "rebn"
    group_size: int = setting(1, min=1)
    epochs: int = setting(2, min=1)
    gamma: float = setting(0.9, min=0, max=1)
    kl: float = setting(0.0, min=0)

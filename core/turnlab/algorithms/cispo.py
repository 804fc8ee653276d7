"""CISPO: GRPO's advantage, with the importance weight capped in place of the update being clipped.

    loss = mean over tokens of  −stopgrad(min(ρ, c)) A log π        ρ = π / π_old, and c = 5

Paper: MiniMax-M1, arXiv 2506.13585.

Departures:
- The cap c is `algo.weight_cap` itself, as in TRL, where the paper writes it as 1 + ε.
- A batch has 4 optimiser steps, where the paper's has 16. Dynamic sampling and the length penalty are off by default.
"""

from dataclasses import dataclass

from turnlab.algorithms.composed import Composed
from turnlab.settings import setting


@dataclass
class CISPO(Composed):
    name: str = "cispo"
    loss: str = "cispo"
    minibatches: int = setting(4, min=1)
    kl: float = setting(0.0, min=0)

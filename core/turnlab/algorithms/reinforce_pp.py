"""REINFORCE++: each token's return to go, with the KL penalty in the reward, whitened over the batch. No critic.

    r    = the turn's reward on its last token, − kl log(π_old / π_ref) on every token
    A_t  = r_t + γ A_t+1;  then whitened over the batch
    loss = mean over tokens of  −min(ρ A, clip(ρ, 1 − low, 1 + high) A)        ρ = π / π_old

Paper: Hu, arXiv 2501.03262.

Departures:
- The paper rewards one reply at its end. Here every turn may have a reward, and returns run across turns.
- Its variant with a group's mean as a baseline is left out, so groups of more than one only repeat a task.
"""

from dataclasses import dataclass

from turnlab.algorithms.composed import Composed
from turnlab.settings import setting


@dataclass
class ReinforcePP(Composed):
    name: str = "reinforce_pp"
    advantage: str = "reinforce_pp"
    group_size: int = setting(1, min=1)
    kl: float = setting(0.001, min=0)
    gamma: float = setting(1.0, min=0, max=1)

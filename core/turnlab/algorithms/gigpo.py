"""GiGPO: an episode's advantage within its group, plus a turn's among all the group's turns from the same state.

    G_t  = r_t + γ G_t+1        by turn
    A_t  = (R − mean R) / F + ω (G_t − mean_S G) / F_S        S: the turns that begin in the same state as this one
    loss = GRPO's

F is the sample standard deviation + 1e-6, or 1 with `algo.normalise=false`. A turn that is alone in its state gets 0.

Paper: Feng et al., Group-in-Group Policy Optimization, arXiv 2505.10978.

Departures:
- The mean return is over episodes, as in the paper. Its code takes that mean over turns, which weights long episodes.
- The loss is the mean over tokens, and the paper's over turns. An invalid action has no penalty of its own.
"""

from dataclasses import dataclass

from turnlab.algorithms.composed import Composed
from turnlab.settings import setting


@dataclass
class GiGPO(Composed):
    name: str = "gigpo"
    advantage: str = "gigpo"
    gamma: float = setting(0.95, min=0, max=1)
    kl: float = setting(0.01, min=0)

"""Turn-PPO: PPO in which a whole turn is one action, with one value, one advantage and one ratio.

    A_t    = δ_t + γ λ A_t+1,  with δ_t = r_t + γ V_t+1 − V_t;  V_t is read at the observation's last token
    loss   = mean over episodes of  Σ_turns −min(ρ A, clip(ρ, 0.8, 1.2) A)        ρ = Π_tokens π / π_old
    critic = mean over episodes of  Σ_turns ½ (V − target)², clipped;  the target is V + A

Paper: Li et al., arXiv 2512.17008.

Departures:
- Turns are summed, with no division by an episode's length. Advantages are not whitened.
- As in `ppo`, nothing is bootstrapped at the step limit, and the critic's head starts at zero.
"""

from dataclasses import dataclass

from turnlab.algorithms.composed import Composed
from turnlab.settings import setting


@dataclass
class TurnPPO(Composed):
    name: str = "turn_ppo"
    advantage: str = "turn_ppo"
    loss: str = "turn_ppo"
    average: str = "sum"
    gamma: float = setting(0.99, min=0, max=1)
    lam: float = setting(0.9, min=0, max=1)
    kl: float = setting(0.0, min=0)

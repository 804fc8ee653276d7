"""PPO with a token-level critic. GAE runs across turns, over action tokens only, with the KL penalty in the reward.

    r      = the turn's reward on its last token, − kl log(π_old / π_ref) on every token
    A_t    = δ_t + γ λ A_t+1,  with δ_t = r_t + γ V_t+1 − V_t;  then whitened over the batch
    loss   = mean over tokens of  −min(ρ A, clip(ρ, 1 − low, 1 + high) A)        ρ = π / π_old
    critic = mean over tokens of  ½ (V − target)², clipped;  the target is V + A, before whitening

Papers: Schulman et al., arXiv 1707.06347, and for GAE 1506.02438. The multi-turn form is that of the Practitioner's
Guide, arXiv 2510.01132.

Departures from the first paper:
- A step is a token, so `algo.gamma` discounts by token, unless `algo.discount=turn`.
- Nothing is bootstrapped at the step limit.
- The critic has a separate optimiser, and its value loss is clipped.
- The critic's head starts at zero.
"""

from dataclasses import dataclass

from turnlab.algorithms.composed import ComposedWithKL
from turnlab.settings import setting


@dataclass
class PPO(ComposedWithKL):
    name: str = "ppo"
    advantage: str = "ppo"
    kl: float = setting(0.01, min=0)

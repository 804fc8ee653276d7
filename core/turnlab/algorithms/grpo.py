"""GRPO: returns standardised within a group, a clipped loss with a KL term, and the mean over tokens.

    A    = (R − mean R) / (std R + 1e-4)        over the episodes of one task; 0 if faults leave only one
    loss = mean over tokens of  −min(ρ A, clip(ρ, 1 − low, 1 + high) A) + kl ρ k3        ρ = π / π_old

Paper: Shao et al., DeepSeekMath, arXiv 2402.03300.

Departures, of which the first two follow TRL:
- The mean is over all the tokens of an optimiser step. The paper takes each episode's mean first, which makes a token
  of a long episode count for less.
- The k3 estimate of the KL is multiplied by ρ, which gives it the gradient of KL(policy ‖ reference).
- An episode is many turns here, and its observations take no part in the loss.
"""

from dataclasses import dataclass

from turnlab.algorithms.composed import ComposedWithKL
from turnlab.settings import setting


@dataclass
class GRPO(ComposedWithKL):
    name: str = "grpo"
    kl: float = setting(0.001, min=0)

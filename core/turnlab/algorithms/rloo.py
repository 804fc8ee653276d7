"""RLOO: a leave-one-out baseline and the plain policy gradient, with the KL penalty taken from the return.

    R    = Σ rewards − kl Σ_tokens log(π_old / π_ref)
    A    = R − mean R of the task's other episodes; 0 if faults leave no other
    loss = mean over episodes of  Σ_tokens −ρ A        ρ = π / π_old

Paper: Ahmadian et al., Back to Basics, arXiv 2402.14740.

Departures:
- The whole episode, of many turns, is the paper's one action.
- ρ stands in for log π. At a batch's first step both have the same gradient, and at later ones ρ corrects each token
  for the policy having moved. It is clipped only if `algo.clip_low` or `algo.clip_high` is set.
"""

from dataclasses import dataclass

from turnlab.algorithms.composed import ComposedWithKL
from turnlab.settings import setting


@dataclass
class RLOO(ComposedWithKL):
    name: str = "rloo"
    advantage: str = "rloo"
    average: str = "sum"
    kl: float = setting(0.001, min=0)
    clip_low: float | None = setting(None, min=0, max=1)
    clip_high: float | None = setting(None, min=0)

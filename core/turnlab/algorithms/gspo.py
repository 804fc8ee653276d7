"""GSPO: GRPO's advantage, with one ratio for a whole episode, which is clipped as one.

    s    = exp(mean over the episode's tokens of log π / π_old)
    loss = mean over episodes of  −min(s A, clip(s, 1 − 3e-4, 1 + 4e-4) A)

Paper: Zheng et al., Group Sequence Policy Optimization, arXiv 2507.18071.

Departures:
- The sequence is an episode's action tokens, over all its turns.
- The paper has no KL term. With `algo.kl`, it is GRPO's, token by token.
"""

from dataclasses import dataclass

from turnlab.algorithms.composed import Composed
from turnlab.settings import setting


@dataclass
class GSPO(Composed):
    name: str = "gspo"
    loss: str = "gspo"
    average: str = "episodes"
    minibatches: int = setting(4, min=1)
    clip_low: float | None = setting(3e-4, min=0, max=1)
    clip_high: float | None = setting(4e-4, min=0)
    kl: float = setting(0.0, min=0)

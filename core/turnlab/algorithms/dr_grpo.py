"""Dr. GRPO: GRPO less its two normalisations, which favour easy or hard tasks, and long wrong replies.

    A    = R − mean R        over the episodes of one task
    loss = Σ_tokens −min(ρ A, clip(ρ, 0.8, 1.2) A) / (episodes × L)        ρ = π / π_old

Paper: Liu et al., Understanding R1-Zero-Like Training, arXiv 2503.20783.

Departure: L is the most action tokens that a whole episode may have, env.max_steps × policy.max_new_tokens.
"""

from dataclasses import dataclass

from turnlab.algorithms.composed import Composed
from turnlab.settings import setting


@dataclass
class DrGRPO(Composed):
    name: str = "dr_grpo"
    advantage: str = "dr_grpo"
    average: str = "constant"
    kl: float = setting(0.0, min=0)

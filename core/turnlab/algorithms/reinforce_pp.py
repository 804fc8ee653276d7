"""REINFORCE++: each token's return to go, with the KL penalty in the reward, whitened over the batch. No critic."""

from collections.abc import Sequence
from dataclasses import dataclass

from turnlab.algorithms.base import Algorithm, Trajectory
from turnlab.algorithms.ppo import gae, whiten
from turnlab.settings import setting


@dataclass
class ReinforcePP(Algorithm):
    name: str = "reinforce_pp"
    group_size: int = setting(1, min=1)
    kl: float = setting(0.001, min=0)
    gamma: float = setting(1.0, min=0, max=1)

    def assess(self, groups: Sequence[Sequence[Trajectory]]) -> None:
        batch = [member for group in groups for member in group]
        for member in batch:
            rewards = member.token_rewards() - self.kl * (member.logprobs - member.reference)
            member.advantages = gae(rewards, rewards.new_zeros(len(rewards)), self.gamma, lam=1.0)
        whiten(batch)

"""PPO with a token-level critic. GAE runs across turns, over action tokens only, with the KL penalty in the reward."""

from collections.abc import Sequence
from dataclasses import dataclass

from turnlab.algorithms.base import Algorithm, Trajectory
from turnlab.algorithms.losses import Tensor
from turnlab.settings import setting


def gae(rewards: Tensor, values: Tensor, gamma: float, lam: float) -> Tensor:  # [tokens]
    """Nothing follows the last token, not even at the step limit: running out of steps is a failure."""
    advantages, running, next_value = [], 0.0, 0.0
    for reward, value in zip(rewards.tolist()[::-1], values.tolist()[::-1], strict=True):
        running = reward + gamma * next_value - value + gamma * lam * running
        advantages.append(running)
        next_value = value
    return rewards.new_tensor(advantages[::-1])


def whiten(batch: Sequence[Trajectory]) -> None:
    """Give the advantages a mean of 0 and a spread of 1, over all the batch's tokens."""
    pooled = batch[0].logprobs.new_tensor([value for member in batch for value in member.advantages.tolist()])
    mean, spread = pooled.mean(), pooled.std(correction=0) + 1e-6
    for member in batch:
        member.advantages = (member.advantages - mean) / spread


@dataclass
class PPO(Algorithm):
    name: str = "ppo"
    kl: float = setting(0.01, min=0)
    gamma: float = setting(1.0, min=0, max=1)
    lam: float = setting(1.0, min=0, max=1)
    critic: str = setting("model", choices=("model", "head"), legacy="model")
    critic_lr: float = setting(1e-3, min=0)
    value_clip: float = setting(0.5, above=0)

    def assess(self, groups: Sequence[Sequence[Trajectory]]) -> None:
        batch = [member for group in groups for member in group]
        for member in batch:
            rewards = member.token_rewards() - self.kl * (member.logprobs - member.reference)
            member.advantages = gae(rewards, member.values, self.gamma, self.lam)
            member.targets = member.advantages + member.values
        whiten(batch)

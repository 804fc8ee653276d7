"""RLOO: a leave-one-out baseline and the plain policy gradient, with the KL penalty taken from the return."""

from dataclasses import dataclass

from turnlab.algorithms.base import GroupAlgorithm, Trajectory
from turnlab.algorithms.losses import Tensor
from turnlab.settings import setting


@dataclass
class RLOO(GroupAlgorithm):
    name: str = "rloo"
    kl: float = setting(0.001, min=0)
    clip_low: float | None = setting(None, min=0, max=1)
    clip_high: float | None = setting(None, min=0)

    def episode_return(self, trajectory: Trajectory) -> float:
        return trajectory.reward - self.kl * float((trajectory.logprobs - trajectory.reference).sum())

    def compare(self, returns: Tensor) -> Tensor:
        """Each episode's return, less the mean return of the others."""
        return returns - (returns.sum() - returns) / (len(returns) - 1)

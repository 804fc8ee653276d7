"""Workflow-guided exploration: A2C, and cloning of the successes that a policy over workflows finds.

    workflows  ψ_z += 0.8 (G − v) (π(z) p(a | z) / p(a) − π(z)),  v ← 0.9 v + 0.1 G;  G is 1 on a win, or else −1
    network    A2C's loss on its rollouts, and then −log π on successes from a buffer

Paper: Liu et al., arXiv 1802.08802.

Departures: an update samples a batch of episodes from each policy, and takes `algo.replay_steps` steps on the buffer.
The network's rollouts are rewarded as `reward` says, so a failure gets 0 and not −1.
"""

from dataclasses import dataclass

from turnlab.recipes.wge.a2c import A2C
from turnlab.settings import setting


@dataclass
class WGE(A2C):
    name: str = "wge"
    lr: float = setting(1e-3, min=0)
    workflow_episodes: int = setting(32, "The episodes that follow workflows, in each update.", min=1)
    replay_steps: int = setting(16, "The steps of behaviour cloning on the replay buffer, in each update.", min=0)
    replay_episodes: int = setting(16, "The episodes in each step on the replay buffer.", min=1)
    buffer_size: int = setting(1000, "The wins that the replay buffer keeps for each set of goal fields.", min=1)
    specific_logit: float = setting(1.0, "The first logit of the most specific workflow steps; others have 0.", min=0)

    recipe = "wge"

    def idle_keys(self, groups: int) -> dict[str, str]:
        unused = () if self.replay_steps else ("replay_episodes", "buffer_size")
        return super().idle_keys(groups) | dict.fromkeys(unused, "it needs algo.replay_steps")

    @property
    def reads_demonstrations(self) -> bool:
        return True

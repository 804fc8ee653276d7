"""The settings of algo=a2c and algo=wge, with A2C's advantage and loss.

A2C trains on whole episodes, for a network with a value head.

    G_t  = r_t + γ G_t+1,  by turn;  A = G − V(s)
    loss = mean over turns of  −stopgrad(A) log π + value_weight A² − entropy_weight H(π)

Paper: the synchronous form of Mnih et al., arXiv 1602.01783.

Departures: returns run to the end of the episode, with no bootstrap after n steps, and the optimiser is Adam. With
`algo.demo_share`, that share of each batch's turns are demonstrations, whose loss is −log π.
"""

from dataclasses import dataclass
from itertools import accumulate

from turnlab.algorithms.advantages import Advantage, SampleGroups, flattened
from turnlab.algorithms.base import AlgoConfig, Algorithm
from turnlab.algorithms.losses import Loss, OverTokens, Scored, Tensor, Tokens
from turnlab.settings import setting
from turnlab.types import Sample


@dataclass(frozen=True)
class DiscountedReturn(Advantage):
    """The return G alone. V(s) comes from the same forward pass as the loss, so the learner subtracts it there."""

    gamma: float

    def __call__(self, groups: SampleGroups) -> list[Tensor]:
        return [sample.spread(self._returns(sample)) for sample in flattened(groups)]

    def _returns(self, sample: Sample) -> list[float]:
        rewards = [turn.reward for turn in sample.episode.turns]
        backwards = accumulate(reversed(rewards), lambda later, reward: reward + self.gamma * later)
        return list(backwards)[::-1]


@dataclass(frozen=True)
class ActorCriticLoss(Loss):
    """A2C's loss for actions of one token each. The value head gets its gradient through the advantages."""

    value_weight: float
    entropy_weight: float

    def __call__(self, tokens: Tokens) -> Scored:
        policy_loss = -tokens.advantages.detach() * tokens.logprobs
        losses = policy_loss + self.value_weight * tokens.advantages**2 - self.entropy_weight * tokens.entropy
        return losses, {}


@dataclass
class A2C(AlgoConfig):
    """Advantage actor-critic, for the small networks."""

    name: str = "a2c"
    temperature: float = setting(1.0, above=0)
    group_size: int = setting(1, min=1)
    clip_low: float | None = None
    clip_high: float | None = None
    max_grad_norm: float = setting(40.0, above=0)
    gamma: float = setting(0.99, "The discount factor, which is applied once for each turn.", min=0, max=1)
    value_weight: float = setting(0.5, "The weight of the value head's squared error in the loss.", min=0)
    entropy_weight: float = setting(0.01, min=0)
    demo_share: float = setting(0.0, "The share of a batch's turns that clone demonstrations.", min=0, max=0.99)

    recipe = "a2c"

    def resolve(self, episode_tokens: int) -> None:
        self.refuse_clipping()

    def step_range(self, episodes: int, max_steps: int) -> tuple[int, int]:
        cloned = round(episodes * max_steps * self.demo_share / (1 - self.demo_share))  # each is a group of one turn
        most = self.minibatch_count(
            episodes // self.group_size + cloned, episodes + cloned, episodes * max_steps + cloned
        )
        return super().step_range(episodes, max_steps)[0], self.epochs * most

    @property
    def reads_demonstrations(self) -> bool:
        return bool(self.demo_share)

    def build(self) -> Algorithm:
        return Algorithm(
            advantages=DiscountedReturn(self.gamma),
            loss=ActorCriticLoss(self.value_weight, self.entropy_weight),
            average=OverTokens(),
        )


@dataclass
class WGE(A2C):
    """Workflow-guided exploration: A2C, and cloning of the successes that a policy over workflows finds.

        workflows  ψ_z += 0.8 (G − v) (π(z) p(a | z) / p(a) − π(z)),  v ← 0.9 v + 0.1 G;  G is 1 on a win, or else −1
        network    A2C's loss on its rollouts, and then −log π on successes from a buffer

    Paper: Liu et al., arXiv 1802.08802.

    Departures: an update samples a batch from each policy, and takes `algo.replay_steps` steps on the buffer.
    The network's rollouts are rewarded as `reward` says, so a failure gets 0 and not −1.
    """

    name: str = "wge"
    lr: float = setting(1e-3, min=0)
    workflow_episodes: int = setting(32, "The episodes that follow workflows, in each update.", min=1)
    replay_steps: int = setting(16, "The steps of behaviour cloning on the replay buffer, in each update.", min=0)
    replay_episodes: int = setting(16, "The episodes in each step on the replay buffer.", min=1)
    buffer_size: int = setting(1000, "The wins that the replay buffer keeps for each set of goal fields.", min=1)
    specific_logit: float = setting(1.0, "The first logit of the most specific workflow steps; others have 0.", min=0)

    recipe = "wge"

    def step_range(self, episodes: int, max_steps: int) -> tuple[int, int]:
        fewest, most = super().step_range(episodes, max_steps)
        return fewest, most + self.replay_steps

    def idle_keys(self, groups: int, max_steps: int) -> dict[str, str]:
        unused = () if self.replay_steps else ("replay_episodes", "buffer_size")
        return super().idle_keys(groups, max_steps) | dict.fromkeys(unused, "it needs algo.replay_steps")

    @property
    def reads_demonstrations(self) -> bool:
        return True

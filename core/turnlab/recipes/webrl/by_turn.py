"""What WebRL and its baselines share: a critic of states, and one advantage for each turn. An update is a phase.

critic  cross-entropy of V(s) against R, the episode's return clipped to [0, 1]
A       = λ (γ V(s′) − V(s)) + (1 − λ) (γⁿ R − V(s))        with n turns still to come

On the last turn, R stands in for γ V(s′).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from turnlab.algorithms.advantages import Advantage, SampleGroups, flattened
from turnlab.algorithms.base import AlgoConfig, Algorithm, Critic
from turnlab.algorithms.losses import Average, Loss, Scored, Tensor, Tokens, concatenate, first_tokens
from turnlab.errors import InputError
from turnlab.settings import setting
from turnlab.types import Sample


def outcome(sample: Sample) -> float:
    """Return the episode's return clipped to [0, 1], which the critic predicts as a probability."""
    return min(max(sample.reward, 0.0), 1.0)


def outcome_cross_entropy(logits: Tensor, samples: Sequence[Sample]) -> Tensor:
    """Return the critic's loss. A state's value is the sigmoid of the output before the action's first token."""
    import torch

    targets = torch.cat([torch.full_like(sample.old_logprobs, outcome(sample)) for sample in samples])
    losses = torch.nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return losses * concatenate([first_tokens(sample) for sample in samples])


def mixed_advantages(values: Sequence[float], final: float, gamma: float, lam: float) -> list[float]:
    """Return each turn's advantage, a mix of the one-step estimate and the discounted `final` reward."""
    advantages = []
    for turn, value in enumerate(values):
        turns_to_come = len(values) - 1 - turn
        one_step = gamma * values[turn + 1] if turns_to_come else final
        discounted = gamma**turns_to_come * final
        advantages.append(lam * (one_step - value) + (1 - lam) * (discounted - value))
    return advantages


@dataclass(frozen=True)
class ByTurn(Advantage):
    """An estimator that gives all of a turn's tokens the advantage that `of_turns` computes for the turn."""

    of_turns: Callable[[Sequence[Sample]], list[list[float]]]

    def __call__(self, groups: SampleGroups) -> list[Tensor]:
        samples = flattened(groups)
        return [sample.spread(turns) for sample, turns in zip(samples, self.of_turns(samples), strict=True)]


class WeightedLikelihood(Loss):
    """The loss −A log π. With advantages of 0 and 1 it clones the turns that have 1."""

    zero_without_advantage = True

    def __call__(self, tokens: Tokens) -> Scored:
        losses = -tokens.advantages * tokens.logprobs
        return losses, {"clip_share": losses.new_zeros(len(losses))}


class OverTrainedTurns(Average):
    """The sum over a turn's tokens, and then the mean over the turns that are trained on."""

    def weights(self, sample: Sample) -> Tensor:
        return sample.spread(sample.trained_turns)

    def denominator(self, samples: Sequence[Sample]) -> int:
        return sum(sum(sample.trained_turns) for sample in samples)


@dataclass
class PhaseConfig(AlgoConfig):
    """The shared settings. They build REINFORCE with a baseline; a subclass changes the advantages or the loss."""

    temperature: float = setting(1.0, above=0)
    group_size: int = setting(1, min=1)
    minibatches: int = setting(4, min=1)
    clip_low: float | None = None
    clip_high: float | None = None
    gamma: float = setting(0.9, "The discount factor.", min=0, max=1)
    lam: float = setting(0.5, "The weight λ of the one-step estimate in the advantage.", min=0, max=1)
    critic: str | None = setting(
        "model", "Whether the critic is a model or a head on the policy; null for none.", choices=("model", "head")
    )
    critic_lr: float = setting(
        1e-3, "Adam's learning rate for the critic. A large model has 1e-5, or 1e-4 with LoRA.", min=0
    )
    replay: str = setting("none", "Which episodes the replay buffer keeps.", choices=("none", "successes", "all"))
    replay_ratio: float = setting(2.0, "The most replayed turns for each new one.", above=0)
    perplexity_low: float | None = setting(1 / 0.95, "The least perplexity of a replayed turn; null for any.", min=1)
    perplexity_high: float | None = setting(1 / 0.5, "The greatest perplexity of a replayed turn; null for any.", min=1)
    curriculum: bool = setting(False, "Whether new training tasks are generated from those that the policy failed.")
    value_low: float = setting(0.05, "The least value that the critic may give a generated task.", min=0, max=1)
    value_high: float = setting(0.75, "The greatest value that the critic may give a generated task.", min=0, max=1)

    recipe = "webrl"

    def resolve(self, episode_tokens: int) -> None:
        self.refuse_clipping()
        if self.value_low > self.value_high or (self.perplexity_low or 1) > (self.perplexity_high or float("inf")):
            raise InputError(
                "algo.value_low cannot be above algo.value_high, nor algo.perplexity_low above algo.perplexity_high."
            )
        if self.curriculum and not self.critic:
            raise InputError("algo.curriculum chooses tasks by their values, so it needs algo.critic.")

    def idle_keys(self, groups: int, max_steps: int) -> dict[str, str]:
        idle = {}
        if not self.critic:
            idle["critic_lr"] = "it needs algo.critic"
        if self.replay == "none":
            idle |= dict.fromkeys(("replay_ratio", "perplexity_low", "perplexity_high"), "it needs algo.replay")
        if not self.curriculum:
            idle |= dict.fromkeys(("value_low", "value_high"), "it needs algo.curriculum")
        return idle

    def step_range(self, episodes: int, max_steps: int) -> tuple[int, int]:
        replayed = 0 if self.replay == "none" else int(self.replay_ratio * episodes * max_steps)
        most = self.minibatch_count(episodes + replayed, episodes + replayed, episodes * max_steps + replayed)
        return self.epochs * self.minibatch_count(episodes, episodes, episodes), self.epochs * most

    @property
    def makes_tasks(self) -> bool:
        return self.curriculum

    def build(self) -> Algorithm:
        return Algorithm(
            advantages=ByTurn(self.turn_advantages),
            loss=WeightedLikelihood(),
            average=OverTrainedTurns(),
            critic=Critic(self.critic == "model", self.critic_lr, outcome_cross_entropy) if self.critic else None,
        )

    def turn_advantages(self, samples: Sequence[Sample]) -> list[list[float]]:
        """Return the advantage of each turn of each sample."""
        return [mixed_advantages(self.state_values(each), outcome(each), self.gamma, self.lam) for each in samples]

    def state_values(self, sample: Sample) -> list[float]:
        """Return the critic's value of the state before each turn, or zeros if there is no critic."""
        if not self.critic:
            return [0.0] * len(sample.episode.turns)
        values: list[float] = sample.values[first_tokens(sample)].sigmoid().tolist()
        return values

"""The loss of each action token, and the ways of averaging those into the one number that is minimised."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar

from turnlab.types import Sample

if TYPE_CHECKING:
    from torch import Tensor
else:
    Tensor = Any  # so that an algorithm's settings can be checked without importing torch


@dataclass(frozen=True)
class Tokens:
    """The action tokens of a microbatch, one sample's after another's. Every tensor is [tokens]."""

    logprobs: Tensor  # under the policy now, with a gradient
    old_logprobs: Tensor  # under the policy before this update
    ref_logprobs: Tensor  # under the policy that RL started from
    advantages: Tensor
    entropy: Tensor
    turn_lengths: list[int]
    episode_turns: Sequence[int] = ()  # the number of turns in each sample

    def by_episode(self) -> list["Tokens"]:
        """Split the tokens into those of each episode."""
        remaining = iter(self.turn_lengths)
        turn_lengths = [list(islice(remaining, turns)) for turns in self.episode_turns]
        tensors = (self.logprobs, self.old_logprobs, self.ref_logprobs, self.advantages, self.entropy)
        pieces = [tensor.split([sum(lengths) for lengths in turn_lengths]) for tensor in tensors]
        return [Tokens(*fields) for fields in zip(*pieces, turn_lengths, strict=True)]

    @property
    def turn(self) -> Tensor:
        """Return the number of each token's turn, from 0."""
        return self.logprobs.new_tensor([n for n, length in enumerate(self.turn_lengths) for _ in range(length)]).long()


Scored = tuple[Tensor, dict[str, Tensor]]  # each token's loss, and metrics whose means are logged


class Loss(ABC):
    needs_whole_episodes: ClassVar[bool] = False  # if false, a microbatch may end between two turns
    needs_entropy_gradient: ClassVar[bool] = False
    reads_reference: ClassVar[bool] = False  # whether it reads `ref_logprobs`
    zero_without_advantage: ClassVar[bool] = False  # if true, episodes whose advantages are all 0 are skipped

    @abstractmethod
    def __call__(self, tokens: Tokens) -> Scored: ...


@dataclass(frozen=True)
class ClippedSurrogate(Loss):
    """PPO's loss: −min(ρ A, clip(ρ, 1 − low, 1 + high) A), with ρ = π / π_old. Unclipped, it is the policy gradient."""

    clip_low: float | None
    clip_high: float | None
    zero_without_advantage = True

    def ratio(self, tokens: Tokens) -> Tensor:
        return (tokens.logprobs - tokens.old_logprobs).exp()

    def __call__(self, tokens: Tokens) -> Scored:
        ratio = self.ratio(tokens)
        lowest = 0.0 if self.clip_low is None else 1 - self.clip_low
        highest = math.inf if self.clip_high is None else 1 + self.clip_high
        bounded = ratio.clamp(lowest, highest)
        unclipped, clipped = -tokens.advantages * ratio, -tokens.advantages * bounded
        return unclipped.maximum(clipped), {"clip_share": clipped > unclipped}


class ClippedByTurn(ClippedSurrogate):
    """Turn-PPO's loss: a turn is one action, whose ratio is the product of its tokens'.

    Each token's loss has the gradient through that token alone, so their sum has the turn's.
    """

    def ratio(self, tokens: Tokens) -> Tensor:
        logratio, turn = tokens.logprobs - tokens.old_logprobs, tokens.turn
        of_turns = logratio.new_zeros(len(tokens.turn_lengths)).index_add(0, turn, logratio.detach())
        return (of_turns[turn] + (logratio - logratio.detach())).exp()


class ClippedByEpisode(ClippedSurrogate):
    """GSPO's loss: every token's ratio is the geometric mean of those in its episode.

    Its gradient goes to that token alone, as in the paper's GSPO-token. With one advantage for the episode, the mean
    over its tokens is then GSPO's gradient; and with one for each turn, the credit stays with that turn.
    """

    needs_whole_episodes = True

    def ratio(self, tokens: Tokens) -> Tensor:
        logratios = [each.logprobs - each.old_logprobs for each in tokens.by_episode()]
        return concatenate([each.detach().mean() + (each - each.detach()) for each in logratios]).exp()


@dataclass(frozen=True)
class CappedWeight(Loss):
    """CISPO's loss: −min(ρ, cap) A log π, with no gradient through the weight, so no token's gradient is dropped."""

    weight_cap: float
    zero_without_advantage = True

    def __call__(self, tokens: Tokens) -> Scored:
        ratio = (tokens.logprobs - tokens.old_logprobs).exp().detach()
        losses = -ratio.clamp(max=self.weight_cap) * tokens.advantages * tokens.logprobs
        return losses, {"clip_share": ratio > self.weight_cap}


def kl_term(tokens: Tokens, weight: float) -> Tensor:
    """Return each token's KL penalty. As in TRL, the ratio gives it the gradient of KL(policy ‖ reference)."""
    penalty = weight * kl_estimate(tokens.logprobs, tokens.ref_logprobs)
    return penalty * (tokens.logprobs - tokens.old_logprobs).exp()


def kl_estimate(logprobs: Tensor, ref_logprobs: Tensor) -> Tensor:
    """Return the k3 estimate of KL(policy ‖ reference), which is never negative."""
    logratio = ref_logprobs - logprobs
    return logratio.exp() - logratio - 1


@dataclass(frozen=True)
class ClippedValueLoss:
    """PPO's loss for the critic: a value gains nothing by moving more than `clip` in one update."""

    clip: float

    def __call__(self, values: Tensor, samples: Sequence[Sample]) -> Tensor:
        old_values, targets = joined(samples, "values"), joined(samples, "value_targets")
        bounded = old_values + (values - old_values).clamp(-self.clip, self.clip)
        return 0.5 * ((values - targets) ** 2).maximum((bounded - targets) ** 2)


class ClippedTurnValueLoss(ClippedValueLoss):
    """Turn-PPO's loss for the critic, on one value a turn: the output at the observation's last token."""

    def __call__(self, values: Tensor, samples: Sequence[Sample]) -> Tensor:
        return super().__call__(values, samples) * concatenate([first_tokens(sample) for sample in samples])


def first_tokens(sample: Sample) -> Tensor:
    """Return a mask of [tokens] that is true at the first token of each turn."""
    firsts = [place == 0 for length in sample.turn_lengths for place in range(length)]
    return sample.old_logprobs.new_tensor(firsts).bool()


def joined(samples: Sequence[Sample], name: str) -> Tensor:
    """Concatenate the samples' tensors of this name into one of [tokens]."""
    return concatenate([getattr(sample, name) for sample in samples])


def concatenate(tensors: Sequence[Tensor]) -> Tensor:
    import torch

    return torch.cat(list(tensors))


class Average(ABC):
    """A reduction of the tokens' losses to Σ weight × loss / denominator, over the tokens of an optimiser step.

    The denominator is that of the whole step, so splitting it into microbatches changes no gradient.
    """

    def weights(self, sample: Sample) -> Tensor:  # [tokens]
        return sample.old_logprobs.new_ones(len(sample.old_logprobs))

    @abstractmethod
    def denominator(self, samples: Sequence[Sample]) -> int: ...


class OverTokens(Average):
    """The mean over all the tokens of an optimiser step."""

    def denominator(self, samples: Sequence[Sample]) -> int:
        return sum(len(sample.old_logprobs) for sample in samples)


class OverEpisodes(Average):
    """The sum over an episode's tokens, and then the mean over episodes."""

    def denominator(self, samples: Sequence[Sample]) -> int:
        return len(samples)


@dataclass(frozen=True)
class WithinTurns(OverEpisodes):
    """The mean over a turn's tokens; the sum or the mean over an episode's turns; and then the mean over episodes."""

    turns: str  # sum or mean

    def weights(self, sample: Sample) -> Tensor:
        lengths = sample.turn_lengths
        turn_weight = 1 / len(lengths) if self.turns == "mean" else 1
        return sample.spread([turn_weight / length for length in lengths])


class WithinEpisodes(OverEpisodes):
    """The mean over an episode's tokens, and then the mean over episodes. A long episode's token counts for less."""

    def weights(self, sample: Sample) -> Tensor:
        return super().weights(sample) / len(sample.old_logprobs)


@dataclass(frozen=True)
class OverConstant(Average):
    """The mean as if every episode had `episode_tokens` tokens, so that no weight depends on a length."""

    episode_tokens: int

    def denominator(self, samples: Sequence[Sample]) -> int:
        return len(samples) * self.episode_tokens

"""Advantage estimators: how much better than expected each action token turned out.

Each is called with the whole batch, as groups of samples, and returns a tensor of [tokens] for each sample, in order.
"""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean, stdev
from typing import ClassVar

from turnlab.algorithms.losses import Tensor, concatenate, first_tokens, joined
from turnlab.types import Sample

SampleGroups = Sequence[Sequence[Sample]]


class Advantage(ABC):
    reads_old_logprobs: ClassVar[bool] = True  # if false, the learner can save a forward pass

    @property
    def kl_in_reward(self) -> float:
        """Return the coefficient of the KL penalty that this estimator subtracts from rewards, or 0 for none."""
        return getattr(self, "kl", 0.0)

    @abstractmethod
    def __call__(self, groups: SampleGroups) -> list[Tensor]: ...

    def metrics(self, groups: SampleGroups) -> dict[str, float]:
        """Return metrics to log, once the advantages of these groups have been computed."""
        return {}


@dataclass(frozen=True)
class GroupNormalised(Advantage):
    """GRPO's advantage: (return − group mean) / (group's sample standard deviation + epsilon)."""

    _epsilon: float
    reads_old_logprobs = False

    def __call__(self, groups: SampleGroups) -> list[Tensor]:
        return within_groups(groups, self._normalise)

    def _normalise(self, returns: Tensor) -> Tensor:
        returns = _shifted(returns)
        return (returns - returns.mean()) / (returns.std() + self._epsilon)


class GroupCentred(Advantage):
    """Dr. GRPO's advantage: return − group mean."""

    reads_old_logprobs = False

    def __call__(self, groups: SampleGroups) -> list[Tensor]:
        return within_groups(groups, lambda returns: _shifted(returns) - _shifted(returns).mean())


@dataclass(frozen=True)
class LeaveOneOut(Advantage):
    """RLOO's advantage: return − mean return of the group's other episodes. The KL penalty is part of the return."""

    kl: float = 0.0

    def __call__(self, groups: SampleGroups) -> list[Tensor]:
        return within_groups(groups, self._subtract_baseline, self._penalised_return)

    def _penalised_return(self, sample: Sample) -> float:
        return sample.reward - self.kl * float((sample.old_logprobs - sample.ref_logprobs).sum())

    def _subtract_baseline(self, returns: Tensor) -> Tensor:
        returns = _shifted(returns)
        return returns - (returns.sum() - returns) / (len(returns) - 1)


@dataclass(frozen=True)
class GAE(Advantage):
    """PPO's generalised advantage estimate, whitened over the batch. It also sets the critic's targets."""

    gamma: float
    discount: str
    lam: float
    kl: float = 0.0

    def __call__(self, groups: SampleGroups) -> list[Tensor]:
        advantages = []
        for sample in flattened(groups):
            gammas = token_discounts(sample, self.gamma, self.discount)
            estimate = gae(token_rewards(sample, self.kl), sample.values, gammas, self.lam)
            sample.value_targets = estimate + sample.values
            advantages.append(estimate)
        return whiten(advantages)

    def metrics(self, groups: SampleGroups) -> dict[str, float]:
        return explained_variance(joined(flattened(groups), "values"), joined(flattened(groups), "value_targets"))


@dataclass(frozen=True)
class ReturnToGo(Advantage):
    """REINFORCE++'s advantage: the discounted reward from each token on, whitened over the batch."""

    gamma: float
    discount: str
    kl: float = 0.0

    def __call__(self, groups: SampleGroups) -> list[Tensor]:
        returns = []
        for sample in flattened(groups):
            rewards = token_rewards(sample, self.kl)
            no_values = rewards.new_zeros(len(rewards))  # with these and λ = 1, GAE is the return to go
            returns.append(gae(rewards, no_values, token_discounts(sample, self.gamma, self.discount), lam=1.0))
        return whiten(returns)


@dataclass(frozen=True)
class TurnGAE(Advantage):
    """Turn-PPO's advantage: GAE over turns. All of a turn's tokens get the turn's value and its target."""

    gamma: float
    lam: float
    reads_old_logprobs = False

    def __call__(self, groups: SampleGroups) -> list[Tensor]:
        advantages = []
        for sample in flattened(groups):
            values = sample.values[first_tokens(sample)]  # [turns]
            rewards = values.new_tensor([turn.reward for turn in sample.episode.turns])
            advantages.append(sample.spread(gae(rewards, values, [self.gamma] * len(values), self.lam).tolist()))
            sample.values = sample.spread(values.tolist())
            sample.value_targets = sample.values + advantages[-1]
        return advantages

    def metrics(self, groups: SampleGroups) -> dict[str, float]:
        samples = flattened(groups)
        is_first = concatenate([first_tokens(sample) for sample in samples])
        return explained_variance(joined(samples, "values")[is_first], joined(samples, "value_targets")[is_first])


@dataclass(frozen=True)
class BatchNormalised(Advantage):
    """ReBN's advantage: each turn's return to go, standardised over all the turns of the batch."""

    gamma: float
    reads_old_logprobs = False

    def __call__(self, groups: SampleGroups) -> list[Tensor]:
        samples = flattened(groups)
        pooled = iter(standardised([value for sample in samples for value in returns_to_go(sample, self.gamma)]))
        return [sample.spread([next(pooled) for _ in sample.episode.turns]) for sample in samples]


@dataclass(frozen=True)
class GroupInGroup(Advantage):
    """GiGPO's advantage: the episode's within its group, plus the turn's among the group's turns from its state."""

    gamma: float
    step_weight: float
    normalise: bool
    reads_old_logprobs = False

    def __call__(self, groups: SampleGroups) -> list[Tensor]:
        return [advantages for group in groups for advantages in self._of_group(group)]

    def _of_group(self, group: Sequence[Sample]) -> list[Tensor]:
        of_episodes = standardised([sample.reward for sample in group], self.normalise)
        advantages = [[value] * len(sample.episode.turns) for value, sample in zip(of_episodes, group, strict=True)]
        returns = [returns_to_go(sample, self.gamma) for sample in group]
        for visits in _visits_by_state(group):
            of_turns = standardised([returns[episode][turn] for episode, turn in visits], self.normalise)
            for (episode, turn), value in zip(visits, of_turns, strict=True):
                advantages[episode][turn] += self.step_weight * value
        return [sample.spread(by_turn) for sample, by_turn in zip(group, advantages, strict=True)]

    def metrics(self, groups: SampleGroups) -> dict[str, float]:
        counts = [len(visits) for group in groups for visits in _visits_by_state(group)]
        return {"lone_state_share": counts.count(1) / sum(counts)}


def _visits_by_state(group: Sequence[Sample]) -> list[list[tuple[int, int]]]:
    """Return a list for each state in the group, with the episode and turn numbers of every visit to it."""
    visits = defaultdict[Hashable, list[tuple[int, int]]](list)
    for episode, sample in enumerate(group):
        for number, turn in enumerate(sample.episode.turns):
            visits[turn.observation.state].append((episode, number))
    return list(visits.values())


def flattened(groups: SampleGroups) -> list[Sample]:
    return [sample for group in groups for sample in group]


def within_groups(
    groups: SampleGroups,
    from_returns: Callable[[Tensor], Tensor],
    return_of: Callable[[Sample], float] = lambda sample: sample.reward,
) -> list[Tensor]:
    """Give all the tokens of an episode one advantage. `from_returns` maps a group's returns to its advantages."""
    advantages = []
    for group in groups:
        returns = group[0].old_logprobs.new_tensor([return_of(sample) for sample in group])
        # Environment faults can leave a group with one episode, which has no baseline and so gets 0.
        by_episode = from_returns(returns) if len(group) > 1 else _shifted(returns)
        for sample, advantage in zip(group, by_episode, strict=True):
            advantages.append(advantage.expand_as(sample.old_logprobs))
    return advantages


def _shifted(returns: Tensor) -> Tensor:
    """Subtract the first return from all. That changes no advantage, and makes equal returns exactly 0."""
    return returns - returns[0]


def token_rewards(sample: Sample, kl: float) -> Tensor:
    """Put each turn's reward on the last token of its action, and subtract a KL penalty from every token."""
    rewards: list[float] = []
    for turn in sample.episode.turns:
        rewards += [0.0] * (len(turn.action.tokens) - 1) + [turn.reward]
    return sample.old_logprobs.new_tensor(rewards) - kl * (sample.old_logprobs - sample.ref_logprobs)


def token_discounts(sample: Sample, gamma: float, discount: str) -> list[float]:
    """Return the discount factor from each token to the next. With `discount="turn"` it is 1 inside a turn."""
    within_turn = 1.0 if discount == "turn" else gamma
    return [factor for length in sample.turn_lengths for factor in [within_turn] * (length - 1) + [gamma]]


def returns_to_go(sample: Sample, gamma: float) -> list[float]:
    """Return each turn's discounted return, rounded so that equal returns reached by different sums are equal."""
    rewards = [turn.reward for turn in reversed(sample.episode.turns)]
    backwards = accumulate(rewards, lambda later, reward: reward + gamma * later)
    return [round(value, 9) for value in backwards][::-1]


def gae(rewards: Tensor, values: Tensor, gammas: Sequence[float], lam: float) -> Tensor:
    """Return the GAE of each action token or turn of an episode. Observation tokens add no discounting."""
    advantages = []
    # Nothing follows the last token, not even at the step limit: running out of steps is a failure.
    next_value = next_advantage = 0.0
    for reward, value, gamma in reversed(list(zip(rewards.tolist(), values.tolist(), gammas, strict=True))):
        delta = reward + gamma * next_value - value
        advantage = delta + gamma * lam * next_advantage
        advantages.append(advantage)
        next_value, next_advantage = value, advantage
    return rewards.new_tensor(advantages[::-1])


def explained_variance(values: Tensor, targets: Tensor) -> dict[str, float]:
    """Score a critic: 1 if it is perfect, 0 if it is no better than a constant, and NaN if all targets are equal."""
    variance = float(targets.var(correction=0))
    missed = float((targets - values).var(correction=0))
    return {"explained_variance": 1 - missed / variance if variance > 1e-12 else math.nan}


def whiten(advantages: Sequence[Tensor]) -> list[Tensor]:
    """Scale the advantages to a mean of 0 and a standard deviation of 1, over all the batch's tokens."""
    pooled = concatenate(advantages)
    mean, deviation = pooled.mean(), pooled.std(correction=0) + 1e-6
    return [(each - mean) / deviation for each in advantages]


def standardised(values: Sequence[float], divide: bool = True) -> list[float]:
    """Subtract the values' mean, and divide by their sample standard deviation. Equal values give exactly 0."""
    if len(set(values)) == 1:
        return [0.0] * len(values)
    mean, scale = fmean(values), stdev(values) + 1e-6 if divide else 1.0
    return [(value - mean) / scale for value in values]

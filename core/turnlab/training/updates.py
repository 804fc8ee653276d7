"""From scored episodes to optimiser steps: advantages, then the critic, then the actor."""

import random
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from turnlab.algorithms import PPO, Algorithm
from turnlab.algorithms.base import Trajectory
from turnlab.algorithms.losses import clipped_value_loss, kl_estimate
from turnlab.types import Action, Episode, Group, Learner


@dataclass(eq=False)
class Sample:
    actions: list[Action]
    cost: int
    trajectory: Trajectory


class Update(ABC):
    """Optimiser steps on one network. A subclass gives the loss."""

    prefix = ""

    def __init__(self, module: nn.Module, lr: float, algo: Algorithm, batch_tokens: int) -> None:
        self.module, self.algo, self.batch_tokens = module, algo, batch_tokens
        self.optimiser = torch.optim.Adam(module.parameters(), lr=lr)

    @abstractmethod
    def loss(self, samples: Sequence[Sample]) -> tuple[Tensor, dict[str, Tensor]]:
        """Each token's loss, and each token's part in some metrics."""

    def backward(self, samples: Sequence[Sample]) -> dict[str, float]:
        """Accumulate the gradient over as many passes as memory needs. Returns means over tokens."""
        trajectories = [sample.trajectory for sample in samples]
        denominator, tokens = self.algo.denominator(trajectories), sum(len(t.logprobs) for t in trajectories)
        totals: Counter[str] = Counter()
        for part in _passes(samples, self.batch_tokens):
            losses, metrics = self.loss(part)
            loss = (losses * torch.cat([self.algo.weights(sample.trajectory) for sample in part])).sum() / denominator
            loss.backward()
            totals.update({name: values.sum().item() / tokens for name, values in metrics.items()})
            totals.update({f"{self.prefix}loss": loss.item()})
        return dict(totals)

    def step(self, samples: Sequence[Sample]) -> dict[str, float]:
        metrics = self.backward(samples)
        norm = nn.utils.clip_grad_norm_(self.module.parameters(), self.algo.max_grad_norm)
        if finite := bool(norm.isfinite()):
            self.optimiser.step()
        self.optimiser.zero_grad()
        return metrics | {f"{self.prefix}grad_norm": norm.item(), f"{self.prefix}skipped_share": float(not finite)}

    def state_dict(self) -> dict[str, Any]:
        return {"module": self.module.state_dict(), "optimiser": self.optimiser.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.module.load_state_dict(state["module"])
        self.optimiser.load_state_dict(state["optimiser"])


class ActorUpdate(Update):
    def __init__(self, policy: Learner, algo: Algorithm, batch_tokens: int) -> None:
        super().__init__(policy.model, algo.lr, algo, batch_tokens)
        self.policy = policy

    def loss(self, samples: Sequence[Sample]) -> tuple[Tensor, dict[str, Tensor]]:
        logprobs, entropy = self.policy.score(_actions(samples), self.algo.temperature)
        old, reference, advantages = _joined(samples, "logprobs", "reference", "advantages")
        losses, clipped = self.algo.loss(logprobs, old, reference, advantages)
        return losses, {
            "kl": kl_estimate(logprobs, reference),
            "entropy": entropy,
            "clip_share": clipped,
            "mismatch": (logprobs - old).abs(),
        }


class CriticUpdate(Update):
    prefix = "critic_"

    def __init__(self, policy: Learner, algo: PPO, batch_tokens: int) -> None:
        super().__init__(policy.critic(), algo.critic_lr, algo, batch_tokens)
        self.clip = algo.value_clip

    def loss(self, samples: Sequence[Sample]) -> tuple[Tensor, dict[str, Tensor]]:
        old, targets = _joined(samples, "values", "targets")
        return clipped_value_loss(self.module(_actions(samples)), old, targets, self.clip), {}


class Updater:
    """All that an algorithm does with a batch."""

    def __init__(self, policy: Learner, algo: Algorithm, batch_tokens: int) -> None:
        self.policy, self.algo, self.batch_tokens = policy, algo, batch_tokens
        self.reference = policy.frozen()
        self.critic = CriticUpdate(policy, algo, batch_tokens) if isinstance(algo, PPO) else None
        self.actor = ActorUpdate(policy, algo, batch_tokens)
        self.updates = [update for update in (self.critic, self.actor) if update]

    @torch.no_grad()
    def prepare(self, groups: Sequence[Group]) -> list[list[Sample]]:
        """The batch with its advantages."""
        batch = [[self._sample(episode) for episode in group] for group in groups]
        samples = [sample for group in batch for sample in group]
        self._fill(samples, "reference", lambda actions: self.reference.score(actions, self.algo.temperature)[0])
        if self.critic:
            self._fill(samples, "values", self.critic.module)
        self.algo.assess([[sample.trajectory for sample in group] for group in batch])
        return batch

    def _sample(self, episode: Episode) -> Sample:
        actions = [turn.action for turn in episode.turns]
        device = next(self.policy.model.parameters()).device
        logprobs = torch.tensor([score for action in actions for score in action.logprobs], device=device)
        lengths, rewards = [len(action.tokens) for action in actions], [turn.reward for turn in episode.turns]
        return Sample(actions, self.policy.cost(actions), Trajectory(lengths, rewards, logprobs, logprobs))

    def _fill(self, samples: list[Sample], name: str, compute: Callable[[list[Action]], Tensor]) -> None:
        for part in _passes(samples, self.batch_tokens):
            pieces = compute(_actions(part)).split([len(sample.trajectory.logprobs) for sample in part])
            for sample, piece in zip(part, pieces, strict=True):
                setattr(sample.trajectory, name, piece)

    def learn(self, groups: Sequence[Group], rng: random.Random) -> dict[str, float]:
        batch = self.prepare(groups)
        count = min(self.algo.minibatches, len(batch))
        steps: list[dict[str, float]] = []
        for _ in range(self.algo.epochs):
            rng.shuffle(batch)  # whole groups, whose shared prompt is then read once
            for start in range(count):
                samples = [sample for group in batch[start::count] for sample in group]
                steps.append({name: value for update in self.updates for name, value in update.step(samples).items()})
        self.policy.version += 1
        # Only before the first step do the sampler and the trainer have the same weights.
        return {name: fmean(step[name] for step in steps) for name in steps[0]} | {"mismatch": steps[0]["mismatch"]}

    def state_dict(self) -> dict[str, Any]:
        return {"version": self.policy.version, "updates": [update.state_dict() for update in self.updates]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.policy.version = state["version"]
        for update, saved in zip(self.updates, state["updates"], strict=True):
            update.load_state_dict(saved)


def _passes(samples: Sequence[Sample], budget: int) -> Iterator[list[Sample]]:
    part: list[Sample] = []
    for sample in samples:
        if part and sample.cost + sum(other.cost for other in part) > budget:
            yield part
            part = []
        part.append(sample)
    yield part


def _actions(samples: Sequence[Sample]) -> list[Action]:
    return [action for sample in samples for action in sample.actions]


def _joined(samples: Sequence[Sample], *names: str) -> list[Tensor]:
    return [torch.cat([getattr(sample.trajectory, name) for sample in samples]) for name in names]

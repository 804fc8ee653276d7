"""A phase of WebRL or of one of its baselines: add replayed turns, train the critic, and then the actor."""

import math
import random
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from turnlab.algorithms.advantages import flattened
from turnlab.recipes.webrl.by_turn import PhaseConfig
from turnlab.training.learner import Learner, Metrics, updating
from turnlab.types import Action, Episode, Group, Sample

EPISODES_RESCORED_AT_ONCE = 32


class Replay:
    """A buffer of earlier phases' episodes. Only turns of medium perplexity under the present policy are replayed."""

    def __init__(self, config: PhaseConfig) -> None:
        self.config = config
        self.episodes: list[dict[str, Any]] = []  # as tensors and lists, which a checkpoint can hold

    def add(self, episodes: Sequence[Episode]) -> None:
        """Store episodes. Rewards decide which are successes, so with a judge the true outcome does not leak."""
        for episode in episodes:
            if self.config.replay == "all" or (self.config.replay == "successes" and round(episode.reward, 9) >= 1):
                self.episodes.append(_stored(episode))

    def draw(
        self, new_turns: int, rescored: Callable[[list[Episode]], list[Sample]], rng: random.Random
    ) -> list[Sample]:
        """Return samples to replay. `rescored` makes samples with the present policy's log-probabilities."""
        room = int(self.config.replay_ratio * new_turns)
        low, high = math.log(self.config.perplexity_low or 1), math.log(self.config.perplexity_high or math.inf)
        waiting = rng.sample(self.episodes, len(self.episodes))
        drawn = []
        while waiting and room:
            chunk, waiting = waiting[:EPISODES_RESCORED_AT_ONCE], waiting[EPISODES_RESCORED_AT_ONCE:]
            for sample in rescored([_restored(each) for each in chunk]):
                for turn, logprobs in enumerate(sample.old_logprobs.split(sample.turn_lengths)):
                    log_perplexity = -logprobs.mean().item()
                    sample.trained_turns[turn] = room > 0 and low <= log_perplexity <= high
                    room -= sample.trained_turns[turn]
                if any(sample.trained_turns):
                    drawn.append(sample)
        return drawn


def _stored(episode: Episode) -> dict[str, Any]:
    actions = [turn.action for turn in episode.turns]
    turns = [(torch.tensor(each.context, dtype=torch.int32), list(each.tokens), list(each.images)) for each in actions]
    return {"turns": turns, "rewards": [turn.reward for turn in episode.turns]}


def _restored(stored: dict[str, Any]) -> Episode:
    actions = [
        Action("", context.tolist(), tokens, [0.0] * len(tokens), images=images)
        for context, tokens, images in stored["turns"]
    ]
    return Episode._of_actions(actions, stored["rewards"])


class PhaseLearner(Learner):
    config: PhaseConfig

    @cached_property
    def replay(self) -> Replay:
        return Replay(self.config)

    @updating
    def prepare(self, groups: Sequence[Group], rng: random.Random) -> list[list[Sample]]:
        """Add replayed samples and train the critic, so that the advantages reflect what it learned in this phase."""
        episodes = [episode for group in groups for episode in group]
        new_turns = sum(len(episode.turns) for episode in episodes)
        samples = [self.sample_of(episode) for episode in episodes]
        if not self.policy.exact:
            self.add_old_logprobs(samples)
        samples += self.replay.draw(new_turns, self._rescored, rng)
        self.replay.add(episodes)

        grouped = [[sample] for sample in samples]  # nothing is compared within a group
        self._critic_metrics = self.epochs(grouped, self.critic_step, rng) if self.critic else {}
        self._replayed_share = 1 - new_turns / self.algorithm.average.denominator(samples)
        self.add_ref_logprobs(flattened(grouped))
        self.add_values(flattened(grouped))
        return grouped

    def _rescored(self, episodes: Sequence[Episode]) -> list[Sample]:
        samples = [self.sample_of(episode) for episode in episodes]
        self.add_old_logprobs(samples)
        for sample in samples:
            sample.sampler_logprobs = sample.old_logprobs  # so replayed turns get no importance weight
        return samples

    def optimise(self, grouped: list[list[Sample]], advantages: list[Tensor], lr: float, rng: random.Random) -> Metrics:
        metrics = super().optimise(grouped, advantages, lr, rng)
        return self._critic_metrics | metrics | {"replayed_share": self._replayed_share}

    def step(self, minibatch: Sequence[Sample]) -> Metrics:
        return self.actor_step(minibatch)

    def first_values(self, episodes: Sequence[Episode]) -> list[float]:
        """Return the critic's value of each episode's first state."""
        samples = [self.sample_of(episode) for episode in episodes]
        if samples:
            self.add_values(samples)
        return [self.config.state_values(sample)[0] for sample in samples]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"replay": self.replay.episodes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.replay.episodes = state["replay"]

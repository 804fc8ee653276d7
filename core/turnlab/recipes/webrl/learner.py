"""A phase of WebRL or of one of its baselines: add replayed turns, train the critic, and then the actor."""

import random
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from turnlab.algorithms.advantages import flattened
from turnlab.recipes.webrl.by_turn import PhaseConfig
from turnlab.recipes.webrl.replay import Replay
from turnlab.runtime.world import ALONE, World
from turnlab.training.learner import Learner, Metrics, updating
from turnlab.types import Episode, Group, Sample, TrainablePolicy


class PhaseLearner(Learner):
    config: PhaseConfig

    def __init__(
        self,
        policy: TrainablePolicy,
        config: PhaseConfig,
        batch_tokens: int,
        ratio_cap: float,
        world: World = ALONE,
        log_kl: bool = False,
    ) -> None:
        super().__init__(policy, config, batch_tokens, ratio_cap, world, log_kl)
        self.replay = Replay(config)
        self._critic_metrics: Metrics = {}
        self._new_turns = 0

    @updating
    def prepare(self, groups: Sequence[Group], rng: random.Random) -> list[list[Sample]]:
        """The critic is trained here, since the advantages are to come from what it has learned of this phase."""
        episodes = [episode for group in groups for episode in group]
        self._new_turns = sum(len(episode.turns) for episode in episodes)
        samples = [self.sample_of(episode) for episode in episodes]
        if not self.policy.exact:
            self.add_old_logprobs(samples)
        samples += self.replay.draw(self._new_turns, self._rescored, rng)
        self.replay.add(episodes)

        grouped = [[sample] for sample in samples]  # nothing is compared within a group
        if self.critic:
            self._critic_metrics = self.epochs(grouped, self.critic_step, rng)
        self.add_ref_logprobs(flattened(grouped))
        self.add_values(flattened(grouped))
        return grouped

    def _rescored(self, episodes: Sequence[Episode]) -> list[Sample]:
        samples = [self.sample_of(episode) for episode in episodes]
        self.add_old_logprobs(samples)
        for sample in samples:
            sample.sampler_logprobs = sample.old_logprobs  # it is nobody's sample now, so there is nothing to correct
        return samples

    def optimise(self, grouped: list[list[Sample]], advantages: list[Tensor], lr: float, rng: random.Random) -> Metrics:
        metrics = super().optimise(grouped, advantages, lr, rng)
        turns = self.algorithm.average.denominator(flattened(grouped))
        return self._critic_metrics | metrics | {"replayed_share": 1 - self._new_turns / turns}

    def step(self, minibatch: Sequence[Sample]) -> Metrics:
        return self.actor_step(minibatch)

    def first_values(self, episodes: Sequence[Episode]) -> list[float]:
        samples = [self.sample_of(episode) for episode in episodes]
        if samples:
            self.add_values(samples)
        return [self.config.state_values(sample)[0] for sample in samples]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"replay": self.replay.episodes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.replay.episodes = state["replay"]

"""From rewarded episodes to optimiser steps.

A batch is split twice. A minibatch is what one optimiser step learns from, and so changes the result. A microbatch is
as much of that as one forward and backward pass has memory for, and changes nothing.
"""

import copy
import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from turnlab.algorithms.advantages import flattened
from turnlab.algorithms.base import AlgoConfig
from turnlab.algorithms.losses import Scored, Tokens, joined, kl_estimate, kl_term
from turnlab.errors import InputError
from turnlab.policies.model.out_of_memory import short_of_memory
from turnlab.policies.samplers.plain import require_same_policy
from turnlab.runtime.world import ALONE, World
from turnlab.training.microbatches import microbatches
from turnlab.training.optimiser import Optimiser
from turnlab.types import Action, Episode, Group, Sample, TrainablePolicy

Metrics = dict[str, float]
TokenLoss = Callable[[Sequence[Sample]], Scored]
UPDATE_KL_ONE_IN = 8  # one episode in this many is scored again after an update, to measure `update_kl`

updating = short_of_memory(
    "in an update", "Lower policy.batch_tokens, or set policy.gradient_checkpointing or policy.lora_rank"
)


class Learner:
    """Holds the policy, any reference model and critic, and their optimisers, and makes each update."""

    @short_of_memory("making the reference and critic", "Set policy.lora_rank, algo.critic=head or train.parallel=fsdp")
    def __init__(
        self,
        policy: TrainablePolicy,
        config: AlgoConfig,
        batch_tokens: int,
        ratio_cap: float,
        world: World = ALONE,
        log_kl: bool = False,
    ) -> None:
        self.policy, self.config, self.world = policy, config, world
        self.batch_tokens, self.ratio_cap = batch_tokens, ratio_cap
        self._first_config, self.algorithm = config, config.build()

        # The reference and the critic are copies of the policy, so they are made before its weights are sharded.
        self.reference = policy.reference() if self.algorithm.reads_reference or log_kl else None
        if self.reference:
            world.shard(self.reference.model)
        self.critic: Optimiser | None = None
        if critic := self.algorithm.critic:
            self.critic = Optimiser(policy.critic(critic.own_model), critic.lr, config, world, "critic_")
        self.actor = Optimiser(policy.model, config.lr, config, world)

        # With one optimiser step to a batch, that step's forward pass also gives the old log-probabilities.
        one_step = config.epochs == config.minibatches == 1 and not config.minibatch_turns
        self.old_logprobs_from_step = one_step and not self.algorithm.advantages.reads_old_logprobs

    def adapt(self) -> None:
        """Take up any setting that the user's class has changed, as an adaptive KL weight does."""
        if self.algorithm.memory.instances:
            self.algorithm.memory.share(self.world)
            self.config, self.algorithm = self._first_config._adapted(self.algorithm)
            if self.algorithm.reads_reference and not self.reference:
                raise InputError("your algorithm raised self.kl from 0, so no reference model was kept. Start above 0.")

    @updating
    def prepare(self, groups: Sequence[Group], rng: random.Random) -> list[list[Sample]]:
        """Turn the episodes into samples, with all the tensors that an advantage may read.

        An exact sampler's log-probabilities equal the trainer's, and serve as the old ones. Those of vLLM or of bf16
        do not, so the old ones are recomputed: here, or in the optimiser step if the batch has only one.
        """
        grouped = [[self.sample_of(episode) for episode in group] for group in groups]
        if not self.policy.exact and not self.old_logprobs_from_step:
            self.add_old_logprobs(flattened(grouped))
        self.add_ref_logprobs(flattened(grouped))
        self.add_values(flattened(grouped))
        return grouped

    @updating
    def optimise(self, grouped: list[list[Sample]], advantages: list[Tensor], lr: float, rng: random.Random) -> Metrics:
        """Take the optimiser steps of one update, and return its metrics."""
        for sample, of_tokens in zip(flattened(grouped), advantages, strict=True):
            sample.advantages = of_tokens
        self.actor.adam.param_groups[0]["lr"] = lr  # a critic starts untrained, so it keeps its full rate
        metrics = {"train/lr": lr} | self.algorithm.advantages.metrics(grouped)
        samples = [] if self.config.recipe else flattened(grouped)
        # Give each process as many samples, as idle ones run a forward pass anyway. Neighbours share a prompt.
        per_process = math.ceil(len(samples) / (UPDATE_KL_ONE_IN * self.world.size))
        probed = list(map(copy.copy, samples[: per_process * self.world.size]))
        if probed and self.old_logprobs_from_step and not self.policy.exact:
            self.add_old_logprobs(probed)
        if self.algorithm.read_only:  # the loss must see what the advantage has just stored
            self.algorithm.memory.share(self.world)
        with self.algorithm.memory.read_only(self.algorithm.read_only):
            metrics |= self.epochs(grouped, self.step, rng)
        is_fresh = all(action.version == self.policy.version for action in actions_in(flattened(grouped)))
        if self.policy.samples_apart and is_fresh:
            require_same_policy(metrics.get("mismatch", 0.0), self.config.temperature)
        self.policy.version += 1
        return metrics | ({"update_kl": self.kl_since(probed)} if probed else {})

    def turn_advantages(
        self, grouped: list[list[Sample]], advantages: list[Tensor], groups: Sequence[Group]
    ) -> dict[int, list[float]]:
        """Return each turn's mean advantage for the episodes in `groups`, keyed by `id(episode)`."""
        wanted = {id(episode) for group in groups for episode in group}
        return {
            id(sample.episode): [float(turn.mean()) for turn in self.as_in_loss(sample, raw).split(sample.turn_lengths)]
            for sample, raw in zip(flattened(grouped), advantages, strict=True)
            if id(sample.episode) in wanted
        }

    def as_in_loss(self, sample: Sample, advantages: Tensor) -> Tensor:
        """Return a sample's advantages as the loss sees them. A2C overrides this to subtract its baseline."""
        return advantages.detach().cpu()

    def kl_since(self, samples: Sequence[Sample]) -> float:
        """Return the mean KL(policy before this update ‖ policy now), overwriting the samples' `old_logprobs`."""
        before = joined(samples, "old_logprobs")
        self.add_old_logprobs(samples)
        return float(kl_estimate(before, joined(samples, "old_logprobs")).mean())

    def epochs(
        self, grouped: list[list[Sample]], step: Callable[[list[Sample]], Metrics], rng: random.Random
    ) -> Metrics:
        """Call `step` on each minibatch of each epoch, and return the means of its metrics."""
        steps: list[Metrics] = []
        for _ in range(self.config.epochs):
            rng.shuffle(grouped)  # whole groups, whose shared prompt is then read once
            steps += map(step, self.minibatches(grouped))
        names = dict.fromkeys(name for each in steps for name in each)
        means = {name: fmean(each[name] for each in steps if name in each) for name in names}
        if "mismatch" in means:  # only before the first step do the sampler and the trainer have the same weights
            means["mismatch"] = steps[0]["mismatch"]
        return means | ({"train/optimiser_steps": len(steps)} if self.config.minibatch_turns else {})

    def minibatches(self, grouped: list[list[Sample]]) -> list[list[Sample]]:
        """Deal the groups out to the minibatches; or, under `minibatch_turns`, cut the episodes into even runs."""
        samples = flattened(grouped)
        *turns_before, turns = accumulate((sum(sample.trained_turns) for sample in samples), initial=0)
        count = self.config.minibatch_count(len(grouped), len(samples), turns)
        if not self.config.minibatch_turns:
            return [flattened(grouped[number::count]) for number in range(count)]
        runs: list[list[Sample]] = []
        for number, (sample, before) in enumerate(zip(samples, turns_before, strict=True)):
            # A run ends when it has its share of the turns, or when each run that is left needs an episode.
            if before * count >= len(runs) * turns or len(samples) - number == count - len(runs):
                runs.append([])
            runs[-1].append(sample)
        return runs

    def step(self, minibatch: Sequence[Sample]) -> Metrics:
        """Take one optimiser step of the critic, if there is one, and one of the policy."""
        metrics = self.critic_step(minibatch) if self.critic else {}
        return metrics | self.actor_step(minibatch)

    def actor_step(self, minibatch: Sequence[Sample]) -> Metrics:
        return self.actor_backward(minibatch) | self.actor.step()

    def critic_step(self, minibatch: Sequence[Sample]) -> Metrics:
        assert self.critic
        return self.critic_backward(minibatch) | self.critic.step()

    def actor_backward(self, minibatch: Sequence[Sample]) -> Metrics:
        denominator = self.algorithm.average.denominator(minibatch)  # it counts the samples that are dropped
        return self._backward(self.actor, self.actor_loss, self.drop_zero_loss(minibatch), denominator)

    def actor_loss(self, samples: Sequence[Sample]) -> Scored:
        """Return each token's loss, with the KL term, the entropy bonus and the correction for the sampler."""
        entropy_weight = self.config.entropy_weight
        entropy_grad = bool(entropy_weight) or self.algorithm.loss.needs_entropy_gradient
        logprobs, entropy = self.policy.logprobs(actions_in(samples), self.config.temperature, entropy_grad)
        sampler_logprobs, old_logprobs = joined(samples, "sampler_logprobs"), joined(samples, "old_logprobs")
        if self.old_logprobs_from_step and not self.policy.exact:
            old_logprobs = logprobs.detach()
        tokens = Tokens(
            logprobs=logprobs,
            old_logprobs=old_logprobs,
            ref_logprobs=joined(samples, "ref_logprobs"),
            advantages=joined(samples, "advantages"),
            entropy=entropy,
            turn_lengths=[length for sample in samples for length in sample.turn_lengths],
            episode_turns=[len(sample.actions) for sample in samples],
        )
        losses, loss_metrics = self.algorithm.loss(tokens)
        if self.algorithm.kl:
            losses = losses + kl_term(tokens, self.algorithm.kl)
        if entropy_weight:
            losses = losses - entropy_weight * entropy
        metrics = {
            **({"kl": kl_estimate(logprobs, tokens.ref_logprobs)} if self.reference else {}),
            "entropy": entropy,
            **loss_metrics,
            "mismatch": (logprobs - sampler_logprobs).abs(),
        }
        if not self.policy.exact:  # truncated importance sampling, from the sampler's policy to the trainer's
            ratio = (old_logprobs - sampler_logprobs).exp()
            losses = losses * ratio.clamp(max=self.ratio_cap)
            metrics["truncated_share"] = ratio > self.ratio_cap
        return losses, metrics

    def drop_zero_loss(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        """Drop the samples that have no gradient. One always stays, so that Adam still steps on its momentum."""
        if self.config.entropy_weight or self.algorithm.kl or not self.algorithm.loss.zero_without_advantage:
            return samples
        return [sample for sample in samples if sample.advantages.any()] or samples[:1]

    def critic_backward(self, minibatch: Sequence[Sample]) -> Metrics:
        assert self.critic and self.algorithm.critic
        network, value_loss = self.critic.module, self.algorithm.critic.loss

        def loss(samples: Sequence[Sample]) -> Scored:
            return value_loss(network(actions_in(samples)), samples), {}

        return self._backward(self.critic, loss, minibatch, self.algorithm.average.denominator(minibatch))

    def _backward(
        self, optimiser: Optimiser, token_loss: TokenLoss, samples: Sequence[Sample], denominator: int
    ) -> Metrics:
        """Accumulate the gradient, a microbatch at a time. Return the loss, and the means of the metrics."""
        for sample in samples:
            sample.weights = self.algorithm.average.weights(sample)
        whole = self.algorithm.loss.needs_whole_episodes
        local = microbatches(samples, self.batch_tokens, self.policy, self.world, whole)
        contributions = []
        for number, (microbatch, is_padding) in enumerate(local, 1):
            losses, metrics = optimiser.gradient_sync(partial(token_loss, microbatch), number == len(local))
            loss = (losses * joined(microbatch, "weights")).sum() / denominator
            scale = 0 if is_padding else self.world.size  # the processes average their gradients, and we want the sum
            (loss * scale).backward()
            if not is_padding:
                sums = {name: values.sum().item() for name, values in metrics.items()}
                counts = {name: len(values) for name, values in metrics.items()}
                contributions.append((sums | {f"{optimiser.prefix}loss": loss.item()}, counts))
        totals, sizes = Counter[str](), Counter[str]()
        for sums, counts in self.world.gather(contributions):
            totals.update(sums)
            sizes.update(counts)
        return {name: total / (sizes[name] or 1) for name, total in totals.items()}

    def sample_of(self, episode: Episode) -> Sample:
        actions = [turn.action for turn in episode.turns]
        device = next(self.policy.model.parameters()).device
        logprobs = torch.tensor([logprob for action in actions for logprob in action.logprobs], device=device)
        return Sample(episode, self.policy.num_tokens(actions), sampler_logprobs=logprobs, old_logprobs=logprobs)

    def add_old_logprobs(self, samples: Sequence[Sample]) -> None:
        self._add(samples, "old_logprobs", lambda actions: self.policy.logprobs(actions, self.config.temperature)[0])

    def add_ref_logprobs(self, samples: Sequence[Sample]) -> None:
        if reference := self.reference:
            self._add(samples, "ref_logprobs", lambda actions: reference.logprobs(actions, self.config.temperature)[0])
        else:
            for sample in samples:
                sample.ref_logprobs = sample.old_logprobs

    def add_values(self, samples: Sequence[Sample]) -> None:
        if self.critic:
            self._add(samples, "values", self.critic.module)

    @torch.no_grad()
    def _add(self, samples: Sequence[Sample], name: str, forward: Callable[[list[Action]], Tensor]) -> None:
        """Set the samples' tensor `name` to the output of `forward`. The processes divide the work."""
        outputs = []
        for microbatch, is_padding in microbatches(samples, self.batch_tokens, self.policy, self.world):
            output = forward(actions_in(microbatch)).cpu()
            if not is_padding:
                outputs.append(output)
        whole = torch.cat(self.world.gather(outputs)).to(samples[0].old_logprobs.device)  # [tokens of all the samples]
        pieces = whole.split([len(sample.old_logprobs) for sample in samples])
        for sample, piece in zip(samples, pieces, strict=True):
            setattr(sample, name, piece)

    def result_fields(self) -> dict[str, Any]:
        """Return any extra fields for the run's stored result."""
        return {}

    def _optimisers(self) -> list[Optimiser]:
        return [self.critic, self.actor] if self.critic else [self.actor]

    def state_dict(self) -> dict[str, Any]:
        return {"version": self.policy.version, "updates": [each.state_dict() for each in self._optimisers()]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.policy.version = state["version"]
        for optimiser, saved in zip(self._optimisers(), state["updates"], strict=True):
            optimiser.load_state_dict(saved)


def actions_in(samples: Sequence[Sample]) -> list[Action]:
    return [action for sample in samples for action in sample.actions]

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
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from turnlab.algorithms.advantages import flattened
from turnlab.algorithms.base import AlgoConfig
from turnlab.algorithms.losses import Scored, Tokens, joined, kl_estimate, kl_term
from turnlab.policies.model.out_of_memory import short_of_memory
from turnlab.policies.samplers.plain import require_same_policy
from turnlab.runtime.world import ALONE, World
from turnlab.training.microbatches import microbatches
from turnlab.training.optimiser import Optimiser
from turnlab.types import Action, Episode, Group, Sample, TrainablePolicy

Metrics = dict[str, float]
TokenLoss = Callable[[Sequence[Sample]], Scored]
PROBED = 8  # one episode in this many is scored again after an update, to see how far that moved the policy

updating = short_of_memory(
    "in an update", "Lower policy.batch_tokens, or set policy.gradient_checkpointing or policy.lora_rank"
)


class Learner:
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
        self.algorithm = config.build()

        # The reference and the critic are copies of the policy, so they are made before its weights are sharded.
        self.reference = policy.reference() if self.algorithm.reads_reference or log_kl else None
        if self.reference:
            world.shard(self.reference.model)
        self.critic: Optimiser | None = None
        if critic := self.algorithm.critic:
            self.critic = Optimiser(policy.critic(critic.own_model), critic.lr, config.max_grad_norm, world, "critic_")
        self.actor = Optimiser(policy.model, config.lr, config.max_grad_norm, world)

        # With one step to a batch, that step's own pass gives the log-probabilities from before it.
        one_step = config.epochs == config.minibatches == 1
        self.old_from_own_pass = one_step and not self.algorithm.advantages.reads_old_logprobs

    @updating
    def prepare(self, groups: Sequence[Group], rng: random.Random) -> list[list[Sample]]:
        """The episodes as samples, with all that an advantage may read.

        An exact sampler's log-probabilities are the trainer's own, and serve as the old ones. Those of vLLM or of bf16
        are not, so the old ones take a forward pass: here, or else that of the batch's only step.
        """
        grouped = [[self.sample_of(episode) for episode in group] for group in groups]
        if not self.policy.exact and not self.old_from_own_pass:
            self.add_old_logprobs(flattened(grouped))
        self.add_ref_logprobs(flattened(grouped))
        self.add_values(flattened(grouped))
        return grouped

    @updating
    def optimise(self, grouped: list[list[Sample]], advantages: list[Tensor], lr: float, rng: random.Random) -> Metrics:
        for sample, own in zip(flattened(grouped), advantages, strict=True):
            sample.advantages = own
        self.actor.set_learning_rate(lr)  # a critic starts from nothing, so it keeps its full rate
        metrics = {"train/lr": lr} | self.algorithm.advantages.metrics(grouped)
        samples = [] if self.config.recipe else flattened(grouped)
        each = math.ceil(len(samples) / (PROBED * self.world.size))  # a process with none would make its pass anyway
        probed = list(map(copy.copy, samples[: each * self.world.size]))  # neighbours, which share a prompt
        if probed and self.old_from_own_pass and not self.policy.exact:
            self.add_old_logprobs(probed)
        metrics |= self.epochs(grouped, self.step, rng)
        is_fresh = all(action.version == self.policy.version for action in actions_in(flattened(grouped)))
        if self.policy.samples_apart and is_fresh:
            require_same_policy(metrics.get("mismatch", 0.0), self.config.temperature)
        self.policy.version += 1
        return metrics | ({"update_kl": self.kl_since(probed)} if probed else {})

    def turn_advantages(
        self, grouped: list[list[Sample]], advantages: list[Tensor], groups: Sequence[Group]
    ) -> dict[int, list[float]]:
        """Of these groups' episodes, by `id`, to be stored: each turn's mean over its tokens."""
        wanted = {id(episode) for group in groups for episode in group}
        return {
            id(sample.episode): [float(turn.mean()) for turn in self.as_in_loss(sample, own).split(sample.turn_lengths)]
            for sample, own in zip(flattened(grouped), advantages, strict=True)
            if id(sample.episode) in wanted
        }

    def as_in_loss(self, sample: Sample, advantages: Tensor) -> Tensor:
        return advantages.detach().cpu()

    def kl_since(self, samples: Sequence[Sample]) -> float:
        """KL(the policy before this update ‖ the policy now), for each token. It overwrites their `old_logprobs`."""
        before = joined(samples, "old_logprobs")
        self.add_old_logprobs(samples)
        return float(kl_estimate(before, joined(samples, "old_logprobs")).mean())

    def epochs(
        self, grouped: list[list[Sample]], step: Callable[[list[Sample]], Metrics], rng: random.Random
    ) -> Metrics:
        minibatches = min(self.config.minibatches, len(grouped))
        steps = []
        for _ in range(self.config.epochs):
            rng.shuffle(grouped)  # whole groups, whose shared prompt is then read once
            for number in range(minibatches):
                steps.append(step(flattened(grouped[number::minibatches])))
        names = dict.fromkeys(name for each in steps for name in each)
        means = {name: fmean(each[name] for each in steps if name in each) for name in names}
        if "mismatch" in means:  # only before the first step do the sampler and the trainer have the same weights
            means["mismatch"] = steps[0]["mismatch"]
        return means

    def step(self, minibatch: Sequence[Sample]) -> Metrics:
        """One optimiser step of each network."""
        metrics = self.critic_step(minibatch) if self.critic else {}
        return metrics | self.actor_step(minibatch)

    def actor_step(self, minibatch: Sequence[Sample]) -> Metrics:
        metrics = self.actor_backward(minibatch)  # the gradient, summed over microbatches
        metrics |= self.actor.step()  # clipped, and given to Adam
        return metrics

    def critic_step(self, minibatch: Sequence[Sample]) -> Metrics:
        assert self.critic
        metrics = self.critic_backward(minibatch)
        metrics |= self.critic.step()
        return metrics

    def actor_backward(self, minibatch: Sequence[Sample]) -> Metrics:
        denominator = self.algorithm.average.denominator(minibatch)  # it counts the samples that are dropped
        return self._backward(self.actor, self.actor_loss, self.drop_zero_loss(minibatch), denominator)

    def actor_loss(self, samples: Sequence[Sample]) -> Scored:
        entropy_weight = self.config.entropy_weight
        entropy_grad = bool(entropy_weight) or self.algorithm.loss.needs_entropy_gradient
        logprobs, entropy = self.policy.logprobs(actions_in(samples), self.config.temperature, entropy_grad)
        sampler_logprobs, old_logprobs = joined(samples, "sampler_logprobs"), joined(samples, "old_logprobs")
        if self.old_from_own_pass and not self.policy.exact:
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
        losses, of_the_loss = self.algorithm.loss(tokens)
        if self.algorithm.kl:
            losses = losses + kl_term(tokens, self.algorithm.kl)
        if entropy_weight:
            losses = losses - entropy_weight * entropy
        metrics = {
            **({"kl": kl_estimate(logprobs, tokens.ref_logprobs)} if self.reference else {}),
            "entropy": entropy,
            **of_the_loss,
            "mismatch": (logprobs - sampler_logprobs).abs(),
        }
        if not self.policy.exact:  # truncated importance sampling, from the sampler's policy to the trainer's
            ratio = (old_logprobs - sampler_logprobs).exp()
            losses = losses * ratio.clamp(max=self.ratio_cap)
            metrics["truncated_share"] = ratio > self.ratio_cap
        return losses, metrics

    def drop_zero_loss(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        """Those that have a gradient. One stays in any case, since Adam's momentum moves on a gradient of zero."""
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
        """Accumulates the gradient, a microbatch at a time. Returns the loss, and the metrics' means."""
        for sample in samples:
            sample.weights = self.algorithm.average.weights(sample)
        whole = self.algorithm.loss.needs_whole_episodes
        passes = microbatches(samples, self.batch_tokens, self.policy, self.world, whole)
        contributions = []
        for number, (microbatch, is_padding) in enumerate(passes, 1):
            with optimiser.gradient_sync.accumulating(last=number == len(passes)):
                losses, metrics = optimiser.gradient_sync.run(partial(token_loss, microbatch))
                loss = (losses * joined(microbatch, "weights")).sum() / denominator
                # Gradients are averaged over the processes, and their sum is wanted.
                scale = 0 if is_padding else self.world.size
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
        """Sets one of the samples' tensors. Each process computes its share, and gets it all."""
        own = []
        for microbatch, is_padding in microbatches(samples, self.batch_tokens, self.policy, self.world):
            output = forward(actions_in(microbatch)).cpu()
            if not is_padding:
                own.append(output)
        whole = torch.cat(self.world.gather(own)).to(samples[0].old_logprobs.device)  # [tokens of all the samples]
        pieces = whole.split([len(sample.old_logprobs) for sample in samples])
        for sample, piece in zip(samples, pieces, strict=True):
            setattr(sample, name, piece)

    def findings(self) -> dict[str, Any]:
        """For the run's results."""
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

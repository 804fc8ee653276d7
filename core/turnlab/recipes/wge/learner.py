"""The learners of A2C, which may mix in demonstrations, and of WGE, which also clones the wins in a replay buffer."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from turnlab.algorithms.losses import Tokens, joined
from turnlab.errors import InputError
from turnlab.recipes.wge.algorithms import A2C, WGE
from turnlab.recipes.wge.policy import NetworkPolicy, demonstrated_actions
from turnlab.recipes.wge.workflows import WorkflowPolicy
from turnlab.rollout.collector import Batch, Collector
from turnlab.rollout.evaluation import success_rate
from turnlab.training.learner import Learner, Metrics, actions_in, updating
from turnlab.types import Action, Chat, End, Episode, Group, Sample, rng_for


class Cloned(Sample):
    """A sample for behaviour cloning, whose loss is its negative log-likelihood."""


class A2CLearner(Learner):
    config: A2C
    policy: NetworkPolicy

    def __init__(self, policy: NetworkPolicy, config: A2C, batch_tokens: int, chats: Sequence[Chat]) -> None:
        super().__init__(policy, config, batch_tokens, ratio_cap=1.0)  # sampling is exact, so the cap is never used
        self.demonstrated = demonstrated_actions(policy, chats) if config.demo_share else []

    def prepare(self, groups: Sequence[Group], rng: random.Random) -> list[list[Sample]]:
        grouped = [[self.sample_of(episode) for episode in group] for group in groups]
        sampled_turns = sum(len(episode.turns) for group in groups for episode in group)
        share = self.config.demo_share
        for _ in range(round(sampled_turns * share / (1 - share))):
            grouped.append([self.cloned([rng.choice(self.demonstrated)])])
        return grouped

    def cloned(self, actions: list[Action]) -> Sample:
        usual = self.sample_of(Episode._of_actions(actions, [0.0] * len(actions)))
        sample = Cloned(usual.episode, usual.num_tokens, usual.sampler_logprobs, usual.old_logprobs)
        sample.advantages = torch.zeros_like(sample.old_logprobs)
        return sample

    @torch.no_grad()
    def as_in_loss(self, sample: Sample, advantages: Tensor) -> Tensor:
        features = self.policy.outputs(sample.actions, self.config.temperature)[2]
        return super().as_in_loss(sample, advantages - self.policy.model.value(features)[:, 0])

    def actor_loss(self, samples: Sequence[Sample]) -> tuple[Tensor, dict[str, Tensor]]:
        logprobs, entropy, features = self.policy.outputs(actions_in(samples), self.config.temperature)  # [turns]
        values = self.policy.model.value(features)[:, 0]
        old_logprobs = joined(samples, "old_logprobs")
        tokens = Tokens(
            logprobs=logprobs,
            old_logprobs=old_logprobs,
            ref_logprobs=old_logprobs,  # A2C holds the policy to no reference
            advantages=joined(samples, "advantages") - values,
            entropy=entropy,
            turn_lengths=[1] * len(logprobs),
        )
        losses, _ = self.algorithm.loss(tokens)
        is_cloned = [isinstance(sample, Cloned) for sample in samples for _ in sample.episode.turns]
        return torch.where(logprobs.new_tensor(is_cloned).bool(), -logprobs, losses), {"entropy": entropy}


class GuidedLearner(A2CLearner):
    config: WGE

    def __init__(self, policy: NetworkPolicy, config: WGE, batch_tokens: int, chats: Sequence[Chat]) -> None:
        super().__init__(policy, config, batch_tokens, chats)
        demonstrated_actions(policy, chats)  # refuses demonstrations that DOMNet cannot read
        self.workflows = WorkflowPolicy(chats, config.specific_logit)
        self.buffer: dict[str, list[list[Action]]] = {}  # wins, by the names of their goal's fields

    def keep_successes(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            if episode.success and (actions := self.policy.demonstrated(episode.chat())):
                names = repr(sorted(name for name, _ in (episode.turns[0].observation.dom or {})["fields"]))
                self.buffer[names] = [*self.buffer.get(names, []), actions][-self.config.buffer_size :]

    def prepare(self, groups: Sequence[Group], rng: random.Random) -> list[list[Sample]]:
        self.keep_successes([episode for group in groups for episode in group])
        return super().prepare(groups, rng)

    @updating
    def optimise(self, grouped: list[list[Sample]], advantages: list[Tensor], lr: float, rng: random.Random) -> Metrics:
        metrics = super().optimise(grouped, advantages, lr, rng)
        # A set of fields is drawn first, so that a kind of goal with few successes is replayed as often as the rest.
        kinds, losses = list(self.buffer.values()), []
        for _ in range(self.config.replay_steps if kinds else 0):
            drawn = [self.cloned(rng.choice(rng.choice(kinds))) for _ in range(self.config.replay_episodes)]
            losses.append(self.step(drawn)["loss"])
        if losses:
            metrics["replay_loss"] = fmean(losses)
        return metrics | {"buffered": sum(map(len, kinds))}

    def result_fields(self) -> dict[str, Any]:
        return {"workflows": self.workflows.best()}

    def state_dict(self) -> dict[str, Any]:
        buffer = {
            names: [[(torch.tensor(action.context), action.tokens) for action in actions] for actions in episodes]
            for names, episodes in self.buffer.items()
        }
        return super().state_dict() | {"workflows": self.workflows.state_dict(), "buffer": buffer}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.workflows.load_state_dict(state["workflows"])
        self.buffer = {
            names: [[Action("", context.numpy(), tokens, [0.0]) for context, tokens in turns] for turns in episodes]
            for names, episodes in state["buffer"].items()
        }


@dataclass(kw_only=True)
class GuidedCollector(Collector):
    """WGE's collector, in which the workflow policy explores before the network's rollouts, and its wins are kept."""

    learner: GuidedLearner  # it holds the workflows and the replay buffer, so that they are in its checkpoint

    def sample_batch(self, update: int) -> Batch:
        explored = self._explore(update)
        without_fault = [episode for episode in explored if episode.end is not End.ENV_FAULT]
        steps = sum(len(episode.turns) for episode in explored)
        if update == 1 and without_fault and not steps:
            raise InputError(
                f"no workflow could start in any of {len(explored)} episodes: the demonstrations' goals have other "
                "fields than the tasks'. Give more demonstrations, and of this env.task."
            )
        batch = super().sample_batch(update)
        batch.explored = explored
        batch.metrics |= {
            "workflow_episodes": len(explored),
            "workflow_steps": steps,
            "workflow_faults": len(explored) - len(without_fault),
        }
        if without_fault:
            batch.metrics["workflow_success"] = success_rate(without_fault)
        return batch

    def _explore(self, update: int) -> list[Episode]:
        tasks = self.tasks.draw(self.learner.config.workflow_episodes)
        starts = [(task, rng_for(self.seed, "workflow", update, slot)) for slot, task in enumerate(tasks)]
        episodes = replace(self.runner, policy=self.learner.workflows, temperature=1.0).run_episodes(starts)
        self.learner.workflows.learn(episodes)
        self.learner.keep_successes(episodes)
        return episodes

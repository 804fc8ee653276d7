"""WGE's collector. Before the network's rollouts, the workflow policy explores, and its wins are kept for replay."""

from dataclasses import dataclass, replace

from turnlab.errors import InputError
from turnlab.recipes.wge.learner import GuidedLearner
from turnlab.rollout.collector import Batch, Collector
from turnlab.rollout.records import success_rate
from turnlab.types import End, Episode, rng_for


@dataclass(kw_only=True)
class GuidedCollector(Collector):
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

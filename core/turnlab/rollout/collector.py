"""Collects an update's batch: draws tasks, rolls out a group of episodes on each, and rewards them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from turnlab.rollout.episodes import EnvRunner
from turnlab.rollout.judge import Judge
from turnlab.rollout.records import limit_cut_off
from turnlab.rollout.rewards import RewardConfig, assign_rewards
from turnlab.rollout.tasks import ShuffledTasks
from turnlab.types import End, Episode, Group, Task, rng_for


@dataclass
class Batch:
    played: list[Episode] = field(default_factory=list)  # all of the policy's episodes, those that broke down too
    rewarded: list[Group] = field(default_factory=list)  # the sound ones, by task
    groups: list[Group] = field(default_factory=list)  # those of `rewarded` to learn from
    explored: list[Episode] = field(default_factory=list)  # played by another policy, at the cost of the same budget
    metrics: dict[str, float] = field(default_factory=dict)  # of the collector's own


def has_equal_rewards(group: Group) -> bool:
    """Then no episode is better than another, and the group teaches nothing."""
    return len({round(episode.reward, 9) for episode in group}) == 1


@dataclass(kw_only=True)
class Collector:
    runner: EnvRunner
    tasks: ShuffledTasks
    reward: RewardConfig
    judge: Judge | None
    seed: int
    group_size: int
    groups_per_batch: int
    dynamic_draws: int | None  # with dynamic sampling, the most rounds of drawing
    early_steps: int | None  # a lower step limit, for the first `early_updates`
    early_updates: int

    def sample_batch(self, update: int) -> Batch:
        """Dynamic sampling drops the groups whose rewards are all equal, and draws others in their place."""
        batch, rng = Batch(), rng_for(self.seed, "reward", update)
        for _ in range(self.dynamic_draws or 1):
            tasks = self.tasks.draw(self.groups_per_batch - len(batch.groups))
            played, groups = self.rollout_groups(tasks, update, first_slot=len(batch.played))
            assign_rewards(groups, self.reward, rng, self.runner.world)
            batch.played += played
            batch.rewarded += groups
            if self.dynamic_draws:
                groups = [group for group in groups if not has_equal_rewards(group)]
            batch.groups += groups
            if len(batch.groups) == self.groups_per_batch:
                break
        batch.metrics |= self.tasks.review(batch.rewarded)
        return batch

    def rollout_groups(
        self, tasks: Sequence[Task], update: int, first_slot: int = 0
    ) -> tuple[list[Episode], list[Group]]:
        """Every episode that was played, and by task those that can be learned from."""
        runner = self.runner
        if self.early_steps and update <= self.early_updates:
            runner = replace(runner, env=replace(runner.env, max_steps=self.early_steps))
        # The slot is part of the seed, since a small set may put one task into a batch twice.
        starts = [
            (task, rng_for(self.seed, update, slot, task.id, member))
            for slot, task in enumerate(tasks, first_slot)
            for member in range(self.group_size)
        ]
        episodes = runner.run_episodes(starts)
        if update == 1:
            limit_cut_off(episodes, runner.env.max_cut_off)
        self._ask_judge(episodes)
        if not (groups := self._sound_groups(episodes)):
            cause = episodes[0].fault or "the first prompt is longer than the model's context"
            raise RuntimeError(f"no episode of update {update} can be trained on: {cause}")
        return episodes, groups

    def _ask_judge(self, episodes: Sequence[Episode]) -> None:
        """Where the environment knows who won, the judge is asked too, so that the log can say how well they agree."""
        if self.judge:
            needed = self.reward.source == "judge"
            self.judge.decide(episodes, every=needed or not self.runner.env.supports("submissions"), needed=needed)

    def _sound_groups(self, episodes: Sequence[Episode]) -> list[Group]:
        """A breakdown says nothing about the policy, so it is taken out before it can move its group's baseline."""
        groups = []
        for first in range(0, len(episodes), self.group_size):
            members = episodes[first : first + self.group_size]
            if sound := [episode for episode in members if episode.turns and episode.end is not End.ENV_FAULT]:
                groups.append(sound)
        return groups

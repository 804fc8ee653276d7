"""Collects an update's batch: draws tasks, rolls out a group of episodes on each, and rewards them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from turnlab.envs.mix import PART, as_alone, next_part, shortened
from turnlab.plugins.memory import Memory
from turnlab.rollout.episodes import EnvRunner
from turnlab.rollout.evaluation import limit_cut_off
from turnlab.rollout.judge import Judge
from turnlab.rollout.rewards import RewardConfig, assign_rewards
from turnlab.types import End, Episode, Group, Task, rng_for


@dataclass
class Batch:
    played: list[Episode] = field(default_factory=list)  # all of the policy's episodes, even those with a fault
    rewarded: list[Group] = field(default_factory=list)  # those with no fault, by task
    groups: list[Group] = field(default_factory=list)  # those of `rewarded` to learn from
    explored: list[Episode] = field(default_factory=list)  # another policy's episodes, which count against the budget
    metrics: dict[str, float] = field(default_factory=dict)  # any that the collector adds


def has_equal_rewards(group: Group) -> bool:
    """Say whether all of a group's returns are equal, so that it gives no learning signal."""
    return len({round(episode.reward, 9) for episode in group}) == 1


class ShuffledTasks:
    """Draws every task once before any repeats, in an order that only the seed decides, so that arms are paired."""

    def __init__(self, tasks: Sequence[Task], seed: int) -> None:
        self.tasks, self.seed, self.position = tasks, seed, 0

    def draw(self, count: int) -> list[Task]:
        drawn: list[Task] = []
        while len(drawn) < count:
            epoch, offset = divmod(self.position + len(drawn), len(self.tasks))
            order = rng_for(self.seed, "order", epoch).sample(self.tasks, len(self.tasks))
            drawn += order[offset : offset + count - len(drawn)]
        self.position += count
        return drawn

    def review(self, groups: Sequence[Group]) -> dict[str, float]:
        """Return metrics of the last draw. A curriculum also learns here which tasks were failed."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {"position": self.position}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.position = state["position"]


class MixedTasks(ShuffledTasks):
    """Draws from a mixture's parts in proportion to their weights. Each part's tasks keep the order they have alone."""

    def __init__(self, tasks: Sequence[Task], seed: int, weights: Mapping[str, float]) -> None:
        super().__init__(tasks, seed)
        self.weights = weights
        self.parts = {name: ShuffledTasks([t for t in tasks if t.tags[PART] == name], seed) for name in weights}

    def draw(self, count: int) -> list[Task]:
        return [self.parts[next_part(self.weights, self.state_dict())].draw(1)[0] for _ in range(count)]

    def state_dict(self) -> dict[str, Any]:
        return {name: part.position for name, part in self.parts.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, position in state.items():
            self.parts[name].position = position


@dataclass(kw_only=True)
class Collector:
    runner: EnvRunner
    tasks: ShuffledTasks
    reward: RewardConfig
    memory: Memory  # the instance of the user's reward class, if there is one
    judge: Judge | None = None
    seed: int
    group_size: int
    groups_per_batch: int
    dynamic_draws: int | None  # with dynamic sampling, the most rounds of drawing
    early_steps: int | None  # a lower step limit, for the first `early_updates`
    early_updates: int

    def sample_batch(self, update: int) -> Batch:
        """Collect an update's batch. Dynamic sampling replaces the groups whose rewards are all equal."""
        batch, rng = Batch(), rng_for(self.seed, "reward", update)
        for _ in range(self.dynamic_draws or 1):
            tasks = self.tasks.draw(self.groups_per_batch - len(batch.groups))
            played, groups = self.rollout_groups(tasks, update, first_slot=len(batch.played))
            assign_rewards(groups, self.reward, rng, self.runner.world, self.memory)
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
        """Roll out a group on each task. Return all the episodes, and the groups of those that can be trained on."""
        runner = self.runner
        if self.early_steps and update <= self.early_updates:
            runner = replace(runner, env=shortened(runner.env, self.early_steps))
        # The task's position is part of the seed, since a small set may put one task into a batch twice.
        starts = [
            (task, rng_for(self.seed, update, slot, as_alone(runner.env, task)[1].id, member))
            for slot, task in enumerate(tasks, first_slot)
            for member in range(self.group_size)
        ]
        episodes = runner.run_episodes(starts)
        if update == 1:
            limit_cut_off(episodes, runner.env.max_cut_off)
        if self.judge:  # it is asked even where the environment knows who won, so the log can compare the two
            needed = self.reward.source == "judge"
            self.judge.decide(episodes, every=needed or not runner.env.supports("submissions"), needed=needed)
        if not (groups := self._groups_without_faults(episodes)):
            cause = episodes[0].fault or "the first prompt is longer than the model's context"
            raise RuntimeError(f"no episode of update {update} can be trained on: {cause}")
        return episodes, groups

    def _groups_without_faults(self, episodes: Sequence[Episode]) -> list[Group]:
        """Group the episodes by task, less those with a fault, which would distort their group's baseline."""
        groups = []
        for first in range(0, len(episodes), self.group_size):
            members = episodes[first : first + self.group_size]
            if usable := [episode for episode in members if episode.turns and episode.end is not End.ENV_FAULT]:
                groups.append(usable)
        return groups

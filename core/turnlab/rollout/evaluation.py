"""Plays tasks to score a policy."""

from collections.abc import Sequence

from turnlab.rollout.episodes import EnvRunner
from turnlab.rollout.judge import Judge
from turnlab.types import Episode, Task, rng_for


def evaluate(
    runner: EnvRunner, tasks: Sequence[Task], seed: int, attempts: int = 1, judge: Judge | None = None
) -> list[Episode]:
    """A task's generator depends on the seed alone, so scores before and after training are paired."""
    # The first attempt has no number in its seed, so it is the same episode however many follow.
    numbers = [(), *((number,) for number in range(1, attempts))]
    starts = [(task, rng_for(seed, "eval", task.id, *number)) for task in tasks for number in numbers]
    episodes = runner.run_episodes(starts)
    if judge:
        judge.decide(episodes)
    return episodes

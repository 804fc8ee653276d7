"""Plays each task once, or `eval.attempts` times."""

from collections.abc import Sequence

from turnlab.team import ALONE, Team
from turnlab.training.config import RunConfig
from turnlab.training.judging import Judge
from turnlab.training.rollouts import TRIES, play
from turnlab.types import End, Episode, Policy, Task, generator


def evaluate(
    policy: Policy, config: RunConfig, tasks: Sequence[Task], seed: int, team: Team = ALONE, judge: Judge | None = None
) -> list[Episode]:
    """A task's generator depends on the seed alone, so scores before and after training are paired."""
    attempts = [(), *((number,) for number in range(1, config.eval.attempts))]
    for _ in range(TRIES):
        games = [(task, generator(seed, "eval", task.id, *attempt)) for task in tasks for attempt in attempts]
        episodes = team.map(
            lambda own: play(policy, config.env, own, config.eval.temperature, config.policy.batch_episodes), games
        )
        if any(episode.end is not End.ENV_FAULT for episode in episodes):
            break
    if judge:
        judge.decide(episodes)
    return episodes

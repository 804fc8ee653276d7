"""Turns what an environment reports into a reward for each turn."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from turnlab.settings import setting
from turnlab.types import Episode

# What an episode has earned, besides the 1 for a win, once its best progress is p. None of them passes 1, and a win
# counts as p = 1, so every win outscores every loss.
DENSITIES: dict[str, Callable[[float], float]] = {
    "sparse": lambda p: 0.0,
    "milestones": lambda p: sum(p >= mark - 1e-9 for mark in (1 / 3, 2 / 3)) / 3,
    "dense": lambda p: p,
}


@dataclass
class RewardConfig:
    density: str = setting("sparse", choices=tuple(DENSITIES))
    shuffle: bool = False


def pay(episodes: Sequence[Episode], config: RewardConfig, rng: random.Random) -> None:
    """Set the reward of every turn in a batch."""
    earned = DENSITIES[config.density]
    for episode in episodes:
        best = 0.0
        for turn in episode.turns:
            won = episode.success and turn is episode.turns[-1]
            reached = 1.0 if won else max(best, min(turn.step.progress or 0.0, 1.0))
            turn.reward = earned(reached) - earned(best) + won
            best = reached
    if config.shuffle:
        _shuffle(episodes, rng)


def _shuffle(episodes: Sequence[Episode], rng: random.Random) -> None:
    """The placebo: deal the batch's returns out at random, each on the last turn of its new episode."""
    returns = [episode.reward for episode in episodes]
    rng.shuffle(returns)
    for episode, total in zip(episodes, returns, strict=True):
        for turn in episode.turns:
            turn.reward = total if turn is episode.turns[-1] else 0.0

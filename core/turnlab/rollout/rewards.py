"""Turns what an environment reports into a reward for each turn."""

import asyncio
import inspect
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from turnlab.errors import InputError
from turnlab.log import warn_in_report
from turnlab.runtime.event_loop import wait
from turnlab.runtime.world import ALONE, World
from turnlab.settings import is_number, setting
from turnlab.types import End, Episode, Group

# What an episode has earned, besides the 1 for a win, once its best progress is p. None of them passes 1, and a win
# counts as p = 1, so every win outscores every loss.
DENSITIES: dict[str, Callable[[float], float]] = {
    "sparse": lambda p: 0.0,
    "milestones": lambda p: sum(p >= mark - 1e-9 for mark in (1 / 3, 2 / 3)) / 3,
    "dense": lambda p: p,
}


ROUNDING = 1e-6  # by which progress may pass its ends


@dataclass
class RewardConfig:
    density: str = setting("sparse", choices=(*DENSITIES, "native"))
    shuffle: bool = False
    format_penalty: float = setting(0.0, min=0)
    source: str = setting("env", choices=("env", "judge"))  # of the word on whether an episode won
    function: str | None = None
    overlong_buffer: float | None = setting(None, min=0, max=1)  # a share of the limit
    overlong_limit: int | None = setting(None, min=1)  # an episode's action tokens

    def needs(self) -> str | None:
        """What the environment must report."""
        return {"sparse": None, "native": "native_reward"}.get(self.density, "progress")

    def own_function(self) -> Callable[[Episode, Group], Any]:
        """The one that `function` names, with its settings filled in. `plugins.reward` provides it."""
        raise NotImplementedError


def assign_rewards(groups: Sequence[Group], config: RewardConfig, rng: random.Random, world: World = ALONE) -> None:
    """Set the reward of every turn in a batch."""
    episodes = [episode for group in groups for episode in group]
    for episode in episodes:
        success = bool(episode.verdict) if config.source == "judge" else episode.success
        _by_density(episode, config.density, success)
    steps = [turn.step for episode in episodes for turn in episode.turns if not turn.action.end]
    if (name := config.needs()) and steps and all(getattr(step, name) is None for step in steps):
        lack = f"reward.density={config.density} reads {name}, and no step of a whole batch gave any"
        if any(episode.success for episode in episodes):
            raise InputError(f"{lack}, not even one that won. Give it in each Step, or set reward.density=sparse.")
        warn_in_report("no_reward", f"{lack}.")
    if config.function:
        # Each episode is put to the user's function by one process only, so all get the same numbers.
        members = [(episode, group) for group in groups for episode in group]
        answers = world.map(lambda share: wait(_by_own_function(share, config)), members)
        for episode, rewards in zip(episodes, answers, strict=True):
            for turn, reward in zip(episode.turns, rewards, strict=True):
                turn.reward = reward
    if config.format_penalty:
        for episode in episodes:
            _penalise_format(episode, config.format_penalty)
    if config.overlong_buffer and config.overlong_limit:
        for episode in episodes:
            _penalise_length(episode, config.overlong_limit, config.overlong_buffer * config.overlong_limit)
    if config.shuffle:
        _shuffle(episodes, rng)


def _by_density(episode: Episode, density: str, success: bool) -> None:
    if density == "native":
        for turn, reward in zip(episode.turns, _reported(episode, "native_reward"), strict=True):
            turn.reward = reward
        return
    # Only a rise in the best progress so far is rewarded, so undoing a step and redoing it earns nothing.
    earned, best = DENSITIES[density], 0.0
    progress = [0.0] * len(episode.turns) if density == "sparse" else _reported(episode, "progress")
    for turn, now in zip(episode.turns, progress, strict=True):
        won = success and turn is episode.turns[-1]
        reached = 1.0 if won else max(best, min(now, 1.0))
        turn.reward = float(earned(reached) - earned(best) + won)
        best = reached


def _reported(episode: Episode, name: str) -> list[float]:
    """Each step's `progress` or `native_reward`. A step may give none, which counts as 0."""
    given = [getattr(turn.step, name) for turn in episode.turns]
    low, high = (-ROUNDING, 1 + ROUNDING) if name == "progress" else (-math.inf, math.inf)
    for number, value in enumerate(given, 1):
        if value is not None and not (is_number(value) and math.isfinite(value) and low <= value <= high):
            wanted = "a number from 0 to 1" if name == "progress" else "a finite number"
            raise InputError(f"turn {number} of task {episode.task.id} gave {name}={value!r}, which must be {wanted}.")
    if name == "native_reward" and episode.success and all(value is None for value in given):
        raise InputError(
            f"turn {len(given)} of task {episode.task.id} won with native_reward=None, and no turn before gave one. "
            "reward.density=native has nothing to pay."
        )
    return [0.0 if value is None else float(value) for value in given]


def _penalise_format(episode: Episode, penalty: float) -> None:
    """An episode with an unparseable turn earns nothing, and one that such turns ended loses the penalty."""
    if episode.end is End.UNPARSEABLE or episode.metrics.get("unparseable"):
        for turn in episode.turns:
            turn.reward = -penalty if episode.end is End.UNPARSEABLE and turn is episode.turns[-1] else 0.0


def _penalise_length(episode: Episode, limit: int, buffer: float) -> None:
    """DAPO's: it grows from 0 to 1 over the last `buffer` tokens before the limit."""
    tokens = sum(len(turn.action.tokens) for turn in episode.turns)
    episode.turns[-1].reward -= min(max((tokens - limit + buffer) / buffer, 0.0), 1.0)


async def _by_own_function(members: Sequence[tuple[Episode, Group]], config: RewardConfig) -> list[list[float]]:
    async def one(episode: Episode, group: Group) -> list[float]:
        answer = config.own_function()(episode, group)
        if inspect.isawaitable(answer):
            answer = await answer
        # A single number is the last turn's reward.
        rewards = list(answer) if isinstance(answer, list | tuple) else [0.0] * (len(episode.turns) - 1) + [answer]
        try:
            sound = len(rewards) == len(episode.turns) and all(map(math.isfinite, rewards))
        except TypeError:
            sound = False
        if not sound:
            raise InputError(
                f"{config.function} must give a finite number, or a list of one a turn, not {answer!r}. "
                f"That was for task {episode.task.id}, of {len(episode.turns)} turn(s)."
            )
        return [float(reward) for reward in rewards]

    return await asyncio.gather(*(one(*member) for member in members))


def _shuffle(episodes: Sequence[Episode], rng: random.Random) -> None:
    """The placebo: deal the batch's returns out at random, each on the last turn of its new episode."""
    returns = [episode.reward for episode in episodes]
    rng.shuffle(returns)
    for episode, total in zip(episodes, returns, strict=True):
        for turn in episode.turns:
            turn.reward = total if turn is episode.turns[-1] else 0.0

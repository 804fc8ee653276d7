"""Turns what an environment reports into a reward for each turn."""

import asyncio
import inspect
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from turnlab.envs.adapters.dataset.user_grader import is_for_trl
from turnlab.errors import InputError
from turnlab.log import warn_in_report
from turnlab.plugins.memory import Memory
from turnlab.plugins.signatures import bound, config_class, is_group
from turnlab.runtime.event_loop import wait
from turnlab.runtime.world import ALONE, World
from turnlab.settings import defaults_of, is_number, setting
from turnlab.types import End, Episode, Group

# What an episode has earned, besides the 1 for a win, once its best progress is p. None of them exceeds 1, and a win
# counts as p = 1, so every win outscores every loss.
DENSITIES: dict[str, Callable[[float], float]] = {
    "sparse": lambda p: 0.0,
    "milestones": lambda p: sum(p >= mark - 1e-9 for mark in (1 / 3, 2 / 3)) / 3,
    "dense": lambda p: p,
}
PROGRESS_TOLERANCE = 1e-6  # by which progress may lie outside 0 to 1


@dataclass
class RewardConfig:
    density: str = setting(
        "sparse",
        "What is rewarded: only a win (sparse), some points on the way (milestones), every step of progress (dense), "
        "or what the environment itself gives (native).",
        choices=(*DENSITIES, "native"),
    )
    shuffle: bool = setting(False, "A placebo control, which permutes a batch's returns among its episodes.")
    format_penalty: float = setting(0.0, "The penalty for an episode that unparseable replies end.", min=0)
    source: str = setting("env", "Who decides whether an episode is rewarded as a win.", choices=("env", "judge"))
    function: str | None = setting(None, "Your reward function or class, as module:name; null for none.")
    overlong_buffer: float | None = setting(
        None, "The last share of the limit, over which DAPO's length penalty grows to 1; null for none.", min=0, max=1
    )
    overlong_limit: int | None = setting(
        None, "The action tokens at which the length penalty is 1; null for the most that an episode can have.", min=1
    )

    def needs(self) -> str | None:
        """Return the field of `Step` that the environment must fill in, if any."""
        return {"sparse": None, "native": "native_reward"}.get(self.density, "progress")


def user_reward_config(reference: str, target: Any) -> type:
    """Make the config class for `reward.function=module:name`, with its parameters as settings."""
    function = target
    if inspect.isclass(target):
        if "__call__" not in dir(target):
            raise InputError(f"{reference} is a class, so as reward.function it needs `def __call__(self, episode)`.")
        function = partial(target.__call__, None)
    if callable(function) and not inspect.signature(function).parameters:
        raise InputError(f"{reference} takes no argument, but reward.function must be a function of an episode.")
    if callable(function) and is_for_trl(function):
        raise InputError(f"{reference} is a reward function for TRL. Give it as env.grader, with env=dataset.")
    return config_class(RewardConfig, "function", reference, target)


def memory_of(config: RewardConfig) -> Memory:
    """Make the instance of the user's reward class for a run. The memory is empty for any other reward."""
    target = getattr(config, "_target", None)
    return Memory(config, {str(config.function): target} if inspect.isclass(target) else {})


def assign_rewards(
    groups: Sequence[Group],
    config: RewardConfig,
    rng: random.Random,
    world: World = ALONE,
    memory: Memory | None = None,
) -> None:
    """Set the reward of every turn in a batch. `memory` is the run's, from `memory_of`."""
    episodes = [episode for group in groups for episode in group]
    for episode in episodes:
        success = bool(episode.verdict) if config.source == "judge" else episode.success
        _by_density(episode, config.density, success)
    steps = [turn.step for episode in episodes for turn in episode.turns if not turn.action.end]
    if (name := config.needs()) and steps and all(getattr(step, name) is None for step in steps):
        problem = f"reward.density={config.density} reads {name}, and no step of a whole batch gave any"
        if any(episode.success for episode in episodes):
            raise InputError(f"{problem}, not even one that won. Give it in each Step, or set reward.density=sparse.")
        warn_in_report("no_reward", f"{problem}.")
    if config.function:
        answers = _by_user_code(groups, config, world, memory or memory_of(config))
        for episode, rewards in zip(episodes, answers, strict=True):
            for turn, reward in zip(episode.turns, rewards, strict=True):
                turn.reward = reward
    for episode in episodes:
        if config.format_penalty:
            _penalise_format(episode, config.format_penalty)
        if config.overlong_buffer and config.overlong_limit:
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
    """Return each step's checked `progress` or `native_reward`. A step that gives none counts as 0."""
    given = [getattr(turn.step, name) for turn in episode.turns]
    low, high = (-PROGRESS_TOLERANCE, 1 + PROGRESS_TOLERANCE) if name == "progress" else (-math.inf, math.inf)
    for number, value in enumerate(given, 1):
        if value is not None and not (is_number(value) and math.isfinite(value) and low <= value <= high):
            wanted = "a number from 0 to 1" if name == "progress" else "a finite number"
            raise InputError(f"turn {number} of task {episode.task.id} gave {name}={value!r}, which must be {wanted}.")
    if name == "native_reward" and episode.success and all(value is None for value in given):
        raise InputError(
            f"turn {len(given)} of task {episode.task.id} won with native_reward=None, and no turn before gave one. "
            "reward.density=native needs one, so give it in the Step."
        )
    return [0.0 if value is None else float(value) for value in given]


def _penalise_format(episode: Episode, penalty: float) -> None:
    """Set the return to 0 if any turn was unparseable, and to −`penalty` if such turns ended the episode."""
    if episode.end is End.UNPARSEABLE or episode.metrics.get("unparseable"):
        for turn in episode.turns:
            turn.reward = -penalty if episode.end is End.UNPARSEABLE and turn is episode.turns[-1] else 0.0


def _penalise_length(episode: Episode, limit: int, buffer: float) -> None:
    """Subtract DAPO's penalty, which grows from 0 to 1 over the last `buffer` tokens before the limit."""
    tokens = sum(len(turn.action.tokens) for turn in episode.turns)
    episode.turns[-1].reward -= min(max((tokens - limit + buffer) / buffer, 0.0), 1.0)


def _by_user_code(groups: Sequence[Group], config: RewardConfig, world: World, memory: Memory) -> list[list[float]]:
    """Return the user's rewards. Only one process calls the user's code on an episode, so all get the same numbers."""
    members = [(episode, group) for group in groups for episode in group]
    if not memory.instances:
        return world.map(lambda share: wait(_call_on_each(bound(config), share, config)), members)
    for name in memory.changed_settings(defaults_of(RewardConfig)):
        raise InputError(f"{config.function} changed self.{name}, but reward.{name} is fixed for a whole run.")
    (instance,) = memory.instances.values()  # it sees every episode in order, however many processes there are
    return world.broadcast(lambda: wait(_call_on_each(instance, members, config)))


async def _call_on_each(
    function: Callable[..., Any], members: Sequence[tuple[Episode, Group]], config: RewardConfig
) -> list[list[float]]:
    """Call `function` on each episode, concurrently if it is async, and return each turn's reward."""
    takes_group = any(map(is_group, list(inspect.signature(function).parameters.values())[1:]))

    async def rewards_of(episode: Episode, group: Group) -> list[float]:
        answer = function(episode, group=list(group)) if takes_group else function(episode)
        if inspect.isawaitable(answer):
            answer = await answer
        # A single number is the last turn's reward.
        rewards = list(answer) if isinstance(answer, list | tuple) else [0.0] * (len(episode.turns) - 1) + [answer]
        try:
            is_valid = len(rewards) == len(episode.turns) and all(map(math.isfinite, rewards))
        except TypeError:
            is_valid = False
        if not is_valid:
            raise InputError(
                f"{config.function} must give a finite number, or a list with one for each turn, not {answer!r}. "
                f"That was for task {episode.task.id}, of {len(episode.turns)} turn(s)."
            )
        return [float(reward) for reward in rewards]

    return await asyncio.gather(*(rewards_of(*member) for member in members))


def _shuffle(episodes: Sequence[Episode], rng: random.Random) -> None:
    """Permute the batch's returns at random, as a placebo. Each goes on the last turn of its new episode."""
    returns = [episode.reward for episode in episodes]
    rng.shuffle(returns)
    for episode, total in zip(episodes, returns, strict=True):
        for turn in episode.turns:
            turn.reward = total if turn is episode.turns[-1] else 0.0

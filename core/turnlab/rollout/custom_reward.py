"""A user's reward function, as `reward.function=module:name`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from turnlab.envs.adapters.dataset.own_grader import is_for_trl
from turnlab.errors import InputError
from turnlab.plugins.signatures import bound, config_class, is_group
from turnlab.rollout.rewards import RewardConfig
from turnlab.types import Episode, Group


def own_reward(reference: str, target: Any) -> type:
    if inspect.isclass(target):
        raise InputError(f"{reference} is a class, and a reward is a function of an episode.")
    if callable(target) and not inspect.signature(target).parameters:
        raise InputError(f"{reference} takes no argument, and a reward is a function of an episode.")
    if callable(target) and is_for_trl(target):
        raise InputError(f"{reference} is a reward function for TRL. Give it as env.grader, with env=dataset.")
    return config_class(OwnReward, "function", reference, target)


@dataclass
class OwnReward(RewardConfig):
    def own_function(self) -> Callable[[Episode, Group], Any]:
        function = bound(self)
        if any(map(is_group, list(inspect.signature(function).parameters.values())[1:])):
            return lambda episode, group: function(episode, group=list(group))
        return lambda episode, group: function(episode)

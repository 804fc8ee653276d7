"""The policy that asks the environment what to do, for demonstrations, pre-training and reference scores."""

import random
from collections.abc import Sequence
from typing import Any

from turnlab.errors import InputError
from turnlab.policies.chat.reply_format import split_reasoning
from turnlab.types import Action, Rollout


class ScriptedPolicy:
    """The environment's expert, except that with probability `noise` it takes a random valid action."""

    def __init__(self, noise: float) -> None:
        self.noise = noise

    def act(self, rollouts: Sequence[Rollout], temperature: float) -> list[Action]:
        replies = (split_reasoning(self._choose(rollout.env, rollout.rng)) for rollout in rollouts)
        return [Action(text, reasoning=reasoning) for reasoning, text in replies]

    def _choose(self, env: Any, rng: random.Random) -> str:
        if rng.random() >= self.noise:
            return str(env.expert())
        if not (valid := list(env.actions())):
            raise InputError("actions() gave no action, in an episode that has not ended. It must give at least one.")
        return str(rng.choice(valid))

    def release(self) -> None:
        pass

"""Decides whether an episode was won, in libraries that report only rewards and an end."""

import math
from dataclasses import dataclass
from typing import Any

from turnlab.errors import InputError
from turnlab.settings import is_number
from turnlab.types import EnvFault

ROUNDING = 1e-6  # by which a reward may fall short of a win
RULES = ("success_field", "winning_reward", "winning_last_reward")


@dataclass
class WinRule:
    """The settings that say what a win is. At most one is set."""

    success_field: str | None = None
    winning_reward: float | None = None  # for the sum of an episode's rewards
    winning_last_reward: float | None = None

    def named_rule(self) -> str | None:
        """Return the setting that the user gave, and refuse more than one."""
        named = [name for name in RULES if getattr(self, name) is not None]
        if len(named) > 1:
            raise InputError(f"env.{named[0]} and env.{named[1]} each say what a win is. Set one of them.")
        return next(iter(named), None)


@dataclass
class Referee:
    """Applies a rule to the steps of one episode."""

    rule: WinRule
    earned: float = 0.0
    paid_early: float = 0.0  # the latest reward, other than 0, before the end

    def is_won(self, reward: Any, is_over: bool, fields: Any, usual: bool | None = None) -> bool:
        """Take the next step, and return whether it wins.

        `fields` is where the success field is looked up. `usual` is the library's own verdict, if it has one.
        """
        rule = self.rule
        if reward is not None and not (is_number(reward) and math.isfinite(reward)):
            raise EnvFault(f"the environment gave the reward {reward!r:.40}")
        self.earned += (paid := float(reward or 0))
        self.paid_early = self.paid_early if is_over else paid or self.paid_early
        if rule.success_field is not None:
            return _is_true(fields, rule.success_field, is_over)
        if rule.winning_reward is not None:
            return is_over and self.earned >= rule.winning_reward - ROUNDING
        if rule.winning_last_reward is not None:
            return is_over and paid >= rule.winning_last_reward - ROUNDING
        if usual is not None:
            return is_over and usual
        # With no rule, only rewards that can mean one thing are accepted: none on the way, and then 0 or 1.
        if self.paid_early:
            raise _no_rule(f"a reward of {self.paid_early:g} before")
        if is_over and reward not in (0, 1):
            raise _no_rule("no reward at" if reward is None else f"a reward of {paid:g} at")
        return paid == 1


def _no_rule(seen: str) -> InputError:
    return InputError(
        f"the environment gave {seen} the end of an episode, so its rewards do not show what a win is. Set "
        "env.success_field to a field that is true for a win, env.winning_last_reward to the least that a winning "
        "step earns, or env.winning_reward to the least that a won episode earns in all."
    )


def _is_true(value: Any, path: str, is_over: bool) -> bool:
    for name in path.split("."):
        value = value.get(name, ...) if isinstance(value, dict) else ...
    if is_over and value not in (True, False, None):
        found = "no such field" if value is ... else f"{value!r:.40} there, and not true or false"
        raise InputError(f"env.success_field={path}: an episode's last step has {found}.")
    return value in (True, 1)

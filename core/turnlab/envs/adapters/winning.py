"""Decides whether an episode was won, in libraries that report only rewards and an end."""

import math
from dataclasses import dataclass
from typing import Any

from turnlab.errors import InputError
from turnlab.settings import is_number, setting
from turnlab.types import End, EnvFault

TOLERANCE = 1e-6  # by which a reward may fall short of a win


@dataclass
class WinRule:
    """The settings that say what a win is. At most one of them is set."""

    success_field: str | None = setting(None, "An episode is won once this field is true; null reads no field.")
    winning_reward: float | None = setting(None, "The least total reward that wins; null does not judge by it.")
    winning_last_reward: float | None = setting(None, "The least final reward that wins; null does not judge by it.")

    def require_at_most_one_rule(self) -> None:
        rules = ("success_field", "winning_reward", "winning_last_reward")
        given = [name for name in rules if getattr(self, name) is not None]
        if len(given) > 1:
            raise InputError(f"env.{given[0]} and env.{given[1]} each say what a win is. Set one of them.")


@dataclass
class Referee:
    """Applies a `WinRule` to the steps of one episode."""

    rule: WinRule
    total: float = 0.0
    early_reward: float = 0.0  # the latest reward, other than 0, before the last step

    def end(self, reward: Any, terminated: Any, truncated: Any, fields: Any, default: bool | None = None) -> End | None:
        """Record a step, and return how it ends the episode, if it does.

        The success field is looked up in `fields`. `default` is the library's verdict on a win, if it has one.
        """
        if reward is not None and not (is_number(reward) and math.isfinite(reward)):
            raise EnvFault(f"the environment gave the reward {reward!r:.40}, which is not a finite number")
        is_over, value = bool(terminated or truncated), float(reward or 0)
        self.total += value
        if value and not is_over:
            self.early_reward = value
        if self.rule.success_field is not None:
            won = _field_is_true(fields, self.rule.success_field, is_over)
        else:
            won = is_over and self._wins_by_reward(reward, default)
        if won:
            return End.WON
        if terminated:
            return End.LOST
        return End.OUT_OF_STEPS if truncated else None

    def _wins_by_reward(self, last: Any, default: bool | None) -> bool:
        if self.rule.winning_reward is not None:
            return self.total >= self.rule.winning_reward - TOLERANCE
        if self.rule.winning_last_reward is not None:
            return float(last or 0) >= self.rule.winning_last_reward - TOLERANCE
        if default is not None:
            return default
        # With no rule, only rewards that can mean one thing are accepted: none on the way, and then 0 or 1.
        if self.early_reward or last not in (0, 1):
            when = f"{self.early_reward:g} before" if self.early_reward else f"{last} at"
            raise InputError(
                f"the environment gave a reward of {when} the end of an episode, so its rewards do not show what a win "
                "is. Set env.success_field to a field that is true for a win, env.winning_last_reward to the least "
                "that a winning step earns, or env.winning_reward to the least that a won episode earns in all."
            )
        return bool(last == 1)


def _field_is_true(value: Any, path: str, is_over: bool) -> bool:
    for name in path.split("."):
        value = value.get(name, ...) if isinstance(value, dict) else ...
    if is_over and value not in (True, False, None):
        found = "no such field" if value is ... else f"{value!r:.40} there, and not true or false"
        raise InputError(f"env.success_field={path}: an episode's last step has {found}.")
    return value in (True, 1)

"""A study file's `search` entry."""

import math
from dataclasses import dataclass
from typing import Any

from turnlab.config.command import Command
from turnlab.config.keys import all_keys, canonical, flatten, keys_in, require
from turnlab.config.seeds import parse_seeds
from turnlab.errors import InputError, unknown
from turnlab.study.definition.command import settings_for
from turnlab.study.definition.entries import label, mapping

SEARCH_ENTRIES = {
    "space": "The keys to tune, each with a list of choices, or with `log`, `uniform` or `int` and [low, high].",
    "per": "The factors whose levels are each tuned separately; by default all. Any other's levels share their trials.",
    "at": "The one level at which to tune, for some factors. Their other levels borrow its settings.",
    "seeds": "The seeds on which a setting is first tried, which the study may not report. By default [1000, 1001].",
    "seed": "The seed that decides which settings are tried. By default 0.",
    "score": "How a trial is scored: by its `final` validation success (the default), or the `mean` of that curve.",
}
SCORES = ("final", "mean")
RANGES = {"log": "log-uniform, {} to {}", "uniform": "uniform, {} to {}", "int": "whole numbers, {} to {}"}


@dataclass
class Dimension:
    """The values that a search may try for one key."""

    kind: str  # one of RANGES, or choice
    values: list[Any]
    when: dict[str, list[Any]]  # the values that earlier keys, or the arm's factors, must have

    def in_words(self) -> str:
        values = [label(value) for value in self.values]
        return RANGES[self.kind].format(*values) if self.kind in RANGES else ", ".join(values)

    @property
    def is_ordered(self) -> bool:
        return all(type(value) in (int, float) for value in self.values)

    def position(self, value: Any) -> float:
        """Return where a value lies in the range, from 0 to 1. Choices that are not numbers lie 1 apart or more."""
        if not self.is_ordered:
            return self.values.index(value)
        if self.kind == "choice":
            return sorted(self.values).index(value) / max(1, len(self.values) - 1)
        low, high, place = (math.log(each) if self.kind == "log" else float(each) for each in (*self.values, value))
        return (place - low) / (high - low)


@dataclass
class Search:
    space: dict[str, Dimension]
    per: list[str]  # factors whose levels are each tuned apart
    at: dict[str, Any]  # the only level of some factors that is tuned
    seeds: list[int]
    score: str
    seed: int = 0
    better: str = "higher"

    def ranges(self) -> dict[str, str]:
        """Describe the range of each key in words."""
        return {key: dimension.in_words() for key, dimension in self.space.items()}


def tunable() -> list[str]:
    """Return the keys that a search may vary. Others would change the budget, the tasks or how they are scored."""
    fixed = ("algo", "sft.demos", "sft.data", "sft.envs", "sft.recordings", "reward.function")
    keys = [key for key in keys_in("algo", "sft", "context", "reward") if key not in fixed]
    return [*keys, "policy.lora_rank", "policy.lora_alpha"]


def read_search(content: Any, factors: list[str], command: Command | None = None) -> Search:
    entries = mapping(content, "search", SEARCH_ENTRIES)
    at, ranges = flatten(mapping(entries.get("at"), "search.at")), mapping(entries.get("space"), "search.space")
    if (per := entries.get("per")) is None:
        per = [factor for factor in factors if factor not in (*at, *ranges)]
    per = [canonical(str(factor)) for factor in (per if isinstance(per, list) else [per])]
    for factor in (*per, *at):
        if factor not in factors:
            raise InputError(f"in search: {unknown('factor', factor, factors)}")
        if factor in per and factor in at:
            raise InputError(f"in search: {factor} is in both `per` and `at`. Tune each of its levels, or only one.")
    if not str(seed := entries.get("seed", 0)).isdecimal() or int(seed) >= 2**32:
        raise InputError(f"search.seed must be one whole number from 0, not {seed!r}. The runs' seeds go in `seeds`.")
    if (score := entries.get("score", "final")) not in SCORES:
        raise unknown("search.score", score, SCORES)
    if not isinstance(seeds := entries.get("seeds", [1000, 1001]), list):
        raise InputError("search.seeds must be a list, such as [1000, 1001], apart from the study's own seeds.")

    space: dict[str, Dimension] = {}
    for name, written in ranges.items():
        valid = list(settings_for(command, {name: None})) if command else tunable()
        if (key := canonical(name)) not in valid and key in all_keys():
            raise InputError(f"search.space cannot tune {key}, which sets the budget, the tasks or the set-up.")
        require([key], valid)
        space[key] = _dimension(key, written, [*space, *per])
    if not space:
        raise InputError("search.space is empty. Name a key to tune, as in `algo.lr: {log: [1e-5, 1e-3]}`.")
    return Search(
        space, per, at, parse_seeds("search.seeds", seeds), score, int(seed), command.better if command else "higher"
    )


def _dimension(key: str, written: Any, known: list[str]) -> Dimension:
    written = {"choice": written} if isinstance(written, list) else written
    entries = mapping(written, f"the range of {key}", [*RANGES, "choice", "when"])
    when = flatten(mapping(entries.pop("when", {}), f"`when` of {key}"))
    for name in when:
        if name not in known:
            raise InputError(f"`when` of {key} names {name}, which is neither above it in the space nor in `per`.")
    if len(entries) != 1 or not isinstance(values := next(iter(entries.values())), list) or not values:
        raise InputError(f"{key} needs a list of choices, or one of log, uniform and int with [low, high].")
    (kind,) = entries
    if kind != "choice":
        numbers = len(values) == 2 and all(isinstance(v, int if kind == "int" else int | float) for v in values)
        if not numbers or values[0] >= values[1]:
            raise InputError(f"in the range of {key}, {kind} takes [low, high] with low < high, not {values}.")
        if kind == "log" and values[0] <= 0:
            raise InputError(f"in the range of {key}, log takes numbers above 0, not {values}.")
    return Dimension(kind, values, {name: v if isinstance(v, list) else [v] for name, v in when.items()})

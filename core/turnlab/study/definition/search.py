"""A study file's `search` entry, and the `best.yaml` that a search leaves."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from turnlab.config.keys import Settings, canonical, flatten, keys_in, require
from turnlab.config.seeds import parse_seeds
from turnlab.data.files import read_text
from turnlab.data.yaml_files import require_sound
from turnlab.errors import InputError, unknown
from turnlab.study.definition.entries import label

LORA = ["policy.lora_rank", "policy.lora_alpha"]
RANGES = ("log", "uniform", "int")


@dataclass
class Dimension:
    kind: str  # one of RANGES, or choice
    values: list[Any]
    when: dict[str, list[Any]]  # the values that earlier keys, or the arm's factors, must have


@dataclass
class Search:
    space: dict[str, Dimension]
    per: list[str]  # factors whose levels are each tuned apart
    at: dict[str, Any]  # levels of the other factors
    seeds: list[int]
    score: str

    def ranges(self) -> dict[str, str]:
        """In words."""
        words = {"log": "log-uniform, {} to {}", "uniform": "uniform, {} to {}", "int": "whole numbers, {} to {}"}
        values = {key: [label(value) for value in each.values] for key, each in self.space.items()}
        return {
            key: words[each.kind].format(*values[key]) if each.kind in words else ", ".join(values[key])
            for key, each in self.space.items()
        }


@dataclass
class Tuned:
    """Settings for the arms with certain levels, and the seeds that they were chosen on."""

    arms: list[tuple[dict[str, str], Settings, int | None]]  # with the trials that each had
    seeds: list[int]
    ranges: dict[str, str]

    def described(self) -> dict[str, Any]:
        """For `StudyResults.tuning`."""
        trials = {", ".join(f"{k}={v}" for k, v in when.items()) or "all": count for when, _, count in self.arms}
        return {"space": self.ranges, "seeds": self.seeds, "trials": trials}


def _tunable() -> list[str]:
    """What a search may vary. The rest would change the budget, the tasks or how they are scored."""
    fixed = ("algo", "sft.demos", "sft.data", "sft.recordings", "reward.function")
    return [key for key in keys_in("algo", "sft", "context", "reward") if key not in fixed] + LORA


def _entries(value: Any, what: str, valid: list[str] | None = None) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{what} must be a mapping of `name: value`, not {value!r}.")
    for name in value:
        if valid and name not in valid:
            raise InputError(f"in {what}: {unknown('entry', name, valid)}")
    return {canonical(str(name)): entry for name, entry in value.items()}


def read_search(content: Any, factors: list[str]) -> Search:
    entries = _entries(content, "search", ["space", "per", "at", "seeds", "score"])
    per, at = entries.get("per") or [], flatten(_entries(entries.get("at") or {}, "search.at"))
    per = [canonical(str(factor)) for factor in (per if isinstance(per, list) else [per])]
    for factor in (*per, *at):
        if factor not in factors:
            raise InputError(f"in search: {unknown('factor', factor, factors)}")
    if (score := entries.get("score", "final")) not in ("final", "mean"):
        raise unknown("search.score", score, ["final", "mean"])
    if not isinstance(seeds := entries.get("seeds", [1000, 1001]), list):
        raise InputError("search.seeds must be a list, such as [1000, 1001], apart from the study's own seeds.")

    space: dict[str, Dimension] = {}
    for key, written in _entries(entries.get("space"), "search.space").items():
        require([key], _tunable())
        space[key] = _dimension(key, written, [*space, *per])
    if not space:
        raise InputError("search.space is empty.")
    return Search(space, per, at, parse_seeds("search.seeds", seeds), score)


def _dimension(key: str, written: Any, known: list[str]) -> Dimension:
    written = {"choice": written} if isinstance(written, list) else written
    entries = _entries(written, f"the range of {key}", [*RANGES, "choice", "when"])
    when = flatten(_entries(entries.pop("when", {}), f"`when` of {key}"))
    for name in when:
        if name not in known:
            raise InputError(f"`when` of {key} names {name}, which is neither above it in the space nor in `per`.")
    if len(entries) != 1 or not isinstance(values := next(iter(entries.values())), list) or not values:
        raise InputError(f"{key} needs a list of choices, or one of log, uniform and int with [low, high].")
    (kind,) = entries
    if kind != "choice":
        numbers = len(values) == 2 and all(isinstance(v, int if kind == "int" else int | float) for v in values)
        if not numbers or values[0] >= values[1] or (kind == "log" and values[0] <= 0):
            raise InputError(f"{key}: {kind} takes [low, high] with low < high{', above 0' * (kind == 'log')}.")
    return Dimension(kind, values, {name: v if isinstance(v, list) else [v] for name, v in when.items()})


def read_tuned(path: Path) -> Tuned:
    text = read_text(path)
    try:
        require_sound(text)
        content = _entries(yaml.safe_load(text), "the file", ["seeds", "space", "arms"])
        arms = [_entries(arm, "an arm", ["when", "settings", "trial", "trials", "score"]) for arm in content["arms"]]
        tuned = [(flatten(arm.get("when") or {}), flatten(arm["settings"]), arm.get("trials")) for arm in arms]
        require([key for _, settings, _ in tuned for key in settings], _tunable())
        ranges = {key: str(words) for key, words in _entries(content.get("space", {}), "space").items()}
        return Tuned(tuned, parse_seeds("seeds", content["seeds"]), ranges)
    except (yaml.YAMLError, InputError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not the best.yaml of a search: {' '.join(str(error).split())}") from error

"""A study file's `search` entry, and the `best.yaml` that a search leaves."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from turnlab.config.keys import Settings, canonical, flatten, keys_in, require
from turnlab.config.seeds import parse_seeds
from turnlab.data.files import read_text
from turnlab.data.yaml_files import parse_yaml
from turnlab.errors import InputError, unknown
from turnlab.study.definition.entries import label, mapping

SEARCH_ENTRIES = {
    "space": "The keys to tune, each with a list of choices, or with `log`, `uniform` or `int` and [low, high].",
    "per": "The factors whose levels are each tuned separately, with the same number of trials.",
    "at": "The levels of the other factors during the search. By default the baseline's, or else the first.",
    "seeds": "The seeds that each trial trains, which the study may not report. By default [1000, 1001].",
    "score": "How a trial is scored: by its `final` validation success (the default), or the `mean` of that curve.",
}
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


@dataclass
class Search:
    space: dict[str, Dimension]
    per: list[str]  # factors whose levels are each tuned apart
    at: dict[str, Any]  # levels of the other factors
    seeds: list[int]
    score: str

    def ranges(self) -> dict[str, str]:
        """Describe the range of each key in words."""
        return {key: dimension.in_words() for key, dimension in self.space.items()}


@dataclass
class Tuned:
    """The best settings that a search found for each of its arms, and the seeds that it used."""

    arms: list[tuple[dict[str, str], Settings, int | None]]  # the levels, settings and number of trials
    seeds: list[int]
    ranges: dict[str, str]

    def described(self) -> dict[str, Any]:
        """Describe the search for the report, as `StudyResults.tuning`."""
        trials = {", ".join(f"{k}={v}" for k, v in when.items()) or "all": count for when, _, count in self.arms}
        return {"space": self.ranges, "seeds": self.seeds, "trials": trials}


def _tunable() -> list[str]:
    """Return the keys that a search may vary. Others would change the budget, the tasks or how they are scored."""
    fixed = ("algo", "sft.demos", "sft.data", "sft.recordings", "reward.function")
    keys = [key for key in keys_in("algo", "sft", "context", "reward") if key not in fixed]
    return [*keys, "policy.lora_rank", "policy.lora_alpha"]


def read_search(content: Any, factors: list[str]) -> Search:
    entries = mapping(content, "search", SEARCH_ENTRIES)
    per, at = entries.get("per") or [], flatten(mapping(entries.get("at"), "search.at"))
    per = [canonical(str(factor)) for factor in (per if isinstance(per, list) else [per])]
    for factor in (*per, *at):
        if factor not in factors:
            raise InputError(f"in search: {unknown('factor', factor, factors)}")
    if (score := entries.get("score", "final")) not in ("final", "mean"):
        raise unknown("search.score", score, ["final", "mean"])
    if not isinstance(seeds := entries.get("seeds", [1000, 1001]), list):
        raise InputError("search.seeds must be a list, such as [1000, 1001], apart from the study's own seeds.")

    space: dict[str, Dimension] = {}
    for key, written in mapping(entries.get("space"), "search.space").items():
        require([key], _tunable())
        space[key] = _dimension(key, written, [*space, *per])
    if not space:
        raise InputError("search.space is empty. Name a key to tune, as in `algo.lr: {log: [1e-5, 1e-3]}`.")
    return Search(space, per, at, parse_seeds("search.seeds", seeds), score)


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


def read_tuned(path: Path) -> Tuned:
    text = read_text(path)
    try:
        content = mapping(parse_yaml(text), "the file", ["seeds", "space", "arms"])
        arms = [mapping(arm, "an arm", ["when", "settings", "trial", "trials", "score"]) for arm in content["arms"]]
        tuned = [(flatten(arm.get("when") or {}), flatten(arm["settings"]), arm.get("trials")) for arm in arms]
        require([key for _, settings, _ in tuned for key in settings], _tunable())
        ranges = {key: str(words) for key, words in mapping(content.get("space"), "space").items()}
        return Tuned(tuned, parse_seeds("seeds", content["seeds"]), ranges)
    except (InputError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not the best.yaml of a search: {error}") from error

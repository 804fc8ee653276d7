"""Expands a study file and the command line's overrides into arms, each with its checked configs."""

import itertools
import math
from dataclasses import dataclass

from turnlab.settings import InputError, unknown
from turnlab.study.files import MAX_RUNS, StudyFile, label
from turnlab.study.keys import KEYS, STUDY_KEYS, Settings, layered, require, resolve, unused
from turnlab.training.config import RunConfig

Overrides = dict[str, list[str | None]]  # one value pins a key, several sweep it
Factors = dict[str, dict[str, Settings]]


@dataclass
class Arm:
    name: str
    levels: dict[str, str]  # empty for a named arm, but for what the command line sweeps
    config: RunConfig
    test_sets: dict[str, RunConfig]


@dataclass
class Design:
    factors: list[str]
    arms: list[Arm]
    comparisons: list[tuple[str, str]]  # an arm, and its baseline


def expand(study: StudyFile, overrides: Overrides, seeds: int) -> Design:
    factors, pinned = _overridden(study, overrides)
    count = (math.prod(map(len, factors.values())) + len(study.arms)) * seeds
    if count > MAX_RUNS:
        raise InputError(f"this study has {count:,} runs, and the limit is {MAX_RUNS:,}.")

    drafts: list[tuple[str, dict[str, str], list[Settings]]] = []
    if study.factors or not study.arms:
        for cell in _cells(factors):
            if not any(rule.items() <= cell.items() for rule in study.exclude):
                drafts.append((_name(cell) or "base", cell, [factors[factor][cell[factor]] for factor in cell]))
    for name, settings in study.arms.items():
        asked = {factor: levels for factor, levels in factors.items() if factor in overrides}
        if all(label(settings[factor]) in asked[factor] for factor in asked if factor in settings):
            for cell in _cells({factor: levels for factor, levels in asked.items() if factor not in settings}):
                swept = _name({factor: level for factor, level in cell.items() if len(asked[factor]) > 1})
                layers = [*(factors[factor][cell[factor]] for factor in cell), settings]
                drafts.append((f"{name}, {swept}" if swept else name, cell, layers))
    if not drafts:
        raise InputError("no arm is left: the study excludes every cell that was asked for.")
    if len({name for name, _, _ in drafts}) < len(drafts):
        raise InputError("two arms have the same name. Rename the one under `arms`.")

    arms, idle = [], dict[tuple[int, str], bool]()
    for name, cell, layers in drafts:
        swept_here = [factors[factor][cell[factor]] for factor in cell if factor in overrides]
        on_top = [{key: value for key, value in layer.items() if key in overrides} for layer in swept_here]
        settings = layered(study.base, *layers, *on_top, pinned)
        config = resolve(settings)
        test_sets = {
            key: resolve(layered(settings, extra)) if extra else config for key, extra in study.test_sets.items()
        }
        arms.append(Arm(name, cell, config, test_sets))
        for layer in (*layers, pinned):  # `base` alone may hold settings for algorithms that no arm runs
            for key in layer:
                idle[id(layer), key] = idle.get((id(layer), key), True) and key in unused(layer, config)
    for (_, key), never_used in idle.items():
        if never_used:
            section = key.partition(".")[0]
            raise InputError(f"{key} is not a setting of any {section} that it is given to.")
    return Design(list(factors), arms, _comparisons(study, factors, arms))


def _overridden(study: StudyFile, overrides: Overrides) -> tuple[Factors, Settings]:
    """The factors with the levels that were asked for, and the settings pinned for every arm."""
    require(overrides, [*STUDY_KEYS, *study.factors])
    factors, pinned = dict(study.factors), {}
    for key, values in overrides.items():
        written = study.factors.get(key, {})
        if len({label(value) for value in values}) < len(values):
            raise InputError(f"{key} lists a value twice.")
        if key not in KEYS and (strange := [value for value in values if label(value) not in written]):
            raise unknown(f"level of {key}", strange[0], written)
        if written or len(values) > 1:
            factors[key] = {label(value): written.get(label(value), {key: value}) for value in values}
        else:
            pinned[key] = values[0]
    return factors, pinned


def _cells(factors: Factors) -> list[dict[str, str]]:
    return [dict(zip(factors, levels, strict=True)) for levels in itertools.product(*factors.values())]


def _name(cell: dict[str, str]) -> str:
    return ", ".join(f"{factor}={level}" for factor, level in cell.items())


def _comparisons(study: StudyFile, factors: Factors, arms: list[Arm]) -> list[tuple[str, str]]:
    """Each arm against the baseline. One that fixes only some factors is met at the arm's own level of the others.

    Where the baseline is absent or the command line left it out, the first arm or level stands in.
    """
    by_name = {arm.name: arm for arm in arms}
    named = by_name.get(study.baseline, arms[0]) if isinstance(study.baseline, str) else arms[0]
    if not isinstance(study.baseline, dict):
        return [(arm.name, named.name) for arm in arms if arm is not named]
    first = {factor: next(iter(levels)) for factor, levels in factors.items()}
    fixed = {factor: level if level in factors[factor] else first[factor] for factor, level in study.baseline.items()}
    if all(len(factors[factor]) == 1 for factor in fixed):  # pinned, so it would compare nothing
        fixed = first
    pairs = [(arm.name, _name(first | arm.levels | fixed)) for arm in arms]
    return [(name, baseline) for name, baseline in pairs if baseline != name and baseline in by_name]

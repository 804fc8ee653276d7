"""Expands a study file and the command line's overrides into arms, each with its checked configs."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from turnlab.analysis.primaries import ARM, default_primaries, name_of
from turnlab.config.keys import Settings, all_keys, layered, require, study_keys
from turnlab.config.resolving import resolve
from turnlab.config.run import RunConfig
from turnlab.config.seeds import MAX_RUNS
from turnlab.config.unused import idle, no_effect, unused
from turnlab.errors import InputError, unknown
from turnlab.store.metrics import k_of
from turnlab.store.results import Presentation, Primary
from turnlab.study.definition.entries import Cell, label
from turnlab.study.definition.loading import StudyFile
from turnlab.study.definition.primaries import can_measure, require_arms, settle
from turnlab.study.definition.search import Tuned

Overrides = dict[str, list[str | None]]  # one value pins a key, several sweep it
Factors = dict[str, dict[str, Settings]]
Resolver = Callable[..., RunConfig]
A_CURVE = "train.validation_tasks and train.updates above 0"
TUNE_ALIKE = "Arms must be tuned alike for a fair comparison, so search them all."


@dataclass
class Arm:
    name: str
    levels: Cell  # an extra arm has only those that the command line gave
    config: RunConfig
    test_sets: dict[str, RunConfig]


@dataclass
class Design:
    factors: list[str]
    arms: list[Arm]
    comparisons: list[tuple[str, str]]  # an arm, and its baseline
    warnings: list[str]
    report: Presentation
    primary: list[Primary]


@dataclass(eq=False)
class _Draft:
    name: str
    levels: Cell
    layers: list[Settings]  # between the base and the command line
    extra: str | None = None  # its name in the file, if it is an extra arm


def expand(
    study: StudyFile, overrides: Overrides, seeds: int, tuned: Tuned | None = None, resolve: Resolver = resolve
) -> Design:
    factors, pinned = _overridden(study, overrides)
    count = (math.prod(map(len, factors.values())) + len(study.arms)) * seeds
    if count > MAX_RUNS:
        raise InputError(f"this study has {count:,} runs, and the limit is {MAX_RUNS:,}.")
    drafts = [*_grid(study, factors), *_extras(study, factors, overrides)]
    if not drafts:
        raise InputError("no arm is left: the study excludes every cell that was asked for.")
    if len({draft.name for draft in drafts}) < len(drafts):
        raise InputError("two arms have the same name. Rename the one under `arms`.")

    arms, unread = [], dict[int, set[str]]()  # by layer: its keys that no arm has used so far
    inert: dict[int, set[str]] = {}  # and those that have not been able to act in any
    reasons: dict[str, str] = {}
    untuned = list[str]()
    takers: dict[int, set[str]] = {}  # by tuned settings: the algorithms that take them
    for draft in drafts:
        asked = {
            key: factors[key][level][key]
            for key, level in draft.levels.items()
            if key in overrides and key in all_keys()
        }
        settings = layered(study.base, *draft.layers, asked | pinned)
        if tuned and (best := _tuned_for(tuned, draft, settings)) is not None:
            settings = layered(study.base, best, *draft.layers, asked | pinned)
            takers.setdefault(id(best), set()).add(label(settings.get("algo", RunConfig().algo.name)))
        elif tuned and all(level in study.factors.get(factor, [level]) for factor, level in draft.levels.items()):
            raise InputError(f"the tuned settings have none for {draft.name}. {TUNE_ALIKE}")
        elif tuned:  # a level that the command line brought in, such as the user's own algorithm
            untuned.append(draft.name)
        config = resolve(settings)
        tests = {
            name: resolve(layered(settings, changes), only_scored=True) if changes else config
            for name, changes in study.test_sets.items()
        }
        arms.append(Arm(draft.name, draft.levels, config, tests))
        for layer in (study.base, *draft.layers, pinned):
            own_unread, own_idle = unused(layer, config), idle(layer, config)
            unread[id(layer)] = unread.get(id(layer), set(layer)) & own_unread
            inert[id(layer)] = inert.get(id(layer), set(layer)) & (own_unread | own_idle.keys())
            reasons |= own_idle
    spare = unread.pop(id(study.base))  # it may hold settings for an algorithm that an override brings in
    # And a level may hold one for the algorithm that an override has replaced.
    of_levels = {key for layer, keys in unread.items() if layer != id(pinned) for key in keys} - set(overrides)
    passed_over = {key for key in of_levels if key.startswith("algo.") and "algo" in overrides}
    for key in sorted(set().union(*unread.values()) - passed_over):
        raise InputError(no_effect(key, arms[-1].config))

    metric = study.report.plain.metric
    if any(config.eval.attempts < k_of(metric) for arm in arms for config in arm.test_sets.values()):
        raise InputError(f"report.metric is {metric}, which needs eval.attempts={k_of(metric)} or more.")
    if not any(can_measure(metric, arm.config) for arm in arms):
        raise InputError(f"report.metric is {metric}, which needs {A_CURVE}.")
    for arm in arms if "kl" in (metric, *(each.metric for each in study.primary)) else ():
        arm.config = replace(arm.config, train=replace(arm.config.train, log_kl=True))

    cells = {draft.name: draft.levels | ({ARM: draft.extra} if draft.extra else {}) for draft in drafts}
    chosen = study.report.compared(cells)
    comparisons, warnings = (chosen, []) if chosen else _comparisons(study, factors, drafts)
    warnings += [no_effect(key, arms[-1].config) for key in sorted(spare) if not overrides]
    warnings += [no_effect(key, arms[-1].config) for key in sorted(passed_over)]
    warnings += [reasons[key] for key in sorted(reasons.keys() & set().union(*inert.values()))]
    warnings += _prune_test_sets(study, arms)
    if untuned:
        warnings.append(
            f"These arms have no tuned settings, and take those of `base`: {'; '.join(untuned)}. {TUNE_ALIKE}"
        )
    replaced = tuned and "algo" in overrides and any("algo" not in when for when, _, _ in tuned.arms)
    if replaced or any(len(names) > 1 for names in takers.values()):
        warnings.append("The tuned settings were searched for one algorithm, and any other only borrows them.")
    report = study.report.settled(cells, list(arms[0].test_sets))
    if not overrides.keys() <= study.factors.keys():  # no arm is then the one that was published
        report.published = {}
    if not overrides:
        require_arms(study.primary, cells, study.factors, study.arms)
    primary = _measurable(settle(study.primary, cells, list(arms[0].test_sets)), arms, bool(overrides), warnings)
    if not primary:
        found = default_primaries(cells, comparisons, report, next(iter(arms[0].test_sets)))
        primary = [replace(each, stands_in=bool(study.primary)) for each in found]
    return Design(list(factors), arms, comparisons, warnings, report, primary)


def _measurable(primaries: list[Primary], arms: list[Arm], overridden: bool, warnings: list[str]) -> list[Primary]:
    """Refuse a primary whose arms would have no such score, or leave it out if overrides may be the cause."""
    by_name, kept = {arm.name: arm for arm in arms}, []
    for each in primaries:
        own, lack = [by_name[name] for name in each.arms], None
        if not all(can_measure(each.metric, arm.config) for arm in own):
            lack = f"{A_CURVE} in each of its arms"
        if any(arm.test_sets[each.test_set].eval.attempts < k_of(each.metric) for arm in own):
            lack = f"eval.attempts={k_of(each.metric)} or more"
        said = (
            f"the primary {name_of(each.arm)} against {name_of(each.against)} is on {each.metric}, which needs {lack}."
        )
        if lack and not overridden:
            raise InputError(said)
        if lack:
            warnings.append(f"{said} So it is left out.")
        else:
            kept.append(each)
    return kept


def _prune_test_sets(study: StudyFile, arms: list[Arm]) -> list[str]:
    """Warns of their settings that have no effect, as after an override of the environment.

    A set with nothing else to change its tasks is dropped, or one named `longer` would be the usual tasks again.
    """
    warnings = []
    for name, own in study.test_sets.items():
        unread = set.intersection(*(unused(own, arm.test_sets[name]) for arm in arms)) if own else set()
        warnings += [f"In the test set '{name}', {no_effect(key)}" for key in sorted(unread)]
        of_env = {key for key in own if key.partition(".")[0] == "env"} - {"env.max_steps"}
        if of_env and of_env <= unread and len(arms[0].test_sets) > 1:
            warnings[-1] += " So that set is left out."
            for arm in arms:
                del arm.test_sets[name]
    return warnings


def _tuned_for(tuned: Tuned, draft: _Draft, settings: Settings) -> Settings | None:
    known = {"algo": RunConfig().algo.name} | settings | draft.levels
    for when, chosen, _ in tuned.arms:
        if all(key in known and label(known[key]) == label(level) for key, level in when.items()):
            return chosen
    return None


def _overridden(study: StudyFile, overrides: Overrides) -> tuple[Factors, Settings]:
    """The factors with the levels that were asked for, and the settings pinned for every arm."""
    require(overrides, [*study_keys(), *study.factors])
    factors, pinned = dict(study.factors), {}
    for key, values in overrides.items():
        written = study.factors.get(key, {})
        if len({label(value) for value in values}) < len(values):
            raise InputError(f"{key} lists a value twice.")
        if key not in all_keys() and (strange := [value for value in values if label(value) not in written]):
            raise unknown(f"level of {key}", strange[0], written)
        if written or len(values) > 1:
            factors[key] = {label(value): written.get(label(value), {key: value}) for value in values}
        else:
            pinned[key] = values[0]
    return factors, pinned


def _grid(study: StudyFile, factors: Factors) -> Iterator[_Draft]:
    for cell in _cells(factors) if study.factors or not study.arms else []:
        if not any(rule.items() <= cell.items() for rule in study.exclude):
            yield _Draft(_name(cell) or "base", cell, [factors[factor][cell[factor]] for factor in cell])


def _extras(study: StudyFile, factors: Factors, overrides: Overrides) -> Iterator[_Draft]:
    asked = {factor: levels for factor, levels in factors.items() if factor in overrides}
    for name, settings in study.arms.items():
        if any(label(settings[factor]) not in asked[factor] for factor in asked if factor in settings):
            continue
        # A factor that nothing else settles takes the level of the arm that this one is compared with.
        home = [factors[factor][level] for factor, level in home_levels(study, factors).items() if factor not in asked]
        inherited = [layer for layer in home if layer.keys().isdisjoint([*study.base, *settings])]
        for cell in _cells({factor: levels for factor, levels in asked.items() if factor not in settings}):
            swept = _name({factor: level for factor, level in cell.items() if len(asked[factor]) > 1})
            layers = [*inherited, *(factors[factor][cell[factor]] for factor in cell), settings]
            yield _Draft(f"{name}, {swept}" if swept else name, cell, layers, name)


def home_levels(study: StudyFile, factors: Factors) -> Cell:
    """The baseline's level of each factor, or else the first."""
    written = study.baseline if isinstance(study.baseline, dict) else {}
    return {
        factor: written[factor] if written.get(factor) in levels else next(iter(levels))
        for factor, levels in factors.items()
    }


def _cells(factors: Factors) -> list[Cell]:
    return [dict(zip(factors, levels, strict=True)) for levels in itertools.product(*factors.values())]


def _name(cell: Cell) -> str:
    return ", ".join(f"{factor}={level}" for factor, level in cell.items())


def _comparisons(study: StudyFile, factors: Factors, drafts: list[_Draft]) -> tuple[list[tuple[str, str]], list[str]]:
    """Each arm against its baseline, and a warning for each whose baseline is an excluded cell."""
    home = home_levels(study, factors)
    named = [draft for draft in drafts if draft.extra and draft.extra == study.baseline]

    def baseline(draft: _Draft) -> str:
        if isinstance(study.baseline, dict):
            fixed = {factor: home[factor] for factor in study.baseline if len(factors[factor]) > 1}
            return _name(home | draft.levels | (fixed or home))  # all pinned, it would compare nothing
        levels = (home | draft.levels).items()
        return next((other for other in named if other.levels.items() <= levels), drafts[0]).name

    names = {draft.name for draft in drafts}
    pairs = [(draft.name, other) for draft in drafts if (other := baseline(draft)) != draft.name]
    return (
        [(name, other) for name, other in pairs if other in names],
        [f"{name} is compared with nothing: {other} is excluded." for name, other in pairs if other not in names],
    )

"""Expands a study file and the command line's overrides into arms, each with its checked configs."""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from turnlab.analysis.primaries import ARM, default_primaries, name_of
from turnlab.config.keys import Settings, layered, outside_mixture, require
from turnlab.config.resolving import resolve
from turnlab.config.run import RunConfig
from turnlab.config.seeds import MAX_RUNS
from turnlab.config.unused import idle, unread, untrained
from turnlab.envs.mix import PART, MixConfig
from turnlab.errors import InputError, unknown
from turnlab.store.metrics import is_of_test_tasks, k_of
from turnlab.store.results import Presentation, Primary
from turnlab.study.definition.entries import Cell, label
from turnlab.study.definition.loading import StudyFile
from turnlab.study.definition.primaries import can_measure, require_arms, settle
from turnlab.study.definition.tuned import Tuned, TunedArm, setup_of
from turnlab.types import UNTRAINABLE

Overrides = dict[str, list[str | None]]  # one value pins a key, several sweep it
Factors = dict[str, dict[str, Settings]]
Resolver = Callable[..., RunConfig]
NEEDS_CURVE = "a policy that trains, and train.validation_tasks and train.updates above 0"
TUNE_ALIKE = "Arms must be tuned alike for a fair comparison, so search them all."


@dataclass
class Arm:
    """An arm is one configuration that a study compares. It is trained once for each seed."""

    name: str
    levels: Cell  # an extra arm has only those that the command line gave
    config: RunConfig
    test_sets: dict[str, RunConfig]
    cell: Cell = field(default_factory=dict)  # its levels, with an extra arm's name under `arm`
    layers: list[Settings] = field(default_factory=list, compare=False)  # all that overrides its tuned settings
    tuning: dict[str, Any] = field(default_factory=dict, compare=False)  # how it came by those; see `TunedArm.for_arm`


@dataclass
class Design:
    """A study's arms, and the comparisons to make between them."""

    factors: list[str]
    arms: list[Arm]
    comparisons: list[tuple[str, str]]  # an arm, and its baseline
    warnings: list[str]
    report: Presentation
    primary: list[Primary]


@dataclass
class _Draft:
    """An arm whose layers of settings have not been merged yet."""

    name: str
    levels: Cell
    layers: list[Settings]  # between the base and the command line
    extra: str | None = None  # its name in the file, if it is an extra arm

    @property
    def cell(self) -> Cell:
        return self.levels | ({ARM: self.extra} if self.extra else {})


def expand(
    study: StudyFile, overrides: Overrides, seeds: int, tuned: Tuned | None = None, resolve: Resolver = resolve
) -> Design:
    """Build and check every arm of a study, and choose the comparisons between them."""
    factors, pinned = _overridden(study, overrides)
    keys, resolve = study.valid_keys(), study.command.resolve if study.command else resolve
    count = (math.prod(map(len, factors.values())) + len(study.arms)) * seeds
    if count > MAX_RUNS:
        raise InputError(f"this study has {count:,} runs, and the limit is {MAX_RUNS:,}.")
    drafts = [*_grid(study, factors), *_extras(study, factors, overrides)]
    if not drafts:
        raise InputError("no arm is left: the study excludes every cell that was asked for.")
    if len({draft.name for draft in drafts}) < len(drafts):
        raise InputError("two arms have the same name. Rename the one under `arms`.")

    arms = []
    tunings: list[tuple[_Draft, TunedArm | None, str]] = []  # with each arm's tuned settings, and its algorithm
    for draft in drafts:
        swept = [key for key in draft.levels if key in overrides and outside_mixture(key) in keys]
        asked = {key: factors[key][draft.levels[key]][key] for key in swept} | pinned
        layers = [*draft.layers, asked]
        known = {"algo": RunConfig().algo.name} | layered(study.base, *layers) | draft.cell
        is_only_scored = not study.command and known.get("policy") in UNTRAINABLE
        best = _tuned_for(tuned, study, draft, known) if tuned and not is_only_scored else None
        settings = layered(study.base, best.settings if best else {}, *layers)
        config = resolve(settings)
        tests = {
            name: resolve(layered(settings, changes), only_scored=True) if changes else config
            for name, changes in study.test_sets.items()
        }
        setup = setup_of(study, layers, tuned.ranges) if tuned else ""
        tuning = best.for_arm(draft.cell, known, setup, layers) if best else {}
        arms.append(Arm(draft.name, draft.levels, config, tests, draft.cell, layers, tuning))
        tunings += [] if is_only_scored else [(draft, best, config.algo.name)]
    without_effect = [] if study.command else _settings_without_effect(study, drafts, arms, overrides, pinned)

    metric = study.report.plain.metric
    if any(config.eval.attempts < k_of(metric) for arm in arms for config in arm.test_sets.values()):
        raise InputError(f"report.metric is {metric}, which needs eval.attempts={k_of(metric)} or more.")
    if not any(can_measure(metric, arm.config) for arm in arms):
        raise InputError(f"report.metric is {metric}, which needs {NEEDS_CURVE}.")
    if "kl" in (metric, *(each.metric for each in study.primary)):
        for arm in arms:
            arm.config = replace(arm.config, train=replace(arm.config.train, log_kl=True))

    cells = {draft.name: draft.cell for draft in drafts}
    chosen = study.report.compared(cells)
    comparisons, warnings = (chosen, []) if chosen else _comparisons(study, factors, drafts)
    warnings += without_effect + _prune_test_sets(study, arms)
    if tuned:
        warnings += _unfair_tuning(tuned, tunings, overrides)
    test_sets = list(arms[0].test_sets)
    report = study.report.settled(cells, test_sets)
    if is_of_test_tasks(metric) and any(isinstance(c.env, MixConfig) for arm in arms for c in arm.test_sets.values()):
        report.by = report.by or PART
    if not overrides.keys() <= study.factors.keys():  # no arm is then the one that was published
        report.published = {}
    if not overrides:
        require_arms(study.primary, cells, study.factors, study.arms)
    primary = _measurable(settle(study.primary, cells, test_sets), arms, bool(overrides), warnings)
    if not primary:
        found = default_primaries(cells, comparisons, report, test_sets[0])
        primary = [replace(each, stands_in=bool(study.primary)) for each in found]
    return Design(list(factors), arms, comparisons, warnings, report, primary)


def _settings_without_effect(
    study: StudyFile, drafts: list[_Draft], arms: list[Arm], overrides: Overrides, pinned: Settings
) -> list[str]:
    """Refuse, or return a warning for, each setting that has no effect in any of the arms that get it."""
    layers: dict[int, tuple[Settings, list[RunConfig]]] = {}  # each layer once, with the configs of its arms
    for draft, arm in zip(drafts, arms, strict=True):
        for layer in (study.base, *draft.layers, pinned):
            layers.setdefault(id(layer), (layer, []))[1].append(arm.config)
    warnings = {}
    for layer, configs in layers.values():
        never_read = _unread_by_all(layer, configs)
        for key, message in sorted(never_read.items()):
            is_for_replaced_algo = key.startswith("algo.") and "algo" in overrides and key not in overrides
            if layer is not study.base and not is_for_replaced_algo:
                raise InputError(message)
            if layer is not study.base or not overrides:  # the base may be meant for arms that overrides removed
                warnings[key] = message
        cannot_act = {key: message for config in configs for key, message in idle(layer, config).items()}
        for key, message in cannot_act.items():
            if all(key in idle(layer, config) | unread(layer, config) for config in configs):
                warnings[key] = message
    return sorted(warnings.values())


def _unread_by_all(settings: Settings, configs: list[RunConfig]) -> dict[str, str]:
    """Return a message, by key, for each of these settings that none of the configs reads."""
    messages: dict[str, str] = {}
    for config in configs:
        messages = unread(settings, config) | ({} if config.trains else untrained(settings, config))
        if not (settings := {key: settings[key] for key in messages}):
            break
    return messages


def _measurable(primaries: list[Primary], arms: list[Arm], overridden: bool, warnings: list[str]) -> list[Primary]:
    """Return the primaries whose metric their arms measure. Refuse any other, or only warn if there are overrides."""
    by_name, kept = {arm.name: arm for arm in arms}, []
    for each in primaries:
        compared = [by_name[name] for name in each.arms]
        if any(arm.test_sets[each.test_set].eval.attempts < k_of(each.metric) for arm in compared):
            needs = f"eval.attempts={k_of(each.metric)} or more"
        elif not all(can_measure(each.metric, arm.config) for arm in compared):
            needs = f"{NEEDS_CURVE} in each of its arms"
        else:
            kept.append(each)
            continue
        sides = f"{name_of(each.arm)} against {name_of(each.against)}"
        message = f"the primary {sides} is on {each.metric}, which needs {needs}."
        if not overridden:
            raise InputError(message)
        warnings.append(f"{message} So it is left out.")
    return kept


def _prune_test_sets(study: StudyFile, arms: list[Arm]) -> list[str]:
    """Return a warning for each setting of a test set that has no effect, as after an override of the environment.

    A set with nothing else to change its tasks is dropped, or one named `longer` would be the usual tasks again.
    """
    warnings = []
    for name, settings in study.test_sets.items():
        never_read = _unread_by_all(settings, [arm.test_sets[name] for arm in arms])
        warnings += [f"In the test set '{name}', {message}" for message in sorted(never_read.values())]
        env_keys = {key for key in settings if key.partition(".")[0] == "env"} - {"env.max_steps"}
        if env_keys and env_keys <= never_read.keys() and len(arms[0].test_sets) > 1:
            warnings[-1] += " So that set is left out."
            for arm in arms:
                del arm.test_sets[name]
    return warnings


def _tuned_for(tuned: Tuned, study: StudyFile, draft: _Draft, known: Settings) -> TunedArm | None:
    """Return an arm's tuned settings. If it has none, return None for a level added on the command line, or raise."""
    if found := tuned.find(known):
        return found
    if all(level in study.factors.get(factor, [level]) for factor, level in draft.levels.items()):
        raise InputError(f"the file of tuned settings has none for the arm {draft.name}. {TUNE_ALIKE}")
    return None


def _unfair_tuning(tuned: Tuned, tunings: list[tuple[_Draft, TunedArm | None, str]], overrides: Overrides) -> list[str]:
    """Return warnings of arms that were not tuned, or that take settings which were tuned for another algorithm."""
    warnings = []
    if untuned := "; ".join(draft.name for draft, best, _ in tunings if best is None):
        warnings.append(f"These arms have no tuned settings, and take those of `base`: {untuned}. {TUNE_ALIKE}")
    unrecorded = [
        each for each in tuned.arms if each.settings and not each.scored_on
    ]  # the report cannot tell of these
    is_shared = any(len({algo for _, taken, algo in tunings if taken is best}) > 1 for best in unrecorded)
    if is_shared or ("algo" in overrides and any("algo" not in each.when for each in unrecorded)):
        warnings.append("The tuned settings were searched for one algorithm, and any other only borrows them.")
    return warnings


def _overridden(study: StudyFile, overrides: Overrides) -> tuple[Factors, Settings]:
    """Return the factors with the levels that were asked for, and the settings pinned for every arm."""
    require(overrides, [*study.valid_keys(), *study.factors])
    factors, pinned = dict(study.factors), {}
    for key, texts in overrides.items():
        written, values = study.factors.get(key, {}), [_as_in_the_file(study, key, text) for text in texts]
        if len({label(value) for value in values}) < len(values):
            raise InputError(f"{key} lists a value twice.")
        if outside_mixture(key) not in study.valid_keys() and (
            strange := [value for value in values if label(value) not in written]
        ):
            raise unknown(f"level of {key}", strange[0], written)
        if written or len(values) > 1:
            factors[key] = {label(value): written.get(label(value), {key: value}) for value in values}
        else:
            pinned[key] = values[0]
    return factors, pinned


def _as_in_the_file(study: StudyFile, key: str, text: str | None) -> Any:
    """Read a command's number as the study's file would, so that `lr=1e-5` gives the same word from either place."""
    is_number = study.command and re.fullmatch(r"-?(\d+\.\d*|\d+(?=e))(e[-+]?\d+)?", text or "", re.IGNORECASE)
    return float(text) if text and is_number and not isinstance(study.base.get(key), str) else text


def _grid(study: StudyFile, factors: Factors) -> Iterator[_Draft]:
    """Yield an arm for each combination of levels that is not excluded."""
    for cell in _cells(factors) if study.factors or not study.arms else []:
        if not any(rule.items() <= cell.items() for rule in study.exclude):
            yield _Draft(_name(cell) or "base", cell, [factors[factor][cell[factor]] for factor in cell])


def _extras(study: StudyFile, factors: Factors, overrides: Overrides) -> Iterator[_Draft]:
    """Yield the arms under `arms`, once for each combination of the levels that the command line sweeps."""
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
    """Return the baseline's level of each factor, or else that factor's first level."""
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
    """Pair each arm with its baseline. Also return a warning for each whose baseline is an excluded cell."""
    home = home_levels(study, factors)
    named = [draft for draft in drafts if draft.extra and draft.extra == study.baseline]

    def baseline(draft: _Draft) -> str:
        if isinstance(study.baseline, dict):
            fixed = {factor: home[factor] for factor in study.baseline if len(factors[factor]) > 1}
            return _name(home | draft.levels | (fixed or home))  # if its factors are all pinned, take every factor
        levels = (home | draft.levels).items()
        return next((other for other in named if other.levels.items() <= levels), drafts[0]).name

    names = {draft.name for draft in drafts}
    pairs = [(draft.name, other) for draft in drafts if (other := baseline(draft)) != draft.name]
    return (
        [(name, other) for name, other in pairs if other in names],
        [f"{name} is compared with nothing: {other} is excluded." for name, other in pairs if other not in names],
    )

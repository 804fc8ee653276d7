"""Decides what each trial of one arm tries, and which setting wins. It reads an Optuna study, and runs nothing.

A search has these phases, in this order. The last two share a third of the trials.

    spread   Points of a scrambled Sobol sequence, which cover the ranges evenly and are the same for every arm
    tpe      Optuna's TPE, after SPREAD_TRIALS. Only these trials may be pruned.
    rerun    The best few settings again, on fresh seeds
    peak     One last trial, at the top of a smooth surface through all the scores
"""

import itertools
import math
import warnings
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
    distribution_to_json,
    json_to_distribution,
)
from optuna.trial import FrozenTrial, TrialState

from turnlab.config.keys import Settings
from turnlab.stats.tuning import smoothed
from turnlab.store.metrics import sign_of
from turnlab.study.definition.entries import label
from turnlab.study.definition.search import Dimension, Search

FEWEST_SETTINGS = 4  # a search with no more trials than this only spreads them
SPREAD_TRIALS = 16  # TPE does no better than spreading until it has about this many noisy scores
TPE_AT_ONCE = 4  # TPE learns only from trials that have ended
FINALISTS = 3
SOBOL_POINTS = 256  # the candidates for the spread and for the peak


class Strategy:
    def __init__(self, search: Search, keys: Collection[str], known: Settings, reported: Collection[int]) -> None:
        """Search over `keys`. `known` has what a key's `when` may name, and `reported` the seeds to keep clear of."""
        self.search, self.keys, self.known, self.reported = search, keys, known, reported

    def suggest(self, trial: optuna.trial.BaseTrial) -> Settings:
        """Draw a trial's settings. Asked again for the same trial, Optuna gives the same ones."""
        chosen: Settings = {}
        for key in self.keys:
            if self._applies(key, chosen):
                kind, values = self.search.space[key].kind, self.search.space[key].values
                if kind == "choice":
                    chosen[key] = trial.suggest_categorical(key, values)
                elif kind == "int":
                    chosen[key] = trial.suggest_int(key, *values)
                else:
                    chosen[key] = trial.suggest_float(key, *values, log=kind == "log")
        return chosen

    def _applies(self, key: str, chosen: Settings) -> bool:
        known, when = self.known | chosen, self.search.space[key].when
        return all(name in known and label(known[name]) in map(label, among) for name, among in when.items())

    def candidates(self, trials: int) -> list[Settings]:
        """List the distinct settings of the Sobol sequence, in its order, without the keys that do not apply."""
        space = tuple((key, distribution_to_json(_distribution(each))) for key, each in self.search.space.items())
        found = {}
        for point in _sobol(space, self.search.seed, max(SOBOL_POINTS, 4 * trials)):
            chosen: Settings = {}
            for key in self.keys:
                chosen |= {key: point[key]} if self._applies(key, chosen) else {}
            found[repr(chosen)] = chosen
        return list(found.values())

    def next_trial(self, study: optuna.Study, trials: int) -> tuple[Settings, dict[str, Any]] | None:
        """Return the next trial's settings, and its `phase` and `seeds`. Return None until running trials have ended.

        `trials` is the arm's whole budget.
        """
        past, candidates = counted(study), self.candidates(trials)
        tried, phases = [trial.params for trial in past], [phase_of(trial) for trial in past]
        untried = [settings for settings in candidates if settings not in tried]
        complete = [trial for trial in past if trial.state is TrialState.COMPLETE]
        running = sum(trial.state is TrialState.RUNNING and phase_of(trial) != "rerun" for trial in past)
        first_seeds = {"seeds": self.search.seeds}

        to_explore = trials if len(candidates) <= trials else max(FEWEST_SETTINGS, 2 * trials // 3)
        if untried and sum(phase in ("spread", "tpe") for phase in phases) < to_explore:
            if len(past) >= SPREAD_TRIALS:
                if running >= TPE_AT_ONCE:
                    return None
                if len(complete) > SPREAD_TRIALS - TPE_AT_ONCE and (settings := self._from_tpe(study)) not in tried:
                    return settings, {"phase": "tpe"} | first_seeds
            return untried[0], {"phase": "spread"} | first_seeds
        if running:
            return None
        if not complete:  # every trial failed, so there is nothing to choose among
            return (untried or candidates)[0], {"phase": "spread"} | first_seeds
        if untried and len(past) == trials - 1 and phases[-1] == "rerun":
            if any(trial.state is TrialState.RUNNING for trial in past):
                return None
            if (peak := self._ranked(complete, candidates)[0]) in untried:
                return peak, {"phase": "peak"} | first_seeds

        # The finalists take turns. They are ranked without the reruns in hand, so that timing does not change them.
        turn = len(list(itertools.takewhile(lambda phase: phase == "rerun", reversed(phases))))
        earlier = [trial for trial in past[: len(past) - turn] if trial in complete] or complete
        finalists = self._ranked(earlier, {repr(trial.params): trial.params for trial in earlier}.values())[:FINALISTS]
        settings = finalists[turn % len(finalists)]
        return settings, {"phase": "rerun", "seeds": self._fresh_seeds(tried.count(settings) - 1)}

    def _from_tpe(self, study: optuna.Study) -> Settings:
        """Ask TPE in a copy of the study, since a trial that repeats a setting could not be taken back."""
        past = study.get_trials(deepcopy=False)
        seed = (self.search.seed * 1_000_003 + len(past)) % 2**32  # a restarted search then makes the same draw
        copy = optuna.create_study(
            direction=study.direction, sampler=optuna.samplers.TPESampler(seed=seed, constant_liar=True)
        )
        copy.add_trials(past)
        return self.suggest(copy.ask())

    def _fresh_seeds(self, reruns: int) -> list[int]:
        """Return the seeds for a setting that has already had this many reruns."""
        count = len(self.search.seeds)
        fresh = (seed for seed in itertools.count(max(self.search.seeds) + 1) if seed not in self.reported)
        return list(itertools.islice(fresh, reruns * count, (reruns + 1) * count))

    def _smoothed(self, complete: Sequence[FrozenTrial], at: Iterable[Settings]) -> list[float]:
        def point(settings: Settings) -> list[float]:
            return [self.search.space[key].position(settings[key]) if key in settings else -1 for key in self.keys]

        rows = [(point(trial.params), score) for trial in complete for score in seed_scores(trial)]
        (points, scores), sign = zip(*rows, strict=True), sign_of(self.search.better)
        return [sign * float(each) for each in smoothed(points, [sign * s for s in scores], list(map(point, at)))]

    def _ranked(self, complete: Sequence[FrozenTrial], among: Collection[Settings]) -> list[Settings]:
        scored = zip(self._smoothed(complete, among), among, strict=True)
        return [settings for _, settings in sorted(scored, key=lambda each: -sign_of(self.search.better) * each[0])]

    def estimates(self, study: optuna.Study) -> dict[int, float]:
        """Return, by number, the estimate of each complete trial's setting. The best one wins.

        It draws on all of the setting's seeds and on nearby settings. A search too small for reruns has plain scores.
        """
        complete = [trial for trial in counted(study) if trial.state is TrialState.COMPLETE]
        if all(phase_of(trial) != "rerun" for trial in complete):
            return {trial.number: trial.values[0] for trial in complete}
        estimates = self._smoothed(complete, [trial.params for trial in complete])
        return {trial.number: estimate for trial, estimate in zip(complete, estimates, strict=True)}


def pruner(updates: int) -> optuna.pruners.BasePruner:
    """Make the pruner for runs of this length. It spares their first half, when few settings have learnt anything."""
    return optuna.pruners.MedianPruner(n_startup_trials=SPREAD_TRIALS, n_warmup_steps=math.ceil(updates / 2))


def counted(study: optuna.Study) -> list[FrozenTrial]:
    """List the trials that use up the budget: all that have begun, except failures that are being tried again."""
    trials = study.get_trials(deepcopy=False)
    retried = {trial.user_attrs.get("retries") for trial in trials}
    return [trial for trial in trials if trial.state is not TrialState.WAITING and trial.number not in retried]


def phase_of(trial: FrozenTrial | optuna.Trial) -> str:
    """Return a trial's phase. One that records none was drawn by Optuna's TPE sampler."""
    return str(trial.user_attrs.get("phase", "tpe"))


def seed_scores(trial: FrozenTrial) -> list[float]:
    """Return a complete trial's score on each seed, as the mean over the arms that share its settings."""
    by_arm = trial.user_attrs.get("scores", [trial.values])
    return [sum(scores) / len(scores) for scores in zip(*by_arm, strict=True)]


def _distribution(dimension: Dimension) -> BaseDistribution:
    if dimension.kind == "choice":
        return CategoricalDistribution(dimension.values)
    if dimension.kind == "int":
        return IntDistribution(*dimension.values)
    low, high = dimension.values
    return FloatDistribution(low, high, log=dimension.kind == "log")


@cache
def _sobol(space: tuple[tuple[str, str], ...], seed: int, count: int) -> list[Settings]:
    """Return the first points of a scrambled Sobol sequence. Its first four lie in the four quarters of every range."""
    distributions = {key: json_to_distribution(text) for key, text in space}
    with warnings.catch_warnings(action="ignore"):  # Optuna calls this sampler experimental
        sampler = optuna.samplers.QMCSampler(scramble=True, seed=seed)
        study = optuna.create_study(sampler=sampler)
        trial = study.tell(study.ask(), 0)  # `ask` itself would draw the first point at random
        return [sampler.sample_relative(study, trial, distributions) for _ in range(count)]

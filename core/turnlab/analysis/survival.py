"""Checks a primary comparison against the trials of the search that tuned its arms."""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from scipy import special

from turnlab.stats.estimates import ALPHA
from turnlab.store.metrics import sign_of


@dataclass
class Survival:
    """One side's lead in the trials' score, averaged over the pairs of arms that are compared."""

    by_pair: dict[tuple[str, str], float]  # with each arm at the best of the settings that it tried
    leads: list[tuple[dict[str, Any], float]]  # at each setting that all of the arms completed
    noise: float  # noise alone puts any of the leads this far off 5% of the time; one seed cannot tell

    @property
    def at_best(self) -> float:
        return fmean(self.by_pair.values())

    @property
    def reversals(self) -> list[tuple[dict[str, Any], float]]:
        """List the settings at which the other side leads by more than the seeds' noise, the clearest first."""
        return sorted((each for each in self.leads if each[1] < -self.noise), key=lambda each: each[1])


def survival(search: dict[str, Any], pairs: list[tuple[str, str]]) -> Survival | None:
    """Measure the lead of each pair's first arm, in a search as `StudyResults.tuning` describes it.

    Return None unless trials trained all of those arms at equal settings.
    """
    tunings = {arm: search.get("arms", {}).get(arm, {}) for pair in pairs for arm in pair}
    if not all(tuning.get("tried") for tuning in tunings.values()):
        return None
    # Settings count as equal if they agree in the keys that all the arms have: only PPO may have a critic's rate.
    searched = [{key for each in tuning["tried"] for key in each["settings"]} for tuning in tunings.values()]
    keys = [key for key in search["space"] if all(key in own for own in searched)]
    scores: dict[str, dict[str, list[float]]] = {arm: {} for arm in tunings}
    settings, sign = {}, sign_of(search.get("better"))
    for arm, tuning in tunings.items():
        for each in tuning["tried"]:
            shared = {key: each["settings"][key] for key in keys if key in each["settings"]}
            settings[repr(shared)] = shared
            scores[arm].setdefault(repr(shared), each["scores"])
    common = [setting for setting in scores[pairs[0][0]] if all(setting in own for own in scores.values())]
    if not keys or len(common) < 2:
        return None

    seeds = min(len(own[setting]) for own in scores.values() for setting in common)  # the first, which all had
    table = {arm: sign * np.array([own[setting][:seeds] for setting in common]) for arm, own in scores.items()}
    leads, noise = np.mean([table[a] - table[b] for a, b in pairs], axis=0), math.inf  # [settings, seeds]
    if seeds > 1:  # with Bonferroni's correction for the number of settings
        error = math.sqrt(leads.var(axis=1, ddof=1).mean() / seeds)
        noise = float(special.stdtrit(len(common) * (seeds - 1), 1 - ALPHA / 2 / len(common))) * error
    best = {arm: max(sign * fmean(each["scores"]) for each in tuning["tried"]) for arm, tuning in tunings.items()}
    by_setting = [(settings[name], float(row.mean())) for name, row in zip(common, leads, strict=True)]
    return Survival({(a, b): best[a] - best[b] for a, b in pairs}, by_setting, noise)

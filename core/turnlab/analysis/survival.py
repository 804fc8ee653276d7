"""Checks a primary comparison against the trials of the search that tuned its arms."""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from scipy import stats

from turnlab.stats.estimates import ALPHA


@dataclass
class Survival:
    """One side's lead in validation score, averaged over the pairs of arms that are compared."""

    at_best: float  # with each arm at its own best settings
    leads: list[tuple[dict[str, Any], float]]  # at each setting that all of the arms tried
    noise: float  # half of a lead's 95% interval, or 0 if the trials have one seed

    @property
    def reversals(self) -> list[tuple[dict[str, Any], float]]:
        """List the settings at which the other side leads by more than the seeds' noise, the clearest first."""
        return sorted((each for each in self.leads if each[1] < -self.noise), key=lambda each: each[1])


def survival(search: dict[str, Any], pairs: list[tuple[str, str]], sign: int = 1) -> Survival | None:
    """Measure the lead of each pair's first arm, in a search as `StudyResults.tuning` describes it.

    Return None unless trials trained all of those arms at equal settings. `sign` is -1 if a lower score is better.
    """
    tunings = {arm: search.get("arms", {}).get(arm, {}) for pair in pairs for arm in pair}
    if not all(tuning.get("tried") for tuning in tunings.values()):
        return None
    # Settings count as equal if they agree in the keys that all the arms have: only PPO may have a critic's rate.
    searched = [{key for each in tuning["tried"] for key in each["settings"]} for tuning in tunings.values()]
    keys = [key for key in search["space"] if all(key in own for own in searched)]
    scores: dict[str, dict[str, list[float]]] = {arm: {} for arm in tunings}
    settings = {}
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
    leads, noise = np.mean([table[a] - table[b] for a, b in pairs], axis=0), 0.0  # [settings, seeds]
    if seeds > 1:
        error = math.sqrt(leads.var(axis=1, ddof=1).mean() / seeds)
        noise = float(stats.t.ppf(1 - ALPHA / 2, len(common) * (seeds - 1))) * error
    at_best = fmean(_best_score(tunings[a], sign) - _best_score(tunings[b], sign) for a, b in pairs)
    return Survival(
        at_best, [(settings[name], float(row.mean())) for name, row in zip(common, leads, strict=True)], noise
    )


def _best_score(tuning: dict[str, Any], sign: int) -> float:
    """Return an arm's mean score at the settings chosen for it, or its best if they were chosen for several."""
    chosen = [each for each in tuning["tried"] if tuning["source"] == "own" and each["settings"] == tuning["settings"]]
    return max(sign * fmean(each["scores"]) for each in chosen or tuning["tried"])

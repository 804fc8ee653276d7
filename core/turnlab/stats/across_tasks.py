"""Measures over a set of tasks (Agarwal et al., 2021), with t intervals over seeds in place of their bootstrap.

Scores are [seeds, tasks], on one scale for all tasks.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from turnlab.stats.estimates import RATE, Estimate

Grids = Mapping[str, np.ndarray]  # by arm


def _middle_half(scores: np.ndarray) -> float:
    """Return the mean of the scores without the lowest and the highest quarter."""
    return float(np.sort(scores, axis=None)[scores.size // 4 : scores.size - scores.size // 4].mean())


def interquartile_mean(scores: np.ndarray) -> Estimate:
    """Estimate the mean of the middle half of the scores. The standard error is a jackknife over seeds."""
    seeds, value = len(scores), _middle_half(scores)
    if seeds < 2:
        return Estimate(value, seeds)
    without = [_middle_half(np.delete(scores, seed, 0)) for seed in range(seeds)]
    by_seed = tuple(map(_middle_half, scores))
    return Estimate(value, seeds, math.sqrt(seeds - 1) * float(np.std(without)), seeds - 1, values=by_seed)


def probability_of_improvement(a: np.ndarray, b: np.ndarray) -> Estimate:
    """Estimate the chance that a run of `a` beats one of `b` on a random task, with DeLong's error. Ties count half."""
    wins = np.array([(np.sign(run - b).mean(1) + 1) / 2 for run in a])  # [seeds of a, seeds of b]
    spread = Estimate.welch(wins.mean(1), wins.mean(0))
    return Estimate(float(wins.mean()), spread.seeds, spread.error, spread.freedom, values=tuple(wins.mean(1)))


def improvements(grids: Grids, pairs: Sequence[tuple[str, str]], better: str) -> pd.DataFrame:
    """Return a row for each pair of arms, with the probability that the first improves on the second."""
    sign, unknown = 1 if better == "higher" else -1, Estimate.of_mean([])
    chances = [
        probability_of_improvement(sign * grids[a], sign * grids[b]) if {a, b} <= grids.keys() else unknown
        for a, b in pairs
    ]
    return pd.DataFrame([chance.within(RATE).columns("improvement") for chance in chances])


def profiles(grids: Grids) -> dict[str, pd.DataFrame]:
    """Return each arm's performance profile, with a row for each threshold and a column for each seed."""
    pooled = np.concatenate(list(grids.values()))
    edges = np.linspace(pooled.min(), pooled.max(), 101)
    return {arm: pd.DataFrame(profile(grid, edges).T, edges) for arm, grid in grids.items()}


def profile(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return each seed's share of tasks with a score above each threshold, as [seeds, thresholds]."""
    return np.array([1 - np.searchsorted(np.sort(run), thresholds, side="right") / len(run) for run in scores])

"""Measures over a set of tasks (Agarwal et al., 2021), with t intervals over seeds in place of their bootstrap.

Scores are [seeds, tasks], on one scale for all tasks.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import stats

from turnlab.stats.estimates import RATE, Estimate

Grids = Mapping[str, np.ndarray]  # by arm


def interquartile_mean(scores: np.ndarray) -> Estimate:
    """Its error is the jackknife's, which leaves out a whole seed at a time."""
    seeds, value = len(scores), float(stats.trim_mean(scores, 0.25, axis=None))
    if seeds < 2:
        return Estimate(value, seeds)
    without = [stats.trim_mean(np.delete(scores, seed, 0), 0.25, axis=None) for seed in range(seeds)]
    own = tuple(stats.trim_mean(scores, 0.25, axis=1))
    return Estimate(value, seeds, math.sqrt(seeds - 1) * float(np.std(without)), seeds - 1, values=own)


def probability_of_improvement(a: np.ndarray, b: np.ndarray) -> Estimate:
    """That a run of `a` beats a run of `b` on a task drawn at random; a tie counts half. Its error is DeLong's."""
    wins = np.array([(np.sign(run - b).mean(1) + 1) / 2 for run in a])  # [seeds of a, seeds of b]
    spread = Estimate.welch(wins.mean(1), wins.mean(0))
    return Estimate(float(wins.mean()), spread.seeds, spread.error, spread.freedom, values=tuple(wins.mean(1)))


def improvements(grids: Grids, pairs: Sequence[tuple[str, str]], better: str) -> pd.DataFrame:
    """A row for each pair."""
    sign, unknown = 1 if better == "higher" else -1, Estimate.of_mean([])
    chances = [
        probability_of_improvement(sign * grids[a], sign * grids[b]) if {a, b} <= grids.keys() else unknown
        for a, b in pairs
    ]
    return pd.DataFrame([chance.within(RATE).columns("improvement") for chance in chances])


def profiles(grids: Grids) -> dict[str, pd.DataFrame]:
    """Each arm's, with the thresholds as its index and a column for each seed."""
    pooled = np.concatenate(list(grids.values()))
    edges = np.linspace(pooled.min(), pooled.max(), 101)
    return {arm: pd.DataFrame(profile(grid, edges).T, edges) for arm, grid in grids.items()}


def profile(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Each seed's share of tasks with a score above each threshold: [seeds, thresholds]."""
    return np.array([1 - np.searchsorted(np.sort(run), thresholds, side="right") / len(run) for run in scores])

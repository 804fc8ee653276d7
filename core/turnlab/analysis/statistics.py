"""Uncertainty over training seeds, which are the only independent samples that a study has."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

ALPHA = 0.05


def interval(values: ArrayLike) -> tuple[float, float]:
    """The 95% Student t interval of the mean; a bootstrap is far too narrow on a few seeds. One seed gives none."""
    sample = np.asarray(values, dtype=float)
    if len(sample) < 2:
        return math.nan, math.nan
    half = stats.t.ppf(1 - ALPHA / 2, len(sample) - 1) * sample.std(ddof=1) / math.sqrt(len(sample))
    return sample.mean() - half, sample.mean() + half


def paired_p(differences: ArrayLike) -> float:
    """The paired t test. Scores are discrete, so differences can be equal by chance: that gives no p, rather than 0."""
    sample = np.asarray(differences, dtype=float)
    return float(stats.ttest_1samp(sample, 0).pvalue) if len(sample) > 1 and np.ptp(sample) > 1e-12 else math.nan


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false finding among them stays at `ALPHA`."""
    adjusted, floor = [math.nan] * len(p_values), 0.0
    for rank, (p, index) in enumerate(sorted((p, index) for index, p in enumerate(p_values) if not math.isnan(p))):
        floor = adjusted[index] = max(floor, min(1.0, p * (len(p_values) - rank)))
    return adjusted


def verdict(difference: float, p_adjusted: float) -> str:
    return ("better" if difference > 0 else "worse") if p_adjusted < ALPHA else "undecided"

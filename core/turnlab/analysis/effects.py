"""Main effects and two-way interactions of a full factorial study.

Each is a contrast that is worked out within a seed, and then tested over seeds like any paired difference. Unlike a
repeated-measures ANOVA, that assumes nothing about how the arms' spreads relate.
"""

import itertools
import math
from typing import Any

import numpy as np
import pandas as pd

from turnlab.analysis.comparisons import COLUMNS, judged
from turnlab.analysis.frames import SCORED
from turnlab.analysis.statistics import Estimate
from turnlab.store.results import StudyResults


def grid(results: StudyResults) -> dict[str, list[str]]:
    """The levels of each factor that varies, if there are two or more and the arms are all their combinations."""
    cells = [arm["levels"] for arm in results.arms.values()]
    levels = {factor: list(dict.fromkeys(cell.get(factor) for cell in cells)) for factor in results.factors}
    levels = {factor: own for factor, own in levels.items() if len(own) > 1}
    distinct = {tuple(cell.get(factor) for factor in levels) for cell in cells}
    full = len(distinct) == len(cells) == math.prod(map(len, levels.values())) and None not in itertools.chain(
        *distinct
    )
    return levels if full and len(levels) > 1 else {}


def effects(results: StudyResults, runs: pd.DataFrame) -> pd.DataFrame:
    """Each level against its factor's first, over the seeds that every arm has."""
    levels, parts = grid(results), []
    singles = [(factor, level) for factor, own in levels.items() for level in own[1:]]
    terms: list[Any] = [(single,) for single in singles]
    terms += [pair for pair in itertools.combinations(singles, 2) if pair[0][0] != pair[1][0]]
    for test_set in results.test_sets if levels else []:
        scored = runs[(runs.test_set == test_set) & runs.status.isin(SCORED)]
        by_seed = scored.pivot(index="seed", columns="arm", values="success").reindex(columns=results.arms).dropna()
        estimates = [Estimate.of_mean(by_seed.to_numpy() @ _weights(results, levels, dict(term))) for term in terms]
        names = [" × ".join(f"{factor}: {level} − {levels[factor][0]}" for factor, level in term) for term in terms]
        parts.append(pd.DataFrame({"effect": names, "test_set": test_set}).join(judged(estimates, results.margin)))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=["effect", "test_set", *COLUMNS])


def _weights(results: StudyResults, levels: dict[str, list[str]], term: dict[str, str]) -> np.ndarray:
    """For each arm: a difference in the term's factors, and a mean over the others."""

    def part(factor: str, level: str) -> float:
        return (level == term[factor]) - (level == levels[factor][0]) if factor in term else 1 / len(levels[factor])

    return np.array([math.prod(part(name, arm["levels"][name]) for name in levels) for arm in results.arms.values()])

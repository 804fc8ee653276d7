"""Main effects and two-way interactions of a full factorial study.

Each is a contrast that is computed within a seed, and then tested over seeds like any paired difference. Unlike a
repeated-measures ANOVA, that assumes nothing about how the arms' variances relate.
"""

import itertools
import math
from collections.abc import Iterable

import numpy as np
import pandas as pd

from turnlab.analysis import frames
from turnlab.analysis.comparisons import judged
from turnlab.analysis.primaries import Cell, grid_of
from turnlab.stats.estimates import Estimate, of_differences
from turnlab.store.results import MAX_DRAWN, StudyResults

Term = list[tuple[str, str, str]]  # for each factor of an effect: its name, a level, and the first level


def full_grid(results: StudyResults) -> dict[str, list[str]]:
    """Return the levels of each factor that varies, if two or more do and all their combinations are arms."""
    cells = grid_of(results).values()
    levels = {factor: list(dict.fromkeys(cell[factor] for cell in cells)) for factor in results.factors}
    varying = {factor: names for factor, names in levels.items() if len(names) > 1}
    return varying if len(varying) > 1 and len(cells) == math.prod(map(len, varying.values())) else {}


def effects(results: StudyResults, test_sets: Iterable[str]) -> pd.DataFrame:
    """Return the rows of effects.csv, over the seeds that every arm has. The column `term` holds a `Term`."""
    is_small = len(results.arms) <= MAX_DRAWN  # interactions grow with the square of the levels
    grid, levels = grid_of(results), full_grid(results) if results.comparisons and is_small else {}
    singles = [(factor, level, names[0]) for factor, names in levels.items() for level in names[1:]]
    terms = [[single] for single in singles] + [[a, b] for a, b in itertools.combinations(singles, 2) if a[0] != b[0]]
    rows, family, (low, high) = [], [], of_differences(frames.bounds(results))
    for test_set in test_sets if levels else []:
        by_seed = pd.DataFrame(frames.finals(results, test_set), dtype=float)[list(grid)].dropna().to_numpy()
        for term in terms:
            weights = np.array([_weight(cell, term, levels) for cell in grid.values()])
            family.append(Estimate.of_mean(by_seed @ weights, (len(term) * low, len(term) * high)))
            rows.append((" × ".join(f"{factor}: {level} − {first}" for factor, level, first in term), term, test_set))
    found = pd.DataFrame(rows, columns=["effect", "term", "test_set"]).join(judged(family, frames.rule(results)))
    has_sign = (found.term.map(len) > 1) & found.verdict.isin(["better", "worse"])  # an interaction is not good or bad
    return found.assign(verdict=found.verdict.mask(has_sign, np.where(found["diff"] > 0, "positive", "negative")))


def _weight(cell: Cell, term: Term, levels: dict[str, list[str]]) -> float:
    """Return an arm's weight in a contrast, which is a difference in the term's factors and a mean over the others."""
    signs = {factor: (cell[factor] == level) - (cell[factor] == first) for factor, level, first in term}
    return math.prod(signs.get(factor, 1 / len(names)) for factor, names in levels.items())

"""Main effects and two-way interactions of a full factorial study.

Each is a contrast that is worked out within a seed, and then tested over seeds like any paired difference. Unlike a
repeated-measures ANOVA, that assumes nothing about how the arms' spreads relate.
"""

import itertools
import math
from typing import Any

import numpy as np
import pandas as pd

from turnlab.analysis import frames
from turnlab.analysis.comparisons import judged
from turnlab.report.view import View
from turnlab.stats.estimates import Estimate, of_differences
from turnlab.store.results import MAX_DRAWN


def grid(view: View) -> dict[str, list[str]]:
    """The levels of each factor that varies, if there are two or more and all their combinations are arms."""
    cells = view.grid.values()
    levels = {factor: list(dict.fromkeys(cell[factor] for cell in cells)) for factor in view.results.factors}
    levels = {factor: own for factor, own in levels.items() if len(own) > 1}
    return levels if len(levels) > 1 and len(cells) == math.prod(map(len, levels.values())) else {}


def effects(view: View) -> pd.DataFrame:
    """Each level against its factor's first, over the seeds that every arm has. They are one family for Holm."""
    results = view.results
    is_small = len(results.arms) <= MAX_DRAWN  # interactions grow with the square of the levels
    levels = grid(view) if results.comparisons and is_small else {}
    singles = [(factor, level) for factor, own in levels.items() for level in own[1:]]
    terms: list[Any] = [(single,) for single in singles]
    terms += [pair for pair in itertools.combinations(singles, 2) if pair[0][0] != pair[1][0]]
    rows, family = [], []
    for test_set in view.test_sets if levels else []:
        by_seed = pd.DataFrame(frames.finals(results, test_set), dtype=float)[list(view.grid)].dropna().to_numpy()
        for term in terms:
            low, high = (len(term) * bound for bound in of_differences(frames.bounds(view.metric)))
            family.append(Estimate.of_mean(by_seed @ _weights(view, levels, dict(term))).within((low, high)))
            names = (_name(factor, level, levels[factor][0]) for factor, level in term)
            labels = (f"{view.word(f)}: {view.level(f, level)} − {view.level(f, levels[f][0])}" for f, level in term)
            label = " × ".join(f"({each})" if len(term) > 1 else each for each in labels)
            rows.append((" × ".join(names), label, test_set))
    found = pd.DataFrame(rows, columns=["effect", "label", "test_set"]).join(judged(family, view.rule))
    crossed = found.verdict.isin(["better", "worse"]) & np.resize([len(term) > 1 for term in terms], len(found)).astype(
        bool
    )
    signs = np.where(found["diff"] > 0, "positive", "negative")  # an interaction is neither good nor bad
    return found.assign(verdict=found.verdict.mask(crossed, signs))


def _name(factor: str, level: str, first: str) -> str:
    return f"{factor}: {level} − {first}"


def _weights(view: View, levels: dict[str, list[str]], term: dict[str, str]) -> np.ndarray:
    """For each arm: a difference in the term's factors, and a mean over the others."""

    def part(factor: str, level: str) -> float:
        return (level == term[factor]) - (level == levels[factor][0]) if factor in term else 1 / len(levels[factor])

    return np.array([math.prod(part(name, cell[name]) for name in levels) for cell in view.grid.values()])

"""Measures of learning speed, from a learning curve."""

import itertools
import math

Curve = list[tuple[float, float]]  # at each point, the training episodes so far and the score after them


def auc(curve: Curve, budget: float | None = None) -> float:
    """Return the mean height of the curve from its first point up to `budget` episodes, or to its end."""
    budget, area = budget or curve[-1][0], 0.0
    for (x1, y1), (x2, y2) in itertools.pairwise(curve):
        if (width := min(x2, budget) - x1) > 0:
            area += width * (y1 + (y2 - y1) * width / (x2 - x1) / 2)
    return area / (budget - curve[0][0]) if budget > curve[0][0] else curve[0][1]


def to_threshold(curve: Curve, threshold: float, budget: float = math.inf) -> float:
    """Return the episodes at which the curve first reaches the threshold, or `budget` if it has not by then.

    With a budget, the mean over seeds is the restricted mean time of survival analysis. That leaves out no seed, and
    assumes nothing about what more episodes would have done.
    """
    return min(budget, next((episodes for episodes, score in curve if score >= threshold), math.inf))

"""How fast runs learn, from their validation curves: the area under a curve, and the episodes to a threshold."""

import itertools
import math
from collections.abc import Collection, Sequence

from turnlab.store.results import SCORED, RunResult

Curve = list[tuple[float, float]]  # the episodes played, and validation success after them


def validation_curves(runs: Sequence[RunResult]) -> dict[int, Curve]:
    """Return the curves of one arm's scored runs, by seed."""
    scored = [run for run in runs if run.status in SCORED]
    budget = max((run.episodes or 0 for run in scored), default=0)
    return {run.seed: curve for run in scored if len(curve := _validated(run, budget)) > 1 and curve[-1][0]}


def points_of(metrics: dict[str, list[float | None]]) -> Curve:
    logged = zip(metrics.get("episodes", []), metrics.get("validation_success", []), strict=False)
    return [(episodes or 0, score) for episodes, score in logged if score is not None]


def _validated(run: RunResult, budget: float) -> Curve:
    """A run that diverged keeps the score of its last weights for the rest of the budget."""
    points = points_of(run.curve)
    if not points or run.status != "diverged":
        return points
    if points[-1][0] < (run.episodes or 0):  # it was not validated as it diverged, so its test score stands in
        points.append((run.episodes or 0, next(iter(run.scores.values()))["success"] or 0))
    return [*points, (budget, points[-1][1])]


def auc(curve: Curve, budget: float | None = None) -> float:
    """Return the mean height of the curve over its first `budget` episodes, or over all of them."""
    budget, area = budget or curve[-1][0], 0.0
    for (x1, y1), (x2, y2) in itertools.pairwise(curve):
        if (width := min(x2, budget) - x1) > 0:
            area += width * (y1 + (y2 - y1) * width / (x2 - x1) / 2)
    return area / budget


def to_threshold(curve: Curve, threshold: float) -> float:
    """Return the episodes played at the first validation that reached the threshold, or infinity if none did."""
    return next((episodes for episodes, score in curve if score >= threshold), math.inf)


def shared_budget(curves: Collection[dict[int, Curve]]) -> float:
    """Return the episodes that every one of these arms' runs has played. Speeds are compared over no more."""
    return min((curve[-1][0] for by_seed in curves for curve in by_seed.values()), default=0)


def score(curve: Curve, metric: str, threshold: float | None, budget: float) -> float:
    """Return a run's speed as a number that can be averaged over seeds.

    A seed that never reaches the threshold counts as taking the whole budget. The mean is then the restricted mean
    time of survival analysis, which leaves out no seed and assumes nothing about what more episodes would have done.
    """
    return auc(curve, budget) if metric == "auc" else min(budget, to_threshold(curve, threshold or math.inf))

"""Reads the validation curves of a study's runs, and scores how fast they rise."""

import math
from collections.abc import Collection, Sequence

from turnlab.stats.curves import Curve, auc, to_threshold
from turnlab.store.metrics import sign_of
from turnlab.store.results import SCORED, RunResult, StudyResults

Curves = dict[str, dict[int, Curve]]  # by arm and seed


def points_of(metrics: dict[str, list[float | None]]) -> Curve:
    """Return a run's curve, as pairs of episodes and validation success; or for a command, of steps and scores."""
    logged = zip(
        metrics.get("episodes", []), metrics.get("score") or metrics.get("validation_success", []), strict=False
    )
    return [(episodes or 0, score) for episodes, score in logged if score is not None]


def by_seed(runs: Sequence[RunResult]) -> dict[int, Curve]:
    """Return the curves of one arm's scored runs. A run that diverged keeps its last score to the end of the budget."""
    scored, curves = [run for run in runs if run.status in SCORED], {}
    for run in scored:
        points = points_of(run.curve)
        if points and run.status == "diverged":
            if points[-1][0] < (run.episodes or 0):  # it was not validated as it diverged, so its test score stands in
                points.append((run.episodes or 0, next(iter(run.scores.values()))["success"] or 0))
            points.append((max(each.episodes or 0 for each in scored), points[-1][1]))
        if len(points) > 1 and points[-1][0]:
            curves[run.seed] = points
    return curves


def validation_curves(results: StudyResults, arms: Collection[str]) -> Curves:
    runs = results.runs_by_arm()
    return {arm: by_seed(runs[arm]) for arm in arms}


def shared_budget(curves: Curves) -> float:
    """Return the number of training episodes that all these curves cover. Speeds are compared over no more."""
    return min((curve[-1][0] for seeds in curves.values() for curve in seeds.values()), default=0)


def reached_at(results: StudyResults, curve: Curve, budget: float = math.inf) -> float:
    """Return when a curve first reaches the study's threshold: from above, if a lower score is better."""
    if results.threshold is None:
        return math.nan
    sign = sign_of(results.program.get("better"))
    return to_threshold([(at, sign * score) for at, score in curve], sign * results.threshold, budget)


def scores(results: StudyResults, metric: str, arms: Collection[str]) -> dict[str, dict[int, float]]:
    """Return `auc` or `to_threshold` by arm and seed, over the budget that these arms share."""
    curves = validation_curves(results, arms)
    budget = shared_budget(curves)

    def score(curve: Curve) -> float:
        return auc(curve, budget) if metric == "auc" else reached_at(results, curve, budget)

    return {arm: {seed: score(curve) for seed, curve in seeds.items()} for arm, seeds in curves.items()}

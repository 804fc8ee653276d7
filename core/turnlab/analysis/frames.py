"""A study's results as data frames: the contents of the report's CSV files."""

import itertools
import math
from collections.abc import Collection, Sequence
from statistics import fmean, median
from typing import Any

import numpy as np
import pandas as pd

from turnlab.analysis import learning_speed, reasoning
from turnlab.analysis.comparisons import Rule, judged
from turnlab.stats.estimates import RATE, UNBOUNDED, Bounds, Estimate, of_differences, over_seeds_and_tasks
from turnlab.store.metrics import is_logged, is_of_test_tasks, is_rate, is_speed
from turnlab.store.results import SCORED, RunResult, StudyResults

BySeed = dict[int, float]
FEW_TASKS = 200  # with fewer, a report shows the interval over tasks too


def rule(results: StudyResults) -> Rule:
    return Rule(True, results.margin, results.report.better, len(results.looks) or 1)


def bounds(metric: str) -> Bounds:
    if is_rate(metric):
        return RATE
    return (0, math.inf) if metric in ("steps", "to_threshold") else UNBOUNDED


def test_sets(results: StudyResults) -> dict[str, str]:
    """Return, in words, the test sets that the headline has a value for."""
    metric, first = results.report.metric, next(iter(results.test_sets))
    if is_speed(metric):
        budget = learning_speed.shared_budget(validation_curves(results, results.arms).values())
        return {first: f"validation tasks, over the first {budget:,.0f} episodes of RL"}
    return {first: "the last update of RL"} if is_logged(metric) else results.test_sets


def before_and_after(run: RunResult, metric: str, test_set: str) -> tuple[float | None, float | None]:
    """Return a run's score before RL and after it. A learning speed has neither."""
    if run.status not in SCORED:
        return None, None
    if is_logged(metric):
        logged = [value for value in run.curve.get(metric, []) if value is not None]
        return (logged[0], logged[-1]) if logged else (None, None)
    return run.scores[test_set].get(f"{metric}_start"), run.scores[test_set].get(metric)


def validation_curves(results: StudyResults, arms: Collection[str]) -> dict[str, dict[int, learning_speed.Curve]]:
    runs = by_arm(results)
    return {arm: learning_speed.validation_curves(runs[arm]) for arm in arms}


def finals(
    results: StudyResults, test_set: str, metric: str | None = None, arms: Collection[str] | None = None
) -> dict[str, BySeed]:
    """Return the scores that are compared, by arm and seed: by default the headline's, of all arms."""
    metric, arms = metric or results.report.metric, arms or results.arms
    if is_speed(metric):
        budget = learning_speed.shared_budget((curves := validation_curves(results, arms)).values())
        return {
            arm: {seed: learning_speed.score(curve, metric, results.threshold, budget) for seed, curve in own.items()}
            for arm, own in curves.items()
        }
    scores: dict[str, BySeed] = {arm: {} for arm in arms}
    for run in results.runs:
        if run.arm in scores and (score := before_and_after(run, metric, test_set)[1]) is not None:
            scores[run.arm][run.seed] = score
    return scores


def task_grid(runs: Sequence[RunResult], test_set: str, metric: str) -> np.ndarray | None:
    """Return the runs' scores as [runs, tasks], if they were all scored on one list of tasks."""
    columns = [run.tasks.get(test_set, {}) for run in runs]
    if not all(metric in each for each in columns) or len({each["list"] for each in columns}) != 1:
        return None
    grid = np.array([each[metric] for each in columns], dtype=float)
    return grid[:, ~np.isnan(grid).any(0)] if not np.isnan(grid).any(0).all() else None


def tasks_matter(tasks: int, over_seeds: tuple[float, float], over_both: tuple[float, float]) -> bool:
    """Say whether the interval over tasks is worth showing: there are few tasks, or it is wider by half."""
    width = over_both[1] - over_both[0]
    return not math.isnan(width) and (tasks < FEW_TASKS or width > 1.5 * (over_seeds[1] - over_seeds[0]))


def by_arm(results: StudyResults) -> dict[str, list[RunResult]]:
    arms: dict[str, list[RunResult]] = {arm: [] for arm in results.arms}
    for run in results.runs:
        arms[run.arm].append(run)
    return arms


def _identity(results: StudyResults, arm: str) -> dict[str, Any]:
    return {factor: results.arms[arm]["levels"].get(factor) for factor in results.factors} | {"arm": arm}


def runs(results: StudyResults) -> pd.DataFrame:
    rows, metric, validated = [], results.report.metric, validation_curves(results, results.arms)
    for run, test_set in itertools.product(results.runs, results.test_sets):
        row = {"run_id": run.run_id, **_identity(results, run.arm), "seed": run.seed, "test_set": test_set}
        row |= {"status": run.status, **run.scores[test_set]}
        if is_logged(metric):
            row |= dict(zip((f"{metric}_start", metric), before_and_after(run, metric, test_set), strict=True))
        curve, threshold = validated[run.arm].get(run.seed), results.threshold
        row["auc"] = learning_speed.auc(curve) if curve else math.nan
        row["to_threshold"] = learning_speed.to_threshold(curve, threshold) if curve and threshold else math.nan
        row |= {name: getattr(run, name) for name in ("episodes", "seconds", "weights_sha256", "cause")}
        last = run.curve["update"][-1] if run.status in SCORED and run.curve.get("update") else None
        rows.append(row | {"update": last} | run.scored.get(test_set, {}))
    return pd.DataFrame(rows).astype({"success_start": float, "success": float, "episodes": "Int64", "update": "Int64"})


def curves(results: StudyResults) -> pd.DataFrame:
    """Built a column at a time: a dictionary for each row would not fit in memory for a large study."""
    lengths = [len(run.curve.get("episodes", [])) for run in results.runs]
    owners = pd.DataFrame(
        [{"run_id": run.run_id, **_identity(results, run.arm), "seed": run.seed} for run in results.runs]
    )
    frame = owners.loc[owners.index.repeat(lengths)].reset_index(drop=True)
    own = [run.curve | reasoning.curves(run, results.report.patterns) for run in results.runs]
    for metric in dict.fromkeys(["update", "episodes", *itertools.chain.from_iterable(own)]):
        values = (curve.get(metric) or [None] * length for curve, length in zip(own, lengths, strict=True))
        frame[metric] = pd.Series(list(itertools.chain.from_iterable(values)), dtype=float)
    return frame


def steps_per_reward(of: list[RunResult]) -> float:
    """Over all training episodes: the steps taken for each step that paid something."""
    steps, paid = (sum(value or 0 for run in of for value in run.curve.get(key, [])) for key in ("steps", "paid_steps"))
    return steps / paid if paid else math.inf if steps else math.nan


def _mean(values: list[float]) -> float:
    return fmean(values) if values else math.nan


def _speed(own: list[RunResult], threshold: float | None) -> dict[str, float]:
    """Return an arm's budget, and how soon its validation curves rose."""
    scored, curves = [run for run in own if run.status in SCORED], learning_speed.validation_curves(own).values()
    row = {name: _mean([getattr(run, name) or 0 for run in scored]) for name in ("episodes", "seconds")}
    if any("tokens" in run.curve for run in scored):
        row["tokens"] = _mean([sum(filter(None, run.curve.get("tokens", []))) for run in scored])
    row |= Estimate.of_mean([learning_speed.auc(curve) for curve in curves]).within(RATE).columns("auc")
    if threshold:  # a seed that never gets there counts as last, so the median is not only of the lucky ones
        firsts = [learning_speed.to_threshold(curve, threshold) for curve in curves]
        row |= {"to_threshold": median(firsts) if firsts else math.nan, "reached": sum(map(math.isfinite, firsts))}
    return row


def summary(results: StudyResults) -> pd.DataFrame:
    rows, metric = [], results.report.metric
    scale, final_scores = bounds(metric), {name: finals(results, name) for name in test_sets(results)}
    for (arm, own), test_set in itertools.product(by_arm(results).items(), final_scores):
        scores = [before_and_after(run, metric, test_set) for run in own]
        both = [(before, after) for before, after in scores if before is not None and after is not None]
        final = Estimate.of_mean(seeds := list(final_scores[test_set][arm].values())).within(scale)
        ranked = sorted(seeds, reverse=results.report.better == "lower") or [math.nan]
        row = {**_identity(results, arm), "test_set": test_set, "n": final.seeds, **final.columns("mean", "")}
        row |= {"worst_of_seeds": ranked[0], "best_of_seeds": ranked[-1]}
        if is_of_test_tasks(metric):
            grid = task_grid([run for run in own if run.seed in final_scores[test_set][arm]], test_set, metric)
            over_tasks = Estimate.of_mean([]) if grid is None else over_seeds_and_tasks(grid).within(scale)
            row |= dict(zip(("tasks_ci_low", "tasks_ci_high"), over_tasks.interval(), strict=True))
        gains = Estimate.of_mean([after - before for before, after in both])
        row |= gains.within(of_differences(scale)).columns("gain")
        row |= {"start": _mean([before for before, _ in both]), "steps_per_reward": steps_per_reward(own)}
        for name in dict.fromkeys(name for run in own for name in run.scores[test_set]):
            if name.startswith("pass@") and not name.endswith("_start"):
                values = (run.scores[test_set].get(name) for run in own)
                row |= Estimate.of_mean([value for value in values if value is not None]).within(RATE).columns(name)
        row |= _speed(own, results.threshold)
        rows.append(
            row | {state: sum(run.status == state for run in own) for state in ("diverged", "failed", "pending")}
        )
    return pd.DataFrame(rows)


def difference(results: StudyResults, a: BySeed, b: BySeed) -> Estimate:
    """Estimate `a` less `b` in the headline, paired by seed."""
    return Estimate.difference(a, b, True).within(of_differences(bounds(results.report.metric)))


def comparisons(results: StudyResults) -> pd.DataFrame:
    """Set each arm against its baseline. These are exploratory, and one family for Holm's correction."""
    scores = {test_set: finals(results, test_set) for test_set in test_sets(results)}
    rows = [(a, b, test_set) for test_set in scores for a, b in results.comparisons]
    family = [difference(results, scores[test_set][a], scores[test_set][b]) for a, b, test_set in rows]
    return pd.DataFrame(rows, columns=["a", "b", "test_set"]).join(judged(family, rule(results)))

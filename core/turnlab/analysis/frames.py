"""A study's results as data frames: the contents of the report's CSV files."""

import math
from typing import Any

import pandas as pd

from turnlab.analysis.statistics import holm, interval, paired_p, verdict
from turnlab.store.results import RunResult, StudyResults

SCORED = ("done", "diverged")  # a diverged run counts, at the score of the weights that it ended with


def _identity(results: StudyResults, arm: str) -> dict[str, Any]:
    return {factor: results.arms[arm]["levels"].get(factor) for factor in results.factors} | {"arm": arm}


def runs(results: StudyResults) -> pd.DataFrame:
    rows = [
        {"run_id": run.run_id, **_identity(results, run.arm), "seed": run.seed, "test_set": test_set}
        | {"status": run.status, **scores}
        | {name: getattr(run, name) for name in ("episodes", "seconds", "weights_sha256", "cause")}
        for run in results.runs
        for test_set, scores in run.scores.items()
    ]
    return pd.DataFrame(rows).astype({"success_start": float, "success": float, "episodes": "Int64"})


def curves(results: StudyResults) -> pd.DataFrame:
    rows = [
        {"run_id": run.run_id, **_identity(results, run.arm), "seed": run.seed}
        | dict(zip(run.curve, values, strict=True))
        for run in results.runs
        for values in zip(*run.curve.values(), strict=True)
    ]
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=["run_id", "arm", "seed", "update", "episodes"])


def steps_per_reward(of: list[RunResult]) -> float:
    """Over all training episodes: the steps taken for each step that paid something."""
    steps, paid = (sum(value or 0 for run in of for value in run.curve.get(key, [])) for key in ("steps", "paid_steps"))
    return steps / paid if paid else math.inf if steps else math.nan


def summary(results: StudyResults) -> pd.DataFrame:
    rows = []
    for (test_set, arm), all_runs in runs(results).groupby(["test_set", "arm"], sort=False):
        scored = all_runs[all_runs.status.isin(SCORED)]
        row = {**_identity(results, arm), "test_set": test_set, "n": len(scored)}
        for mean, prefix, values in (
            ("mean", "", scored.success),
            ("gain", "gain_", scored.success - scored.success_start),
        ):
            low, high = interval(values)
            row |= {mean: values.mean(), f"{prefix}ci_low": low, f"{prefix}ci_high": high}
        row["start"] = scored.success_start.mean()
        row["steps_per_reward"] = steps_per_reward([run for run in results.runs if run.arm == arm])
        rows.append(row | {status: (all_runs.status == status).sum() for status in ("diverged", "failed", "pending")})
    return pd.DataFrame(rows)


def comparisons(results: StudyResults) -> pd.DataFrame:
    """`a` less `b`, paired by seed. Holm's correction covers the comparisons of one test set."""
    frame, rows = runs(results), []
    for test_set in results.test_sets:
        scored = frame[(frame.test_set == test_set) & frame.status.isin(SCORED)]
        scores = scored.pivot(index="seed", columns="arm", values="success").reindex(columns=list(results.arms))
        differences = [(scores[a] - scores[b]).dropna() for a, b in results.comparisons]
        adjusted = holm([paired_p(difference) for difference in differences])
        for (a, b), each, p in zip(results.comparisons, differences, adjusted, strict=True):
            rows.append([a, b, test_set, len(each), each.mean(), *interval(each), p, verdict(each.mean(), p)])
    return pd.DataFrame(rows, columns=["a", "b", "test_set", "n", "diff", "ci_low", "ci_high", "p_adjusted", "verdict"])

"""A study's results as data frames: the contents of the report's CSV files."""

import itertools
import math
from statistics import fmean, median
from typing import Any

import pandas as pd

from turnlab.analysis.comparisons import compare
from turnlab.analysis.statistics import interval
from turnlab.store.results import RunResult, StudyResults

SCORED = ("done", "diverged")  # a diverged run counts, at the score of the weights that it ended with
LEARNED = 0.05  # the least gain that counts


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
    """Built a column at a time: a dictionary for each row would not fit in memory for a large study."""
    lengths = [len(run.curve.get("episodes", [])) for run in results.runs]
    owners = pd.DataFrame(
        [{"run_id": run.run_id, **_identity(results, run.arm), "seed": run.seed} for run in results.runs]
    )
    frame = owners.loc[owners.index.repeat(lengths)].reset_index(drop=True)
    for metric in dict.fromkeys(["update", "episodes", *(metric for run in results.runs for metric in run.curve)]):
        values = (run.curve.get(metric) or [None] * length for run, length in zip(results.runs, lengths, strict=True))
        frame[metric] = pd.Series(list(itertools.chain.from_iterable(values)), dtype=float)
    return frame


def steps_per_reward(of: list[RunResult]) -> float:
    """Over all training episodes: the steps taken for each step that paid something."""
    steps, paid = (sum(value or 0 for run in of for value in run.curve.get(key, [])) for key in ("steps", "paid_steps"))
    return steps / paid if paid else math.inf if steps else math.nan


def _scores(of: list[RunResult], test_set: str, key: str) -> dict[int, float]:
    """By seed."""
    return {run.seed: run.scores[test_set][key] or 0.0 for run in of if run.status in SCORED}


def _by_arm(results: StudyResults) -> dict[str, list[RunResult]]:
    arms: dict[str, list[RunResult]] = {arm: [] for arm in results.arms}
    for run in results.runs:
        arms[run.arm].append(run)
    return arms


def _mean(values: list[float]) -> float:
    return fmean(values) if values else math.nan


def _validated(run: RunResult) -> list[tuple[float, float]]:
    points = zip(run.curve.get("episodes", []), run.curve.get("validation_success", []), strict=False)
    return [(episodes or 0, score) for episodes, score in points if score is not None]


def _speed(own: list[RunResult], threshold: float | None) -> dict[str, float]:
    """The budget, and how soon the validation curve rose."""
    scored = [run for run in own if run.status in SCORED]
    curves = [points for run in scored if len(points := _validated(run)) > 1]
    areas = [
        sum((x2 - x1) * (y1 + y2) / 2 for (x1, y1), (x2, y2) in itertools.pairwise(points)) / points[-1][0]
        for points in curves
    ]
    row = {name: _mean([getattr(run, name) or 0 for run in scored]) for name in ("episodes", "seconds")}
    row |= dict(zip(("auc", "auc_ci_low", "auc_ci_high"), (_mean(areas), *interval(areas)), strict=True))
    if threshold:  # a seed that never gets there counts as last, so the median is not only of the lucky ones
        firsts = [next((x for x, y in points if y >= threshold), math.inf) for points in curves]
        row |= {"to_threshold": median(firsts) if firsts else math.nan, "reached": sum(map(math.isfinite, firsts))}
    return row


def summary(results: StudyResults) -> pd.DataFrame:
    rows = []
    for (arm, own), test_set in itertools.product(_by_arm(results).items(), results.test_sets):
        start, final = (list(_scores(own, test_set, key).values()) for key in ("success_start", "success"))
        gain = [after - before for before, after in zip(start, final, strict=True)]
        row = {**_identity(results, arm), "test_set": test_set, "n": len(final)}
        for mean, prefix, values in (("mean", "", final), ("gain", "gain_", gain)):
            low, high = interval(values)
            row |= {mean: _mean(values), f"{prefix}ci_low": low, f"{prefix}ci_high": high}
        row |= {"start": _mean(start), "steps_per_reward": steps_per_reward(own)} | _speed(own, results.threshold)
        rows.append(
            row | {state: sum(run.status == state for run in own) for state in ("diverged", "failed", "pending")}
        )
    return pd.DataFrame(rows)


def comparisons(results: StudyResults) -> pd.DataFrame:
    """`a` less `b`, paired by seed. Holm's correction covers the comparisons of one test set."""
    parts = []
    for test_set in results.test_sets:
        scores = {arm: _scores(own, test_set, "success") for arm, own in _by_arm(results).items()}
        parts.append(compare(scores, results.comparisons, True, results.margin))
        parts[-1].insert(2, "test_set", test_set)
    return pd.concat(parts, ignore_index=True)


def two_fates(results: StudyResults) -> list[str]:
    """Warns of arms where some seeds learn and others never do. A t interval then covers far less than it claims."""
    said = []
    for (arm, own), test_set in itertools.product(_by_arm(results).items(), results.test_sets):
        start, final = (_scores(own, test_set, key) for key in ("success_start", "success"))
        gains = [final[seed] - start[seed] for seed in final]
        if gains and max(gains) >= 4 * LEARNED and min(gains) < LEARNED:
            learned, where = sum(gain >= LEARNED for gain in gains), f" on {test_set}" * (len(results.test_sets) > 1)
            said.append(f"{arm}{where}: {learned} of {len(gains)} learned. Its interval is too narrow to trust.")
    return said

"""A study's results as data frames: the contents of the report's CSV files."""

import itertools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean, median
from typing import Any

import numpy as np
import pandas as pd

from turnlab.analysis import learning_speed
from turnlab.analysis.comparisons import Rule, judged
from turnlab.stats.curves import auc
from turnlab.stats.estimates import RATE, UNBOUNDED, Bounds, Estimate, of_differences, over_seeds_and_tasks
from turnlab.store.metrics import is_logged, is_of_test_tasks, is_speed, k_of
from turnlab.store.results import SCORED, RunResult, StudyResults

BySeed = dict[int, float]
ENOUGH_TASKS = 200  # with fewer test tasks, a report shows the interval over tasks too
REASONING_PATTERNS = {  # the default of report.patterns: the four families of OpenWebRL's analysis
    "summing up": r"\b(so far|already|previous(ly)?|earlier|I have (\w+ed|found|seen))\b",
    "diagnosing": r"\b(block(s|ed|ing)|pop-?up|captcha|error|failed|did ?n[o']t (work|load|change)|not visible)\b",
    "retrying": r"\b(try(ing)? (again|another|a different)|retry|instead|alternative(ly)?|go back)\b",
    "checking": r"\b(check|verify|confirm|make sure|requirements?|constraints?|criteria)\b",
}


def rule(results: StudyResults) -> Rule:
    return Rule(True, results.margin, results.report.better, len(results.looks) or 1)


def bounds(results: StudyResults, metric: str | None = None) -> Bounds:
    """Return the lowest and highest value that a metric, by default the headline, can have."""
    if results.is_rate(metric := metric or results.report.metric):
        return RATE
    return (0, math.inf) if metric in ("steps", "to_threshold") else UNBOUNDED


def test_sets(results: StudyResults, metric: str | None = None) -> dict[str, str]:
    """Describe each test set that a metric, by default the headline, has a value for."""
    metric, first = metric or results.report.metric, next(iter(results.test_sets))
    if is_speed(metric):
        budget = learning_speed.shared_budget(learning_speed.validation_curves(results, results.arms))
        span = (
            "each run's log, up to step {}" if results.program else "validation tasks, over the first {} episodes of RL"
        )
        return {first: span.format(f"{budget:,.0f}")}
    return {first: "the last update of RL"} if is_logged(metric) else results.test_sets


def before_and_after(run: RunResult, metric: str, test_set: str) -> tuple[float | None, float | None]:
    """Return a run's score before RL and after it. A learning speed has neither."""
    if run.status not in SCORED:
        return None, None
    if is_logged(metric):
        logged = run.logged(metric)
        return (logged[0], logged[-1]) if logged else (None, None)
    return run.scores[test_set].get(f"{metric}_start"), run.scores[test_set].get(metric)


def finals(
    results: StudyResults, test_set: str, metric: str | None = None, arms: Collection[str] | None = None
) -> dict[str, BySeed]:
    """Return the scores that are compared, by arm and seed: by default the headline's, of all arms."""
    metric, arms = metric or results.report.metric, arms or results.arms
    if is_speed(metric):
        return learning_speed.scores(results, metric, arms)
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
    """Say whether to show the interval over tasks: if tasks are few, or it is over 1.5 times the one over seeds."""
    width = over_both[1] - over_both[0]
    return not math.isnan(width) and (tasks < ENOUGH_TASKS or width > 1.5 * (over_seeds[1] - over_seeds[0]))


def _arm_columns(results: StudyResults, arm: str) -> dict[str, Any]:
    return {factor: results.arms[arm]["levels"].get(factor) for factor in results.factors} | {"arm": arm}


def runs(results: StudyResults) -> pd.DataFrame:
    """Return the rows of runs.csv: one for each run and test set."""
    rows, metric, validated = [], results.report.metric, learning_speed.validation_curves(results, results.arms)
    for run, test_set in itertools.product(results.runs, results.test_sets):
        row = {"run_id": run.run_id, **_arm_columns(results, run.arm), "seed": run.seed, "test_set": test_set}
        row |= {"status": run.status, **run.scores[test_set]}
        if is_logged(metric):
            row[f"{metric}_start"], row[metric] = before_and_after(run, metric, test_set)
        curve = validated[run.arm].get(run.seed)
        row["auc"] = auc(curve) if curve else math.nan
        row["to_threshold"] = learning_speed.reached_at(results, curve) if curve else math.nan
        row |= {name: getattr(run, name) for name in ("episodes", "seconds", "weights_sha256", "cause")}
        last = run.curve["update"][-1] if run.status in SCORED and run.curve.get("update") else None
        rows.append(row | {"update": last} | run.scored.get(test_set, {}))
    if results.program:
        frame = pd.DataFrame(rows).astype({"score_start": float, "score": float})
        return frame.drop(columns=["episodes", "weights_sha256"]).rename(columns={"update": "step"})
    return pd.DataFrame(rows).astype({"success_start": float, "success": float, "episodes": "Int64", "update": "Int64"})


def curves(results: StudyResults) -> pd.DataFrame:
    """Return the rows of curves.csv. It is built by columns, since a large study's rows would not fit in memory."""
    lengths = [len(run.curve.get("episodes", [])) for run in results.runs]
    names = [{"run_id": run.run_id, **_arm_columns(results, run.arm), "seed": run.seed} for run in results.runs]
    frame = pd.DataFrame(names).take(np.repeat(range(len(names)), lengths)).reset_index(drop=True)
    logs = [run.curve | _reasoning_curves(run, results.report.patterns or REASONING_PATTERNS) for run in results.runs]
    for metric in dict.fromkeys(["update", "episodes", *itertools.chain.from_iterable(logs)]):
        values = (log.get(metric) or [None] * length for log, length in zip(logs, lengths, strict=True))
        frame[metric] = pd.Series(list(itertools.chain.from_iterable(values)), dtype=float)
    return frame


def _reasoning_curves(run: RunResult, patterns: Mapping[str, str]) -> dict[str, list[Any]]:
    """Return, for each pattern and update, the share of sampled turns whose reasoning matches, and its mean length."""
    found: dict[str, list[Any]] = {}
    updates = range(len(run.curve.get("episodes", [])))
    for name, pattern in patterns.items() if run.reasoning else ():
        shares, lengths = {}, {}
        for row in run.reasoning:
            texts = [text for text in row["texts"] if re.search(pattern, text, re.IGNORECASE)]
            counts = [row["texts"][text] for text in texts]
            shares[row["update"]] = sum(counts) / row["turns"]
            lengths[row["update"]] = fmean([len(text.split()) for text in texts], counts) if texts else None
        found[f"reasoning/{name}"] = [shares.get(update) for update in updates]
        found[f"reasoning_words/{name}"] = [lengths.get(update) for update in updates]
    return found


def steps_per_reward(runs: list[RunResult]) -> float:
    """Return the steps that these runs took in training for each step that earned a reward."""
    steps, rewarded = (sum(value for run in runs for value in run.logged(key)) for key in ("steps", "paid_steps"))
    return steps / rewarded if rewarded else math.inf if steps else math.nan


def _mean(values: list[float]) -> float:
    return fmean(values) if values else math.nan


def _budget_and_speed(results: StudyResults, runs: list[RunResult]) -> dict[str, float]:
    """Return an arm's mean cost in RL, and how soon its validation curves rose."""
    scored, curves = [run for run in runs if run.status in SCORED], learning_speed.by_seed(runs).values()
    row = {name: _mean([getattr(run, name) or 0 for run in scored]) for name in ("episodes", "seconds")}
    if any("tokens" in run.curve for run in scored):
        row["tokens"] = _mean([sum(run.logged("tokens")) for run in scored])
    row |= Estimate.of_mean([auc(curve) for curve in curves], bounds(results, "auc")).columns("auc")
    if results.threshold is not None:  # a seed that never gets there counts as last, so that none is left out
        firsts = [learning_speed.reached_at(results, curve) for curve in curves]
        row |= {"to_threshold": median(firsts) if firsts else math.nan, "reached": sum(map(math.isfinite, firsts))}
    return row


def summary(results: StudyResults) -> pd.DataFrame:
    """Return the rows of summary.csv: one for each arm and test set."""
    rows, metric = [], results.report.metric
    scale, final_scores = bounds(results), {name: finals(results, name) for name in test_sets(results)}
    for (arm, runs), test_set in itertools.product(results.runs_by_arm().items(), final_scores):
        by_seed = final_scores[test_set][arm]
        ranked = sorted(by_seed.values(), reverse=results.report.better == "lower") or [math.nan]
        row = {**_arm_columns(results, arm), "test_set": test_set, "n": len(by_seed)}
        row |= Estimate.of_mean(list(by_seed.values()), scale).columns("mean", "")
        row |= {"worst_of_seeds": ranked[0], "best_of_seeds": ranked[-1]}
        if is_of_test_tasks(metric):
            grid = task_grid([run for run in runs if run.seed in by_seed], test_set, metric)
            over_tasks = Estimate.of_mean([]) if grid is None else over_seeds_and_tasks(grid).within(scale)
            row["tasks_ci_low"], row["tasks_ci_high"] = over_tasks.interval()
        scores = [before_and_after(run, metric, test_set) for run in runs]
        both = [(before, after) for before, after in scores if before is not None and after is not None]
        row |= Estimate.of_mean([after - before for before, after in both], of_differences(scale)).columns("gain")
        row |= {"start": _mean([before for before, _ in both]), "steps_per_reward": steps_per_reward(runs)}
        for name in dict.fromkeys(name for run in runs for name in run.scores[test_set] if k_of(name)):
            values = (run.scores[test_set].get(name) for run in runs)
            row |= Estimate.of_mean([value for value in values if value is not None], RATE).columns(name)
        row |= _budget_and_speed(results, runs)
        row |= {status: sum(run.status == status for run in runs) for status in ("diverged", "failed", "pending")}
        rows.append(row)
    return pd.DataFrame(rows)


def comparisons(results: StudyResults) -> pd.DataFrame:
    """Return the rows of comparisons.csv: each arm against its baseline, on each test set."""
    return compare_arms(results, {(name,): finals(results, name) for name in test_sets(results)}, ["test_set"])


def compare_arms(
    results: StudyResults, groups: Mapping[tuple[str, ...], Mapping[str, BySeed]], columns: list[str]
) -> pd.DataFrame:
    """Test the study's pairs of arms within each group of scores, as one family. `columns` name a group's key."""
    scale, rows, family = of_differences(bounds(results)), [], []
    for (key, scores), (a, b) in itertools.product(groups.items(), results.comparisons):
        rows.append((a, b, *key))
        family.append(Estimate.difference(scores.get(a, {}), scores.get(b, {}), paired=True).within(scale))
    return pd.DataFrame(rows, columns=["a", "b", *columns]).join(judged(family, rule(results)))

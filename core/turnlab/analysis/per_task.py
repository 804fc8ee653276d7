"""A study's scores on single tasks: their export, the headline by tag, and the measures across tasks."""

import numpy as np
import pandas as pd

from turnlab.analysis import frames
from turnlab.analysis.comparisons import judged
from turnlab.stats import across_tasks
from turnlab.stats.estimates import Estimate
from turnlab.store.results import StudyResults


def tasks(results: StudyResults) -> pd.DataFrame:
    """A row for each run, test set and task."""
    lists = [
        pd.DataFrame(list(tags.values()), pd.Index(list(tags), name="task")).add_prefix("tag/").reset_index()
        for tags in results.task_lists
    ]
    parts = [
        pd.DataFrame(
            {"run_id": run.run_id, "arm": run.arm, "seed": run.seed, "test_set": test_set}
            | dict(lists[columns["list"]].items())
            | {name: np.array(values, dtype=float) for name, values in columns.items() if name != "list"}
        )
        for run in results.runs
        for test_set, columns in run.tasks.items()
    ]
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()


def _by_tag(results: StudyResults, scores: pd.DataFrame) -> pd.Series:
    """Each run's mean of the headline over the tasks with each value of the tag. Empty if no task has that tag."""
    tag, metric = f"tag/{results.report.by}", results.report.metric
    if tag not in scores or metric not in scores:
        return pd.Series(dtype=float)
    tagged = scores.assign(tag=scores[tag].fillna("none").astype(str)).dropna(subset=metric)
    return tagged.groupby(["test_set", "tag", "arm", "seed"])[metric].mean()


def split(results: StudyResults, scores: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The summary and the comparisons for each value of the tag. The latter are one family for Holm's correction."""
    if (means := _by_tag(results, scores)).empty:
        return pd.DataFrame(), pd.DataFrame()
    seeds = {key: dict(own.droplevel([0, 1, 2])) for key, own in means.groupby(level=[0, 1, 2])}
    parts = dict.fromkeys(key[:2] for key in seeds)
    rows = [
        {"arm": arm, "test_set": test_set, "tag": tag, "n": len(own)}
        | Estimate.of_mean(list(own.values())).within(frames.bounds(results.report.metric)).columns("mean", "")
        for (test_set, tag, arm), own in seeds.items()
    ]
    pairs = [(a, b, *part) for part in parts for a, b in results.comparisons]
    family = [frames.difference(results, seeds.get((*p, a), {}), seeds.get((*p, b), {})) for a, b, *p in pairs]
    named = pd.DataFrame(pairs, columns=["a", "b", "test_set", "tag"])
    return pd.DataFrame(rows), named.join(judged(family, frames.rule(results)))


def grids(results: StudyResults, scores: pd.DataFrame) -> tuple[across_tasks.Grids, str]:
    """Each arm's headline as [seeds, tasks], and what stands for a task there.

    Single tasks do only if they have more than wins and losses to tell: on those, every such measure restates the mean.
    """
    test_sets, metric = frames.test_sets(results), results.report.metric
    if not (means := _by_tag(results, scores)).empty:
        table, what = means.unstack(["test_set", "tag"]), f"values of {results.report.by}"
    elif len(test_sets) > 2:
        finals = {name: frames.finals(results, name).items() for name in test_sets}
        columns = {name: {(arm, s): v for arm, own in by for s, v in own.items()} for name, by in finals.items()}
        table, what = pd.DataFrame(columns), "test sets"
    elif metric in scores and scores[metric].nunique() > 2:
        table, what = scores.pivot(index=["arm", "seed"], columns=["test_set", "task"], values=metric), "tasks"
    else:
        return {}, ""
    if (table := table.dropna(axis=1)).empty or len(table.columns) < 2:  # those that every run has
        return {}, ""
    count, sets = len(table.columns), table.columns.get_level_values(0).nunique()
    if not means.empty:  # each value of the tag has a column for each test set
        count, what = table.columns.get_level_values("tag").nunique(), what + f" on {sets} test sets" * (sets > 1)
    return {arm: own.to_numpy() for arm, own in table.groupby(level=0)}, f"{count} {what}"


def across(results: StudyResults, grids: across_tasks.Grids) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Interquartile means by arm, and probabilities of improvement by pair."""
    scale = frames.bounds(results.report.metric)
    means = [
        {"arm": a} | across_tasks.interquartile_mean(grid).within(scale).columns("iqm") for a, grid in grids.items()
    ]
    pairs = results.comparisons if grids else []
    chances = across_tasks.improvements(grids, pairs, results.report.better)
    return pd.DataFrame(means), pd.DataFrame(pairs, columns=["a", "b"]).join(chances)

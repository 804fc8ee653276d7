"""Data frames of a study's scores on single tasks, of the headline by tag, and of the measures across tasks."""

from collections import defaultdict

import numpy as np
import pandas as pd

from turnlab.analysis import frames
from turnlab.stats import across_tasks
from turnlab.stats.estimates import Estimate
from turnlab.store.results import StudyResults


def tasks(results: StudyResults) -> pd.DataFrame:
    """Return the rows of tasks.csv: one for each run, test set and task."""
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


def endings(results: StudyResults) -> pd.DataFrame:
    """Return the rows of endings.csv. An arm that is only scored has just those of `after`."""
    rows, trained = [], results.trained
    for run in results.runs:
        for test_set, ends in run.ends.items():
            plain = [["after", end.replace("_", " "), None, count] for end, count in ends.items()]
            own = (row for row in run.endings.get(test_set, plain) if row[0] == "after" or run.arm in trained)
            rows += [[run.run_id, run.arm, run.seed, test_set, *row] for row in own]
    columns = ["run_id", "arm", "seed", "test_set", "when", "ending", "steps", "episodes"]
    return pd.DataFrame(rows, columns=columns).astype({"steps": "Int64"})


def tag_values(scores: pd.DataFrame, tag: str | None) -> pd.Series:
    """Return a tag's value for each row of tasks.csv, with `none` for a task that lacks it."""
    return scores[f"tag/{tag}"].fillna("none").astype(str)


def steps_needed(scores: pd.DataFrame) -> pd.Series:
    """Return, for each row of tasks.csv, the fewest steps in which any run won that task. It is NaN if none did."""
    return scores.groupby(["test_set", "task"]).fewest_steps.transform("min")


def _means_by_tag(results: StudyResults, scores: pd.DataFrame) -> pd.Series:
    """Return each run's mean headline for each value of the tag in report.by. It is empty if no task has that tag."""
    tag, metric = f"tag/{results.report.by}", results.report.metric
    if tag not in scores or metric not in scores:
        return pd.Series(dtype=float)
    tagged = scores.assign(tag=tag_values(scores, results.report.by)).dropna(subset=metric)
    return tagged.groupby(["test_set", "tag", "arm", "seed"])[metric].mean()


def by_tag(results: StudyResults, scores: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of tag_summary.csv and tag_comparisons.csv, from those of tasks.csv."""
    if (means := _means_by_tag(results, scores)).empty:
        return pd.DataFrame(), pd.DataFrame()
    rows, groups = [], defaultdict[tuple[str, ...], dict[str, frames.BySeed]](dict)
    for (test_set, tag, arm), seeds in means.groupby(level=[0, 1, 2]):
        groups[test_set, tag][arm] = dict(seeds.droplevel([0, 1, 2]))
        mean = Estimate.of_mean(seeds, frames.bounds(results))
        rows.append({"arm": arm, "test_set": test_set, "tag": tag, "n": mean.seeds} | mean.columns("mean", ""))
    return pd.DataFrame(rows), frames.compare_arms(results, groups, ["test_set", "tag"])


def grids(results: StudyResults, scores: pd.DataFrame) -> tuple[across_tasks.Grids, str]:
    """Return each arm's headline as [seeds, tasks], and what counts as a task there, such as "3 test sets".

    Single tasks count only if they have more than two scores. On wins and losses, every measure restates the mean.
    """
    test_sets, metric = frames.test_sets(results), results.report.metric
    if not (means := _means_by_tag(results, scores)).empty:
        table, what = means.unstack(["test_set", "tag"]), f"values of {results.report.by}"
    elif len(test_sets) > 2:
        columns = {name: pd.DataFrame(frames.finals(results, name), dtype=float).unstack() for name in test_sets}
        table, what = pd.DataFrame(columns).dropna(how="all"), "test sets"
    elif metric in scores and scores[metric].nunique() > 2:
        table, what = scores.pivot(index=["arm", "seed"], columns=["test_set", "task"], values=metric), "tasks"
    else:
        return {}, ""
    table = table.dropna(axis=1)  # keep the tasks that every run has
    count, sets = len(table.columns), table.columns.get_level_values(0).nunique()
    if table.empty or count < 2:
        return {}, ""
    if not means.empty:  # each value of the tag has a column for each test set
        count = table.columns.get_level_values("tag").nunique()
        what += f" on {sets} test sets" if sets > 1 else ""
    return {arm: seeds.to_numpy() for arm, seeds in table.groupby(level=0)}, f"{count} {what}"


def across(results: StudyResults, grids: across_tasks.Grids) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of iqm.csv and improvement.csv."""
    bounds, pairs = frames.bounds(results), results.comparisons if grids else []
    means = {arm: across_tasks.interquartile_mean(grid).within(bounds) for arm, grid in grids.items()}
    iqm = pd.DataFrame([{"arm": arm} | mean.columns("iqm") for arm, mean in means.items()])
    chances = across_tasks.improvements(grids, pairs, results.report.better)
    return iqm, pd.DataFrame(pairs, columns=["a", "b"]).join(chances)

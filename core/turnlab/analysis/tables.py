"""The report's tables, as plain text cells that each format then escapes."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from turnlab.analysis import frames
from turnlab.analysis.comparisons import HEADER, POINTS, cells, method
from turnlab.store.results import StudyResults, large_mismatch

DENSITY = "reward.density"
MAX_DRAWN = 64  # arms in a figure, and rows of a table in the terminal


@dataclass
class Table:
    caption: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int  # on the left; the rest are numbers


def _ratio(value: float) -> str:
    return "-" if math.isnan(value) else "no reward" if math.isinf(value) else f"{value:.2f}"


def _seeds(row: dict[str, Any]) -> str:
    trouble = [f"{row[status]} {status}" for status in ("diverged", "failed", "pending") if row[status]]
    return f"{row['n']} ({', '.join(trouble)})" if trouble else str(row["n"])


def is_factorial(results: StudyResults) -> bool:
    """Whether the levels of the factors name every arm."""
    named = {tuple(arm["levels"].get(factor) for factor in results.factors) for arm in results.arms.values()}
    return bool(results.factors) and len(named) == len(results.arms) and all(None not in cell for cell in named)


def tables(results: StudyResults, data: dict[str, pd.DataFrame]) -> list[Table]:
    summary, comparisons, effects = data["summary"], data["comparisons"], data["effects"]
    made, factorial = [], is_factorial(results)
    names = results.factors if factorial else ["arm"]
    mark = "Provisional. " if any(run.status == "pending" for run in results.runs) else ""
    for test_set, description in results.test_sets.items():
        rows = [
            [
                *(row[name] for name in names),
                _seeds(row),
                POINTS.write(row["start"]),
                POINTS.write(row["mean"], row["ci_low"], row["ci_high"]),
                POINTS.write(row["gain"], row["gain_ci_low"], row["gain_ci_high"], "+"),
                _ratio(row["steps_per_reward"]),
            ]
            for row in summary[summary.test_set == test_set].to_dict("records")
        ]
        caption = f"{mark}Success (%) on {description}. Mean ± 95% Student t interval over seeds."
        made.append(Table(caption, [*names, "seeds", "start", "final", "gain", "steps/reward"], rows, len(names)))

        rows = [
            [row["a"], against(results, row["a"], row["b"]) if factorial else row["b"], *cells(row, POINTS)]
            for row in comparisons[comparisons.test_set == test_set].to_dict("records")
        ]
        if rows:
            caption = f"{mark}Differences in points on {description}, {method(True, results.margin, POINTS)}"
            made.append(Table(caption, ["arm", "against", *HEADER], rows, 3))

        if rows := [
            [row["effect"], *cells(row, POINTS)] for row in effects[effects.test_set == test_set].to_dict("records")
        ]:
            caption = (
                f"{mark}Main effects and interactions in points on {description}, averaged over the other factors."
            )
            made.append(Table(caption, ["effect", *HEADER], rows, 2))
    return [*made, _speeds(results, summary.drop_duplicates("arm"), names), *_densities(results)]


def _speeds(results: StudyResults, summary: pd.DataFrame, names: list[str]) -> Table:
    def whole(value: float) -> str:
        return "-" if math.isnan(value) else "never" if math.isinf(value) else f"{value:,.0f}"

    rows = [
        [*(row[name] for name in names), whole(row["episodes"]), whole(row["seconds"])]
        + [POINTS.write(row["auc"], row["auc_ci_low"], row["auc_ci_high"])]
        + ([f"{whole(row['to_threshold'])} ({row['reached']} of {row['n']})"] if results.threshold else [])
        for row in summary.to_dict("records")
    ]
    caption, header = (
        "A run's budget in RL, and its mean validation success (%) over that.",
        ["episodes", "seconds", "AUC"],
    )
    if results.threshold:
        caption += " The last column is the median, with the seeds that got there."
        header.append(f"episodes to {100 * results.threshold:g}%")
    return Table(caption, [*names, *header], rows, len(names))


def against(results: StudyResults, a: str, b: str) -> str:
    """The baseline, named by just the levels in which it differs."""
    ours, theirs = (results.arms[name]["levels"] for name in (a, b))
    return ", ".join(f"{factor}={level}" for factor, level in theirs.items() if ours.get(factor) != level)


def _densities(results: StudyResults) -> list[Table]:
    if DENSITY not in results.factors:
        return []
    density = {name: arm["config"]["reward"]["density"] for name, arm in results.arms.items()}
    rows = [
        [level, _ratio(frames.steps_per_reward([run for run in results.runs if density[run.arm] == level]))]
        for level in dict.fromkeys(density.values())
    ]
    return [Table("Measured steps per reward, over all training episodes.", [DENSITY, "steps per reward"], rows, 1)]


def notes(results: StudyResults) -> list[str]:
    """What a reader must know before trusting the tables."""
    said = [f"{run.arm}, seed {run.seed}, failed: {run.cause}" for run in results.runs if run.status == "failed"]
    said += [
        f"{run.arm}, seed {run.seed}, diverged. It counts in the mean, at the score of its last weights."
        for run in results.runs
        if run.status == "diverged"
    ]
    said += [
        f"{run.arm}, seed {run.seed}: {warning}."
        for run in results.runs
        if run.status == "done" and (warning := large_mismatch(run.curve.get("mismatch", [])))
    ]
    said += frames.two_fates(results) + results.warnings
    if len(results.arms) > MAX_DRAWN:
        said.append(f"No figure can show {len(results.arms)} arms. Pin factors to report on {MAX_DRAWN} or fewer.")
    if pending := sum(run.status == "pending" for run in results.runs):
        said.insert(0, f"Provisional: {pending} of {len(results.runs)} runs have not finished.")
    if len({run.seed for run in results.runs}) == 1:
        said.append("One seed gives no interval and no verdict.")
    if results.scale == "smoke":
        said.append("The smoke scale only checks the wiring. Its scores mean nothing.")
    if any(arm["config"]["policy"]["name"] == "tiny" for arm in results.arms.values()):
        said.append("These results are about the small stand-in model, tiny. They do not replicate any paper.")
    return said

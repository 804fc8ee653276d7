"""Sets what a study file predicts beside what came out: the rows of predictions.csv, and their table."""

from collections import Counter
from typing import Any

import pandas as pd

from turnlab.analysis import frames
from turnlab.analysis.comparisons import POINTS
from turnlab.report.page import Table
from turnlab.report.view import View
from turnlab.stats.estimates import BY_SEED, RATE, Estimate, of_differences
from turnlab.store.metrics import mean
from turnlab.store.results import SCORED, StudyResults

HOLDS, FAILS, IDLE, OPEN = "holds", "fails", "does not apply", "not measured"
COLUMNS = ["says", "arm", "of", "at_least", "at_most", "above", "n", "mean", "ci_low", "ci_high", "verdict"]


def predictions(results: StudyResults) -> pd.DataFrame:
    """The verdict goes by the mean over seeds. Under `above`, that is of the difference."""
    rows = []
    for entry in results.report.predictions:
        own = _by_seed(results, entry["arm"], entry["of"])
        scale = RATE if entry["of"] == "training" else frames.bounds(results.report.metric)
        found = Estimate.of_mean(list(own.values())).within(scale)
        if entry["above"]:
            found = Estimate.difference(own, _by_seed(results, entry["above"], entry["of"]), True)
            found = found.within(of_differences(scale))
        applies = _applies(entry, results.arms[entry["arm"]]["config"])
        verdict = IDLE if not applies else OPEN if not found.seeds else HOLDS if _met(entry, found.value) else FAILS
        rows.append(entry | {"n": found.seeds, **found.columns("mean", ""), "verdict": verdict})
    return pd.DataFrame(rows, columns=[*COLUMNS, f"mean{BY_SEED}"])


def _by_seed(results: StudyResults, arm: str, measure: str) -> frames.BySeed:
    if measure == "final":
        return frames.finals(results, next(iter(results.test_sets)))[arm]
    scored = (run for run in results.runs if run.arm == arm and run.status in SCORED)
    return {run.seed: rate for run in scored if (rate := mean(run.curve.get("success", []))) is not None}


def _met(entry: dict[str, Any], value: float) -> bool:
    if entry["above"]:
        return value > 0
    return bool(value >= entry["at_least"] if "at_least" in entry else value <= entry["at_most"])


def _applies(entry: dict[str, Any], config: dict[str, dict[str, Any]]) -> bool:
    """A key that the arm does not read has no value there."""

    def has(key: str, values: list[Any]) -> bool:
        section, _, name = key.partition(".")
        return config.get(section, {}).get(name or "name") in values

    return all(has(*each) for each in entry["where"].items()) and not any(
        has(*each) for each in entry["unless"].items()
    )


def table(view: View, found: pd.DataFrame) -> Table:
    rows = []
    for row in found[found.verdict != IDLE].to_dict("records"):
        unit, sign = POINTS if row["of"] == "training" else view.unit, "+" * isinstance(row["above"], str)
        if sign:
            wanted = f"above {view.against(row['arm'], row['above'])}"
        else:
            bound = "at_least" if pd.notna(row["at_least"]) else "at_most"
            wanted = f"{bound.replace('_', ' ')} {unit.write(row[bound])}"
        measured = unit.of(row, "mean", "", sign)
        rows.append([row["says"], view.arm(row["arm"]), f"{row['of']}: {wanted}", row["verdict"], measured])
    caption = (
        f"Predictions. final is {view.measure()} after RL, and training the mean success (%) of all batches. Each "
        "verdict goes by the mean over seeds, which is shown ± its 95% interval."
    )
    return Table(
        caption, ["prediction", "arm", "expected", "verdict", "measured"], rows, 4, prose=True, name="predictions"
    )


def answer(found: pd.DataFrame) -> str:
    counts = Counter(found.verdict)
    reply = "No" if counts[FAILS] else "Not yet" if counts[OPEN] else "Yes"
    said = f"{reply}: {counts[HOLDS]} of {len(found) - counts[IDLE]} predictions hold"
    said += f", and {counts[FAILS]} FAIL" * bool(counts[FAILS]) + "."
    said += f" {counts[OPEN]} are not measured." * bool(counts[OPEN])
    return said + f" {counts[IDLE]} more do not apply to these settings." * bool(counts[IDLE])

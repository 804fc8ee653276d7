"""Checks a study file's predictions against its results, and gives the rows of predictions.csv."""

from typing import Any

import pandas as pd

from turnlab.analysis import frames
from turnlab.stats.estimates import BY_SEED, RATE, Estimate, of_differences
from turnlab.store.metrics import mean
from turnlab.store.results import SCORED, StudyResults

HOLDS, FAILS, DOES_NOT_APPLY, NOT_MEASURED = "holds", "fails", "does not apply", "not measured"
COLUMNS = ["says", "arm", "of", "at_least", "at_most", "above", "n", "mean", "ci_low", "ci_high", "verdict"]


def predictions(results: StudyResults) -> pd.DataFrame:
    """Return the rows of predictions.csv. A verdict rests on the arm's mean score, or its lead over the `above` arm."""
    rows = []
    for entry in results.report.predictions:
        scores = _by_seed(results, entry["arm"], entry["of"])
        bounds = RATE if entry["of"] == "training" else frames.bounds(results)
        if entry["above"]:
            others = _by_seed(results, entry["above"], entry["of"])
            found = Estimate.difference(scores, others, paired=True).within(of_differences(bounds))
            holds = found.value > 0
        else:
            found = Estimate.of_mean(list(scores.values()), bounds)
            holds = found.value >= entry["at_least"] if "at_least" in entry else found.value <= entry["at_most"]
        verdict = NOT_MEASURED if not found.seeds else HOLDS if holds else FAILS
        config = results.arms[entry["arm"]]["config"]
        if not all(_matches(config, entry["where"])) or any(_matches(config, entry["unless"])):
            verdict = DOES_NOT_APPLY
        rows.append(entry | {"n": found.seeds, **found.columns("mean", ""), "verdict": verdict})
    return pd.DataFrame(rows, columns=[*COLUMNS, f"mean{BY_SEED}"])


def _by_seed(results: StudyResults, arm: str, measure: str) -> frames.BySeed:
    if measure == "final":
        return frames.finals(results, next(iter(results.test_sets)))[arm]
    scored = (run for run in results.runs if run.arm == arm and run.status in SCORED)
    return {run.seed: rate for run in scored if (rate := mean(run.logged("success"))) is not None}


def _matches(config: dict[str, dict[str, Any]], settings: dict[str, list[Any]]) -> list[bool]:
    """Say for each of these keys whether an arm's config has one of its values."""
    keys = {key: key.partition(".") for key in settings}
    return [config.get(section, {}).get(name or "name") in settings[key] for key, (section, _, name) in keys.items()]

"""What a reader should know of a study's tables, besides its warnings."""

import pandas as pd

from turnlab.analysis import frames
from turnlab.report.view import View
from turnlab.report.warnings import turn_limit
from turnlab.store.results import MAX_DRAWN, SCORED
from turnlab.types import NOVICE, STAND_INS


def notes(view: View, data: dict[str, pd.DataFrame]) -> list[str]:
    results, said = view.results, []
    if pending := sum(run.status == "pending" for run in results.runs):
        said.append(f"Provisional: {pending} of {len(results.runs)} runs have not finished.")
    said += _steps_taken(view) + _weights_scored(view) + _missing(view, data)
    if view.metric == "reward" and len({str(arm["config"]["reward"]) for arm in results.arms.values()}) > 1:
        said.append("The arms are rewarded in different ways, so a higher reward need not mean better play.")
    if ((compared := data["comparisons"]).ci_high - compared.ci_low < 1e-12).any():
        said.append("Where every seed gives the same difference, p is that of an exact test, and 0 gets none.")
    if len(results.arms) > MAX_DRAWN:
        said.append(f"No figure can show {len(results.arms)} arms. Pin factors to report on {MAX_DRAWN} or fewer.")
    if len({run.seed for run in results.runs}) == 1:
        said.append("One seed gives no interval and no verdict.")
    if results.scale == "smoke":
        said.append("The smoke scale only checks the wiring. Its scores mean nothing.")
    for name in sorted({arm["config"]["policy"]["name"] for arm in results.arms.values()} & set(STAND_INS)):
        said.append(f"These results are about the small stand-in model, {name}. They do not replicate any paper.")
    if any(arm["config"]["policy"]["name"] == NOVICE for arm in results.arms.values()):
        said.append("These results are about one small novice model, which all seeds share. They replicate no paper.")
    return said


def _steps_taken(view: View) -> list[str]:
    done = [run.curve for run in view.results.runs if run.status == "done"]
    if not done or not (limit := turn_limit(view.results)):
        return []
    taken = [round(sum(filter(None, curve.get("steps", []) + curve.get("workflow_steps", [])))) for curve in done]
    return [f"Runs took from {min(taken):,} to {max(taken):,} steps in RL, for train.max_turns={limit:,}."]


def _weights_scored(view: View) -> list[str]:
    said = []
    for name in view.results.test_sets:
        if updates := [run.scored[name]["update"] for run in view.results.runs if name in run.scored]:
            low, high = min(updates), max(updates)
            which = f"update {low}" if low == high else f"updates {low} to {high}"
            said.append(
                f"On '{view.word(name)}', {len(updates)} run(s) are scored by eval.weights, with the weights of "
                f"{which}. The column `update` of runs.csv has each."
            )
    return said


def _missing(view: View, data: dict[str, pd.DataFrame]) -> list[str]:
    results, said = view.results, []
    scored = [run for run in results.runs if run.status in SCORED]
    finals = [frames.finals(results, name) for name in view.test_sets]
    lacking = sum(any(run.seed not in scores[run.arm] for scores in finals) for run in scored)
    if lacking:
        logged = ", ".join(name for name in data["curves"] if name.startswith("env/")) or "none"
        hint = f" The environment's metrics are: {logged}." * view.metric.startswith("env/")
        said.append(f"{lacking} of {len(scored)} finished runs have no {view.metric}, and are left out.{hint}")
    if scored and (tag := view.options.by) and f"tag/{tag}" not in data["tasks"]:
        tags = ", ".join(name.removeprefix("tag/") for name in data["tasks"] if name.startswith("tag/")) or "none"
        said.append(f"No task has the tag '{tag}', so nothing is split by it. Their tags are: {tags}.")
    return said

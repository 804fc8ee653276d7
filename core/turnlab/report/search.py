"""A search's report: its trials, its figures, and the best settings in a form that a study can take."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd
import yaml

from turnlab.report import rendering
from turnlab.report.formats import print_tables, write_csv
from turnlab.report.layout import style
from turnlab.report.page import Table
from turnlab.report.search_figures import history, importance, sensitivity
from turnlab.report.tuning_text import settings_in_words
from turnlab.store.results import SearchResults, short

STATES = ("complete", "pruned", "fail")


def write_search(results: SearchResults, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_csv(frame := _trials(results), folder / "trials.csv")
    with style():
        draws: dict[str, Callable[[SearchResults], Any]] = {
            "sensitivity": sensitivity,
            "history": partial(history, frame=frame),
            "importance": importance,
        }
        rendering.save_all([(partial(draw, results), name, True) for name, draw in draws.items()], folder)

    winners = {arm: winner for arm in results.arms if (winner := _winner(results, arm))}
    if winners:
        seeds = dict.fromkeys([*results.seeds, *(seed for trial in results.trials for seed in trial.get("seeds", []))])
        arms = [*winners.values(), *({"when": levels, "settings": {}} for levels in results.untuned)]
        content = {"seeds": list(seeds), "score": results.score, "space": results.space, "arms": arms}
        content |= {"logged": results.logged, "better": results.better} if results.logged else {}
        text = yaml.dump(content, Dumper=_WithoutAliases, sort_keys=False, default_flow_style=None, width=120)
        (folder / "best.yaml").write_text(text)
    _print_summary(results, winners)
    earlier = " The one there is an earlier search's." if (folder / "best.yaml").exists() else ""
    lacking = f"No trial completed, so no best.yaml was written.{earlier}"
    print(f"Best settings: {folder / 'best.yaml'}" if winners else lacking)


class _WithoutAliases(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _trials(results: SearchResults) -> pd.DataFrame:
    """Return the rows of trials.csv. A seed's score is the mean over the arms that share the trial."""
    rows = []
    for trial in results.trials:
        by_seed = zip(trial.get("seeds", []), zip(*trial.get("scores", []), strict=True), strict=False)
        scores = {f"seed_{seed}": fmean(scores) for seed, scores in by_seed}
        rows.append(results.arms[trial["arm"]] | trial | trial["settings"] | scores)
    frame = pd.DataFrame(rows).drop(columns=["settings", "runs", "seeds", "scores"], errors="ignore")
    return frame[sorted(frame.columns, key=lambda name: name.startswith("seed_"))].astype({"score": float})


def _winner(results: SearchResults, arm: str) -> dict[str, Any] | None:
    """Return an arm's entry in best.yaml, or None if none of its trials is complete."""
    if not (best := results.best(arm)):
        return None
    own = [trial["score"] for trial in results.complete(arm) if trial["settings"] == best["settings"]]
    entry = {"when": results.arms[arm], "settings": best["settings"], "trial": best["trial"]}
    entry |= {"trials": sum(trial["arm"] == arm for trial in results.trials), "score": short(fmean(own))}
    if failed := sum((trial["arm"], trial["state"]) == (arm, "fail") for trial in results.trials):
        entry["failed"] = failed
    if arm in results.scored_on:
        entry |= {"edges": results.edges[arm], "scored_on": results.scored_on[arm]}
        entry["tried"] = [
            {"settings": settings, "scores": [list(map(short, row)) for row in scores]}
            for settings, scores in results.tried(arm)
            if len(scores) == len(results.scored_on[arm])
        ]
    return entry


def _print_summary(results: SearchResults, winners: dict[str, dict[str, Any]]) -> None:
    lines = []
    for arm in results.arms:
        trials, winner = [trial for trial in results.trials if trial["arm"] == arm], winners.get(arm)
        counts = [str(sum(trial["state"] == state for trial in trials)) for state in STATES]
        chosen, score = (settings_in_words(winner["settings"]), f"{winner['score']:.3g}") if winner else "--"
        estimate = f"{best.get('estimate', best['score']):.3g}" if (best := results.best(arm)) else "-"
        lines.append([arm, chosen, *counts, str(sum(trial["episodes"] for trial in trials)), score, estimate])
    measure = results.logged or "validation score"
    caption = f"Each arm's chosen settings, and their {results.score} {measure} over all their seeds. "
    caption += "The best estimate wins, which allows for the scores of nearby settings."
    header = [
        "arm",
        "settings",
        "complete",
        "pruned",
        "failed",
        "steps" if results.logged else "episodes",
        "score",
        "estimate",
    ]
    notes = [
        f"For {arm}, the best {key} is at the {side} edge of its range."
        for arm, edges in results.edges.items()
        for key, side in edges.items()
    ]
    notes += ["Widen such a range in search.space and search again, or else the study's answer will say so."] * bool(
        notes
    )
    notes += [f"No searched key applies to {settings_in_words(levels)}." for levels in results.untuned]
    notes.append("The best of many scores is too high. Report a study on other seeds and on test tasks.")
    print_tables(f"Search of {results.study}", [Table(caption, header, lines, 2)], notes)

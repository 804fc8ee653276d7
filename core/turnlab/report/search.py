"""A search's report: its trials, two plots, and the best settings in a form that a study can take."""

from pathlib import Path

import pandas as pd
import yaml
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from turnlab.report.formats import print_tables, write_csv
from turnlab.report.layout import COLOURS, panels, style
from turnlab.report.page import Table
from turnlab.report.plots import save
from turnlab.store.results import SearchResults

STATES = ("complete", "pruned", "fail")


def write_search(results: SearchResults, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rows = [results.arms[trial["arm"]] | trial | trial["settings"] for trial in results.trials]
    frame = pd.DataFrame(rows).drop(columns=["settings", "runs", "seeds", "scores"], errors="ignore").astype({"score": float})
    write_csv(frame, folder / "trials.csv")
    with style():
        save(_history(results, frame), folder, "history")
        save(_importance(results), folder, "importance")

    best, lines = [], []
    for arm, levels in results.arms.items():
        trials = [trial for trial in results.trials if trial["arm"] == arm]
        counts = [str(sum(trial["state"] == state for trial in trials)) for state in STATES]
        chosen = score = "-"
        if complete := [trial for trial in trials if trial["state"] == "complete"]:
            top = max(complete, key=lambda trial: trial["score"])
            found = {"trial": top["trial"], "trials": len(trials), "score": round(top["score"], 4)}
            best.append({"when": levels, "settings": top["settings"], **found})
            words = (f"{key}={v:.3g}" if isinstance(v, float) else f"{key}={v}" for key, v in top["settings"].items())
            chosen, score = ", ".join(words), f"{100 * top['score']:.1f}"
        lines.append([arm, chosen, *counts, str(sum(trial["episodes"] for trial in trials)), score])
    if best:
        content = {"seeds": results.seeds, "space": results.space, "arms": best}
        (folder / "best.yaml").write_text(yaml.safe_dump(content, sort_keys=False))

    caption = f"Each arm's best trial, by {results.score} validation success (%) over seeds {results.seeds}."
    header = ["arm", "settings", "complete", "pruned", "failed", "episodes", "score"]
    note = "The best of many scores is too high. Report a study on other seeds and on test tasks."
    print_tables(f"Search of {results.study}", [Table(caption, header, lines, 2)], [note])
    print(f"Best settings: {folder / 'best.yaml'}" if best else "No trial completed, so no best.yaml was written.")


def _panel_per_arm(results: SearchResults) -> tuple[Figure, list[Axes]]:
    return panels(max(4.5, 2.9 * min(len(results.arms), 4)), len(results.arms), most_across=4, height=2.6)


def _history(results: SearchResults, frame: pd.DataFrame) -> Figure:
    (figure, axes), colour = _panel_per_arm(results), COLOURS[0]
    for axis, arm in zip(axes, results.arms, strict=True):
        complete, pruned = (frame[(frame.arm == arm) & (frame.state == state)] for state in STATES[:2])
        axis.plot(complete.trial, complete.score, "o", color=colour, label="complete", clip_on=False)
        axis.plot(pruned.trial, pruned.score, "x", color="0.4", label="pruned, at its score so far")
        axis.step(complete.trial, complete.score.cummax(), where="post", color=colour, label="best so far")
        axis.set(title=arm, xlabel="Trial", ylim=(0, 1))
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
        axis.yaxis.set_major_formatter(PercentFormatter(1))
    axes[0].set_ylabel(f"{results.score.capitalize()} validation success")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def _importance(results: SearchResults) -> Figure:
    figure, axes = _panel_per_arm(results)
    for axis, arm in zip(axes, results.arms, strict=True):
        if shares := results.importance[arm]:
            axis.barh(list(shares)[::-1], list(shares.values())[::-1], color=COLOURS[0])
        else:
            axis.text(0.5, 0.5, "too few trials differ", ha="center")
        axis.set(title=arm, xlabel="Importance (PED-ANOVA)", xlim=(0, 1))
    return figure

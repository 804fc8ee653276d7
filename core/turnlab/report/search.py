"""A search's report: its trials, two plots, and the best settings in a form that a study can take."""

from pathlib import Path

import pandas as pd
import seaborn as sns
import yaml
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from turnlab.report.formats import print_tables, write_csv
from turnlab.report.page import Table
from turnlab.report.plots import save, style
from turnlab.store.results import SearchResults

STATES = ("complete", "pruned", "fail")


def write_search(results: SearchResults, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rows = [
        {k: v for k, v in trial.items() if k not in ("settings", "runs")} | trial["settings"]
        for trial in results.trials
    ]
    frame = pd.DataFrame([results.arms[row["arm"]] | row for row in rows]).astype({"score": float})
    write_csv(frame, folder / "trials.csv")
    with style():
        save(_history(results, frame), folder, "history")
        save(_importance(results), folder, "importance")

    best, lines = [], []
    for arm, levels in results.arms.items():
        trials = [trial for trial in results.trials if trial["arm"] == arm]
        top = max((trial for trial in trials if trial["state"] == "complete"), key=lambda t: t["score"], default=None)
        if top:
            found = {"trial": top["trial"], "trials": len(trials), "score": round(top["score"], 4)}
            best.append({"when": levels, "settings": top["settings"], **found})
        chosen = (
            ", ".join(f"{key}={v:.3g}" if isinstance(v, float) else f"{key}={v}" for key, v in top["settings"].items())
            if top
            else "-"
        )
        counts = [str(sum(trial["state"] == state for trial in trials)) for state in STATES]
        episodes = str(sum(trial["episodes"] for trial in trials))
        lines.append([arm, chosen, *counts, episodes, f"{100 * top['score']:.1f}" if top else "-"])
    if best:
        content = {"seeds": results.seeds, "space": results.space, "arms": best}
        (folder / "best.yaml").write_text(yaml.safe_dump(content, sort_keys=False))

    caption = f"Each arm's best trial, by {results.score} validation success (%) over seeds {results.seeds}."
    header = ["arm", "settings", "complete", "pruned", "failed", "episodes", "score"]
    note = "The best of many scores is too high. Report a study on other seeds and on test tasks."
    print_tables(f"Search of {results.study}", [Table(caption, header, lines, 2)], [note])
    print(f"Best settings: {folder / 'best.yaml'}" if best else "No trial completed, so no best.yaml was written.")


def _panels(results: SearchResults) -> tuple[Figure, list[Axes]]:
    across = min(len(results.arms), 4)
    down = -(-len(results.arms) // across)
    figure = Figure(figsize=(max(4.5, 2.9 * across), 0.4 + 2.4 * down), layout="constrained")
    return figure, [figure.add_subplot(down, across, place, title=arm) for place, arm in enumerate(results.arms, 1)]


def _history(results: SearchResults, frame: pd.DataFrame) -> Figure:
    figure, axes = _panels(results)
    colour = sns.color_palette("colorblind")[0]
    for axis, arm in zip(axes, results.arms, strict=True):
        complete, pruned = (frame[(frame.arm == arm) & (frame.state == state)] for state in STATES[:2])
        axis.plot(complete.trial, complete.score, "o", color=colour, label="complete", clip_on=False)
        axis.plot(pruned.trial, pruned.score, "x", color="0.4", label="pruned, at its score so far")
        axis.step(complete.trial, complete.score.cummax(), where="post", color=colour, label="best so far")
        axis.set(xlabel="Trial", ylim=(0, 1))
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
        axis.yaxis.set_major_formatter(PercentFormatter(1))
    axes[0].set_ylabel(f"{results.score.capitalize()} validation success")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def _importance(results: SearchResults) -> Figure:
    figure, axes = _panels(results)
    for axis, arm in zip(axes, results.arms, strict=True):
        if shares := results.importance[arm]:
            axis.barh(list(shares)[::-1], list(shares.values())[::-1], color=sns.color_palette("colorblind")[0])
        else:
            axis.text(0.5, 0.5, "too few trials differ", ha="center")
        axis.set(xlabel="Importance (PED-ANOVA)", xlim=(0, 1))
    return figure

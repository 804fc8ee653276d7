"""The figures of a search: `sensitivity`, `history` and `importance`."""

from collections import defaultdict
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from turnlab.report.layout import COLOURS, Look, legend, looks, panels, wrapped
from turnlab.stats.tuning import expected_best
from turnlab.store.metrics import sign_of
from turnlab.store.results import SearchResults

PANEL = 2.4  # inches wide


def _score_name(results: SearchResults) -> str:
    return f"{results.score.capitalize()} {results.logged or 'validation score'}"


def sensitivity(results: SearchResults) -> Figure:
    """Draw the score against each key, and the expected best score against the number of trials.

    Each level of the first factor is a line, and each combination of the other factors is a row of panels.
    """
    sign = sign_of(results.better)
    rows: dict[str, dict[str, str]] = defaultdict(dict)  # each row's arms, by the name of their line
    for arm in results.arms:
        line, _, row = arm.partition(", ")
        rows[row][line] = arm
    keys = list(dict.fromkeys(key for trial in results.trials for key in trial["settings"]))
    across, styles = len(keys) + 1, looks(dict.fromkeys(line for row in rows.values() for line in row))
    figure, axes = panels(max(4.5, PANEL * across), across * len(rows), across, 2.2, sharey=True, sharex="col")
    for index, (title, arms) in enumerate(rows.items()):
        *by_key, by_trials = axes[index * across : (index + 1) * across]
        for axis, key in zip(by_key, keys, strict=True):
            _against_key(axis, results, key, [(arm, styles[line]) for line, arm in arms.items()])
        for line, arm in arms.items():
            # The estimator takes trials to be independent draws, which those chosen by their forerunners are not.
            trials = [trial for trial in results.complete(arm) if trial.get("phase") == "spread"]
            if scores := [trial["score"] for trial in trials or results.complete(arm)]:
                by_trials.plot(
                    range(1, len(scores) + 1),
                    sign * expected_best(sign * np.array(scores)),
                    markersize=3,
                    **styles[line],
                )
        by_trials.set(xlabel="Trials", title="Expected best")
        by_trials.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes[index * across].set_ylabel(wrapped(f"{title}\n{_score_name(results)}".strip(), 2.2))
    for axis in axes:
        axis.tick_params(labelbottom=True)
    marks = {"lowest to highest seed": {"marker": "|", "markersize": 9}, "chosen": {"marker": "*", "markersize": 10}}
    marks |= {"failed": {"marker": "x"}} if any(trial["state"] == "fail" for trial in results.trials) else {}
    entries = styles | {name: mark | {"color": "0.3", "linestyle": ""} for name, mark in marks.items()}
    legend(figure, [(name, Line2D([], [], **look)) for name, look in entries.items()])
    return figure


def _against_key(axis: Axes, results: SearchResults, key: str, arms: list[tuple[str, Look]]) -> None:
    """Draw each arm's mean score at each value of one key. The other keys vary along the line too."""
    values = [trial["settings"][key] for trial in results.trials if key in trial["settings"]]
    is_number = all(type(value) in (int, float) for value in values)
    names = sorted(set(map(str, values)))

    def place(value: Any) -> float:
        return float(value if is_number else names.index(str(value)))

    for arm, look in arms:
        by_place: dict[float, list[float]] = defaultdict(list)
        for settings, by_member in results.tried(arm):
            if key in settings:
                by_place[place(settings[key])] += map(fmean, zip(*by_member, strict=True))
        places = sorted(by_place)
        axis.plot(places, [fmean(by_place[x]) for x in places], markersize=3, linewidth=1, **look)
        lows, highs = ([end(by_place[x]) for x in places] for end in (min, max))
        axis.vlines(places, lows, highs, color=look["color"], alpha=0.4, linewidth=1.5)
        failed = (trial["settings"] for trial in results.trials if (trial["arm"], trial["state"]) == (arm, "fail"))
        for x in (place(settings[key]) for settings in failed if key in settings):
            axis.plot(x, 0.03, "x", color=look["color"], transform=axis.get_xaxis_transform())
        if (best := results.best(arm)) and key in best["settings"]:
            x = place(best["settings"][key])
            axis.plot(x, fmean(by_place[x]), "*", color=look["color"], markersize=11, markeredgecolor="black", zorder=3)
    if not any(key in trial["settings"] for trial in results.trials if trial["arm"] in dict(arms)):
        axis.text(0.5, 0.5, "not tuned", ha="center", transform=axis.transAxes)
    if not is_number:
        axis.set_xticks(range(len(names)), [wrapped(name, PANEL / len(names)) for name in names])
    elif 0 < 5 * min(values) <= max(values) and not results.space.get(key, "").startswith(("uniform", "whole")):
        axis.set_xscale("log")
        marks = (1,) if max(values) > 100 * min(values) else (1, 3) if max(values) > 20 * min(values) else (1, 2, 5)
        axis.xaxis.set_major_locator(LogLocator(subs=marks, numticks=6))
        axis.xaxis.set_major_formatter("{x:g}")
        axis.xaxis.set_minor_formatter(NullFormatter())
    else:
        axis.xaxis.set_major_locator(MaxNLocator(4, integer=all(isinstance(value, int) for value in values)))
    axis.set_xlabel(key)


def _panel_per_arm(results: SearchResults, **shared: bool) -> tuple[Figure, list[Axes]]:
    figure, axes = panels(max(4.5, 2.9 * min(len(results.arms), 4)), len(results.arms), 4, height=2.6, **shared)
    for axis, arm in zip(axes, results.arms, strict=True):
        axis.set_title(wrapped(arm, 2.6))
    return figure, axes


def history(results: SearchResults, frame: pd.DataFrame) -> Figure:
    (figure, axes), colour = _panel_per_arm(results, sharey=True), COLOURS[0]
    for axis, arm in zip(axes, results.arms, strict=True):
        complete, pruned = (frame[(frame.arm == arm) & (frame.state == state)] for state in ("complete", "pruned"))
        is_rerun = complete.get("phase", complete.state) == "rerun"
        axis.plot(complete.trial[~is_rerun], complete.score[~is_rerun], "o", color=colour, label="complete")
        axis.plot(complete.trial[is_rerun], complete.score[is_rerun], "s", color=COLOURS[1], label="rerun")
        axis.plot(pruned.trial, pruned.score, "x", color="0.4", label="pruned")
        best = complete.score.cummax() if results.better == "higher" else complete.score.cummin()
        axis.step(complete.trial, best, where="post", color=colour, label="best so far")
        axis.set(xlabel="Trial")
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes[0].set_ylabel(_score_name(results))
    legend(figure, [(label, handle) for handle, label in zip(*axes[0].get_legend_handles_labels(), strict=True)])
    return figure


def importance(results: SearchResults) -> Figure:
    figure, axes = _panel_per_arm(results)
    for axis, arm in zip(axes, results.arms, strict=True):
        if shares := results.importance[arm]:
            axis.barh(list(shares)[::-1], list(shares.values())[::-1], color=COLOURS[0])
        else:
            axis.text(0.5, 0.5, "too few trials differ", ha="center")
        axis.set(xlabel="Importance (PED-ANOVA)", xlim=(0, 1))
    return figure

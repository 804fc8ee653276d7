"""A study's figures: final scores with every seed drawn, differences, and learning curves."""

import math
from collections.abc import Iterator

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from turnlab.analysis import plots
from turnlab.analysis.comparisons import POINTS
from turnlab.analysis.effects import grid
from turnlab.analysis.frames import SCORED
from turnlab.analysis.statistics import interval
from turnlab.analysis.tables import MAX_DRAWN, against, is_factorial
from turnlab.store.results import StudyResults

NAMES = ("scores", "differences", "grid", "curves")
CURVES = {"validation_success": "Validation success", "success": "Training success"}
PANELS_ACROSS = 4


class _Layout:
    """The first factor that varies gives the colour, and the others the panel."""

    def __init__(self, results: StudyResults) -> None:
        levels = {name: arm["levels"] for name, arm in results.arms.items()}
        varying = [factor for factor in results.factors if len({cell.get(factor) for cell in levels.values()}) > 1]
        self.legend, *others = varying if varying and is_factorial(results) else ["arm"]
        self.series = {name: cell[self.legend] if self.legend != "arm" else name for name, cell in levels.items()}
        self.panel = {name: ", ".join(f"{key}={cell[key]}" for key in others) for name, cell in levels.items()}
        self.panels = list(dict.fromkeys(self.panel.values()))
        self.arms = sorted(levels, key=lambda name: self.panels.index(self.panel[name]))
        self.colours = plots.colours(list(dict.fromkeys(self.series.values())))
        self.palette = {name: self.colours[self.series[name]] for name in levels}

    def row_label(self, arm: str) -> str:
        series = self.series[arm] if self.legend == "arm" else f"{self.legend}={self.series[arm]}"
        return f"{self.panel[arm]}, {series}" if self.panel[arm] else series


def figures(results: StudyResults, data: dict[str, pd.DataFrame]) -> Iterator[tuple[str, Figure]]:
    """Each that there is data for."""
    if len(results.arms) > MAX_DRAWN:
        return
    layout, scored = _Layout(results), data["runs"][data["runs"].status.isin(SCORED)]
    if len(scored):
        yield "scores", _scores(results, layout, scored)
    if data["comparisons"].ci_low.notna().any():
        yield "differences", _differences(results, data["comparisons"])
    if len(scored) and len(levels := grid(results)) == 2:
        yield "grid", _grid(results, levels, data["summary"])
    curves = data["curves"][data["curves"].run_id.isin(scored.run_id)]
    if len(curves) and (metrics := [metric for metric in CURVES if metric in curves]):
        yield "curves", _curves(layout, curves, metrics)


def _scores(results: StudyResults, layout: _Layout, runs: pd.DataFrame) -> Figure:
    figure, axes = plots.rows_figure([layout.row_label(arm) for arm in layout.arms], len(results.test_sets))
    for axis, (test_set, description) in zip(axes, results.test_sets.items(), strict=True):
        for row, arm in enumerate(layout.arms):
            seeds = runs[(runs.test_set == test_set) & (runs.arm == arm)]
            plots.seeds_in_row(axis, row, seeds.success.tolist(), layout.palette[arm])
            axis.plot(seeds.success_start.mean(), row, "x", color="0.35")
        axis.set(xlim=(0, 1), xlabel="Success", title=description.replace("; ", "\n"))
        axis.xaxis.set_major_formatter(PercentFormatter(1))
    plots.seeds_key(figure, {"before RL": Line2D([], [], marker="x", linestyle="", color="0.35")})
    return figure


def _differences(results: StudyResults, compared: pd.DataFrame) -> Figure:
    factorial = is_factorial(results)
    labels = [f"{a}\nagainst {against(results, a, b) if factorial else b}" for a, b in results.comparisons]
    points = compared.assign(**{name: 100 * compared[name] for name in ("diff", "ci_low", "ci_high")})
    several = len(results.test_sets) > 1
    panels = {name if several else "": points[points.test_set == name] for name in results.test_sets}
    return plots.forest(labels, panels, results.margin and 100 * results.margin, "Difference in success (points)")


def _grid(results: StudyResults, levels: dict[str, list[str]], summary: pd.DataFrame) -> Figure:
    (down, rows), (across, columns) = levels.items()
    size = (1.5 + len(results.test_sets) * (0.6 + 0.9 * len(columns)), 1.2 + 0.45 * len(rows))
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots(1, len(results.test_sets), squeeze=False)[0]
    cells = summary.assign(_text=list(map(POINTS.write, summary["mean"], summary.ci_low, summary.ci_high)))
    for axis, test_set in zip(axes, results.test_sets, strict=True):
        own = cells[cells.test_set == test_set]
        means, texts = (own.pivot(index=down, columns=across, values=v).loc[rows, columns] for v in ("mean", "_text"))
        sns.heatmap(means, annot=texts, fmt="", vmin=0, vmax=1, cmap="cividis", cbar=False, linewidths=1, ax=axis)
        axis.set_title(test_set if len(axes) > 1 else "")
        axis.tick_params(axis="y", rotation=0)
    figure.suptitle("Success (%), mean ± 95% t interval over seeds", fontsize="medium")
    return figure


def _curves(layout: _Layout, curves: pd.DataFrame, metrics: list[str]) -> Figure:
    across = min(len(layout.panels), PANELS_ACROSS)
    down = math.ceil(len(layout.panels) / across) * len(metrics)
    figure = Figure(figsize=(max(6.0, 2.9 * across), min(0.7 + 2.2 * down, 100)), layout="constrained")
    for index, panel in enumerate(layout.panels):
        for offset, metric in enumerate(metrics):
            place = (index // across * len(metrics) + offset) * across + index % across + 1
            axis = figure.add_subplot(down, across, place)
            data = curves[curves.arm.map(layout.panel) == panel].dropna(subset=metric)
            if len(data):
                style = {"hue": "arm", "palette": layout.palette, "err_kws": plots.BAND}
                sns.lineplot(data, x="episodes", y=metric, errorbar=interval, legend=False, ax=axis, **style)
            axis.set_xlim(left=0)
            axis.set(ylim=(0, 1), title="" if offset else panel, ylabel="" if index % across else CURVES[metric])
            axis.set_xlabel("Training episodes" if offset == len(metrics) - 1 else "")
            axis.yaxis.set_major_formatter(PercentFormatter(1))
    plots.lines_key(figure, layout.legend, layout.colours)
    return figure

"""Final scores with every seed drawn, and learning curves. Bars and bands are t intervals, never a bootstrap."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib as mpl
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from turnlab.analysis.frames import SCORED
from turnlab.analysis.statistics import interval
from turnlab.analysis.tables import MAX_DRAWN, is_factorial
from turnlab.store.results import StudyResults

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
        distinct = list(dict.fromkeys(self.series.values()))
        palette = sns.color_palette("colorblind" if len(distinct) <= 10 else "husl", len(distinct))
        self.colours = dict(zip(distinct, palette, strict=True))
        self.palette = {name: self.colours[self.series[name]] for name in levels}

    def row_label(self, arm: str) -> str:
        series = self.series[arm] if self.legend == "arm" else f"{self.legend}={self.series[arm]}"
        return f"{self.panel[arm]}, {series}" if self.panel[arm] else series


@contextmanager
def style() -> Iterator[None]:
    plain = mpl.rc_context({"text.parse_math": False, "pdf.fonttype": 42})
    with sns.axes_style("whitegrid"), sns.plotting_context("paper"), plain:
        yield


def save(figure: Figure, folder: Path, name: str) -> None:
    figure.savefig(folder / f"{name}.png", dpi=130, bbox_inches="tight")
    figure.savefig(folder / f"{name}.pdf", bbox_inches="tight", metadata={"CreationDate": None})


def draw(results: StudyResults, runs: pd.DataFrame, curves: pd.DataFrame, folder: Path) -> list[str]:
    """Write each figure that there is data for as PDF and PNG, and return their names."""
    names = []
    with style():
        for name, figure in figures(results, runs, curves) if len(results.arms) <= MAX_DRAWN else []:
            save(figure, folder, name)
            names.append(name)
    return names


def figures(results: StudyResults, runs: pd.DataFrame, curves: pd.DataFrame) -> Iterator[tuple[str, Figure]]:
    layout, scored = _Layout(results), runs[runs.status.isin(SCORED)]
    if len(scored):
        yield "scores", _scores(results, layout, scored)
    curves = curves[curves.run_id.isin(scored.run_id)]
    if len(curves) and (metrics := [metric for metric in CURVES if metric in curves]):
        yield "curves", _curves(layout, curves, metrics)


def _scores(results: StudyResults, layout: _Layout, runs: pd.DataFrame) -> Figure:
    size = (2.5 + 4.5 * len(results.test_sets), min(1.3 + 0.33 * len(layout.arms), 100))
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots(1, len(results.test_sets), sharey=True, squeeze=False)[0]
    for axis, (test_set, description) in zip(axes, results.test_sets.items(), strict=True):
        for row, arm in enumerate(layout.arms):
            seeds = runs[(runs.test_set == test_set) & (runs.arm == arm)]
            if len(seeds):
                colour = layout.palette[arm]
                offsets = [row + 0.5 * ((index + 0.5) / len(seeds) - 0.5) for index in range(len(seeds))]
                axis.plot(
                    interval(seeds.success), [row, row], color=colour, linewidth=6, alpha=0.3, solid_capstyle="butt"
                )
                sns.scatterplot(
                    x=seeds.success.to_numpy(), y=offsets, color=colour, s=16, ax=axis, zorder=3, clip_on=False
                )
                axis.plot(seeds.success.mean(), row, "|", color="black", markersize=12, markeredgewidth=1.3, zorder=4)
                axis.plot(seeds.success_start.mean(), row, "x", color="0.35")
        axis.set_yticks(range(len(layout.arms)), [layout.row_label(arm) for arm in layout.arms])
        axis.set(
            xlim=(0, 1), ylim=(len(layout.arms) - 0.5, -0.5), xlabel="Success", title=description.replace("; ", "\n")
        )
        axis.xaxis.set_major_formatter(PercentFormatter(1))
        axis.grid(axis="y", visible=False)
    key = {
        "before RL": Line2D([], [], marker="x", linestyle="", color="0.35"),
        "one seed": Line2D([], [], marker="o", linestyle="", color="0.35", markersize=3),
        "mean": Line2D([], [], marker="|", linestyle="", color="black", markersize=10, markeredgewidth=1.3),
        "95% t interval over seeds": Line2D([], [], color="0.35", linewidth=6, alpha=0.3, solid_capstyle="butt"),
    }
    figure.legend(list(key.values()), list(key), loc="outside lower center", ncols=4, frameon=False)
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
                style = {"hue": "arm", "palette": layout.palette, "err_kws": {"alpha": 0.15, "linewidth": 0}}
                sns.lineplot(data, x="episodes", y=metric, errorbar=interval, legend=False, ax=axis, **style)
            axis.set_xlim(left=0)
            axis.set(ylim=(0, 1), title="" if offset else panel, ylabel="" if index % across else CURVES[metric])
            axis.set_xlabel("Training episodes" if offset == len(metrics) - 1 else "")
            axis.yaxis.set_major_formatter(PercentFormatter(1))
    handles = [Line2D([], [], color=colour) for colour in layout.colours.values()]
    title = f"{layout.legend} (mean, and 95% t interval over seeds)"
    figure.legend(handles, list(layout.colours), title=title, loc="outside lower center", ncols=3, frameon=False)
    return figure

"""The pieces that figures are made of. Bars and bands are t intervals, never a bootstrap."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from turnlab.analysis.statistics import interval

BAND = {"alpha": 0.15, "linewidth": 0}
_BAR: dict[str, Any] = {"linewidth": 6, "alpha": 0.3, "solid_capstyle": "butt"}
_MEAN: dict[str, Any] = {"marker": "|", "linestyle": "", "color": "black", "markersize": 12, "markeredgewidth": 1.3}
_VERDICTS = {"better": "^", "worse": "v", "equivalent": "s", "undecided": "o"}


@contextmanager
def style() -> Iterator[None]:
    plain = mpl.rc_context({"text.parse_math": False, "pdf.fonttype": 42})
    with sns.axes_style("whitegrid"), sns.plotting_context("paper"), plain:
        yield


def save(figure: Figure, folder: Path, name: str) -> None:
    figure.savefig(folder / f"{name}.png", dpi=130, bbox_inches="tight")
    figure.savefig(folder / f"{name}.pdf", bbox_inches="tight", metadata={"CreationDate": None})


def replace_all(figures: Iterable[tuple[str, Figure]], possible: Iterable[str], folder: Path) -> list[str]:
    """Write these, remove any others that an earlier report left, and return the names written."""
    for stale in (folder / f"{name}.{kind}" for name in possible for kind in ("png", "pdf")):
        stale.unlink(missing_ok=True)
    names = []
    with style():
        for name, figure in figures:
            save(figure, folder, name)
            names.append(name)
    return names


def colours(names: Sequence[str]) -> dict[str, Any]:
    return dict(zip(names, sns.color_palette("colorblind" if len(names) <= 10 else "husl", len(names)), strict=True))


def rows_figure(labels: Sequence[str], panels: int) -> tuple[Figure, Sequence[Axes]]:
    """Panels side by side, with a row for each label."""
    figure = Figure(figsize=(2.5 + 4.5 * panels, min(1.3 + 0.33 * len(labels), 100)), layout="constrained")
    axes = figure.subplots(1, panels, sharey=True, squeeze=False)[0]
    for axis in axes:
        axis.set_yticks(range(len(labels)), labels)
        axis.set_ylim(len(labels) - 0.5, -0.5)
        axis.grid(axis="y", visible=False)
    return figure, list(axes)


def seeds_in_row(axis: Axes, row: int, scores: Sequence[float], colour: Any) -> None:
    if scores:
        offsets = [row + 0.5 * ((index + 0.5) / len(scores) - 0.5) for index in range(len(scores))]
        axis.plot(interval(scores), [row, row], color=colour, **_BAR)
        sns.scatterplot(x=scores, y=offsets, color=colour, s=16, ax=axis, zorder=3, clip_on=False)
        axis.plot(sum(scores) / len(scores), row, zorder=4, **_MEAN)


def seeds_key(figure: Figure, more: dict[str, Line2D]) -> None:
    key = more | {
        "one seed": Line2D([], [], marker="o", linestyle="", color="0.35", markersize=3),
        "mean": Line2D([], [], **_MEAN),
        "95% t interval over seeds": Line2D([], [], color="0.35", **_BAR),
    }
    figure.legend(list(key.values()), list(key), loc="outside lower center", ncols=4, frameon=False)


def forest(labels: Sequence[str], panels: Mapping[str, pd.DataFrame], margin: float | None, name: str) -> Figure:
    """Each panel has the rows of comparisons.csv, in the order of `labels`."""
    figure, axes = rows_figure(labels, len(panels))
    key: dict[str, Any] = {}
    for axis, (title, compared) in zip(axes, panels.items(), strict=True):
        axis.axvline(0, color="black", linewidth=0.8)
        axis.hlines(range(len(labels)), compared.ci_low, compared.ci_high, color="0.35")
        for row, (difference, verdict) in enumerate(zip(compared["diff"], compared.verdict, strict=True)):
            face = "white" if verdict == "undecided" else "black"
            (key[verdict],) = axis.plot(difference, row, _VERDICTS[verdict], color="black", markerfacecolor=face)
        if margin:
            axis.axvspan(-margin, margin, color="0.5", alpha=0.15, linewidth=0)
        axis.set(title=title, xlabel=name)
    key["95% t interval, uncorrected"] = Line2D([], [], color="0.35")
    key |= {"margin": Patch(color="0.5", alpha=0.15, linewidth=0)} if margin else {}
    figure.legend(list(key.values()), list(key), loc="outside lower center", ncols=len(key), frameon=False)
    return figure


def lines(points: pd.DataFrame, palette: dict[str, Any], x: str, y: str) -> Figure:
    """From a row for each seed and point: `arm`, `x` and `y`."""
    figure = Figure(figsize=(6.0, 3.4), layout="constrained")
    axis = figure.add_subplot()
    sns.lineplot(
        points, x="x", y="y", hue="arm", palette=palette, errorbar=interval, err_kws=BAND, legend=False, ax=axis
    )
    axis.set(xlabel=x, ylabel=y)
    lines_key(figure, "arm", palette)
    return figure


def lines_key(figure: Figure, name: str, palette: dict[str, Any]) -> None:
    handles = [Line2D([], [], color=colour) for colour in palette.values()]
    title = f"{name} (mean, and 95% t interval over seeds)"
    figure.legend(handles, list(palette), title=title, loc="outside lower center", ncols=3, frameon=False)

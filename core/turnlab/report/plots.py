"""The kinds of plot that all figures are drawn with, at any width: `dots`, `forest`, `curves` and `heat_maps`."""

import io
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from PIL import Image

from turnlab.report.layout import Look, around, em, legend, panels, rows_figure, style, wrapped
from turnlab.stats.estimates import RATE, UNBOUNDED, Bounds, Estimate
from turnlab.store.results import Presentation

BANDS = "Thin lines are seeds, and thick ones their mean. Bands are 95% Student t intervals over seeds, from three on."
SEEDS = "Dots are seeds, and bars 95% Student t intervals of their mean, from three seeds on."
WHISKERS = (
    "Whiskers are 95% Student t intervals over seeds, from three on, and uncorrected; the verdicts are corrected."
)
_BAR: dict[str, Any] = {"linewidth": 6, "alpha": 0.3, "solid_capstyle": "butt"}
_MEAN: dict[str, Any] = {"marker": "|", "linestyle": "", "color": "black", "markersize": 10, "markeredgewidth": 1.2}
_VERDICTS = {"better": "^", "worse": "v", "equivalent": "s", "undecided": "o", "withheld": "x"}
Line = tuple[Look, pd.DataFrame]  # the frame has x as its index, and a column for each seed


@dataclass
class Drawing:
    """A figure that has not been drawn yet."""

    name: str
    caption: str
    draw: Callable[[float], Figure]  # takes the width in inches


class Axis(NamedTuple):
    """The axis on which a plot shows scores."""

    label: str
    bounds: Bounds = UNBOUNDED  # the lowest and highest possible score
    limits: Sequence[float] | None = None  # None fits them to the data


def save(figure: Figure, folder: Path, name: str, png: bool = True) -> None:
    """Write a figure as PDF and PNG at exactly its size, so that its font size is right in a paper."""
    if png:
        figure.set_dpi(144)
        (canvas := FigureCanvasAgg(figure)).draw()
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        # A palette makes the file a third of the size. Without k-means, a pale band could take on another arm's hue.
        image = image.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=200, dither=Image.Dither.NONE)
        image.save(folder / f"{name}.png")
        figure.set_layout_engine(None)  # the layout is the slow part, and need not be done again
    figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    (folder / f"{name}.pdf").write_bytes(pdf.getvalue())  # matplotlib would hide a full disk behind another error


def replace_all(
    drawings: Iterable[Drawing], possible: Iterable[str], folder: Path, options: Presentation
) -> dict[str, str]:
    """Write these figures, remove any others that an earlier report left, and return the captions by name."""
    for stale in (folder / f"{name}{end}" for name in possible for end in (".png", ".pdf", "-column.pdf")):
        stale.unlink(missing_ok=True)
    captions, (narrow, wide) = {}, options.widths
    with style(options):
        for each in drawings:
            save(each.draw(wide), folder, each.name)
            save(each.draw(narrow), folder, f"{each.name}-column", png=False)
            captions[each.name] = options.captions.get(each.name, each.caption)
    return captions


def dots(
    width: float,
    rows: Sequence[tuple[str, Look]],
    scores: Sequence[tuple[str, Sequence[Sequence[float]]]],
    x: Axis,
    marks: Mapping[str, tuple[Look, Sequence[Sequence[float]]]],
) -> Figure:
    """Draw a dot for each seed, and their mean with its interval.

    `scores` has each panel's title and its [rows, seeds]. `marks` has further values as [panels, rows], by their name.
    """
    figure, axes = rows_figure(width, [label for label, _ in rows], [title for title, _ in scores], x.label)
    drawn: list[float] = []
    for panel, (_, by_row) in enumerate(scores):
        for row, seeds in enumerate(by_row):
            seeds_in_row(axes[panel], row, seeds, rows[row][1], x.bounds)
            drawn += seeds
        for look, values in marks.values():
            axes[panel].plot(values[panel], range(len(rows)), **look)
            drawn += values[panel]
    axes[0].set(xlim=x.limits or around(drawn, x.bounds))
    seeds_key(figure, {name: look for name, (look, _) in marks.items()})
    return figure


def seeds_in_row(axis: Axes, row: int, scores: Sequence[float], look: Look, bounds: Bounds = UNBOUNDED) -> None:
    if scores:
        offsets = [row + 0.5 * ((index + 0.5) / len(scores) - 0.5) for index in range(len(scores))]
        if len(scores) > 2:
            axis.plot(Estimate.of_mean(scores, bounds).interval(), [row, row], color=look["color"], **_BAR)
        axis.scatter(scores, offsets, color=look["color"], s=9, linewidths=0, zorder=3)
        axis.plot(sum(scores) / len(scores), row, zorder=4, **_MEAN)


def seeds_key(figure: Figure, more: Mapping[str, Look]) -> None:
    marks = {"one seed": {"marker": "o", "linestyle": "", "color": "0.35", "markersize": 3}, "mean": _MEAN}
    marks |= {"95% t interval": {"color": "0.35", **_BAR}, **more}
    legend(figure, [(label, Line2D([], [], **look)) for label, look in marks.items()])


def forest(
    width: float, labels: Sequence[str], compared: Mapping[str, pd.DataFrame], margin: float | None, name: str
) -> Figure:
    """Draw differences with their intervals. `compared` has each panel's rows of comparisons.csv, by its title."""
    figure, axes = rows_figure(width, labels, list(compared), name)
    marks: dict[str, Any] = {}
    for axis, rows in zip(axes, compared.values(), strict=True):
        axis.axvline(0, color="black", linewidth=0.8)
        axis.hlines(range(len(labels)), rows.ci_low.where(rows.n > 2), rows.ci_high.where(rows.n > 2), color="0.35")
        for row, (difference, verdict) in enumerate(zip(rows["diff"], rows.verdict, strict=True)):
            face = "white" if verdict == "undecided" else "black"
            (marks[verdict],) = axis.plot(difference, row, _VERDICTS[verdict], color="black", markerfacecolor=face)
        if margin:
            axis.axvspan(-margin, margin, color="0.5", alpha=0.15, linewidth=0)
    every = pd.concat(compared.values())
    ends = [*every["diff"], *every.ci_low[every.n > 2], *every.ci_high[every.n > 2]]
    axes[0].set_xlim(around([0, -(margin or 0), margin or 0, *ends]))
    marks["95% t interval"] = Line2D([], [], color="0.35")
    marks |= {"margin": Patch(color="0.5", alpha=0.15, linewidth=0)} if margin else {}
    legend(figure, list(marks.items()))
    return figure


def curves(
    width: float,
    groups: Sequence[tuple[str, Sequence[Sequence[Line]]]],
    x: str,
    ys: Sequence[Axis],
    key: Iterable[tuple[str, Look]],
) -> Figure:
    """Draw each seed's curve, and their mean with its band.

    A group is a stack of panels, with one for each of `ys`. `groups` has each one's title, and each panel's lines.
    """
    down = math.ceil(len(groups) / max(1, int(width / 1.5)))
    across = math.ceil(len(groups) / down)
    height = min(2.4, 0.7 + 0.6 * width / across)
    figure, axes = panels(width, down * len(ys) * across, across, height, sharex=True)
    stacks = np.array(axes).reshape(down, len(ys), across).swapaxes(1, 2).reshape(-1, len(ys))  # [groups, ys]
    for spare in stacks[len(groups) :].flat:
        spare.remove()
    for index, (title, by_panel) in enumerate(groups):
        is_leftmost = index % across == 0
        for axis, first, y, drawn in zip(stacks[index], stacks[0], ys, by_panel, strict=True):
            for look, seeds in drawn:
                _band(axis, seeds, look, y.bounds)
            if index:
                axis.sharey(first)
            axis.set_ylabel(wrapped(y.label, height - 0.3) if is_leftmost else "")
            axis.tick_params(labelleft=is_leftmost, labelbottom=True)
        stacks[index, 0].set_title(wrapped(title, width / across - 0.2))
        stacks[index, -1].set_xlabel(wrapped(x, width))
    for y, sharing in zip(ys, stacks[: len(groups)].T, strict=True):
        values = [value for axis in sharing for line in axis.lines for value in line.get_ydata()]
        sharing[0].set_ylim(y.limits or around(values, y.bounds))  # bands may run off the axis
    for axis in figure.axes:
        if (arms := len(axis.collections)) > 3:  # so many bands and seeds would hide the means
            for faint in (*axis.collections, *axis.lines):
                if alpha := faint.get_alpha():
                    faint.set_alpha(alpha * math.sqrt(3 / arms) * 0.8)
    legend(figure, [(label, Line2D([], [], markersize=3, **look)) for label, look in key])
    return figure


def _band(axis: Axes, frame: pd.DataFrame, look: Look, bounds: Bounds) -> None:
    x, seeds = frame.index.to_numpy(), frame.to_numpy()
    means = [Estimate.of_mean(point[~np.isnan(point)], bounds) for point in seeds]
    low, high = zip(*(mean.interval() if mean.seeds > 2 else (math.nan, math.nan) for mean in means), strict=True)
    axis.fill_between(x, low, high, color=look["color"], alpha=0.12, linewidth=0)
    if (count := seeds.shape[1]) > 1:
        axis.plot(x, seeds, color=look["color"], linewidth=0.5, alpha=min(0.55, 1.2 / math.sqrt(count)))
    marks: Look = {"markersize": 3, "markevery": max(1, len(seeds) // 8)}
    axis.plot(x, [mean.value for mean in means], linewidth=1.5, zorder=3, **marks, **look)


def lines(
    width: float, series: Sequence[tuple[str, Look, pd.DataFrame]], x: str, y: str, share: bool = False
) -> Figure:
    """Draw `curves` in one panel, from each line's label, look and seeds. With `share`, y runs from 0 to 1."""
    panel, key = [(look, seeds) for _, look, seeds in series], [(label, look) for label, look, _ in series]
    return curves(width, [("", [panel])], x, [Axis(y, RATE if share else UNBOUNDED)], key)


class Categories(NamedTuple):
    """The rows or the columns of a heat map."""

    column: str  # of the data frame
    label: str
    ticks: dict[str, str]  # the text for each value of that column, in order


def heat_maps(
    width: float, maps: Sequence[tuple[str, pd.DataFrame]], y: Categories, x: Categories, limits: Sequence[float]
) -> Figure:
    """Draw a heat map for each title and data frame. A row of the frame is a cell, with its `_value` and `_text`."""
    room, (low, high) = min(1.6, 0.26 * width), limits
    across = min(len(maps), max(1, int((width - room) / (0.55 * len(x.ticks)))))
    cell, rows = (width - room - 0.3) / across / len(x.ticks), [wrapped(row, room) for row in y.ticks.values()]
    row_height, is_narrow = em() * max(3.0, *(1.3 * each.count("\n") + 1.6 for each in rows)), cell < 7 * em()
    height = (10 if is_narrow else 7) * em() + row_height * len(rows)
    figure, axes = panels(width, len(maps), across, height, sharey=True)
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if cell < 5.5 * em() else {}
    columns = [wrapped(column, 1 if slant else cell) for column in x.ticks.values()]
    for axis, (title, frame) in zip(axes, maps, strict=True):
        values, texts = (
            frame.pivot(index=y.column, columns=x.column, values=name).reindex(index=y.ticks, columns=x.ticks)
            for name in ("_value", "_text")
        )
        axis.pcolormesh(values.to_numpy(float), vmin=low, vmax=high, cmap="cividis", edgecolors="white", linewidth=1)
        for (row, column), text in np.ndenumerate(texts.fillna("-").to_numpy() if cell > 2.2 * em() else []):
            text = re.sub(r" (?=[±(\[])" if is_narrow else r" (?=[(\[])", "\n", text)
            size = 72 * min(em(), cell / max(4, 0.62 * max(map(len, text.split("\n")))))
            ink = "white" if values.iloc[row, column] < (low + high) / 2 else "black"
            axis.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=ink, size=size, in_layout=False)
        axis.set_xticks(np.arange(len(columns)) + 0.5, columns, **slant)
        axis.set(title=wrapped(title, cell * len(columns)), xlabel=wrapped(x.label, cell * len(columns)))
        axis.grid(visible=False)
    axes[0].set_yticks(np.arange(len(rows)) + 0.5, rows)
    axes[0].set(ylim=(len(rows), 0), ylabel=wrapped(y.label, row_height * len(rows) + 0.5))
    return figure

"""The kinds of plot that figures are drawn with, at any width: `dots`, `forest`, `curves`, `shares` and `heat_maps`."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from turnlab.report.layout import Look, around, columns, em, legend, panels, rows_figure, wrapped
from turnlab.stats.estimates import RATE, UNBOUNDED, Bounds, Estimate, means_and_intervals

INTERVALS = "95% Student t intervals over seeds, from three on."
BANDS = f"Thin lines are seeds, and thick ones their mean. Bands are {INTERVALS}"
MEANS = f"Lines are means, and bands {INTERVALS}"
POINTS = f"Lines are means, small dots are seeds, and bars {INTERVALS}"
SEEDS = "Dots are seeds, and bars 95% Student t intervals of their mean, from three seeds on."
WHISKERS = (
    "Whiskers are 95% Student t intervals over seeds, from three on, and uncorrected; the verdicts are corrected."
)
BEFORE: Look = {"marker": "x", "linestyle": "", "color": "0.35", "markersize": 4}
PUBLISHED: Look = {"marker": "d", "linestyle": "", "color": "black", "markerfacecolor": "none", "markersize": 5}
SWATCH: Look = {"marker": "s", "linestyle": "", "markersize": 6}  # stands for bars in a legend
_BAR: dict[str, Any] = {"linewidth": 6, "alpha": 0.3, "solid_capstyle": "butt"}
_BAR_WIDTHS = (("before RL", 3), ("after RL", 7))
_MEAN: dict[str, Any] = {"marker": "|", "linestyle": "", "color": "black", "markersize": 10, "markeredgewidth": 1.2}
_VERDICTS = {"better": "^", "worse": "v", "equivalent": "s", "undecided": "o", "withheld": "x"}
# `seeds` is a `band` with a line for each seed. A `level` has one x, and spans its panel. `marks` have no interval.
Kind = Literal["seeds", "band", "level", "whiskers", "bars", "marks"]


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


class Line(NamedTuple):
    """One series in a panel of `curves`."""

    look: Look
    seeds: pd.DataFrame  # has x as its index, and a column for each seed
    kind: Kind = "seeds"


class Stack(NamedTuple):
    """A column of panels, with one for each y axis."""

    title: str
    panels: Sequence[Sequence[Line]]
    ticks: Mapping[float, str] | None = None  # the text at each x; None shares a plain axis with the other stacks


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
    width: float, stacks: Sequence[Stack], x: str, ys: Sequence[Axis], key: Iterable[tuple[str, Look]]
) -> Figure:
    """Draw means over seeds against x, with their intervals, as lines or bars. Each stack has a panel for each y."""
    across = columns(len(stacks), width)
    down, height = math.ceil(len(stacks) / across), min(2.4, max(1.8 / len(ys), 0.7 + 0.6 * width / across))
    figure, axes = panels(width, down * len(ys) * across, across, height, sharex=not stacks[0].ticks)
    grid = np.array(axes).reshape(down, len(ys), across).swapaxes(1, 2).reshape(-1, len(ys))  # [stacks, ys]
    for spare in grid[len(stacks) :].flat:
        spare.remove()
    for index, stack in enumerate(stacks):
        is_leftmost, room = index % across == 0, (width - 0.5) / across
        for axis, y, drawn in zip(grid[index], ys, stack.panels, strict=True):
            _series(axis, drawn, y.bounds)
            axis.set_ylabel(wrapped(y.label, height - 0.3) if is_leftmost else "")
            axis.tick_params(labelleft=is_leftmost, labelbottom=not stack.ticks or axis is grid[index, -1])
            axis.locator_params(axis="x", nbins=max(2, min(6, int(room / 0.45))))
            if stack.ticks:
                _name_ticks(axis, stack.ticks, room - 0.1)
        grid[index, 0].set_title(wrapped(stack.title, room - 0.2, 4))
        grid[index, -1].set_xlabel(wrapped(x, room))
    if any(label.get_rotation() for label in (grid[0, -1].get_xticklabels() if stacks[0].ticks else ())):
        figure.set_figheight(figure.get_figheight() + 0.6 * down)
    for row, y in enumerate(ys):  # the axes fit the seeds, so intervals may run off them
        every = [line for stack in stacks for line in stack.panels[row]]
        values = [value for line in every for value in line.seeds.to_numpy(float).flat]
        limits = y.limits or around(values + [0] * any(line.kind == "bars" for line in every), y.bounds)
        for axis in grid[: len(stacks), row]:
            axis.set_ylim(limits)
    legend(figure, [(label, Line2D([], [], **Look(markersize=3) | look)) for label, look in key])
    return figure


def _name_ticks(axis: Axes, ticks: Mapping[float, str], inches: float) -> None:
    """Put text at these places of the x axis. Words are turned if they would collide, and numbers are thinned out."""
    places, slant = list(ticks), dict[str, Any]()
    per_inch, longest = np.ptp(axis.get_xlim()) / inches, max(map(len, " ".join(ticks.values()).split()), default=0)
    needed, gap = per_inch * (0.56 * longest + 0.2) * em(), min(np.diff(places), default=per_inch * inches)
    if gap < needed and re.search(r"[^\d\s.()e+-]", "".join(ticks.values())):
        slant = {"rotation": 90, "linespacing": 1}
        texts = [wrapped(" ".join(text.split()), 1.1, 2) for text in ticks.values()]
    else:
        places = places[:1]
        for x in ticks:
            places += [x] if x - places[-1] >= needed else []
        texts = [wrapped(ticks[x], max(gap, needed) / per_inch) for x in places]
    axis.set_xticks(places, texts, **slant)


def _series(axis: Axes, drawn: Sequence[Line], bounds: Bounds) -> None:
    """Draw one panel's lines. The more there are, the fainter their seeds and bands, which would hide the means."""
    faint = math.sqrt(3 / len(drawn)) * 0.8 if len(drawn) > 3 else 1
    for index, (look, frame, kind) in enumerate(drawn):
        x, seeds, colour = frame.index.to_numpy(float), frame.to_numpy(float), look["color"]
        mean, low, high = means_and_intervals(seeds, bounds)
        if kind == "level":
            axis.axhspan(*np.nan_to_num([low[0], high[0]], nan=mean[0]), color=colour, alpha=0.12, linewidth=0)
            axis.axhline(mean[0], **look)
        elif kind == "marks":
            axis.plot(x, mean, zorder=4, **look)
        elif kind == "bars":
            x = x + 0.8 * ((index + 0.5) / len(drawn) - 0.5)
            axis.bar(x, mean, 0.8 / len(drawn), color=colour, linewidth=0)
            axis.vlines(x, low, high, color="0.2", linewidth=0.6)
            axis.grid(axis="x", visible=False)
        else:
            if kind == "whiskers":
                axis.vlines(x, low, high, color=colour, linewidth=3, alpha=0.3)
                axis.plot(np.repeat(x, seeds.shape[1]), seeds.ravel(), ".", color=colour, markersize=2, alpha=0.7)
            else:
                axis.fill_between(x, low, high, color=colour, alpha=0.12 * faint, linewidth=0)
            if kind == "seeds" and (count := seeds.shape[1]) > 1:
                axis.plot(x, seeds, color=colour, linewidth=0.5, alpha=faint * min(0.55, 1.2 / math.sqrt(count)))
            marks: Look = {"markersize": 4} if kind == "whiskers" else {"markersize": 3, "markevery": len(x) // 8 or 1}
            axis.plot(x, mean, linewidth=1.5, zorder=3, **marks, **look)


def lines(
    width: float, series: Sequence[tuple[str, Look, pd.DataFrame]], x: str, y: str, share: bool = False
) -> Figure:
    """Draw `curves` in one panel, from each line's label, look and seeds. With `share`, y runs from 0 to 1."""
    panel, key = [Line(look, seeds) for _, look, seeds in series], [(label, look) for label, look, _ in series]
    return curves(width, [Stack("", [panel])], x, [Axis(y, RATE if share else UNBOUNDED)], key)


def shares(
    width: float, rows: Sequence[str], colours: Mapping[str, str], tables: Sequence[tuple[str, pd.DataFrame]], x: str
) -> Figure:
    """Draw stacked bars. `tables` has each panel's title, and its percentages with a column for each colour's name.

    A table's index has each bar's row, and `before` or `after`. The first is thinner, and lies above the second.
    """
    figure, axes = rows_figure(width, rows, [title for title, _ in tables], x, least=0.9)
    for axis, (_, table) in zip(axes, tables, strict=True):
        spans = [(row - 0.42, row - 0.2) if when == "before" else (row - 0.15, row + 0.35) for row, when in table.index]
        edges = np.cumsum(table.reindex(columns=[None, *colours], fill_value=0).to_numpy(float), axis=1).T
        for colour, (lefts, rights) in zip(colours.values(), pairwise(edges), strict=True):
            boxes = [[(a, y), (b, y), (b, z), (a, z)] for (y, z), a, b in zip(spans, lefts, rights, strict=True)]
            axis.add_collection(PolyCollection(boxes, linewidth=0, facecolor=colour))
    axes[0].set(xlim=(-2, 102), xticks=(0, 50, 100))
    key: list[tuple[str, Any]] = [(name, Patch(linewidth=0, facecolor=colour)) for name, colour in colours.items()]
    if any(when == "before" for _, table in tables for _, when in table.index):
        key += [(name, Line2D([], [], **Look(_BAR, color="0", linewidth=size))) for name, size in _BAR_WIDTHS]
    legend(figure, key)
    return figure


class Categories(NamedTuple):
    """The rows or the columns of a heat map."""

    column: str  # of the data frame
    label: str
    ticks: dict[str, str]  # the text for each value of that column, in order


def heat_maps(
    width: float,
    maps: Sequence[tuple[str, pd.DataFrame]],
    y: Categories,
    x: Categories,
    scale: Axis,
    least: float = 0.55,
) -> Figure:
    """Draw a heat map for each title and data frame. A row of the frame is a cell, with its `_value` and `_text`.

    Cells narrow to `least` inches, if the maps would otherwise take more than three rows.
    """
    room, every = min(1.6, 0.26 * width), pd.concat(frame["_value"] for _, frame in maps)
    low, high = scale.limits or ((every.min(), every.max()) if scale.bounds == UNBOUNDED else (-2, 102))
    roomy, most = (int((width - room) / (inches * len(x.ticks))) for inches in (0.55, least))
    across = min(len(maps), max(1, roomy, min(most, math.ceil(len(maps) / 3))))
    cell, rows = (width - room - 0.3) / across / len(x.ticks), [wrapped(row, room) for row in y.ticks.values()]
    row_height, is_narrow = em() * max(3.0, *(1.3 * each.count("\n") + 1.6 for each in rows)), cell < 7 * em()
    height = (10 if is_narrow else 7) * em() + row_height * len(rows)
    figure, axes = panels(width, len(maps), across, height, sharey=True)
    has_room = cell > em() * min(5.5, 0.7 * max(map(len, x.ticks.values())))
    slant: dict[str, Any] = {} if has_room else {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    columns = [wrapped(column, 1 if slant else cell) for column in x.ticks.values()]
    for axis, (title, frame) in zip(axes, maps, strict=True):
        values, texts = (
            frame.pivot(index=y.column, columns=x.column, values=name).reindex(index=y.ticks, columns=x.ticks)
            for name in ("_value", "_text")
        )
        axis.pcolormesh(values.to_numpy(float), vmin=low, vmax=high, cmap="cividis", edgecolors="white", linewidth=1)
        for (row, column), text in np.ndenumerate(texts.fillna("-").to_numpy() if cell > 2.2 * em() else []):
            text = re.sub(r" (?=[±(\[])" if is_narrow else r" (?=[(\[])", "\n", text)
            text = text.replace(" to ", " to\n") if cell < 5.5 * em() else text
            size = 72 * min(em(), cell / max(4, 0.62 * max(map(len, text.split("\n")))))
            size *= 0.9 if text.count("\n") > 1 else 1
            ink = "white" if values.iloc[row, column] < (low + high) / 2 else "black"
            axis.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=ink, size=size, in_layout=False)
        axis.set_xticks(np.arange(len(columns)) + 0.5, columns, **slant)
        axis.set(title=wrapped(title, cell * len(columns), 5), xlabel=wrapped(x.label, cell * len(columns)))
        axis.grid(visible=False)
    axes[0].set_yticks(np.arange(len(rows)) + 0.5, rows)
    axes[0].set(ylim=(len(rows), 0), ylabel=wrapped(y.label, row_height * len(rows) + 0.5))
    return figure

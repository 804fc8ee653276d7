"""The pieces that figures are made of, at any width. Bars and bands are t intervals, never a bootstrap."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from PIL import Image

from turnlab.report import maths
from turnlab.stats.estimates import UNBOUNDED, Bounds, Estimate, interval
from turnlab.store.results import Presentation

BANDS = "Thin lines are seeds, and thick ones their mean. Bands are 95% Student t intervals over seeds, from three on."
SEEDS = "Dots are seeds, and bars 95% Student t intervals of their mean, from three seeds on."
WHISKERS = (
    "Whiskers are 95% Student t intervals over seeds, from three on, and uncorrected; the verdicts are corrected."
)
TALLEST = 100  # inches
_BAR: dict[str, Any] = {"linewidth": 6, "alpha": 0.3, "solid_capstyle": "butt"}
_MEAN: dict[str, Any] = {"marker": "|", "linestyle": "", "color": "black", "markersize": 10, "markeredgewidth": 1.2}
_VERDICTS = {"better": "^", "worse": "v", "equivalent": "s", "undecided": "o", "withheld": "x"}
Look = dict[str, Any]  # a series' colour, marker and line style


@dataclass
class Drawing:
    name: str
    caption: str
    draw: Callable[[float], Figure]  # at a width in inches


@contextmanager
def style(options: Presentation | None = None) -> Iterator[None]:
    options = options or Presentation()
    sizes = ("font.size", "axes.titlesize", "axes.labelsize", "xtick.labelsize", "ytick.labelsize", "legend.fontsize")
    own: dict[Any, Any] = dict.fromkeys((*sizes, "legend.title_fontsize", "figure.labelsize"), options.font_size)
    own |= {"font.family": f"DejaVu {'Serif' if options.font == 'serif' else 'Sans'}", "grid.color": "0.9"}
    own |= {
        "text.parse_math": options.maths,
        "mathtext.fontset": "dejavuserif" if options.font == "serif" else "dejavusans",
        "text.usetex": False,
        "pdf.fonttype": 42,
    }
    with sns.axes_style("whitegrid"), sns.plotting_context("paper"), mpl.rc_context(own), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        yield


def save(figure: Figure, folder: Path, name: str, png: bool = True) -> None:
    """At exactly its own size, so that its text is that of the paper's."""
    if png:
        figure.set_dpi(144)
        (canvas := FigureCanvasAgg(figure)).draw()
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        # A palette makes the file a third of the size. Without k-means, a pale band could take on another arm's hue.
        image.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=200, dither=Image.Dither.NONE).save(
            folder / f"{name}.png"
        )
        figure.set_layout_engine(None)  # it is the slow part, and is done
    figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    (folder / f"{name}.pdf").write_bytes(pdf.getvalue())  # matplotlib would hide a full disk behind another error


def replace_all(
    drawings: Iterable[Drawing], possible: Iterable[str], folder: Path, options: Presentation
) -> dict[str, str]:
    """Write these, remove any others that an earlier report left, and return the captions by name."""
    for stale in (folder / f"{name}{end}" for name in possible for end in (".png", ".pdf", "-column.pdf")):
        stale.unlink(missing_ok=True)
    captions, (narrow, wide) = {}, options.widths
    with style(options):
        for each in drawings:
            save(each.draw(wide), folder, each.name)
            save(each.draw(narrow), folder, f"{each.name}-column", png=False)
            captions[each.name] = options.captions.get(each.name, each.caption)
    return captions


def looks(names: Iterable[str]) -> dict[str, Look]:
    """Colour is never the only difference between two series."""
    colours, markers = sns.color_palette("colorblind").as_hex(), "osD^vPX<>*h"
    colours = [colours[index] for index in (0, 1, 2, 4, 3, 9, 7, 5, 6, 8)]  # the like ones far apart
    return {
        name: {"color": colours[n % 10], "marker": markers[n % 11], "linestyle": ("-", "--", ":", "-.")[n // 10 % 4]}
        for n, name in enumerate(names)
    }


def _em() -> float:
    """The font's size, in inches."""
    return float(mpl.rcParams["font.size"]) / 72


def wrapped(text: str, inches: float, lines: int = 3) -> str:
    """All of a user's words reach a figure through this, which keeps a formula whole and any other $ as text."""
    formulas: list[str] = []

    def stand_in(formula: str) -> str:
        formulas.append(formula)
        return maths.OPEN + maths.CLOSE * min(6, len(re.sub(r"\\[a-zA-Z]+|[{}^_]", "", formula)))

    is_maths = bool(mpl.rcParams["text.parse_math"])
    text = maths.converted(text, lambda words: re.sub(f"[{maths.OPEN}{maths.CLOSE}]", "", words), stand_in)
    text = _filled(text, inches, lines).replace(maths.CLOSE, "").replace("$", "\\$" if is_maths else "$")
    return re.sub(maths.OPEN, lambda _: f"${formulas.pop(0)}$", text)


def _filled(text: str, inches: float, lines: int) -> str:
    width = max(8, int(inches / (0.56 * _em())))
    text = re.sub(rf"\S{{{width + 1},}}", lambda word: word[0].replace("=", "= "), text)
    return "\n".join(textwrap.fill(line, width, max_lines=lines, placeholder="…") for line in text.split("\n"))


def panels(width: float, count: int, most_across: int, height: float, **shared: Any) -> tuple[Figure, list[Axes]]:
    """In rows as even as can be, each of this height."""
    down = math.ceil(count / max(1, most_across))
    across = math.ceil(count / down)
    figure = Figure(figsize=(width, min(down * height, TALLEST)), layout="constrained")
    axes = list(figure.subplots(down, across, squeeze=False, **shared).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def key(figure: Figure, entries: Sequence[tuple[str, Any]]) -> None:
    """Under the panels, in room of its own."""
    width, height = figure.get_size_inches()
    labels = [wrapped(label, width - 5 * _em()) for label, _ in entries]
    drawn = (re.sub(r"\\[a-zA-Z]+|[${}^_]", "", label) if "$" in label else label for label in labels)  # of any maths
    longest = max(len(line) for label in drawn for line in label.split("\n"))
    down = math.ceil(len(labels) / max(1, int(width / (_em() * (0.56 * longest + 3.5)))))
    figure.set_size_inches(width, height + 1.6 * _em() * down * max(label.count("\n") + 1 for label in labels))
    shape = {"ncols": math.ceil(len(labels) / down), "columnspacing": 1.0, "handlelength": 1.6, "handletextpad": 0.5}
    figure.legend([handle for _, handle in entries], labels, loc="outside lower center", frameon=False, **shape)


def rows_figure(width: float, labels: Sequence[str], titles: Sequence[str], name: str) -> tuple[Figure, list[Axes]]:
    """A panel for each title, with a row for each label."""
    room = min(2.4, 0.42 * width)
    labels, across = [wrapped(label, room, 6) for label in labels], min(len(titles), max(1, int((width - room) / 1.4)))
    row = _em() * max(2.0, 0.5 + 1.25 * max(label.count("\n") + 1 for label in labels))
    figure, axes = panels(width, len(titles), across, 6 * _em() + row * len(labels), sharex=True, sharey=True)
    axes[0].set_yticks(range(len(labels)), labels)
    axes[0].set_ylim(len(labels) - 0.5, -0.5)
    for axis, title in zip(axes, titles, strict=True):
        axis.grid(axis="y", visible=False)
        axis.locator_params(axis="x", nbins=5 if width / across > 3 else 4)
        axis.tick_params(labelbottom=True)
        axis.set(title=wrapped(title, (width - room) / across), xlabel=wrapped(name, (width - room) / across))
    return figure, axes


def around(values: Iterable[float], bounds: Sequence[float] | None = None) -> tuple[float, float]:
    """An axis's limits, which follow the data and not its intervals: one of two seeds would flatten all the rest.

    A rate has `bounds`, and a tenth of them at least is shown, so that noise does not pass for an effect.
    """
    finite = [value for value in values if math.isfinite(value)] or [0]
    low, high = min(finite), max(finite)
    if not bounds:
        room = 0.08 * ((high - low) or abs(high) or 1)
        return low - room, high + room
    least = (bounds[1] - bounds[0]) / 10
    if high - low < least:
        low = min(max((low + high - least) / 2, bounds[0]), bounds[1] - least)
        high = low + least
    room, edge = 0.08 * (high - low), 0.025 * (high - low)
    return max(low - room, bounds[0] - edge), min(high + room, bounds[1] + edge)


def seeds_in_row(axis: Axes, row: int, scores: Sequence[float], look: Look, bounds: Bounds | None = None) -> None:
    if scores:
        offsets = [row + 0.5 * ((index + 0.5) / len(scores) - 0.5) for index in range(len(scores))]
        if len(scores) > 2:
            axis.plot(interval(scores, bounds or UNBOUNDED), [row, row], color=look["color"], **_BAR)
        axis.scatter(scores, offsets, color=look["color"], s=9, linewidths=0, zorder=3)
        axis.plot(sum(scores) / len(scores), row, zorder=4, **_MEAN)


def seeds_key(figure: Figure, more: Mapping[str, Look]) -> None:
    marks = {"one seed": {"marker": "o", "linestyle": "", "color": "0.35", "markersize": 3}, "mean": _MEAN}
    marks |= {"95% t interval": {"color": "0.35", **_BAR}, **more}
    key(figure, [(label, Line2D([], [], **look)) for label, look in marks.items()])


def forest(
    width: float, labels: Sequence[str], compared: Mapping[str, pd.DataFrame], margin: float | None, name: str
) -> Figure:
    """Each panel has rows of comparisons.csv, in the order of `labels`."""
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
    key(figure, list(marks.items()))
    return figure


def band(axis: Axes, x: Any, seeds: np.ndarray, look: Look, bounds: Bounds | None = None) -> None:
    """From [points, seeds], with NaN where a seed has no value."""
    means = [Estimate.of_mean(point[~np.isnan(point)]).within(bounds or UNBOUNDED) for point in seeds]
    low, high = zip(*(mean.interval() if mean.seeds > 2 else (math.nan, math.nan) for mean in means), strict=True)
    axis.fill_between(x, low, high, color=look["color"], alpha=0.12, linewidth=0)
    if (count := seeds.shape[1]) > 1:
        axis.plot(np.asarray(x), seeds, color=look["color"], linewidth=0.5, alpha=min(0.55, 1.2 / math.sqrt(count)))
    marks: Look = {"markersize": 3, "markevery": max(1, len(seeds) // 8)}
    axis.plot(x, [mean.value for mean in means], linewidth=1.5, zorder=3, **marks, **look)


def follow_lines(axes: Sequence[Axes], bounds: Sequence[float] | None = None) -> None:
    """Gives these the same limits of y: those of all their lines. Bands may run off them, and fade in a crowd."""
    limits = around((value for axis in axes for line in axis.lines for value in np.asarray(line.get_ydata())), bounds)
    for axis in axes:
        axis.set_ylim(limits)
        if (arms := len(axis.collections)) > 3:  # their bands and seeds would hide the means
            for faint in (each for each in (*axis.collections, *axis.lines) if each.get_alpha()):
                faint.set_alpha((faint.get_alpha() or 1) * math.sqrt(3 / arms) * 0.8)


def lines_key(figure: Figure, series: Iterable[tuple[str, Look]]) -> None:
    key(figure, [(label, Line2D([], [], markersize=3, **look)) for label, look in series])


def lines(
    width: float, series: Sequence[tuple[str, Look, pd.DataFrame]], x: str, y: str, share: bool = False
) -> Figure:
    """Each frame has x as its index, and a column for each seed."""
    figure, (axis,) = panels(width, 1, 1, 1.3 + width / 4)
    for _, look, seeds in series:
        band(axis, seeds.index, seeds.to_numpy(), look, (0, 1) if share else None)
    axis.set(xlabel=wrapped(x, width), ylabel=wrapped(y, 2))
    follow_lines([axis], (0, 1) if share else None)
    lines_key(figure, [(label, look) for label, look, _ in series])
    return figure


@dataclass
class Heat:
    title: str
    means: list[list[float]]
    texts: list[list[str]]


def heat_maps(
    width: float,
    maps: Sequence[Heat],
    rows: Sequence[str],
    columns: Sequence[str],
    names: tuple[str, str],
    limits: Sequence[float],
) -> Figure:
    room = min(1.6, 0.26 * width)
    across = min(len(maps), max(1, int((width - room) / (0.55 * len(columns)))))
    cell, rows = (width - room - 0.3) / across / len(columns), [wrapped(row, room) for row in rows]
    row, narrow = _em() * max(3.0, *(1.3 * each.count("\n") + 1.6 for each in rows)), cell < 7 * _em()
    figure, axes = panels(width, len(maps), across, (7 + 3 * narrow) * _em() + row * len(rows), sharey=True)
    low, high = limits
    for axis, each in zip(axes, maps, strict=True):
        axis.pcolormesh(np.array(each.means), vmin=low, vmax=high, cmap="cividis", edgecolors="white", linewidth=1)
        for (y, x), mean in np.ndenumerate(np.array(each.means) if cell > 2.2 * _em() else []):
            text, ink = (
                re.sub(
                    r" (?=[±(\[])", "\n" if narrow or re.search(r"[(\[]", each.texts[y][x]) else " ", each.texts[y][x]
                ),
                "white" if mean < (low + high) / 2 else "black",
            )
            size = 72 * min(_em(), cell / max(4, 0.62 * max(map(len, text.split("\n")))))
            axis.text(x + 0.5, y + 0.5, text, ha="center", va="center", color=ink, size=size, in_layout=False)
        turned: dict[str, Any] = (
            {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if cell < 5.5 * _em() else {}
        )
        axis.set_xticks(np.arange(len(columns)) + 0.5, [wrapped(c, 1 if turned else cell) for c in columns], **turned)
        axis.set(title=wrapped(each.title, cell * len(columns)), xlabel=wrapped(names[1], cell * len(columns)))
        axis.grid(visible=False)
    axes[0].set_yticks(np.arange(len(rows)) + 0.5, rows)
    axes[0].set(ylim=(len(rows), 0), ylabel=wrapped(names[0], row * len(rows) + 0.5))
    return figure

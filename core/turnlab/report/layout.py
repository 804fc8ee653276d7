"""The style, colours, panels, legends and text wrapping that all plots share."""

import math
import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine

from turnlab.report import maths
from turnlab.stats.estimates import UNBOUNDED, Bounds
from turnlab.store.results import Presentation

MAX_HEIGHT = 100  # inches
PADS: dict[str, Any] = {"pad": 0.5, "w_pad": 0.8, "h_pad": 0.8}  # around and between panels, in ems
# seaborn's colour-blind palette, in an order that keeps similar colours apart
COLOURS = ["#0173b2", "#de8f05", "#029e73", "#cc78bc", "#d55e00", "#56b4e9", "#949494", "#ca9161", "#fbafe4", "#ece133"]
MARKERS, LINE_STYLES = "osD^vPX<>*h", ("-", "--", ":", "-.")
Look = dict[str, Any]  # a series' colour, marker and line style


@contextmanager
def style(options: Presentation | None = None) -> Iterator[None]:
    options = options or Presentation()
    family = "Serif" if options.font == "serif" else "Sans"
    sizes = ("font.size", "axes.titlesize", "axes.labelsize", "xtick.labelsize", "ytick.labelsize", "legend.fontsize")
    rc: dict[Any, Any] = dict.fromkeys((*sizes, "legend.title_fontsize", "figure.labelsize"), options.font_size)
    rc |= {"font.family": f"DejaVu {family}", "mathtext.fontset": f"dejavu{family.lower()}", "pdf.fonttype": 42}
    rc |= {"text.parse_math": options.maths, "text.usetex": False, "grid.color": "0.9"}
    rc |= {"axes.grid": True, "axes.axisbelow": True, "axes.edgecolor": "0.8", "lines.markersize": 4.8}
    rc |= {"xtick.bottom": False, "ytick.left": False, "lines.linewidth": 1.2}
    rc |= {"axes.titley": 1.0}  # left to find a title's place, Matplotlib measures all the labels at every draw
    rc |= {f"{axis}tick.major.{name}": points for axis in "xy" for name, points in (("size", 0), ("pad", 3))}
    with mpl.style.context(["default", rc]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Tight layout not applied")
        yield


def looks(names: Iterable[str]) -> dict[str, Look]:
    """Give each series a colour, a marker and a line style, so that colour is never the only difference."""
    return {
        name: {"color": COLOURS[n % 10], "marker": MARKERS[n % 11], "linestyle": LINE_STYLES[n // 10 % 4]}
        for n, name in enumerate(names)
    }


def em() -> float:
    """Return the font's size, in inches."""
    return float(mpl.rcParams["font.size"]) / 72


def wrapped(text: str, inches: float, lines: int = 3) -> str:
    """Wrap text to a width. All the user's text must pass through this, which keeps any $ outside a formula as text."""
    formulas: list[str] = []

    def placeholder(formula: str) -> str:
        formulas.append(formula)
        return maths.OPEN + maths.CLOSE * min(6, len(re.sub(r"\\[a-zA-Z]+|[{}^_]", "", formula)))

    width = max(8, int(inches / (0.56 * em())))
    text = maths.converted(text, lambda words: re.sub(f"[{maths.OPEN}{maths.CLOSE}]", "", words), placeholder)
    text = re.sub(rf"\S{{{width + 1},}}", lambda word: word[0].replace("=", "= "), text)
    text = "\n".join(textwrap.fill(line, width, max_lines=lines, placeholder="…") for line in text.split("\n"))
    text = text.replace(maths.CLOSE, "").replace("$", "\\$" if mpl.rcParams["text.parse_math"] else "$")
    return re.sub(maths.OPEN, lambda _: f"${formulas.pop(0)}$", text)


def columns(count: int, width: float) -> int:
    """Return how many of `count` panels to put in a row: as many as have room, or more if that leaves no gap."""
    roomy = math.ceil(count / math.ceil(count / max(1, int(width / 1.5))))
    return next((across for across in range(roomy, int(width / 1.05) + 1) if count % across == 0), roomy)


def panels(width: float, count: int, most_across: int, height: float, **shared: Any) -> tuple[Figure, list[Axes]]:
    """Make a figure with `count` panels of this height, in rows that are as even as they can be."""
    down = math.ceil(count / max(1, most_across))
    figure = Figure((width, min(down * height, MAX_HEIGHT)), dpi=144, layout=TightLayoutEngine(**PADS))
    axes = list(figure.subplots(down, math.ceil(count / down), squeeze=False, **shared).flat)
    for axis in axes:  # each tick is slow to make, measure and draw
        axis.locator_params(nbins=6)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def rows_figure(
    width: float, labels: Sequence[str], titles: Sequence[str], name: str, least: float = 1.4
) -> tuple[Figure, list[Axes]]:
    """Make a figure with a panel of at `least` some inches for each title, and in each a row for each label."""
    room = min(2.4, 0.42 * width)
    labels, across = (
        [wrapped(label, room, 6) for label in labels],
        min(len(titles), max(1, int((width - room) / least))),
    )
    row = em() * max(2.0, 0.5 + 1.25 * max(label.count("\n") + 1 for label in labels))
    figure, axes = panels(width, len(titles), across, 6 * em() + row * len(labels), sharex=True, sharey=True)
    axes[0].set_yticks(range(len(labels)), labels)
    axes[0].set_ylim(len(labels) - 0.5, -0.5)
    for axis, title in zip(axes, titles, strict=True):
        axis.grid(axis="y", visible=False)
        axis.locator_params(axis="x", nbins=5 if width / across > 3 else 4)
        axis.tick_params(labelbottom=True)
        axis.set(title=wrapped(title, (width - room) / across), xlabel=wrapped(name, (width - room) / across))
    return figure, axes


def legend(figure: Figure, entries: Sequence[tuple[str, Any]]) -> None:
    """Add a legend under the panels, and make the figure taller to fit it."""
    width, height = figure.get_size_inches()
    labels = [wrapped(label, width - 5 * em()) for label, _ in entries]
    drawn = (re.sub(r"\\[a-zA-Z]+|[${}^_]", "", label) if "$" in label else label for label in labels)  # of any maths
    longest = max(len(line) for label in drawn for line in label.split("\n"))
    down = math.ceil(len(labels) / max(1, int(width / (em() * (0.56 * longest + 3.5)))))
    shape = {"ncols": math.ceil(len(labels) / down), "columnspacing": 1.0, "handlelength": 1.6, "handletextpad": 0.5}
    shape |= {"borderpad": 0, "labelspacing": 0.3}
    made = figure.legend([handle for _, handle in entries], labels, loc="lower center", frameon=False, **shape)
    room = made.get_window_extent(FigureCanvasAgg(figure).get_renderer()).y1 / figure.dpi
    figure.set_size_inches(width, height + room)
    figure.set_layout_engine(TightLayoutEngine(**PADS, rect=(0, room / (height + room), 1, 1)))


def around(values: Iterable[float], bounds: Bounds = UNBOUNDED) -> tuple[float, float]:
    """Return limits for an axis that fit these values.

    Where the scale has `bounds`, at least a tenth of it is shown, so that noise does not pass for an effect.
    """
    finite = [value for value in values if math.isfinite(value)] or [0]
    low, high = min(finite), max(finite)
    if bounds != UNBOUNDED and high - low < (least := (bounds[1] - bounds[0]) / 10):
        low = min(max((low + high - least) / 2, bounds[0]), bounds[1] - least)
        high = low + least
    span = (high - low) or abs(high) or 1
    return max(low - 0.08 * span, bounds[0] - 0.025 * span), min(high + 0.08 * span, bounds[1] + 0.025 * span)

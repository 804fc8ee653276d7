"""Writes figures as PDF and PNG files."""

import gc
import io
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from fontTools import subset
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_pdf import FigureCanvasPdf
from matplotlib.figure import Figure
from PIL import Image

from turnlab.report.layout import style
from turnlab.report.plots import Drawing
from turnlab.store.results import Presentation

_load_font = subset.load_font
File = tuple[Callable[[], Figure], str, bool]  # what draws a figure, its name, and whether it has a PNG
_queued: list[File] = []  # forked workers inherit these, so none is pickled


def save(figure: Figure, folder: Path, name: str, png: bool = True) -> None:
    """Write a figure as PDF and PNG at exactly its size, so that its font size is right in a paper."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine("none")  # the layout is slow, and need not be done again for each format
    if png:
        (canvas := FigureCanvasAgg(figure)).draw()
        _with_palette(np.asarray(canvas.buffer_rgba())).save(folder / f"{name}.png")
    with patch.object(subset, "load_font", _font_to_embed):
        FigureCanvasPdf(figure).print_pdf(pdf := io.BytesIO(), metadata={"CreationDate": None})  # savefig draws twice
    (folder / f"{name}.pdf").write_bytes(pdf.getvalue())  # matplotlib would hide a full disk behind another error


def _with_palette(rgba: np.ndarray) -> Image.Image:
    """Reduce an image to 256 colours, and its file to a third. White, which most pixels are, skips that work."""
    is_ink = rgba.view(np.uint32)[..., 0] != 0xFFFFFFFF
    # Without k-means, a pale band could take on another arm's hue.
    ink = Image.fromarray(rgba[is_ink][None, :, :3]).quantize(255, Image.Quantize.MAXCOVERAGE, kmeans=200)
    indices = np.zeros(is_ink.shape, np.uint8)
    indices[is_ink] = 1 + np.asarray(ink)[0]
    (image := Image.fromarray(indices)).putpalette([255, 255, 255, *(ink.getpalette() or [])[: 3 * 255]])
    return image


def _font_to_embed(*args: Any, **kwargs: Any) -> Any:
    """Load a font without its tables for typesetting. A PDF needs none, and reading them would be half its time."""
    font = _load_font(*args, **kwargs)
    for table in {"GSUB", "GPOS", "GDEF", "MATH", "kern"} & set(font.keys()):
        del font[table]
    return font


def replace_all(
    drawings: Iterable[Drawing], possible: Iterable[str], folder: Path, options: Presentation
) -> dict[str, str]:
    """Write these figures, remove any others that an earlier report left, and return the captions by name."""
    for stale in (folder / f"{name}{end}" for name in possible for end in (".png", ".pdf", "-column.pdf")):
        stale.unlink(missing_ok=True)
    (narrow, wide), drawings = options.widths, list(drawings)
    files = [(each.draw, wide, each.name, True) for each in drawings]
    files += [(each.draw, narrow, f"{each.name}-column", False) for each in drawings]
    with style(options):
        save_all([(partial(draw, width), name, png) for draw, width, name, png in files], folder)
    return {each.name: options.captions.get(each.name, each.caption) for each in drawings}


def save_all(files: Sequence[File], folder: Path) -> None:
    """Draw and save figures, in forked processes where that is safe: on Linux, and with no other threads."""
    is_alone = threading.active_count() == 1 and not multiprocessing.parent_process() and "torch" not in sys.modules
    workers = min(4, len(files), len(os.sched_getaffinity(0))) if sys.platform == "linux" and is_alone else 1
    if workers < 2:
        for draw, name, png in files:
            save(draw(), folder, name, png)
        return
    _queued[:] = files
    # The workers are brief, and their garbage collectors would go through, and copy, all the memory that they share.
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), initializer=gc.disable) as pool:
        list(pool.map(partial(_save_queued, folder), range(len(files))))
    _queued.clear()


def _save_queued(folder: Path, index: int) -> None:
    draw, name, png = _queued[index]
    save(draw(), folder, name, png)

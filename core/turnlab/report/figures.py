"""Chooses a study's figures, and gives each its data, its caption and its kind of plot."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from turnlab.analysis import frames
from turnlab.analysis.effects import full_grid
from turnlab.report import curve_figures, plots, sweep_figure, task_figures
from turnlab.report.arrangement import Arrangement, Data
from turnlab.report.plots import BEFORE, PUBLISHED, Categories, Drawing
from turnlab.report.view import View, natural
from turnlab.stats import across_tasks
from turnlab.stats.estimates import BY_SEED
from turnlab.store.results import MAX_DRAWN, SCORED

CELLS = "Each cell is the mean ± the 95% Student t interval over seeds, or with their range where that says more."


def figures(view: View, data: Data, grids: across_tasks.Grids, across: str) -> Iterator[Drawing]:
    """Yield each figure that there is data for. `grids` and `across` are the two results of `per_task.grids`."""
    if len(view.arms) > MAX_DRAWN or not data["summary"].n.any():
        return
    arranged = Arrangement(view)
    where = "each test set" if len(view.test_sets) > 1 else next(iter(view.test_sets.values()))
    what = f"{view.measure()} on {where}"
    yield from sweep_figure.figures(view, what)
    yield _scores(view, arranged, data["summary"], what)
    if data["comparisons"].ci_low.notna().any() and len(view.pairs) <= MAX_DRAWN:
        caption = f"Exploratory: differences on {where}, paired by seed. {plots.WHISKERS}"
        yield Drawing("differences", caption, partial(_differences, view, arranged, data["comparisons"]))
    yield from _heat_maps(view, arranged, data, what)
    yield from task_figures.figures(view, arranged, data)
    scored = data["runs"].run_id[data["runs"].status.isin(SCORED)]
    yield from curve_figures.figures(view, arranged, data["curves"][data["curves"].run_id.isin(scored)])
    if grids:
        shares = across_tasks.profiles({arm: view.unit.factor * grid for arm, grid in grids.items()})
        series = [(view.arm(arm), look, shares[arm]) for arm, look in arranged.in_one_panel().items() if arm in shares]
        draw = partial(plots.lines, series=series, x=view.measure(), y="Share above", share=True)
        yield Drawing("profiles", f"Performance profiles: the share of {across} above each score. {plots.BANDS}", draw)


def _scores(view: View, arranged: Arrangement, summary: pd.DataFrame, what: str) -> Drawing:
    arms, scale, caption = arranged.arms, view.unit.factor, f"{what}. {plots.SEEDS}"
    start, scores = scale * summary.set_index(["arm", "test_set"]).start, []
    for name, title in arranged.titles.items():
        finals = frames.finals(view.results, name)
        scores.append((title, [[scale * score for score in finals[arm].values()] for arm in arms]))
    marks = {
        "at step 0" if view.results.program else "before RL": (
            BEFORE,
            [[start[arm, name] for arm in arms] for name in view.test_sets],
        )
    }
    if any(published := [view.published(name) for name in view.test_sets]):
        marks["published"] = PUBLISHED, [[scale * rates.get(arm, math.nan) for arm in arms] for rates in published]
        caption += f" {view.published_note()}"
    rows = [(view.arm(arm), arranged.looks[arm]) for arm in arms]
    return Drawing("scores", caption, partial(plots.dots, rows=rows, scores=scores, x=arranged.headline(), marks=marks))


def _differences(view: View, arranged: Arrangement, compared: pd.DataFrame, width: float) -> Figure:
    unit, scaled = view.unit, compared.set_index(["a", "b"])
    scaled[["diff", "ci_low", "ci_high"]] *= unit.factor
    panels = {title: scaled[scaled.test_set == name].loc[view.pairs] for name, title in arranged.titles.items()}
    labels = [f"{view.arm(a)} against {view.against(a, b)}" for a, b in view.pairs]
    margin = unit.factor * (view.results.margin or 0)
    return plots.forest(width, labels, panels, margin, f"Difference ({unit.name or view.measure()})")


def _heat_maps(view: View, arranged: Arrangement, data: Data, what: str) -> Iterator[Drawing]:
    summary, tagged, factors = data["summary"], data["tag_summary"], view.results.factors
    arms, heat_map = {arm: view.arm(arm) for arm in view.arms}, partial(_heat_map, view, arranged)
    if len(grid := full_grid(view.results)) == 2:
        ticks = {factor: {level: view.level(factor, level) for level in view.levels_of(factor)} for factor in grid}
        y, x = (Categories(factor, view.label(factor), ticks[factor]) for factor in grid)
        yield Drawing("grid", f"{what}. {CELLS}", partial(heat_map, summary[summary.arm.isin(view.grid)], y, x))
    elif len(view.test_sets) > 1:
        y = Categories("arm", "", arms)
        if view.grid and len(factors) == 1:
            y = Categories("arm", view.label(factors[0]), {arm: view.arm_cells(arm)[0] for arm in arms})
        x = Categories("test_set", "Tested on", {name: view.label(name) for name in view.test_sets})
        yield Drawing("matrix", f"{what}. {CELLS}", partial(heat_map, summary, y, x))
    if len(tagged) and tagged.tag.nunique() <= MAX_DRAWN and not task_figures.fits_bars(arranged, tagged.tag):
        y = Categories("tag", view.label(view.options.by or ""), {tag: tag for tag in sorted(tagged.tag, key=natural)})
        draw = partial(heat_map, tagged, y, Categories("arm", "", arms))
        yield Drawing("tags", f"{what}, by {y.label}. {CELLS}", draw)


def _heat_map(
    view: View, arranged: Arrangement, summary: pd.DataFrame, y: Categories, x: Categories, width: float
) -> Figure:
    texts = [_cell_text(view, row) for row in summary.to_dict("records")]
    cells = summary.assign(_value=view.unit.factor * summary["mean"], _text=texts)
    maps = [(title, cells[cells.test_set == name]) for name, title in arranged.titles.items()]
    return plots.heat_maps(width, [("", cells)] if x.column == "test_set" else maps, y, x, arranged.headline())


def _cell_text(view: View, row: dict[Any, Any]) -> str:
    """Write a mean as a table does, but with the seeds' range in place of their values, for lack of room."""
    if "[" not in (text := view.unit.of(row, "mean", "")):
        return text
    seeds, coarser = row[f"mean{BY_SEED}"], replace(view.unit, decimals=max(0, view.unit.decimals - 1))
    return f"{view.unit.write(row['mean'])} [{coarser.span(min(seeds), max(seeds))}]"

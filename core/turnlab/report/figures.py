"""Chooses a study's figures, and gives each its data, its caption and its kind of plot."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from turnlab.analysis import frames
from turnlab.analysis.effects import full_grid
from turnlab.report import plots
from turnlab.report.layout import LINE_STYLES, Look, looks
from turnlab.report.plots import Axis, Categories, Drawing
from turnlab.report.view import View, natural
from turnlab.stats import across_tasks
from turnlab.stats.estimates import BY_SEED, UNBOUNDED
from turnlab.store.metrics import is_rate, split_of
from turnlab.store.results import MAX_DRAWN, SCORED

X_LABELS = {"episodes": "RL episodes", "seconds": "Seconds", "tokens": "Thousands of tokens"}
TRAINING_LABELS = {"success": "Training success (%)", "steps": "Steps in a training batch"}
CELLS = "Each cell is the mean ± the 95% Student t interval over seeds, or with their range where that says more."
BEFORE: Look = {"marker": "x", "linestyle": "", "color": "0.35", "markersize": 4}
PUBLISHED: Look = {"marker": "d", "linestyle": "", "color": "black", "markerfacecolor": "none", "markersize": 5}
Data = dict[str, pd.DataFrame]  # by the name of the CSV file


class _Arrangement:
    """The look and the panels of each arm.

    One factor gives the colour, and the others the panel. An extra arm has its own colour, and is in every panel.
    """

    def __init__(self, view: View) -> None:
        options = view.options
        varying = [factor for factor in view.results.factors if len(view.levels_of(factor)) > 1]
        varying.sort(key=lambda factor: factor != options.colour_by)
        cells = view.grid if varying and not options.panels else {}
        series = {arm: f"{varying[0]}={cells[arm][varying[0]]}" if arm in cells else arm for arm in view.levels}
        defaults = looks(dict.fromkeys(series.values()))  # in the file's order, so that `order` changes no colour
        self.looks, key, trained = {}, {}, view.results.trained
        self.panels = {title: list(arms) for title, arms in options.panels.items()}
        for arm in view.arms:
            name, label = series[arm], view.arm(arm)
            chosen = options.colours.get(name) or options.colours.get(name.partition("=")[2])
            self.looks[arm] = defaults[name] | {"color": chosen or defaults[name]["color"]}
            if arm in cells:
                label, *title = (view.side({factor: cells[arm][factor]}) for factor in varying)
                self.panels.setdefault(", ".join(title), []).append(arm)
            if arm in trained:  # the key is for learning curves
                key[name] = label, self.looks[arm]
        self.key = list(key.values())

        placed = list(dict.fromkeys(arm for arms in self.panels.values() for arm in arms))
        extra = [arm for arm in view.arms if arm not in placed]
        if cells:
            self.panels = {title: arms + extra for title, arms in self.panels.items()}
        elif extra:
            self.panels.setdefault("", []).extend(extra)
        self.arms = view.arms if options.order else placed + extra


def figures(view: View, data: Data, grids: across_tasks.Grids, across: str) -> Iterator[Drawing]:
    """Yield each figure that there is data for. `grids` and `across` are the two results of `per_task.grids`."""
    if len(view.arms) > MAX_DRAWN or not data["summary"].n.any():
        return
    arranged = _Arrangement(view)
    where = "each test set" if len(view.test_sets) > 1 else next(iter(view.test_sets.values()))
    yield _scores(view, arranged, data["summary"], f"{view.measure()} on {where}")
    if data["comparisons"].ci_low.notna().any() and len(view.pairs) <= MAX_DRAWN:
        caption = f"Exploratory: differences on {where}, paired by seed. {plots.WHISKERS}"
        yield Drawing("differences", caption, partial(_differences, view, data["comparisons"]))
    yield from _heat_maps(view, data, f"{view.measure()} on {where}")
    scored = data["runs"].run_id[data["runs"].status.isin(SCORED)]
    yield from _learning_curves(view, arranged, data["curves"][data["curves"].run_id.isin(scored)])
    if grids:
        shares = across_tasks.profiles({arm: view.unit.factor * grid for arm, grid in grids.items()})
        styles = {arm: LINE_STYLES[index % 4] for index, arms in enumerate(arranged.panels.values()) for arm in arms}
        arms = [arm for arm in view.arms if arm in shares]
        series = [(view.arm(arm), arranged.looks[arm] | {"linestyle": styles[arm]}, shares[arm]) for arm in arms]
        draw = partial(plots.lines, series=series, x=view.measure(), y="Share above", share=True)
        yield Drawing("profiles", f"Performance profiles: the share of {across} above each score. {plots.BANDS}", draw)


def _titles(view: View) -> dict[str, str]:
    """Return the title of each test set's panel. A lone panel needs none."""
    return {name: view.title(name) if len(view.test_sets) > 1 else "" for name in view.test_sets}


def _axis(view: View, metric: str, label: str, is_headline: bool) -> Axis:
    limits = [view.unit.factor * limit for limit in view.options.limits or []] if is_headline else None
    return Axis(label, (0, 100) if view.results.is_rate(metric) else UNBOUNDED, limits)


def _scores(view: View, arranged: _Arrangement, summary: pd.DataFrame, what: str) -> Drawing:
    arms, scale, caption = arranged.arms, view.unit.factor, f"{what}. {plots.SEEDS}"
    start, scores = scale * summary.set_index(["arm", "test_set"]).start, []
    for name, title in _titles(view).items():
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
    x = _axis(view, view.metric, view.axis_label(view.metric), is_headline=True)
    return Drawing("scores", caption, partial(plots.dots, rows=rows, scores=scores, x=x, marks=marks))


def _differences(view: View, compared: pd.DataFrame, width: float) -> Figure:
    unit, scaled = view.unit, compared.set_index(["a", "b"])
    scaled[["diff", "ci_low", "ci_high"]] *= unit.factor
    panels = {title: scaled[scaled.test_set == name].loc[view.pairs] for name, title in _titles(view).items()}
    labels = [f"{view.arm(a)} against {view.against(a, b)}" for a, b in view.pairs]
    margin = unit.factor * (view.results.margin or 0)
    return plots.forest(width, labels, panels, margin, f"Difference ({unit.name or view.measure()})")


def _heat_maps(view: View, data: Data, what: str) -> Iterator[Drawing]:
    summary, tagged, factors = data["summary"], data["tag_summary"], view.results.factors
    arms = {arm: view.arm(arm) for arm in view.arms}
    if len(grid := full_grid(view.results)) == 2:
        ticks = {factor: {level: view.level(factor, level) for level in view.levels_of(factor)} for factor in grid}
        y, x = (Categories(factor, view.label(factor), ticks[factor]) for factor in grid)
        yield Drawing("grid", f"{what}. {CELLS}", partial(_heat_map, view, summary[summary.arm.isin(view.grid)], y, x))
    elif len(view.test_sets) > 1:
        y = Categories("arm", "", arms)
        if view.grid and len(factors) == 1:
            y = Categories("arm", view.label(factors[0]), {arm: view.arm_cells(arm)[0] for arm in arms})
        x = Categories("test_set", "Tested on", {name: view.label(name) for name in view.test_sets})
        yield Drawing("matrix", f"{what}. {CELLS}", partial(_heat_map, view, summary, y, x))
    if len(tagged) and tagged.tag.nunique() <= MAX_DRAWN:
        y = Categories("tag", view.label(view.options.by or ""), {tag: tag for tag in sorted(tagged.tag, key=natural)})
        draw = partial(_heat_map, view, tagged, y, Categories("arm", "", arms))
        yield Drawing("tags", f"{what}, by {y.label}. {CELLS}", draw)


def _heat_map(view: View, summary: pd.DataFrame, y: Categories, x: Categories, width: float) -> Figure:
    texts = [_cell_text(view, row) for row in summary.to_dict("records")]
    cells = summary.assign(_value=view.unit.factor * summary["mean"], _text=texts)
    maps = [(title, cells[cells.test_set == name]) for name, title in _titles(view).items()]
    scale = (-2, 102) if view.results.is_rate(view.metric) else (cells["_value"].min(), cells["_value"].max())
    limits = _axis(view, view.metric, "", is_headline=True).limits or scale
    return plots.heat_maps(width, [("", cells)] if x.column == "test_set" else maps, y, x, limits)


def _cell_text(view: View, row: dict[Any, Any]) -> str:
    """Write a mean as a table does, but with the seeds' range in place of their values, for lack of room."""
    if "[" not in (text := view.unit.of(row, "mean", "")):
        return text
    seeds, coarser = row[f"mean{BY_SEED}"], replace(view.unit, decimals=max(0, view.unit.decimals - 1))
    return f"{view.unit.write(row['mean'])} [{coarser.span(min(seeds), max(seeds))}]"


def _learning_curves(view: View, arranged: _Arrangement, logs: pd.DataFrame) -> Iterator[Drawing]:
    """Yield the figures that are drawn from `logs`, which has the scored runs' rows of curves.csv."""

    def drawing(name: str, caption: str, metrics: list[str], x: str = "episodes") -> Drawing:
        return Drawing(name, f"{caption} {plots.BANDS}", partial(_curves, view, arranged, logs, metrics, x))

    logged = [str(name) for name in logs.dropna(axis=1, how="all")]
    of_parts = [name for name in logged if name.startswith("validation_success/")]
    wanted = dict.fromkeys(view.options.curves or [view.results.validated, *of_parts, view.metric])
    if (metrics := [name for name in wanted if name in logged]) and logs.episodes.any():
        yield drawing("curves", "Learning curves.", metrics)
        if "seconds" in logs:
            caption = "Learning against wall time, each point at its seeds' mean time."
            yield drawing("time", caption, metrics[:1], "seconds")
        if "tokens" in logs and view.contexts_differ():
            caption = "Learning against the tokens in the contexts and replies of all turns so far."
            yield drawing("tokens", caption, metrics[:1], "tokens")
    for name, what in (("reasoning", "The share of training turns"), ("reasoning_words", "The length of turns")):
        if columns := [column for column in logged if column.startswith(f"{name}/")]:
            yield drawing(name, f"{what} whose reasoning matches each expression, in a sample of each update.", columns)
    if "judged_success" in logged:
        caption = (
            "Success in training by the judge's word, and in truth. Where the judged rises and the true does not, the "
            f"policy is learning to please its judge. {plots.BANDS}"
        )
        yield Drawing("judged", caption, partial(_judged, view, logs.dropna(subset="judged_success")))


def _seeds(logs: pd.DataFrame, metric: str, x: str) -> pd.DataFrame:
    """Return one arm's metric as a column for each seed, indexed by `x`. A diverged run keeps its last value."""
    seeds = logs.pivot(index="update", columns="seed", values=metric).dropna(how="all").ffill()
    return seeds.set_axis(logs.groupby("update")[x].mean()[seeds.index]) * (100 if is_rate(metric) else 1)


def _judged(view: View, logs: pd.DataFrame, width: float) -> Figure:
    """Draw true and judged success, in a panel for each arm that has a judge."""
    by_metric, by_arm, groups = looks(["success", "judged_success"]), dict(list(logs.groupby("arm"))), []
    for arm in filter(by_arm.__contains__, view.arms):
        lines = [(look, _seeds(by_arm[arm], metric, "episodes")) for metric, look in by_metric.items()]
        groups.append((view.arm(arm), [lines]))
    key = zip(("true", "judged"), by_metric.values(), strict=True)
    return plots.curves(width, groups, X_LABELS["episodes"], [Axis(TRAINING_LABELS["success"], (0, 100))], key)


def _curves(
    view: View, arranged: _Arrangement, logs: pd.DataFrame, metrics: Sequence[str], x: str, width: float
) -> Figure:
    if x == "tokens":
        logs = logs.assign(tokens=logs.tokens.fillna(0).groupby([logs.arm, logs.seed]).cumsum() / 1000)
    by_arm, ys = dict(list(logs.groupby("arm"))), []
    groups: dict[str, list[list[plots.Line]]] = {title: [] for title in arranged.panels}
    for metric in metrics:
        label = view.axis_label(metric) if split_of(metric) == "validation" else view.measure(metric)
        is_headline = metric.endswith(view.metric) and metric != "steps"
        ys.append(_axis(view, metric, TRAINING_LABELS.get(metric, label), is_headline))
        for title, arms in arranged.panels.items():
            lines = [(arranged.looks[arm], _seeds(by_arm[arm], metric, x)) for arm in arms if arm in by_arm]
            groups[title].append([(look, seeds) for look, seeds in lines if len(seeds)])
    x_label = (view.results.program["step"] or "Step") if view.results.program else X_LABELS[x]
    figure = plots.curves(width, list(groups.items()), x_label, ys, arranged.key)
    if view.options.log_x:
        figure.axes[0].set_xscale("log", nonpositive="mask")
        figure.axes[0].xaxis.set(major_formatter="{x:g}", minor_formatter="")
    else:
        figure.axes[0].set_xlim(left=0)
    return figure

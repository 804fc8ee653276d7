"""A study's figures: final scores with every seed drawn, differences, heat maps, learning curves and profiles."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from turnlab.analysis import frames
from turnlab.report import plots
from turnlab.report.effects import grid
from turnlab.report.plots import Drawing
from turnlab.report.view import View, natural
from turnlab.stats import across_tasks
from turnlab.stats.estimates import BY_SEED
from turnlab.store.metrics import is_rate, split_of
from turnlab.store.results import MAX_DRAWN, SCORED

AXES = {"episodes": "RL episodes", "seconds": "Seconds", "tokens": "Thousands of tokens"}
CELLS = "Each cell is the mean ± the 95% Student t interval over seeds, or with their range where that says more."
IN_TRAINING = {"success": "Training success (%)", "steps": "Steps in a training batch"}
BEFORE: plots.Look = {"marker": "x", "linestyle": "", "color": "0.35", "markersize": 4}
PUBLISHED: plots.Look = {"marker": "d", "linestyle": "", "color": "black", "markerfacecolor": "none", "markersize": 5}
Data = dict[str, pd.DataFrame]


class _Layout:
    """One factor gives the colour, by default the first that varies, and the others the panel.

    An extra arm has a colour of its own, and is in every panel.
    """

    def __init__(self, view: View) -> None:
        options = view.options
        varying = [factor for factor in view.results.factors if len(view.levels_of(factor)) > 1]
        varying.sort(key=lambda factor: factor != options.colour_by)
        cells = view.grid if varying and not options.panels else {}
        series = {arm: f"{varying[0]}={cells[arm][varying[0]]}" if arm in cells else arm for arm in view.levels}
        looks = plots.looks(dict.fromkeys(series.values()))  # in the file's order, so that `order` changes no colour
        self.looks, key = {}, {}
        for arm in view.arms:
            name = series[arm]
            chosen = options.colours.get(name) or options.colours.get(name.partition("=")[2])
            self.looks[arm] = looks[name] | {"color": chosen or looks[name]["color"]}
            key[name] = (
                view.part(varying[0], cells[arm][varying[0]]) if arm in cells else view.arm(arm),
                self.looks[arm],
            )
        self.key = list(key.values())

        self.panels = {title: list(arms) for title, arms in options.panels.items()}
        for arm in filter(cells.__contains__, view.arms):
            self.panels.setdefault(", ".join(view.part(f, cells[arm][f]) for f in varying[1:]), []).append(arm)
        placed = list(dict.fromkeys(arm for arms in self.panels.values() for arm in arms))
        extra = [arm for arm in view.arms if arm not in placed]
        for title in list(self.panels) if cells else [""] if extra else []:
            self.panels.setdefault(title, []).extend(extra)
        self.arms = view.arms if options.order else placed + extra


def figures(view: View, data: Data, grids: across_tasks.Grids, across: str) -> Iterator[Drawing]:
    """Each that there is data for."""
    if len(view.arms) > MAX_DRAWN or not data["summary"].n.any():
        return
    layout, measure = _Layout(view), view.measure()
    where = "each test set" if len(view.test_sets) > 1 else next(iter(view.test_sets.values()))
    published = f" {view.published_note()}" if any(map(view.published, view.test_sets)) else ""
    yield Drawing("scores", f"{measure} on {where}. {plots.SEEDS}{published}", partial(_scores, view, layout, data))
    if data["comparisons"].ci_low.notna().any() and len(view.pairs) <= MAX_DRAWN:
        caption = f"Exploratory: differences on {where}, paired by seed. {plots.WHISKERS}"
        yield Drawing("differences", caption, partial(_differences, view, data["comparisons"]))
    yield from _heat_maps(view, data, f"{measure} on {where}")

    runs = data["curves"][data["curves"].run_id.isin(data["runs"].run_id[data["runs"].status.isin(SCORED)])]
    wanted = view.options.curves or ["validation_success", view.metric]
    metrics = [name for name in dict.fromkeys(wanted) if name in runs and runs[name].notna().any()]
    if metrics and runs.episodes.any():
        caption = f"Learning curves. {plots.BANDS}"
        yield Drawing("curves", caption, partial(_curves, view, layout, runs, metrics, "episodes"))
        if "seconds" in runs:
            caption = f"Learning against wall time, each point at its seeds' mean time. {plots.BANDS}"
            yield Drawing("time", caption, partial(_curves, view, layout, runs, metrics[:1], "seconds"))
        if "tokens" in runs and view.contexts_differ():
            read = runs.assign(tokens=runs.tokens.fillna(0).groupby([runs.arm, runs.seed]).cumsum() / 1000)
            caption = f"Learning against the tokens in the contexts and replies of all turns so far. {plots.BANDS}"
            yield Drawing("tokens", caption, partial(_curves, view, layout, read, metrics[:1], "tokens"))
    for name, what in (("reasoning", "The share of training turns"), ("reasoning_words", "The length of turns")):
        if found := [column for column in runs if str(column).startswith(f"{name}/") and runs[column].notna().any()]:
            caption = f"{what} whose reasoning matches each expression, in a sample of each update. {plots.BANDS}"
            yield Drawing(name, caption, partial(_curves, view, layout, runs, list(map(str, found)), "episodes"))
    if "judged_success" in runs and runs.judged_success.notna().any():
        caption = (
            "Success in training by the judge's word, and in truth. Where the judged rises and the true does not, the "
            f"policy is learning to please its judge. {plots.BANDS}"
        )
        yield Drawing("judged", caption, partial(_judged, view, runs.dropna(subset="judged_success")))
    if grids:
        shares = across_tasks.profiles({arm: view.unit.factor * grid for arm, grid in grids.items()})
        styles = {title: ("-", "--", ":", "-.")[index % 4] for index, title in enumerate(layout.panels)}
        style = {arm: {"linestyle": styles[title]} for title, arms in layout.panels.items() for arm in arms}
        series = [(view.arm(arm), layout.looks[arm] | style[arm], shares[arm]) for arm in view.arms if arm in shares]
        draw = partial(plots.lines, series=series, x=measure, y="Share above", share=True)
        yield Drawing("profiles", f"Performance profiles: the share of {across} above each score. {plots.BANDS}", draw)


def _titles(view: View) -> list[str]:
    titles = (view.word(name) + " (on training tasks)" * view.repeats(view.metric, name) for name in view.test_sets)
    return [title * (len(view.test_sets) > 1) for title in titles]


def _limits(view: View) -> Sequence[float] | None:
    """Of the headline's axis, in its unit."""
    if view.options.limits:
        return [view.unit.factor * limit for limit in view.options.limits]
    return (-2, 102) if is_rate(view.metric) else None


def _bounds(metric: str) -> tuple[float, float] | None:
    return (0, 100) if is_rate(metric) else None


def _scores(view: View, layout: _Layout, data: Data, width: float) -> Figure:
    figure, axes = plots.rows_figure(width, list(map(view.arm, layout.arms)), _titles(view), view.axis())
    start, scale = data["summary"].set_index(["arm", "test_set"]).start, view.unit.factor
    drawn: list[float] = []
    bounds = _bounds(view.metric)
    for axis, test_set in zip(axes, view.test_sets, strict=True):
        finals, published = frames.finals(view.results, test_set), view.published(test_set)
        for row, arm in enumerate(layout.arms):
            plots.seeds_in_row(axis, row, [scale * score for score in finals[arm].values()], layout.looks[arm], bounds)
        rows = range(len(layout.arms))
        axis.plot([scale * start[arm, test_set] for arm in layout.arms], rows, **BEFORE)
        axis.plot([scale * published.get(arm, math.nan) for arm in layout.arms], rows, **PUBLISHED)
        drawn += [scale * score for arm in layout.arms for score in (*finals[arm].values(), start[arm, test_set])]
        drawn += [scale * score for score in published.values()]
    axes[0].set(xlim=_limits(view) if view.options.limits else plots.around(drawn, bounds))
    shown = any(map(view.published, view.test_sets))
    plots.seeds_key(figure, {"before RL": BEFORE} | ({"published": PUBLISHED} if shown else {}))
    return figure


def _differences(view: View, compared: pd.DataFrame, width: float) -> Figure:
    unit, margin = view.unit, view.results.margin
    scaled = compared.assign(**{name: unit.factor * compared[name] for name in ("diff", "ci_low", "ci_high")})
    panels = {
        title: scaled[scaled.test_set == name].set_index(["a", "b"]).loc[view.pairs]
        for title, name in zip(_titles(view), view.test_sets, strict=True)
    }
    labels = [f"{view.arm(a)} against {view.against(a, b)}" for a, b in view.pairs]
    return plots.forest(
        width, labels, panels, margin and unit.factor * margin, f"Difference ({unit.name or view.measure()})"
    )


def _in_a_cell(view: View, row: dict[Any, Any]) -> str:
    """There is no room for each seed's value."""
    if "[" not in (text := view.unit.of(row, "mean", "")):
        return text
    seeds, unit = row[f"mean{BY_SEED}"], replace(view.unit, decimals=max(0, view.unit.decimals - 1))
    return f"{view.unit.write(row['mean'])} [{unit.write(min(seeds))} to {unit.write(max(seeds))}]"


def _heat_maps(view: View, data: Data, what: str) -> Iterator[Drawing]:
    Labels = dict[str, str]

    def draw(
        frame: pd.DataFrame, down: str, rows: Labels, across: str, columns: Labels, names: tuple[str, str]
    ) -> Callable[[float], Figure]:
        frame = frame.assign(
            _mean=view.unit.factor * frame["mean"],
            _text=[_in_a_cell(view, row) for row in frame.to_dict("records")],
        )
        parts = (
            [("", frame)]
            if across == "test_set"
            else zip(_titles(view), (frame[frame.test_set == name] for name in view.test_sets), strict=True)
        )
        maps = []
        for title, part in parts:
            means, texts = (
                part.pivot(index=down, columns=across, values=v).reindex(index=rows, columns=columns)
                for v in ("_mean", "_text")
            )
            maps.append(plots.Heat(title, means.to_numpy(float).tolist(), texts.fillna("-").to_numpy().tolist()))
        limits = _limits(view) or (frame["_mean"].min(), frame["_mean"].max())
        return partial(
            plots.heat_maps,
            maps=maps,
            rows=list(rows.values()),
            columns=list(columns.values()),
            names=names,
            limits=limits,
        )

    arms, summary = {arm: view.arm(arm) for arm in view.arms}, data["summary"]
    if len(factors := list(grid(view))) == 2:
        down, across = factors
        summary = summary[summary.arm.isin(view.grid)]
        rows, columns = ({level: view.level(factor, level) for level in view.levels_of(factor)} for factor in factors)
        yield Drawing(
            "grid", f"{what}. {CELLS}", draw(summary, down, rows, across, columns, (view.word(down), view.word(across)))
        )
    elif len(view.test_sets) > 1:
        columns = {name: view.word(name) for name in view.test_sets}
        lone = view.word(view.results.factors[0]) if view.grid and len(view.results.factors) == 1 else ""
        rows = {arm: view.cells(arm)[0] for arm in arms} if lone else arms
        yield Drawing(
            "matrix", f"{what}. {CELLS}", draw(summary, "arm", rows, "test_set", columns, (lone, "Tested on"))
        )
    if (
        len(tagged := data["tag_summary"])
        and len(tags := {tag: tag for tag in sorted(tagged.tag, key=natural)}) <= MAX_DRAWN
    ):
        caption = f"{what}, by {view.word(view.options.by or '')}. {CELLS}"
        yield Drawing("tags", caption, draw(tagged, "tag", tags, "arm", arms, (view.word(view.options.by or ""), "")))


def _judged(view: View, runs: pd.DataFrame, width: float) -> Figure:
    """A panel for each arm that has a judge."""
    arms, looks = [arm for arm in view.arms if arm in set(runs.arm)], plots.looks(["success", "judged_success"])
    across = min(len(arms), max(1, int(width / 1.5)))
    down = math.ceil(len(arms) / across)
    figure = Figure(figsize=(width, min(0.4 + 1.9 * down, plots.TALLEST)), layout="constrained")
    for index, arm in enumerate(arms):
        axis, own = figure.add_subplot(down, across, index + 1), runs[runs.arm == arm]
        for metric, look in looks.items():
            seeds = own.pivot(index="update", columns="seed", values=metric).ffill()
            plots.band(axis, own.groupby("update").episodes.mean(), 100 * seeds.to_numpy(), look, _bounds(metric))
        axis.set(title=plots.wrapped(view.arm(arm), width / across - 0.2), xlabel=AXES["episodes"])
        axis.set(ylabel="" if index % across else IN_TRAINING["success"])
    plots.follow_lines(figure.axes, _bounds("success"))
    plots.lines_key(figure, list(zip(("true", "judged"), looks.values(), strict=True)))
    return figure


def _curves(view: View, layout: _Layout, runs: pd.DataFrame, metrics: list[str], x: str, width: float) -> Figure:
    across = min(len(layout.panels), max(1, int(width / 1.5)))
    down = math.ceil(len(layout.panels) / across)
    across, height = math.ceil(len(layout.panels) / down), min(2.4, 0.7 + 0.6 * width / across)
    figure = Figure(figsize=(width, min(down * len(metrics) * height, plots.TALLEST)), layout="constrained")
    grid = figure.subplots(down * len(metrics), across, squeeze=False, sharex=True)
    by_arm = dict(list(runs.groupby("arm")))
    for index in range(down * across):
        axes = grid[index // across * len(metrics) :][: len(metrics), index % across]
        if index >= len(layout.panels):
            for spare in axes:
                spare.remove()
            continue
        title, arms = list(layout.panels.items())[index]
        for number, (axis, metric) in enumerate(zip(axes, metrics, strict=True)):
            for arm in filter(by_arm.__contains__, arms):
                # A run that diverged stays in the mean, at its last value.
                seeds = by_arm[arm].pivot(index="update", columns="seed", values=metric).dropna(how="all").ffill()
                if len(seeds):
                    places = by_arm[arm].groupby("update")[x].mean()[seeds.index]
                    values = (100 if is_rate(metric) else 1) * seeds.to_numpy()
                    plots.band(axis, places, values, layout.looks[arm], _bounds(metric))
            if index:
                axis.sharey(grid[number, 0])
            name = IN_TRAINING.get(metric) or (view.axis if split_of(metric) == "validation" else view.measure)(metric)
            axis.set_ylabel("" if index % across else plots.wrapped(name, height - 0.3))
            axis.tick_params(labelleft=not index % across, labelbottom=True)
        axes[0].set_title(plots.wrapped(title, width / across - 0.2))
        axes[-1].set_xlabel(AXES[x])
    for number, metric in enumerate(metrics):
        plots.follow_lines([axis for axis in grid[number :: len(metrics)].flat if axis in figure.axes], _bounds(metric))
        if metric.endswith(view.metric) and metric != "steps" and view.options.limits:
            grid[number, 0].set(ylim=_limits(view))
    if view.options.log_x:
        grid[0, 0].set_xscale("log", nonpositive="mask")
        grid[0, 0].xaxis.set(major_formatter="{x:g}", minor_formatter="")
    else:
        grid[0, 0].set_xlim(left=0)
    plots.lines_key(figure, layout.key)
    return figure

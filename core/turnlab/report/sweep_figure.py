"""The figure `sweep`: the headline against a factor whose levels are numbers."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from turnlab.analysis import frames
from turnlab.analysis.primaries import numbers
from turnlab.report import plots
from turnlab.report.arrangement import Arrangement, joined
from turnlab.report.plots import PUBLISHED, Drawing, Line, Stack
from turnlab.report.view import View


def positions(values: Sequence[float]) -> tuple[list[float], bool]:
    """Return the place of each of these rising numbers on an axis, and whether that is logarithmic.

    It is if the numbers span a factor of 8, and lie more evenly that way. A 0 then stands apart, before the rest.
    """
    logs = [math.log10(value) for value in values if value > 0]
    if values[0] < 0 or len(logs) < 2 or logs[-1] - logs[0] < math.log10(8) - 1e-9:
        return list(values), False
    logs = [logs[0] - max(np.diff(logs))] * (values[0] == 0) + logs
    even, even_as_logs = (min(np.diff(places)) / max(np.diff(places)) for places in (values, logs))
    return (logs, True) if even_as_logs > even else (list(values), False)


def figures(view: View, what: str) -> Iterator[Drawing]:
    """Yield the figure if a factor is numeric. An arm that has no number is a level line across its panels."""
    numeric = {factor: numbers(view.levels_of(factor)) for factor in view.results.factors}
    numeric = {factor: values for factor, values in numeric.items() if len(values) > 1}
    if not numeric:
        return
    factor = view.options.sweep if view.options.sweep in numeric else next(iter(numeric))
    places, is_log = positions(list(numeric[factor].values()))
    place, arranged = dict(zip(numeric[factor].values(), places, strict=True)), Arrangement(view, along=factor)
    ticks = {place[value]: view.level(factor, level) for level, value in numeric[factor].items()}
    values = ((arm, value) for arm, cell in view.levels.items() for value in numbers([cell.get(factor, "")]).values())
    swept = {arm: place[value] for arm, value in values if value in place}
    for arm in view.levels.keys() - swept.keys():
        arranged.looks[arm] |= {"marker": "", "linestyle": "--"}

    stacks, published = [], {name: view.published(name) for name in view.test_sets}
    for (test_set, title), (panel, arms) in itertools.product(arranged.titles.items(), arranged.panels.items()):
        scores = view.unit.factor * pd.DataFrame(frames.finals(view.results, test_set), dtype=float).T
        lines = []
        for label in dict.fromkeys(arranged.labels[arm] for arm in arms):
            own = [arm for arm in arms if arranged.labels[arm] == label]
            look, seeds = arranged.looks[own[0]], scores.loc[own].set_axis([swept.get(arm, 0) for arm in own])
            if seeds.notna().any(axis=None):
                lines.append(Line(look, seeds.sort_index(), "whiskers" if own[0] in swept else "level"))
            marks = pd.Series({swept.get(arm, places[0]): published[test_set].get(arm) for arm in own}, dtype=float)
            if len(marks := marks.dropna()):
                lines.append(Line(PUBLISHED | {"color": look["color"]}, view.unit.factor * marks.to_frame(), "marks"))
        stacks.append(Stack(joined(title, panel), [lines], ticks))

    key, caption = arranged.key(view.arms), f"{what}, against {view.label(factor)}. {plots.POINTS}"
    if any(published.values()):
        key.append(("published", PUBLISHED))
        caption += f" {view.published_note()}"
    x = view.label(factor) + (" (log scale)" if is_log else "")
    yield Drawing("sweep", caption, partial(plots.curves, stacks=stacks, x=x, ys=[arranged.headline()], key=key))

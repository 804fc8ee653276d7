"""Gives each arm its look and its panels, which a study's figures share."""

from collections.abc import Collection

import pandas as pd

from turnlab.analysis.primaries import numbers
from turnlab.report.layout import LINE_STYLES, Look, looks
from turnlab.report.plots import Axis
from turnlab.report.view import View
from turnlab.stats.estimates import UNBOUNDED

Data = dict[str, pd.DataFrame]  # by the name of the CSV file


class Arrangement:
    """The look, the label in a legend and the panels of each arm.

    One factor gives the colour, and the others the panel. An extra arm has its own colour, and is in every panel.
    If a numeric factor runs `along` the x axis, it gives neither.
    """

    def __init__(self, view: View, along: str | None = None) -> None:
        self.view, options = view, view.options
        varying = [factor for factor in view.results.factors if len(view.levels_of(factor)) > 1 and factor != along]
        varying.sort(key=lambda factor: factor != options.colour_by)
        cells = view.grid if along or (varying and not options.panels) else {}
        series = {arm: {factor: cell[factor] for factor in varying[:1]} for arm, cell in cells.items()}
        for arm, cell in cells.items():
            series[arm] |= {along: cell[along]} if along and not numbers([cell[along]]) else {}
        names = {arm: ", ".join(map("=".join, series[arm].items())) if arm in cells else arm for arm in view.levels}
        defaults = looks(dict.fromkeys(names.values()))  # in the file's order, so that `order` changes no colour
        self.looks, self.labels = dict[str, Look](), dict[str, str]()
        self.panels = {} if cells else {title: list(arms) for title, arms in options.panels.items()}
        for arm in view.arms:
            name = names[arm]
            chosen = options.colours.get(name) or options.colours.get(name.partition("=")[2])
            self.looks[arm] = defaults[name] | {"color": chosen or defaults[name]["color"]}
            self.labels[arm] = (view.side(series[arm]) or "mean") if arm in cells else view.arm(arm)
            if arm in cells:
                self.panels.setdefault(view.side({each: cells[arm][each] for each in varying[1:]}), []).append(arm)

        placed = list(dict.fromkeys(arm for arms in self.panels.values() for arm in arms))
        extra = [arm for arm in view.arms if arm not in placed]
        if cells:
            self.panels = {title: arms + extra for title, arms in self.panels.items()}
        elif extra:
            self.panels.setdefault("", []).extend(extra)
        self.arms = view.arms if options.order else placed + extra
        # The title of each test set's panel. A lone panel needs none.
        self.titles = {name: view.title(name) if len(view.test_sets) > 1 else "" for name in view.test_sets}

    def panels_with(self, arms: Collection[str]) -> list[tuple[str, list[str]]]:
        """List the panels that have any of these arms, each as its title and those arms."""
        every = ((title, [arm for arm in own if arm in arms]) for title, own in self.panels.items())
        return [(title, own) for title, own in every if own]

    def key(self, arms: Collection[str]) -> list[tuple[str, Look]]:
        """Return the legend of a figure that has these arms in their panels."""
        entries = ((self.labels[arm], self.looks[arm]) for arm in self.view.arms if arm in arms)
        return list({repr(entry): entry for entry in entries}.values())

    def in_one_panel(self) -> dict[str, Look]:
        """Return looks that tell the arms apart within one panel: each of the usual panels gets a line style."""
        styles = {arm: LINE_STYLES[index % 4] for index, arms in enumerate(self.panels.values()) for arm in arms}
        return {arm: self.looks[arm] | {"linestyle": styles[arm]} for arm in self.view.arms}

    def axis(self, metric: str, label: str, is_headline: bool) -> Axis:
        """Return a metric's axis, on which report.limits acts if it shows the headline."""
        view = self.view
        limits = [view.unit.factor * limit for limit in view.options.limits or []] if is_headline else None
        return Axis(label, (0, 100) if view.results.is_rate(metric) else UNBOUNDED, limits)

    def headline(self) -> Axis:
        return self.axis(self.view.metric, self.view.axis_label(self.view.metric), is_headline=True)


def joined(*titles: str) -> str:
    return ", ".join(filter(None, titles))

"""How one study's results are shown: the headline and its unit, and the names, order and look of the arms."""

import re
from collections.abc import Collection
from dataclasses import replace

import pandas as pd

from turnlab.analysis import frames
from turnlab.analysis.comparisons import EPISODES, POINTS, Unit
from turnlab.analysis.fair_scores import on_training_tasks
from turnlab.analysis.primaries import ARM, cells_of
from turnlab.report import maths
from turnlab.store.metrics import is_rate, split_of
from turnlab.store.results import StudyResults

WORDS = {"success": "Success", "validation_success": "Validation success", "kl": "KL to the start policy"}
WORDS |= {"judged_success": "Judged success", "auc": "Learning speed (AUC)"}


def natural(text: str) -> list[str | int]:
    """A key that sorts 4 before 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d{1,18})", text))]


class View:
    def __init__(self, results: StudyResults) -> None:
        self.results, self.options, self.rule = results, results.report, frames.rule(results)
        if self.options.maths:
            labels, captions = (
                {k: maths.marked(v) for k, v in each.items()}
                for each in (results.report.labels, results.report.captions)
            )
            self.options = replace(self.options, labels=labels, captions=captions)
        self.metric, self.test_sets = self.options.metric, frames.test_sets(results)
        self._on_training_tasks = on_training_tasks(results.warnings)
        self.levels: dict[str, dict[str, str]] = {name: arm["levels"] for name, arm in results.arms.items()}
        self.grid = {arm: cell for arm, cell in cells_of(results).items() if ARM not in cell}  # the others are extra
        self.unit = self.unit_of(self.metric)
        ordered = sorted(self.test_sets, key=self._rank)
        self.test_sets = {name: self.described(self.metric, name, self.test_sets[name]) for name in ordered}
        self.arms = sorted(self.levels, key=self._place)
        self.pairs = sorted(map(tuple, results.comparisons), key=lambda pair: self.arms.index(pair[0]))

    def unit_of(self, metric: str) -> Unit:
        if is_rate(metric) or metric == "to_threshold":
            return POINTS if is_rate(metric) else EPISODES
        by_arm = (own for name in self.results.test_sets for own in frames.finals(self.results, name, metric).values())
        return Unit.fitting(pd.Series([score for own in by_arm for score in own.values()], dtype=float))

    def described(self, metric: str, test_set: str, stored: str, arms: Collection[str] = ()) -> str:
        """The stored words end in its name, where there are several. That takes its label, unless it adds nothing."""
        words = stored.removesuffix(f" ({test_set})")
        plain = words == stored or f" {self.word(test_set)}," in f"{words},"
        if words.count("; or ") > 4:  # the appendix has them
            words, plain = "each arm's own tasks", False
        words = words if plain else f"{words} ({self.word(test_set)})"
        return f"training tasks, which recur in {words}" if self.repeats(metric, test_set, arms) else words

    def repeats(self, metric: str, test_set: str, arms: Collection[str] = ()) -> bool:
        """Say whether this score, of any of these arms or else of all, takes in tasks that were trained on."""
        split = split_of(metric)
        repeating = self._on_training_tasks.get(None if split else test_set, set()) if split != "training" else set()
        return not repeating.isdisjoint(arms or repeating)

    def _rank(self, *names: str) -> int:
        order = self.options.order
        return min((order.index(name) for name in names if name in order), default=len(order))

    def _place(self, arm: str) -> list[int]:
        """Where `order` has each of the arm's names, the earliest first."""
        ranks = [self._rank(f"{factor}={level}", level) for factor, level in self.levels[arm].items()]
        ranks += [] if arm in self.grid else [self._rank(arm, arm.partition(", ")[0])]
        return sorted(ranks + [len(self.options.order)] * (len(self.results.factors) + 1 - len(ranks)))

    def levels_of(self, factor: str) -> list[str]:
        levels = dict.fromkeys(cell[factor] for cell in self.grid.values())
        return sorted(levels, key=lambda level: self._rank(f"{factor}={level}", level))

    def word(self, name: str) -> str:
        """For a factor, an extra arm or a test set."""
        return self.options.labels.get(name, name)

    def measure(self, metric: str | None = None) -> str:
        """With its unit."""
        metric = metric or self.metric
        if unit := {"reasoning": "% of turns", "reasoning_words": "words"}.get(metric.partition("/")[0]):
            return f"{metric.partition('/')[2]} ({unit})"
        name = self.name_of(metric)
        return f"{name[:-1]}, %)" if name == WORDS["auc"] else name + " (%)" * is_rate(metric)

    def axis(self, metric: str | None = None) -> str:
        """Return `measure` for a figure, which is often seen without its caption."""
        repeats = all(self.repeats(metric or self.metric, name) for name in self.test_sets)
        return self.measure(metric) + " on training tasks" * repeats

    def name_of(self, metric: str) -> str:
        """Return a metric's label, or its name in words."""
        if metric == "to_threshold" and metric not in self.options.labels:
            return f"Episodes to {100 * (self.results.threshold or 0):g}% success"
        return self.options.labels.get(metric, WORDS.get(metric, metric))

    def contexts_differ(self) -> bool:
        """Then an episode costs one arm more tokens than another."""
        return len({repr(arm["config"].get("context")) for arm in self.results.arms.values()}) > 1

    def level(self, factor: str, level: str) -> str:
        return self.options.labels.get(f"{factor}={level}", self.word(level))

    def part(self, factor: str, level: str) -> str:
        """A level where no heading names its factor. A label needs none."""
        labels = self.options.labels
        if level in labels or f"{factor}={level}" in labels:
            return self.level(factor, level)
        return f"{labels[factor]} {level}" if factor in labels else f"{factor}={level}"

    def arm(self, name: str) -> str:
        parts = {f"{factor}={level}": self.part(factor, level) for factor, level in self.levels[name].items()}
        return self.options.labels.get(name) or ", ".join(parts.get(each, self.word(each)) for each in name.split(", "))

    def against(self, a: str, b: str) -> str:
        """The second arm, named by just the levels in which it differs."""
        if a not in self.grid or b not in self.grid:
            return self.arm(b)
        return ", ".join(self.part(*item) for item in self.levels[b].items() if item not in self.levels[a].items())

    def heading(self) -> list[str]:
        """Of the columns that name an arm."""
        return list(map(self.word, self.results.factors)) if self.grid else ["arm"]

    def cells(self, arm: str) -> list[str]:
        """Under `heading`."""
        if arm in self.grid:
            return [self.level(factor, self.grid[arm][factor]) for factor in self.results.factors]
        return [self.arm(arm), *("" for _ in self.heading()[1:])]

    def published(self, test_set: str) -> dict[str, float]:
        """By arm."""
        scores = self.options.published.get("scores", []) if self.metric == "success" else []
        return {each["arm"]: each["success"] for each in scores if each["test_set"] == test_set}

    def published_note(self) -> str:
        source, model = (self.options.published[key] for key in ("source", "model"))
        same = all(arm["config"]["policy"]["name"] == model for arm in self.results.arms.values())
        return f"Published figures are for {model}{'' if same else ', another model and scale'}, from {source}."

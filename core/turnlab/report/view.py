"""The labels, order and units with which a report shows a study's arms, test sets and metrics."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import pandas as pd

from turnlab.analysis import answer, frames
from turnlab.analysis.effects import Term
from turnlab.analysis.fair_scores import LEFT_OUT, on_training_tasks
from turnlab.analysis.primaries import ARM, Cell, grid_of
from turnlab.report import maths
from turnlab.report.units import POINTS, Unit
from turnlab.store.metrics import is_of_test_tasks, split_of
from turnlab.store.results import Primary, StudyResults
from turnlab.types import UNTRAINABLE

METRIC_NAMES = {"success": "Success", "validation_success": "Validation success", "kl": "KL to the start policy"}
METRIC_NAMES |= {"judged_success": "Judged success", "auc": "Learning speed (AUC)"}
METRIC_NAMES |= {"response_length": "Tokens in a reply"}


def natural(text: str) -> list[str | int]:
    """Return a key that sorts text with 4 before 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d{1,18})", text))]


def with_and(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


class View:
    """A study's results, with the names and the order that its `report` entry gives them."""

    def __init__(self, results: StudyResults) -> None:
        self.results, self.options, self.rule = results, results.report, frames.rule(results)
        if self.options.maths:
            labels = {name: maths.marked(text) for name, text in self.options.labels.items()}
            captions = {name: maths.marked(text) for name, text in self.options.captions.items()}
            self.options = replace(self.options, labels=labels, captions=captions)
        self.metric, self.unit = self.options.metric, self.unit_of(self.options.metric)
        self._on_training_tasks = on_training_tasks(results.warnings)
        self.levels: dict[str, Cell] = {name: arm["levels"] for name, arm in results.arms.items()}
        self.grid = grid_of(results)
        headline_sets = frames.test_sets(results)
        self.test_sets = {name: self.describe(self.metric, name) for name in sorted(headline_sets, key=self._rank)}
        self.arms = sorted(self.levels, key=self._sort_key)
        self.pairs = sorted(map(tuple, results.comparisons), key=lambda pair: self.arms.index(pair[0]))

    def _rank(self, *names: str) -> int:
        """Return the first position in report.order of any of these names, or the end if it has none."""
        order = self.options.order
        return min((order.index(name) for name in names if name in order), default=len(order))

    def _sort_key(self, arm: str) -> list[int]:
        ranks = [self._rank(f"{factor}={level}", level) for factor, level in self.levels[arm].items()]
        ranks += [] if arm in self.grid else [self._rank(arm, arm.partition(", ")[0])]
        return sorted(ranks + [len(self.options.order)] * (len(self.results.factors) + 1 - len(ranks)))

    def levels_of(self, factor: str) -> list[str]:
        levels = dict.fromkeys(cell[factor] for cell in self.grid.values())
        return sorted(levels, key=lambda level: self._rank(f"{factor}={level}", level))

    def label(self, name: str) -> str:
        """Return the label of a factor, an extra arm, a test set or a tag."""
        return self.options.labels.get(name, name)

    def level(self, factor: str, level: str) -> str:
        return self.options.labels.get(f"{factor}={level}", self.label(level))

    def arm(self, name: str) -> str:
        parts = {f"{factor}={level}": self.side({factor: level}) for factor, level in self.levels[name].items()}
        labelled = (parts.get(part, self.label(part)) for part in name.split(", "))
        return self.options.labels.get(name) or ", ".join(labelled)

    def side(self, side: Cell) -> str:
        """Name one side of a comparison by its levels, each with its factor unless the level has a label of its own."""
        labels, parts = self.options.labels, []
        for factor, level in side.items():
            if factor == ARM or level in labels or f"{factor}={level}" in labels:
                parts.append(self.level(factor, level))
            else:
                parts.append(f"{labels[factor]} {level}" if factor in labels else f"{factor}={level}")
        return ", ".join(parts)

    def against(self, a: str, b: str) -> str:
        """Name the arm `b` by just the levels in which it differs from `a`."""
        if a not in self.grid or b not in self.grid:
            return self.arm(b)
        return self.side({factor: level for factor, level in self.grid[b].items() if level != self.grid[a][factor]})

    def effect(self, term: Term) -> str:
        """Name a main effect or an interaction."""
        parts = [f"{self.label(f)}: {self.level(f, level)} − {self.level(f, first)}" for f, level, first in term]
        return " × ".join(f"({part})" for part in parts) if len(parts) > 1 else parts[0]

    def arm_header(self) -> list[str]:
        """Return the headings of the columns that name an arm in a table."""
        return list(map(self.label, self.results.factors)) if self.grid else ["arm"]

    def arm_cells(self, arm: str) -> list[str]:
        """Return an arm's cells under `arm_header`."""
        if arm in self.grid:
            return [self.level(factor, self.grid[arm][factor]) for factor in self.results.factors]
        return [self.arm(arm), *("" for _ in self.arm_header()[1:])]

    def is_on_training_tasks(self, metric: str, test_set: str, arms: Collection[str] = ()) -> bool:
        """Say whether a score includes tasks that were trained on, for any of these arms or by default of all."""
        split = split_of(metric)
        affected = self._on_training_tasks.get(None if split else test_set, set()) if split != "training" else set()
        return not affected.isdisjoint(arms or affected)

    def title(self, test_set: str, metric: str | None = None) -> str:
        """Name a test set at the head of a column or a panel."""
        suffix = " (on training tasks)" if self.is_on_training_tasks(metric or self.metric, test_set) else ""
        return self.label(test_set) + suffix

    def describe(self, metric: str, test_set: str, arms: Collection[str] = ()) -> str:
        """Describe the tasks that a metric is measured on, with the test set's label in place of its name."""
        stored = frames.test_sets(self.results, metric)[test_set]
        text, label = stored.removesuffix(f" ({test_set})"), self.label(test_set)
        if text.count("; or ") > 4:  # the appendix has the details
            text = f"each arm's own tasks ({label})"
        elif text != stored and f" {label}," not in f"{text},":
            text += f" ({label})"
        reduced = {each.test_set for each in self.results.warnings if each.code == LEFT_OUT}
        if test_set in reduced and not split_of(metric):
            text += ", less those that repeat a training task"
        return f"training tasks, which recur in {text}" if self.is_on_training_tasks(metric, test_set, arms) else text

    def unit_of(self, metric: str) -> Unit:
        if self.results.is_rate(metric):
            return POINTS
        if metric == "to_threshold":
            return Unit(1, 0, "steps" if self.results.program else "episodes")
        by_set = [frames.finals(self.results, name, metric) for name in self.results.test_sets]
        return Unit.fitting(pd.concat(pd.DataFrame(scores, dtype=float) for scores in by_set).stack())

    def metric_name(self, metric: str) -> str:
        threshold, labels = self.results.threshold or 0, self.options.labels
        names = METRIC_NAMES | {"to_threshold": f"Episodes to {100 * threshold:g}% success"}
        if metric.startswith("validation_success/"):
            names[metric] = f"Validation on {metric.partition('/')[2].replace('=', ' ', 1)}"
        if program := self.results.program:
            score = labels.get("score", program["score"])
            names |= {"score": score, "auc": f"AUC of {score}", "to_threshold": f"Steps to {score} of {threshold:g}"}
        return labels.get(metric, names.get(metric, metric))

    def measure(self, metric: str | None = None) -> str:
        """Name a metric, by default the headline, together with its unit."""
        metric = metric or self.metric
        if unit := {"reasoning": "% of turns", "reasoning_words": "words"}.get(metric.partition("/")[0]):
            return f"{metric.partition('/')[2]} ({unit})"
        name = self.metric_name(metric)
        if not self.results.is_rate(metric):
            return name
        return f"{name[:-1]}, %)" if name == METRIC_NAMES["auc"] else f"{name} (%)"

    def axis_label(self, metric: str) -> str:
        """Return a metric's axis label. It says if scores are on training tasks, as figures may lack captions."""
        everywhere = all(self.is_on_training_tasks(metric, name) for name in self.test_sets)
        return self.measure(metric) + (" on training tasks" if everywhere else "")

    def primary_measure(self, primary: Primary) -> str:
        """Name a primary's metric within a sentence, with its test set if the primaries differ in that."""
        name = self.metric_name(primary.metric)
        if not name[1:2].isupper() and primary.metric not in (*self.options.labels, "score"):
            name = name[0].lower() + name[1:]
        if self.is_on_training_tasks(primary.metric, primary.test_set, primary.arms):
            name += " on training tasks"
        if is_of_test_tasks(primary.metric) and len({each.test_set for each in answer.primaries_of(self.results)}) > 1:
            name += f" on '{self.label(primary.test_set)}'"
        return name

    def contexts_differ(self) -> bool:
        """Say whether arms differ in their `context` settings, and so in the tokens that an episode costs."""
        return len({repr(self.results.arms[arm]["config"].get("context")) for arm in self.results.trained}) > 1

    def published(self, test_set: str, before_rl: bool = False) -> dict[str, float]:
        """Return the published values of the headline metric on a test set, by arm."""
        rows = (row for row in self.options.published.get("scores", []) if self.metric in row)
        name = "start" if before_rl else self.metric
        return {row["arm"]: row[name] for row in rows if row["test_set"] == test_set and name in row}

    def published_note(self) -> str:
        source, model = self.options.published["source"], self.options.published["model"]
        same = set(self.results.settings("policy", "name").values()) - set(UNTRAINABLE) <= set(model.split(" and "))
        return f"Published figures are for {model}{'' if same else ', another model and scale'}, from {source}."

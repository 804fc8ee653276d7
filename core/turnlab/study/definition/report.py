"""A study file's `report` entry. Nothing in it reaches a stage, so it changes no run's identity."""

import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from turnlab.analysis.primaries import ARM, matched_pairs, matching, numbers
from turnlab.config.keys import build
from turnlab.errors import InputError, unknown
from turnlab.report import maths
from turnlab.settings import meaning_of
from turnlab.store.metrics import COMMAND_METRICS, LOGGED, SPEEDS, better_of, is_known, is_of_test_tasks, is_rate
from turnlab.store.results import FIGURES, Presentation
from turnlab.study.definition.entries import Cell, Levels, arm_or_cell, label, mapping
from turnlab.study.definition.predictions import Prediction, read_prediction

PLAIN = ("better", "x", "smooth", "seed_lines", "log_x", "font", "font_size", "maths")  # `build` can check these
TABLES_OF_A_TEST_SET = ("summary", "comparisons", "effects")
NOT_FOR_A_COMMAND = ("by", "and_by", "curves", "patterns", "published", "x")
OTHER_TABLES = ("answer", "test_sets", "budget", "predictions")
REPORT_ENTRIES = {
    "pairs": "The pairs of arms to explore: a list of [arm, against], or `all`. By default, each and its baseline.",
    **{field.name: meaning_of(Presentation, field.name) for field in dataclasses.fields(Presentation)},
}


@dataclass
class Names:
    """The names that any scale of the study has. An entry that names what the chosen scale lacks is skipped."""

    factors: Levels
    arms: Collection[str]
    test_sets: Collection[str]
    tags: Collection[str | None] = ()
    better: str | None = None  # `higher` or `lower` in a study of a command, which has only COMMAND_METRICS

    def metric(self, value: Any, what: str) -> str:
        if label(value) in COMMAND_METRICS if self.better else is_known(label(value)):
            return label(value)
        valid = ["success", "steps", "end_lost", "pass@2", *SPEEDS, "env/NAME", "algo/NAME", *LOGGED]
        raise InputError(f"in {what}: {unknown('metric', value, COMMAND_METRICS if self.better else valid)}")

    def better_of(self, metric: str) -> str | None:
        """Return `higher` or `lower` where the metric, or the study's command, says which is better."""
        return self.better if self.better and metric != "to_threshold" else better_of(metric)

    def selector(self, value: Any, what: str) -> Cell:
        """Return the levels, or the extra arm, that a value in the entry `what` names."""
        found = arm_or_cell(value, what, self.factors, self.arms)
        return {ARM: found} if isinstance(found, str) else found

    def known(self, name: Any, what: str) -> str:
        """Return a name in its usual spelling, or refuse it if it is no factor, level, arm, test set or metric."""
        levels = [(factor, level) for factor in self.factors for level in self.factors[factor]]
        valid = [*self.factors, *self.arms, *self.test_sets, *(level for _, level in levels)]
        factor, equals, level = label(name).partition("=")
        if equals and (factor, label(level)) in levels:
            return f"{factor}={label(level)}"
        if label(name) not in (*valid, *self.tags, *COMMAND_METRICS) and not is_known(label(name)):
            raise InputError(f"in {what}: {unknown('factor, level, arm or test set', name, dict.fromkeys(valid))}")
        return label(name)


@dataclass
class Report:
    """The entry as it is written. The parts that name arms are resolved once the overrides are known."""

    plain: Presentation = field(default_factory=Presentation)
    pairs: list[tuple[Cell, Cell]] = field(default_factory=list)
    panels: dict[str, list[Cell]] = field(default_factory=dict)
    scores: list[tuple[Cell, str | None, dict[str, float]]] = field(default_factory=list)  # published: arm, test set
    predictions: list[Prediction] = field(default_factory=list)

    def compared(self, arms: dict[str, Cell]) -> list[tuple[str, str]]:
        """List the pairs of arms that report.pairs names. A pair's arms agree in all factors that its entry omits."""
        found: dict[frozenset[str], tuple[str, str]] = {}
        for first, second in self.pairs:
            every = ((a, b) for b, a in itertools.combinations(arms, 2))
            for pair in matched_pairs(first, second, arms) if first else every:
                found.setdefault(frozenset(pair), pair)
        return list(found.values())

    def settled(self, arms: dict[str, Cell], test_sets: Sequence[str]) -> Presentation:
        """Return the report's settings, with panels, published scores and predictions resolved to arms' names."""
        panels = {title: [a for cell in cells for a in matching(cell, arms)] for title, cells in self.panels.items()}
        scores = [
            {"arm": arm, "test_set": test_set or test_sets[0], **scores}
            for selector, test_set, scores in self.scores
            for arm in matching(selector, arms)
            if test_set in (None, *test_sets)
        ]
        return dataclasses.replace(
            self.plain,
            panels={title: list(dict.fromkeys(names)) for title, names in panels.items() if names},
            published=self.plain.published | {"scores": scores} if scores else {},
            predictions=[row for each in self.predictions for row in each.of_arms(arms)],
        )


def read_report(entries: dict[str, Any], names: Names) -> Report:
    """Check every part of the entry `report`."""
    entries = {name: value for name, value in entries.items() if value is not None}
    plain = build({"report": Presentation}, {f"report.{k}": entries[k] for k in PLAIN if k in entries})["report"]
    if plain.smooth % 2 == 0:
        raise InputError(f"report.smooth must be odd, so that its window has a centre. Try {plain.smooth + 1}.")
    plain.metric = names.metric(entries.get("metric", "score" if names.better else plain.metric), "report.metric")
    of_rates = is_rate(plain.metric) and not names.better
    if names.better and (idle := [name for name in NOT_FOR_A_COMMAND if name in entries]):
        raise InputError(f"report.{idle[0]} has no effect with `command`, whose log gives only a score.")
    plain.better = entries.get("better") or names.better_of(plain.metric)
    if not plain.better:
        raise InputError(f"for report.metric {plain.metric}, say which is better: `better: higher` or `better: lower`.")
    plain.by = _text(entries["by"], "report.by") if "by" in entries else None
    if plain.by and not is_of_test_tasks(plain.metric):
        raise InputError(f"report.by splits test tasks, and {plain.metric} is measured during training.")
    plain.and_by = _text(entries["and_by"], "report.and_by") if "and_by" in entries else None
    if plain.and_by and plain.by in (None, plain.and_by):
        raise InputError("report.and_by is a second tag, so report.by must name another.")
    names = dataclasses.replace(names, tags=(plain.by, plain.and_by))

    def each_item(entry: str, read: Callable[[Any, str], Any]) -> list[Any]:
        return [read(item, f"report.{entry}") for item in _list(entries.get(entry, []), f"report.{entry}")]

    def each_key(entry: str, read_key: Callable[[Any, str], str], read: Callable[[Any, str], Any]) -> dict[str, Any]:
        written = mapping(entries.get(entry), what := f"report.{entry}")
        return {read_key(key, what): read(value, f"{key} in {what}") for key, value in written.items()}

    def caption_key(key: str, what: str) -> str:
        by_set = [f"{table}/{name}" for table in TABLES_OF_A_TEST_SET for name in names.test_sets]
        return _one_of(key, what, "entry", [*FIGURES, *TABLES_OF_A_TEST_SET, *OTHER_TABLES, *by_set])

    def panel(value: Any, what: str) -> list[Cell]:
        return [names.selector(each, "report.panels") for each in _list(value, what)]

    words = _maths if plain.maths else _text
    plain.labels, plain.captions = each_key("labels", names.known, words), each_key("captions", caption_key, words)
    plain.colours, plain.patterns = each_key("colours", names.known, _colour), each_key("patterns", _text, _pattern)
    plain.order, plain.curves = each_item("order", names.known), each_item("curves", names.metric)
    if speeds := [name for name in plain.curves if name in SPEEDS]:
        raise InputError(f"in report.curves: {speeds[0]} is one number per run, not a curve. List validation_success.")
    if "figure" in entries:
        plain.figure = _one_of(entries["figure"], "report.figure", "figure", FIGURES)
    if "sweep" in entries:
        plain.sweep = _one_of(entries["sweep"], "report.sweep", "factor", names.factors)
        if len(numbers(names.factors[plain.sweep])) < 2:
            raise InputError(
                f"report.sweep needs a factor with two levels that are numbers, which {plain.sweep} lacks."
            )
    if "colour_by" in entries:
        plain.colour_by = _one_of(entries["colour_by"], "report.colour_by", "factor", names.factors)
    if "limits" in entries:
        shape, bounds = ("as rates from 0 to 1", (0, 1)) if of_rates else ("as numbers", ())
        plain.limits = _span(entries["limits"], "report.limits", f"[low, high] {shape}, such as [0.5, 1]", *bounds)
    if "widths" in entries:
        plain.widths = _span(entries["widths"], "report.widths", "[one column, two columns], of 2 to 20 inches", 2, 20)

    report = Report(plain, _pairs(entries.get("pairs", []), names), each_key("panels", lambda title, _: title, panel))
    report.predictions = each_item("predictions", lambda each, _: read_prediction(each, names.selector, of_rates))
    if "published" in entries:
        _published(mapping(entries["published"], "report.published", ["source", "model", "scores"]), names, report)
    return report


def _pairs(value: Any, names: Names) -> list[tuple[Cell, Cell]]:
    if value == "all":
        return [({}, {})]
    if not isinstance(value, list) or not all(isinstance(p, list) and len(p) == 2 and {} not in p for p in value):
        raise InputError(f"report.pairs is `all`, or a list of [arm, against] such as [[grpo, ppo]], not {value!r}.")
    pairs = [(names.selector(a, "report.pairs"), names.selector(b, "report.pairs")) for a, b in value]
    if any(a == b for a, b in pairs):
        raise InputError("report.pairs compares an arm with itself.")
    return pairs


def _published(entries: dict[str, Any], names: Names, report: Report) -> None:
    report.plain.published = {key: _text(entries.get(key), f"report.published.{key}") for key in ("source", "model")}
    for written in _list(entries.get("scores"), what := "report.published.scores"):
        row = mapping(written, f"an entry of {what}")
        metric = report.plain.metric
        scores = {name: row.pop(name) for name in (metric, "success", "start") if name in row}
        if "success" not in scores:
            scores.setdefault(metric, None)
        for name, score in scores.items():
            of_rates = name == "success" or is_rate(metric)
            if type(score) not in (int, float) or (of_rates and not 0 <= score <= 1):
                wanted = "from 0 to 1" if of_rates else "that is a number"
                raise InputError(f"each entry of {what} needs a `{name}` {wanted}, not {score!r}.")
        test_set = _one_of(row.pop("test_set"), what, "test set", names.test_sets) if "test_set" in row else None
        selector = names.selector(row.pop(ARM), what) if ARM in row else {}
        report.scores.append((selector | names.selector(row, what), test_set, scores))


def _one_of(value: Any, what: str, kind: str, valid: Collection[str]) -> str:
    if label(value) not in valid:
        raise InputError(f"in {what}: {unknown(kind, value, valid)}")
    return label(value)


def _list(value: Any, what: str) -> list[Any]:
    if not isinstance(value, list):
        raise InputError(f"{what} must be a list, such as [a, b], not {value!r}.")
    return value


def _text(value: Any, what: str) -> str:
    if type(value) not in (str, int, float) or not str(value).strip():
        raise InputError(f"{what} must be text, not {value!r}. Try quotes around it.")
    return " ".join(str(value).split())


def _maths(value: Any, what: str) -> str:
    """Return text in which $...$ is maths, or refuse it if that cannot be typeset."""
    if re.search(r"\$[^$]*[\a\b\f\v\t\r\x1b][^$]*\$", str(value)):
        raise InputError(f"{what} needs single quotes: in double ones, \\b is a backspace.")
    if fault := maths.fault(text := _text(value, what)):
        raise InputError(f"in {what}: {fault}.")
    return text


def _pattern(value: Any, what: str) -> str:
    if not isinstance(value, str) or not value:
        raise InputError(f"{what} must be a regular expression in single quotes, not {value!r}.")
    if "\b" in value:
        raise InputError(f"{what} needs single quotes: in double ones, \\b is a backspace.")
    try:
        return re.compile(value).pattern
    except re.error as error:
        raise InputError(f"{what} is not a regular expression: {error}.") from error


def _colour(value: Any, what: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"#[0-9a-fA-F]{6}", value):
        raise InputError(f'{what} must be a colour such as "#0173b2", with its quotes, not {value!r}.')
    return value


def _span(value: Any, what: str, shape: str, least: float = -math.inf, most: float = math.inf) -> list[float]:
    pair = isinstance(value, list) and len(value) == 2 and all(type(v) in (int, float) for v in value)
    if not pair or not least <= value[0] < value[1] <= most or not all(map(math.isfinite, value)):
        raise InputError(f"{what} takes {shape}, not {value!r}.")
    return list(value)

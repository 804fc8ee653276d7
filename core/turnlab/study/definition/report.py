"""A study file's `report` entry. Nothing in it reaches a stage, so it changes no run's identity."""

import dataclasses
import itertools
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from turnlab.analysis.primaries import ARM, matched_pairs, matching
from turnlab.config.keys import build
from turnlab.errors import InputError, unknown
from turnlab.report import maths
from turnlab.store.metrics import LOGGED, SPEEDS, better_of, is_known, is_of_test_tasks, is_rate
from turnlab.store.results import FIGURES, Presentation
from turnlab.study.definition.entries import Cell, Levels, arm_or_cell, label, mapping
from turnlab.study.definition.predictions import Prediction, read_prediction

PLAIN = ("better", "log_x", "font", "font_size", "maths")  # which the rules of their fields check
ENTRIES = ["pairs", *(each.name for each in dataclasses.fields(Presentation))]


@dataclass
class Names:
    """What any scale of the study has. An entry may name what the chosen scale lacks, and is then passed over."""

    factors: Levels
    arms: Collection[str]
    test_sets: Collection[str]
    tag: str | None = None

    def selector(self, value: Any, what: str) -> Cell:
        found = arm_or_cell(value, what, self.factors, self.arms)
        return {ARM: found} if isinstance(found, str) else found

    def known(self, name: Any, what: str) -> str:
        levels = [(factor, level) for factor, own in self.factors.items() for level in own]
        valid = [*self.factors, *self.arms, *self.test_sets, *(level for _, level in levels)]
        factor, equals, level = label(name).partition("=")
        if equals and (factor, label(level)) in levels:
            return f"{factor}={label(level)}"
        if label(name) not in (*valid, self.tag) and not is_known(label(name)):
            raise InputError(f"in {what}: {unknown('factor, level, arm or test set', name, dict.fromkeys(valid))}")
        return label(name)


@dataclass
class Report:
    """As it is written: the parts that point at arms are settled once the command line has had its say."""

    plain: Presentation = field(default_factory=Presentation)
    pairs: list[tuple[Cell, Cell]] = field(default_factory=list)
    panels: dict[str, list[Cell]] = field(default_factory=dict)
    scores: list[tuple[Cell, str | None, float]] = field(default_factory=list)  # published: the arm, test set, success
    predictions: list[Prediction] = field(default_factory=list)

    def compared(self, arms: dict[str, Cell]) -> list[tuple[str, str]]:
        """Each pair that is alike in the factors which its entry leaves open."""
        found: dict[frozenset[str], tuple[str, str]] = {}
        for first, second in self.pairs:
            every = ((a, b) for b, a in itertools.combinations(arms, 2))
            for pair in matched_pairs(first, second, arms) if first else every:
                found.setdefault(frozenset(pair), pair)
        return list(found.values())

    def settled(self, arms: dict[str, Cell], test_sets: Sequence[str]) -> Presentation:
        panels = {title: [a for each in own for a in matching(each, arms)] for title, own in self.panels.items()}
        scores = [
            {"arm": arm, "test_set": test_set or test_sets[0], "success": success}
            for selector, test_set, success in self.scores
            for arm in matching(selector, arms)
            if test_set in (None, *test_sets)
        ]
        return dataclasses.replace(
            self.plain,
            panels={title: list(dict.fromkeys(own)) for title, own in panels.items() if own},
            published=self.plain.published | {"scores": scores} if scores else {},
            predictions=[row for each in self.predictions for row in each.of_arms(arms)],
        )


def read_report(entries: dict[str, Any], names: Names) -> Report:
    entries = {name: value for name, value in entries.items() if value is not None}
    plain = build({"report": Presentation}, {f"report.{k}": entries[k] for k in PLAIN if k in entries})["report"]
    plain.metric = read_metric(entries.get("metric", plain.metric), "report.metric")
    plain.better = entries.get("better") or better_of(plain.metric) or ""
    if not plain.better:
        raise InputError(
            f"with report.metric {plain.metric}, say which is better: `better: higher` or `better: lower`."
        )
    plain.curves = [read_metric(name, "report.curves") for name in _list(entries.get("curves", []), "report.curves")]
    if of_a_whole_run := [name for name in plain.curves if name in SPEEDS]:
        raise InputError(f"in report.curves: {of_a_whole_run[0]} is one number for a run. Draw validation_success.")
    plain.by = _text(entries["by"], "report.by") if "by" in entries else None
    if plain.by and not is_of_test_tasks(plain.metric):
        raise InputError(f"report.by splits test tasks, and {plain.metric} is measured during training.")
    names = dataclasses.replace(names, tag=plain.by)
    plain.order = [names.known(name, "report.order") for name in _list(entries.get("order", []), "report.order")]
    for entry, read in (("labels", _text), ("colours", _colour)):
        written = mapping(entries.get(entry), what := f"report.{entry}")
        setattr(plain, entry, {names.known(name, what): read(v, f"{name} in {what}") for name, v in written.items()})
    _read_captions(entries, names, plain)
    patterns = mapping(entries.get("patterns"), "report.patterns")
    plain.patterns = {_text(name, "report.patterns"): _pattern(value, name) for name, value in patterns.items()}
    if (factor := entries.get("colour_by")) is not None and label(factor) not in names.factors:
        raise InputError(f"in report.colour_by: {unknown('factor', factor, names.factors)}")
    plain.colour_by = factor
    if "limits" in entries:
        shape, bounds = ("as rates from 0 to 1", (0, 1)) if is_rate(plain.metric) else ("as numbers", ())
        plain.limits = _span(entries["limits"], "report.limits", f"[low, high] {shape}, such as [0.5, 1]", *bounds)
    if "widths" in entries:
        plain.widths = _span(entries["widths"], "report.widths", "[one column, two columns], of 2 to 20 inches", 2, 20)

    panels = mapping(entries.get("panels"), "report.panels")
    report = Report(plain, _pairs(entries.get("pairs", []), names))
    for title, own in panels.items():
        report.panels[title] = [names.selector(each, "report.panels") for each in _list(own, f"the panel {title}")]
    for each in _list(entries.get("predictions", []), "report.predictions"):
        report.predictions.append(read_prediction(each, names.selector, is_rate(plain.metric)))
    if "published" in entries:
        _published(mapping(entries["published"], "report.published", ["source", "model", "scores"]), names, report)
    return report


def _read_captions(entries: dict[str, Any], names: Names, plain: Presentation) -> None:
    of_sets = [f"{table}/{name}" for table in ("summary", "comparisons", "effects") for name in names.test_sets]
    valid = [*FIGURES, "answer", "summary", "comparisons", "effects", "test_sets", "budget", "predictions", *of_sets]
    written = mapping(entries.get("captions"), "report.captions", valid)
    plain.captions = {name: _text(caption, f"{name} in report.captions") for name, caption in written.items()}
    if (figure := entries.get("figure")) not in (None, *FIGURES):
        raise InputError(f"in report.figure: {unknown('figure', figure, FIGURES)}")
    plain.figure = figure
    for name, text in (
        (*mapping(entries.get("labels"), "report.labels").items(), *written.items()) if plain.maths else ()
    ):
        if re.search(r"\$[^$]*[\a\b\f\v\t\r\x1b][^$]*\$", str(text)):
            raise InputError(f"the label or caption of {name} needs single quotes: in double ones, \\b is a backspace.")
        if fault := maths.fault(" ".join(str(text).split())):
            raise InputError(f"in the label or caption of {name}: {fault}.")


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
        success, test_set = row.pop("success", None), label(row.pop("test_set")) if "test_set" in row else None
        if type(success) not in (int, float) or not 0 <= success <= 1:
            raise InputError(f"each entry of {what} needs a `success` from 0 to 1, not {success!r}.")
        if test_set and test_set not in names.test_sets:
            raise InputError(f"in {what}: {unknown('test set', test_set, names.test_sets)}")
        selector = names.selector(row.pop(ARM), what) if ARM in row else {}
        report.scores.append((selector | names.selector(row, what), test_set, success))


def _list(value: Any, what: str) -> list[Any]:
    if not isinstance(value, list):
        raise InputError(f"{what} must be a list, such as [a, b], not {value!r}.")
    return value


def _text(value: Any, what: str) -> str:
    if type(value) not in (str, int, float) or not str(value).strip():
        raise InputError(f"{what} must be text, not {value!r}. Try quotes around it.")
    return " ".join(str(value).split())


def _pattern(value: Any, name: str) -> str:
    if not isinstance(value, str) or not value:
        raise InputError(f"{name} in report.patterns must be a regular expression in single quotes, not {value!r}.")
    if "\b" in value:
        raise InputError(f"{name} in report.patterns needs single quotes: in double ones, \\b is a backspace.")
    try:
        return re.compile(value).pattern
    except re.error as error:
        raise InputError(f"{name} in report.patterns is not a regular expression: {error}.") from error


def _colour(value: Any, what: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"#[0-9a-fA-F]{6}", value):
        raise InputError(f'{what} must be a colour such as "#0173b2", with its quotes, not {value!r}.')
    return value


def read_metric(value: Any, what: str) -> str:
    if not is_known(label(value)):
        valid = ["success", "steps", "end_lost", "pass@2", *SPEEDS, "env/NAME", "algo/NAME", *LOGGED]
        raise InputError(f"in {what}: {unknown('metric', value, valid)}")
    return label(value)


def _span(value: Any, what: str, shape: str, least: float = -math.inf, most: float = math.inf) -> list[float]:
    pair = isinstance(value, list) and len(value) == 2 and all(type(v) in (int, float) for v in value)
    if not pair or not least <= value[0] < value[1] <= most or not all(map(math.isfinite, value)):
        raise InputError(f"{what} takes {shape}, not {value!r}.")
    return list(value)

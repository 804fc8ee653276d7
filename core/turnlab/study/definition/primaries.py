"""A study file's `primary` entry: the few comparisons that answer its question."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from turnlab.analysis.primaries import ARM, Cell, matched_pairs, name_of
from turnlab.config.run import RunConfig
from turnlab.errors import InputError, unknown
from turnlab.store.metrics import is_of_test_tasks, is_speed
from turnlab.store.results import Presentation, Primary
from turnlab.study.definition.entries import Levels, label, mapping
from turnlab.study.definition.report import Names

PRIMARY_ENTRIES = {
    "arm": "The side that the question expects to win: an extra arm, a level, or a cell such as {algo: ppo}.",
    "against": "The other side, written in the same way. Factors that neither side names are averaged over.",
    "metric": "What is compared, such as auc for learning speed. By default the report's headline metric.",
    "test_set": "The test set on which the metric is measured. By default the first.",
    "better": "Whether `higher` or `lower` is better. Only a metric such as steps needs it.",
}
EXAMPLE = "`- {arm: dense, against: sparse}`"


def read_primaries(value: Any, names: Names, report: Presentation, threshold: float | None) -> list[Primary]:
    """Check the entry `primary`. Once the overrides are known, `settle` fills in the arms and default test set."""
    if value is not None and not (isinstance(value, list) and value):
        raise InputError(f"primary is a list of comparisons, such as {EXAMPLE}, not {value!r}.")
    found = [_read_primary(each, names, report) for each in value or []]
    for index, each in enumerate(found):
        if each in found[:index] or replace(each, arm=each.against, against=each.arm) in found[:index]:
            raise InputError(f"primary has {name_of(each.arm)} against {name_of(each.against)} twice.")
    if threshold is None and "to_threshold" in (report.metric, *(each.metric for each in found)):
        raise InputError("the metric to_threshold needs the validation success to reach, such as `threshold: 0.75`.")
    return found


def _read_primary(value: Any, names: Names, report: Presentation) -> Primary:
    entry = {
        name: v for name, v in mapping(value, "an entry of primary", PRIMARY_ENTRIES).items() if v not in (None, {})
    }
    if not {"arm", "against"} <= entry.keys():
        raise InputError(f"each entry of primary needs `arm` and `against`, as in {EXAMPLE}.")
    arm, against = (names.selector(entry[side], "primary") for side in ("arm", "against"))
    if arm == against:
        raise InputError(f"primary compares {name_of(arm)} with itself.")
    metric = names.metric(entry.get("metric", report.metric), "primary")
    better = entry.get("better", report.better if metric == report.metric else names.better_of(metric))
    if better not in ("higher", "lower"):
        raise InputError(f"in primary, say which {metric} is better: `better: higher` or `better: lower`.")
    test_set = label(entry["test_set"]) if "test_set" in entry else ""
    if test_set and test_set not in names.test_sets:
        raise InputError(f"in primary: {unknown('test set', test_set, dict.fromkeys(names.test_sets))}")
    if test_set and not is_of_test_tasks(metric):
        raise InputError(f"in primary: {metric} is not measured on a test set, so it takes no test_set.")
    return Primary(arm, against, [], metric, test_set, better)


def settle(written: Sequence[Primary], arms: dict[str, Cell], test_sets: Sequence[str]) -> list[Primary]:
    """Fill in each primary's arms and test set, and drop any whose arms or test set the scale or overrides lack."""
    found: dict[Any, Primary] = {}
    for each in written:
        each = replace(each, pairs=matched_pairs(each.arm, each.against, arms), test_set=each.test_set or test_sets[0])
        if each.pairs and each.test_set in test_sets:
            found.setdefault((frozenset(each.pairs), each.metric, each.test_set), each)  # overrides can merge two
    return list(found.values())


def require_arms(written: Sequence[Primary], arms: dict[str, Cell], factors: Levels, extras: Collection[str]) -> None:
    """Refuse a primary that names only what this scale has, and that still compares nothing."""
    levels = {**factors, ARM: extras}
    for each in written:
        is_here = all(level in levels.get(factor, ()) for factor, level in (*each.arm.items(), *each.against.items()))
        pairs = matched_pairs(each.arm, each.against, arms)
        name = f"{name_of(each.arm)} against {name_of(each.against)}"
        if is_here and not pairs:
            raise InputError(f"the primary {name} has no arms to pair. Check its levels against `exclude`.")
        if on_both := {a for a, _ in pairs} & {b for _, b in pairs}:
            raise InputError(
                f"the primary {name} has {min(on_both)} on both sides. Give the sides two levels of one factor."
            )


def can_measure(metric: str, config: RunConfig) -> bool:
    """Say whether a run with this config gives the metric. A learning speed needs a validation curve."""
    return not is_speed(metric) or bool(config.trains and config.train.validation_tasks and config.train.updates)

"""Joins the results of several studies into one, in which `study` is a further factor."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from turnlab.analysis.primaries import grid_of
from turnlab.errors import InputError
from turnlab.log import Warning
from turnlab.store.results import StudyResults

STUDY, JOINED = "study", "joined"  # the factor, and the scale of the joined results


def join(studies: Mapping[str, StudyResults]) -> StudyResults:
    """Return the arms of all these studies, given by name, as one study that has the first one's style.

    Each study keeps its comparisons. An arm of a later one is also compared with the first study's arm of the same
    name, or else with its first arm.
    """
    (first_name, first), every = next(iter(studies.items())), studies.values()
    for name, other in studies.items():
        if len({(each.report.metric, each.report.better, each.program.get("score")) for each in (first, other)}) > 1:
            raise InputError(f"{first_name} and {name} have different headline scores, so they cannot be joined.")
    test_sets = _shared_test_sets(studies)
    labels = {name: label for each in reversed(list(every)) for name, label in each.report.labels.items()}
    joined = StudyResults(
        study="+".join(studies),
        scale=JOINED,
        question=" ".join(dict.fromkeys(each.question for each in every)),
        command=" && ".join(dict.fromkeys(each.sources.get("command", each.command) for each in every)),
        factors=[STUDY, *dict.fromkeys(factor for each in every for factor in each.factors)],
        arms={},
        comparisons=[],
        test_sets=test_sets,
        runs=[],
        warnings=[Warning("settings", message) for message in _differences(studies, test_sets)],
        provenance=[origin for each in every for origin in each.provenance],
        margin=first.margin,
        threshold=first.threshold,
        report=replace(first.report, labels=labels, panels={}, published={}, predictions=[], captions={}),
        primary=[],
        program=first.program,
    )
    for name, study in studies.items():
        arms, offset = {arm: f"{STUDY}={name}, {arm}" for arm in study.arms}, len(joined.task_lists)
        grid = grid_of(study)
        for arm, each in study.arms.items():
            fixed = {factor: _level(each["config"], factor) for factor in joined.factors if arm in grid}
            joined.arms[arms[arm]] = each | {"levels": fixed | {STUDY: name} | each["levels"]}
        joined.comparisons += [(arms[a], arms[b]) for a, b in study.comparisons]
        for arm in study.arms if study is not first else ():
            partner = arm if arm in first.arms else next(iter(first.arms))
            joined.comparisons.append((arms[arm], f"{STUDY}={first_name}, {partner}"))
        for run in study.runs:
            shared = {
                part: {key: value for key, value in getattr(run, part).items() if key in test_sets}
                for part in ("scores", "tasks", "samples", "ends", "endings", "evaluations", "scored")
            }
            shared["tasks"] = {key: each | {"list": each["list"] + offset} for key, each in shared["tasks"].items()}
            joined.runs.append(replace(run, arm=arms[run.arm], **shared))  # type: ignore[arg-type]
        joined.task_lists += study.task_lists
        joined.warnings += [replace(each, arm=arms.get(each.arm or "")) for each in study.warnings]
    return joined


def _level(config: Mapping[str, Any], factor: str) -> str:
    """Return the level that an arm's settings give a factor, or `unset` if the factor is not one of its keys."""
    section, _, key = factor.partition(".")
    value = config.get("settings", {}).get(factor, config.get(section, {}).get(key or "name", "unset"))
    return f"{value:.12g}" if isinstance(value, float) else value if isinstance(value, str) else json.dumps(value)


def _shared_test_sets(studies: Mapping[str, StudyResults]) -> dict[str, str]:
    """Return the test sets that have the same name and the same tasks in every study."""
    described = {
        study: {name: text.removesuffix(f" ({name})") for name, text in results.test_sets.items()}
        for study, results in studies.items()
    }
    first, *others = described.values()
    if not (shared := {name: text for name, text in first.items() if all(own.get(name) == text for own in others)}):
        sets = "; ".join(f"{study} has '{name}', {own[name]}" for study, own in described.items() for name in own)
        raise InputError(f"the studies share no test set, so their arms cannot be compared: {sets}.")
    return shared


def _differences(studies: Mapping[str, StudyResults], test_sets: Mapping[str, str]) -> list[str]:
    """Describe the differences between the studies that their arms' settings do not show."""
    every, found = studies.values(), []
    if lone := sorted({name for each in every for name in each.test_sets} - test_sets.keys()):
        found.append(f"The studies do not share these test sets, which are left out: {', '.join(lone)}.")
    (first, ours), *later = ((name, {run.seed for run in each.runs}) for name, each in studies.items())
    found += [
        f"{first} and {name} share too few seeds to be compared, since comparisons are paired by seed."
        for name, theirs in later
        if len(ours & theirs) < 2
    ]
    if len({frozenset(each.tuning.get("trials", {}).values()) for each in every}) > 1:
        found.append("The studies' arms had different numbers of tuning trials.")
    if len({origin.get("behaviour", 1) for each in every for origin in each.provenance if origin}) > 1:
        found.append("The studies were run with versions of turnlab that may give different results.")
    return found

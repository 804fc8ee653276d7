"""Warns of runs that would be trained again only because they are to be scored at another temperature."""

import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from turnlab.stages.graph import Stage
from turnlab.store.files import Damaged
from turnlab.store.jobs import Job
from turnlab.store.spec import HELD_OUT, Spec


def retrained_for_temperature(left: Collection[Stage], store: Path) -> list[str]:
    """Return the warning, if any. `eval.temperature` also applies to validation, so it is part of a run's id."""
    planned = [stage.spec for stage in left if stage.kind == "rl" and "eval" in stage.spec.config]
    first: dict[str, float] = {}  # by what is trained: the temperature of the first run that trains it
    for done in store.glob("rl-*/done.json") if planned else ():
        with suppress(Damaged, OSError):
            if "eval" in (spec := Job(done.parent).spec()).config:
                first.setdefault(_trained(spec), _temperature(spec))
    again = []  # the first run's temperature, for each planned run that differs from it in nothing else
    for spec in planned:
        if (earlier := first.setdefault(_trained(spec), _temperature(spec))) != _temperature(spec):
            again.append(earlier)
    if not again:
        return []
    return [
        f"{len(again)} run(s) will be trained again only because their validation curves are at eval.temperature. "
        f"To score the same runs instead, add train.validation_temperature={again[0]:g}, or set eval.temperature in a "
        "test set."
    ]


def _temperature(spec: Spec) -> float:
    return float(spec.config["eval"]["temperature"])


def _trained(spec: Spec) -> str:
    """Return all that determines a run's training, leaving out how it is scored."""
    config = spec.config | {"eval": None, "train": spec.config["train"] | {"validation_temperature": None}}
    return json.dumps([config, spec.args, spec.parents | {HELD_OUT: None}], sort_keys=True)

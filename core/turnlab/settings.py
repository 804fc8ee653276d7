"""Declares the fields of configs, each with its meaning and its limits."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from turnlab.errors import InputError, unknown


def setting(default: Any, **rules: Any) -> Any:
    """Make a config field with rules.

    `choices`, `min`, `max` and `above` limit its value. `identity=False` keeps a setting that cannot change a result
    out of the ids of stages. `refines=FIELD` drops it wherever a later layer, such as the command line, sets FIELD.
    """
    return dataclasses.field(default=default, metadata=rules)


def check(config: Any, section: str) -> None:
    """Hold each field of a config to its rules."""
    for field in dataclasses.fields(config):
        check_value(f"{section}.{field.name}", getattr(config, field.name), field.metadata)


def check_value(key: str, value: Any, rules: Mapping[str, Any]) -> None:
    """Hold one setting's value to its rules."""
    if value is None:
        return
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{key} must be a finite number, not {value}.")
    if "choices" in rules and value not in rules["choices"]:
        raise unknown(key, value, rules["choices"])
    if "min" in rules and value < rules["min"]:
        raise InputError(f"{key} must be at least {rules['min']}, not {value}.")
    if "max" in rules and value > rules["max"]:
        raise InputError(f"{key} must be at most {rules['max']}, not {value}.")
    if "above" in rules and value <= rules["above"]:
        raise InputError(f"{key} must be above {rules['above']}, not {value}.")


def defaults_of(config: Any) -> dict[str, Any]:
    """Return the defaults of a config's class, by the names of its fields."""
    fields = dataclasses.fields(config)
    return {f.name: f.default if f.default_factory is dataclasses.MISSING else f.default_factory() for f in fields}


def identity(config: Any) -> dict[str, Any]:
    """Return the settings of a config that can change a result."""
    values = dataclasses.asdict(config)
    return {f.name: values[f.name] for f in dataclasses.fields(config) if f.metadata.get("identity", True)}


def is_number(value: object) -> bool:
    """Python's, NumPy's or a tensor's. Text is none, even where `float` could read it."""
    return hasattr(value, "__float__") and not isinstance(value, str)

"""Declares the fields of configs, each with its meaning and its limits."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from turnlab.errors import InputError, unknown


def setting(default: Any, meaning: str = "", **rules: Any) -> Any:
    """Make a config field. `meaning` says what it does, for docs/keys.md and `turnlab list`.

    `choices`, `min`, `max` and `above` limit its value. `identity=False` keeps a setting that cannot change a result
    out of the ids of stages. `refines=FIELD` drops it wherever a later layer, such as the command line, sets FIELD.
    """
    metadata = rules | {"meaning": meaning}
    if isinstance(default, list | dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def meaning_of(kind: type, name: str) -> str:
    """Say what a setting does. A subclass that only changes its default need not say it again."""
    fields = (vars(each).get("__dataclass_fields__", {}).get(name) for each in kind.__mro__)
    return next((meaning for field in fields if field and (meaning := field.metadata.get("meaning"))), "")


def check(config: Any, section: str) -> None:
    """Refuse a config in which any value is outside the limits of its field."""
    for field in dataclasses.fields(config):
        check_value(f"{section}.{field.name}", getattr(config, field.name), field.metadata)


def check_value(key: str, value: Any, rules: Mapping[str, Any]) -> None:
    """Refuse a value that is outside its setting's limits or choices. None is always allowed."""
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
    """Say whether a value is a number of Python, NumPy or torch. Text such as "1.5" does not count."""
    return hasattr(value, "__float__") and not isinstance(value, str)

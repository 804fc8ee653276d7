"""What every part's config shares: declared limits, helpful errors, and identity for the cache."""

import dataclasses
import difflib
import importlib.util
import math
import shlex
import sys
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit


class InputError(Exception):
    """Something the user gave is wrong. The command line prints the message and exits with status 2."""


def unknown(what: str, given: object, valid: Iterable[object]) -> InputError:
    """The error for a name that is not among `valid`, with the nearest one that is."""
    names = [str(name) for name in valid]
    typed = str(given).lower()

    def likeness(name: str) -> float:
        whole = difflib.SequenceMatcher(None, typed, name.lower()).ratio()
        return whole + (name.lower().rpartition(".")[2] == typed.rpartition(".")[2])  # `lr` for `algo.lr`

    message = f"unknown {what} '{given}'."
    if names:
        message += f" Did you mean '{max(names, key=likeness)}'?"
    if 1 < len(names) <= 12:
        message += f" Valid: {', '.join(names)}."
    return InputError(message)


def pip_install() -> str:
    """The command for this environment."""
    python = shlex.quote(sys.executable)
    return f"{python} -m pip install" if importlib.util.find_spec("pip") else f"UV_PYTHON={python} uv pip install"


def needs_extra(extra: str) -> str:
    """turnlab is installed already, so the command fetches only what the extra adds."""
    return f"needs an extra: {pip_install()} 'turnlab[{extra}]'."


def require_plain_url(key: str, url: str, advice: str = "") -> None:
    """No message repeats it, since it may hold a secret."""
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise InputError(f"{key} is not an address.") from error
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise InputError(f"{key} must start with http:// or https://.")
    if "@" in parts.netloc or parts.query:
        raise InputError(f"{key} is stored, so it may hold no password or query.{advice}")


def setting(default: Any, **rules: Any) -> Any:
    """A config field with rules.

    For its value: `choices`, `min`, `max`, `above`. For the ids of stages: `identity=False` if it cannot change a
    result, or `legacy=VALUE` for a later setting, where VALUE gives the behaviour from before.
    `refines=FIELD` drops this setting wherever FIELD is set in a later layer, such as the command line.
    `added=True` marks a setting that some release lacks: see `stored`, and `plugins.signatures.config_class`.
    `key=NAME` is what users call the field, where that is not its attribute's name.
    """
    return dataclasses.field(default=default, metadata=rules)


def key_of(field: dataclasses.Field[Any]) -> str:
    return str(field.metadata.get("key", field.name))


def fields_by_key(config: Any) -> dict[str, dataclasses.Field[Any]]:
    """Of a config or its class. Of two fields with one key the later wins, and that is the user's."""
    return {key_of(field): field for field in dataclasses.fields(config)}


def values_by_key(config: Any) -> dict[str, Any]:
    values = dataclasses.asdict(config)
    return {key: values[field.name] for key, field in fields_by_key(config).items()}


def by_attribute(config: Any, values: dict[str, Any]) -> dict[str, Any]:
    """From values by key to the arguments of the config's class."""
    attributes = {key: field.name for key, field in fields_by_key(config).items()}
    return {attributes.get(key, key): value for key, value in values.items()}


def check(config: Any, section: str) -> None:
    """Hold each field of a config to its rules."""
    for field in dataclasses.fields(config):
        key, value, rules = f"{section}.{key_of(field)}", getattr(config, field.name), field.metadata
        if value is None:
            continue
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


def identity(config: Any) -> dict[str, Any]:
    """The fields of a config that go into a stage's id."""
    values = values_by_key(config)
    for key, field in fields_by_key(config).items():
        rules = field.metadata
        if not rules.get("identity", True) or ("legacy" in rules and values[key] == rules["legacy"]):
            del values[key]
    return values


def stored(config: Any) -> dict[str, Any]:
    """The fields that a job is given. One that was `added` is left out at its default, so older code can run it."""
    values = values_by_key(config)
    for key, field in fields_by_key(config).items():
        if field.metadata.get("added") and values[key] == field.default:
            del values[key]
    return values


def is_number(value: object) -> bool:
    """Python's, NumPy's or a tensor's. Text is none, even where `float` could read it."""
    return hasattr(value, "__float__") and not isinstance(value, str)

"""What every part's config shares: declared limits, helpful errors, and identity for the cache."""

import dataclasses
import difflib
import importlib.util
import math
import shlex
import sys
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

from turnlab.removed import removal_notice


class InputError(Exception):
    """Something the user gave is wrong. The command line prints the message and exits with status 2."""


def unknown(what: str, given: object, valid: Iterable[object]) -> InputError:
    """The error for a name that is not among `valid`, with the nearest one that is, or the news of its removal."""
    names = [str(name) for name in valid]
    typed = str(given).lower()

    def likeness(name: str) -> float:
        whole = difflib.SequenceMatcher(None, typed, name.lower()).ratio()
        return whole + (name.lower().rpartition(".")[2] == typed.rpartition(".")[2])  # `lr` for `algo.lr`

    message = f"unknown {what} '{given}'."
    if notice := removal_notice(what, given):
        message += f" {notice}"
    elif names:
        message += f" Did you mean '{max(names, key=likeness)}'?"
    if 1 < len(names) <= 12:
        message += f" Valid: {', '.join(names)}."
    return InputError(message)


def listed(names: Iterable[object], most: int = 5) -> str:
    """Join the first few names, and count the rest."""
    words = list(map(str, names))
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")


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

"""Turns the overrides of `turnlab.run` into the text that a command line would have, so that both mean the same."""

import json
import os
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from turnlab.config.keys import all_keys, flatten, import_named
from turnlab.errors import InputError
from turnlab.launch.config import LAUNCHER_KEYS
from turnlab.study.definition import loading
from turnlab.study.request import COMMON, STUDY_OPTIONS, values_in

OPTIONS = (*STUDY_OPTIONS, *COMMON, "detach")
LISTS = ("seeds", "env.task_seeds")  # and every setting whose type is a list: for these a list is one value


def as_pairs(study: str, overrides: Mapping[str, Any]) -> list[tuple[str, str]]:
    if not isinstance(overrides, Mapping):
        raise InputError(f'overrides maps keys to values, such as {{"algo": "ppo"}}, and is not {overrides!r}.')
    flat = {key: list(value) if _is_many(value) else value for key, value in flatten(overrides).items()}
    # For a setting None is null. An option, such as `out`, has no such value, and is left at its default.
    flat = {key: value for key, value in flat.items() if value is not None or key not in OPTIONS}
    if any(isinstance(value, list) for value in flat.values()):
        # The user's code says which of its settings are lists.
        loading.load(study, _text(flat["scale"]) if "scale" in flat else None)
        import_named(flat, Path(study).expanduser().parent)
    pairs = [(key, _list(key, value) if isinstance(value, list) else _text(value)) for key, value in flat.items()]
    for key, text in pairs:
        if not text and not key.endswith(".instructions"):
            raise InputError(f"{key} has an empty value.")
    return pairs


def _is_many(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | PathLike | Mapping)


def _plain(value: Any) -> Any:
    """NumPy's and pandas' scalars as Python's, and a path as text."""
    if isinstance(value, PathLike):
        return os.fspath(value)
    return value.item() if hasattr(value, "item") else value


def _text(value: Any) -> str:
    value = _plain(value)
    if value is not None and not isinstance(value, str | int | float):
        raise InputError(
            f"{value!r} cannot be a key's value, which is text, a number, a bool, None or a list. "
            'Your own code is named as "module:name".'
        )
    return json.dumps(value) if value is None or isinstance(value, bool) else str(value)


def _list(key: str, values: list[Any]) -> str:
    known = all_keys().get(key)
    if key in LISTS or (known and str(known.type).startswith("list")):
        return json.dumps(values, separators=(",", ":"), ensure_ascii=False, default=_text_or_number)
    texts = [_text(value) for value in values]
    if key == "launcher.setup":
        return "\n".join(texts)
    if not texts:
        raise InputError(f"{key} is an empty list.")
    if len(texts) > 1 and key in (*OPTIONS, *LAUNCHER_KEYS):
        raise InputError(f"{key} takes one value, and not a list.")
    if len(values_in(key, ",".join(texts))) != len(texts):
        raise InputError(f"these values of {key} cannot be told apart by commas. Sweep them in the study's file.")
    return ",".join(texts)


def _text_or_number(value: Any) -> Any:
    plain = _plain(value)
    return plain if isinstance(plain, int | float) else _text(plain)

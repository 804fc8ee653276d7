"""Reads `key=value` words."""

import os
from dataclasses import dataclass
from pathlib import Path

from turnlab.settings import InputError
from turnlab.study.arms import Overrides
from turnlab.study.keys import build, canonical, fields
from turnlab.study.machine import LauncherConfig

LAUNCHER_KEYS = list(fields("launcher", LauncherConfig))


@dataclass
class Arguments:
    options: dict[str, str]  # the verb's own keys
    overrides: Overrides
    out: Path
    launcher: LauncherConfig
    own_keys: list[str]

    @property
    def store(self) -> Path:
        return self.out / "results" / "runs"


def parse(words: list[str], *options: str) -> Arguments:
    given: dict[str, str] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals or not key or not value:
            raise InputError(f"'{word}' is not of the form key=value. A verb goes first; see --help.")
        if given.setdefault(canonical(key), value) != value:
            raise InputError(f"{key} is given twice. To sweep it, write {key}=a,b.")

    out = Path(given.pop("out", ".")).expanduser().absolute()
    nearest = next(folder for folder in (out, *out.parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"out: {nearest} is not a folder that can be written to.")
    launcher = {key: _value(given.pop(key)) for key in LAUNCHER_KEYS if key in given}
    return Arguments(
        options={key: given.pop(key) for key in options if key in given},
        overrides={key: _values(key, text) for key, text in given.items()},
        out=out,
        launcher=build({"launcher": LauncherConfig}, launcher)["launcher"],
        own_keys=[*options, "out", *LAUNCHER_KEYS],
    )


def _value(text: str) -> str | None:
    return None if text == "null" else text


def _values(key: str, text: str) -> list[str | None]:
    """Commas make a sweep, except in a list of seeds or the name of a file."""
    whole = text.startswith("[") or key == "env.task_seeds" or (key in ("policy", "sft.data") and Path(text).exists())
    parts = [text] if whole else [part.strip() for part in text.split(",")]
    if not all(parts):
        raise InputError(f"{key}={text} has an empty value.")
    return [_value(part) for part in parts]

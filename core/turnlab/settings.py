"""What every part's config shares: declared limits, helpful errors, and identity for the cache."""

import codecs
import dataclasses
import difflib
import hashlib
import importlib.util
import math
import shlex
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any


class InputError(Exception):
    """Something the user gave is wrong. The command prints the message and exits with status 2."""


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


def needs_extra(extra: str) -> str:
    """The command is for this environment, where turnlab is installed, so it fetches only what the extra adds."""
    python = shlex.quote(sys.executable)
    pip = f"{python} -m pip install" if importlib.util.find_spec("pip") else f"UV_PYTHON={python} uv pip install"
    return f"needs an extra: {pip} 'turnlab[{extra}]'."


def read_text(path: Path) -> str:
    """A file that a user wrote, as UTF-8 or, with a byte-order mark, UTF-16."""
    try:
        data = path.read_bytes()
        text = data.decode("utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it with that encoding.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def setting(default: Any, **rules: Any) -> Any:
    """A config field with rules.

    For its value: `choices`, `min`, `max`, `above`. For the ids of stages: `identity=False` if it cannot change a
    result, or `legacy=VALUE` for a setting added after a release, where VALUE gives the behaviour from before.
    `refines=FIELD` drops this setting wherever FIELD is set in a later layer, such as the command line.
    """
    return dataclasses.field(default=default, metadata=rules)


def check(config: Any, section: str) -> None:
    """Hold each field of a config to its rules."""
    for field in dataclasses.fields(config):
        key, value, rules = f"{section}.{field.name}", getattr(config, field.name), field.metadata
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
    values = dataclasses.asdict(config)
    return {
        field.name: values[field.name]
        for field in dataclasses.fields(config)
        if field.metadata.get("identity", True)
        and not ("legacy" in field.metadata and values[field.name] == field.metadata["legacy"])
    }


class DataPath(str):
    """A setting that names a file or folder. Its contents go into ids, in place of the path."""

    def digest(self) -> str:
        top = Path(self)
        litter = (".", "__pycache__", "__MACOSX")
        inside = (path for path in top.rglob("*") if not any(p.startswith(litter) for p in path.relative_to(top).parts))
        return self.digest_of(path for path in (top, *inside) if path.is_file())

    def digest_of(self, files: Iterable[Path]) -> str:
        top, files = Path(self), sorted(files)
        listing = [(path.relative_to(top).as_posix(), _file_digest(path, path.stat().st_mtime_ns)) for path in files]
        return hashlib.sha256(repr(listing).encode()).hexdigest()


@cache
def _file_digest(path: Path, changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

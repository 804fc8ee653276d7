"""Dotted keys: which exist, how layers of them combine, and how OmegaConf turns them into checked configs."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from turnlab.config.registry import REGISTRIES, registered
from turnlab.config.run import SECTIONS, RunConfig
from turnlab.envs.mix import PART_KEY
from turnlab.errors import InputError, unknown
from turnlab.plugins import usercode
from turnlab.settings import check

Settings = dict[str, Any]  # by dotted key; `algo` stands for `algo.name`
NAMED = ("env", "algo", "policy", "sampler", "launcher", "judge", "writer")  # sections that have a `name`
# The keys that may name a file or folder.
PATHS = ("policy", "judge", "writer", "sft.data", "sft.recordings", "judge.data", "env.data", "env.train_data")
# Besides those of REGISTRIES, the keys that may name the user's code. `env.task` names a module that registers a game.
NAMING_MODULES = (".env.task", ".env.grader", ".env.tools")


def canonical(key: str) -> str:
    """Return a key in its short form: `algo` for `algo.name`, and `env.parts.maze` for `env.parts.maze.name`."""
    short = key.removesuffix(".name")
    return short if short in NAMED or (PART_KEY.fullmatch(short) and short.count(".") == 2) else key


def outside_mixture(key: str) -> str:
    """Return the key that a part's key stands for, such as `env.data` for `env.parts.maths.data`; or else the key.

    A part's name and weight stand for `env`, since they are valid wherever that is.
    """
    found = PART_KEY.fullmatch(key)
    return key if not found else "env" if found[2] in (None, "weight", "name") else f"env.{found[2]}"


class _Keys(dict[str, dataclasses.Field[Any]]):
    """The fields by key. Users name a mixture's parts, so their keys cannot be listed, and are only looked up."""

    def __contains__(self, key: object) -> bool:
        return super().__contains__(outside_mixture(str(key)))

    def __getitem__(self, key: str) -> dataclasses.Field[Any]:
        return super().__getitem__(outside_mixture(key))


def fields(section: str, kind: Any) -> dict[str, dataclasses.Field[Any]]:
    """Return the fields of a section's config, by their dotted keys."""
    return {canonical(f"{section}.{field.name}"): field for field in dataclasses.fields(kind)}


def holds_list(field: dataclasses.Field[Any]) -> bool:
    return str(field.type).startswith("list[")


def all_keys() -> dict[str, dataclasses.Field[Any]]:
    """Return the field of every key, including those of the user's code that has been imported so far."""
    return _keys_of(tuple((key, kind) for key, registry in REGISTRIES.items() for kind in registry.values()))


@lru_cache(maxsize=1)
def _keys_of(registered_kinds: tuple[tuple[str, type], ...]) -> dict[str, dataclasses.Field[Any]]:
    kinds = [*vars(RunConfig()).items(), *((key.partition(".")[0], kind) for key, kind in registered_kinds)]
    return _Keys({key: field for section, kind in kinds for key, field in fields(section, kind).items()})


def keys_in(*sections: str) -> list[str]:
    return [key for key in all_keys() if key.partition(".")[0] in sections]


def study_keys() -> list[str]:
    """Return the keys that a study may set."""
    return keys_in(*(section for section in SECTIONS if section != "pretrain"))


def import_named(content: Any, folder: Path | None = None, key: str = "") -> None:
    """Import the user's code wherever settings name it, however they are nested, so that its keys are known."""
    if isinstance(content, Mapping):
        for name, value in content.items():
            import_named(name, folder, key)  # a level's name may itself be a `module:name`
            import_named(value, folder, f"{key}.{name}")
    elif isinstance(content, list):
        for value in content:
            import_named(value, folder, key)
    elif usercode.is_reference(content):
        key = re.sub(r"\.env\.parts\.[\w-]+", ".env", key)  # a part names its code as an environment does
        for picker in REGISTRIES:
            if key.endswith((f".{picker}", f".{picker}.name")):
                registered(picker, content, folder)
        if key.endswith(NAMING_MODULES) and folder and usercode.has(top := content.partition(":")[0], folder):
            usercode.import_module(top, folder)


def flatten(nested: Mapping[Any, Any], prefix: str = "", short: bool = True) -> Settings:
    """Return nested settings by their dotted keys, by default in `canonical` form: {"a": {"b": 1}} is {"a.b": 1}."""
    flat: Settings = {}
    for name, value in nested.items():
        if "\0" in str(name) or (isinstance(value, str) and "\0" in value):
            raise InputError(f"{prefix}{name} holds a NUL character. Remove it.")
        is_section = isinstance(value, Mapping) and (value or name in SECTIONS)
        part = flatten(value, f"{prefix}{name}.", short) if is_section else {f"{prefix}{name}": value}
        for key in part:
            if canonical(key) in flat:
                raise InputError(f"{key} is set twice. Remove one.")
            flat[canonical(key) if short else key] = part[key]
    return flat


def require(keys: Iterable[str], valid: list[str]) -> None:
    """Refuse any key that is not among `valid`."""
    for key in keys:
        if outside_mixture(key) in valid:
            continue
        if key.startswith("env.parts.") and "env" in valid:
            if not (found := PART_KEY.fullmatch(key)):
                raise InputError(f"unknown key '{key}'. A part's name may hold only letters, digits, _ and -.")
            own = ["weight", *(each.removeprefix("env.") for each in valid if each.startswith("env."))]
            valid = [f"env.parts.{found[1]}.{name}" for name in own]
        raise unknown("key", key, valid)


def layered(*layers: Settings) -> Settings:
    """Merge layers of settings, of which later ones win. Setting a key also drops an earlier one that `refines` it."""
    merged: Settings = {}
    for layer in layers:
        for key in [key for key in merged if key in all_keys()]:  # a command's settings may have any names
            if f"{key.partition('.')[0]}.{all_keys()[key].metadata.get('refines')}" in layer:
                del merged[key]
        merged |= layer
    return merged


def build(kinds: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """Return a checked config for each section. A setting that the section's class lacks is skipped."""
    tree = OmegaConf.create({section: OmegaConf.structured(kind) for section, kind in kinds.items()})
    known = {key: field for section, kind in kinds.items() for key, field in fields(section, kind).items()}

    def path(key: str) -> str:
        """Return the key's place in the tree, where `algo` is `algo.name`. A value such as ${algo} names a key too."""
        return f"{key.partition('.')[0]}.{known[key].name}" if key in known else key

    for key in (key for key in settings if key in known):
        try:
            value = settings[key]
            if isinstance(value, str) and holds_list(known[key]):
                value = yaml.safe_load(value)
            if known[key].type in (int, int | None):
                value = _int_if_whole(value)
            if isinstance(value, str):
                value = re.sub(r"(?<=\$\{)[\w.]+(?=\})", lambda named: path(named[0]), value)
            OmegaConf.update(tree, path(key), value, merge=False)
        except (OmegaConfBaseException, yaml.YAMLError) as error:
            raise InputError(f"{key} must be {_type_in_words(known[key].type)}, not {settings[key]!r}.") from error
    try:
        configs = {section: OmegaConf.to_object(tree[section]) for section in kinds}
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key} has no valid value: {str(error).splitlines()[0]}") from error
    for section, config in configs.items():
        check(config, section)
    return configs


def _int_if_whole(value: Any) -> Any:
    """Convert a whole number that is written as a float, such as 1e6 or 40.0. Return any other value as it is."""
    is_float = re.fullmatch(r"-?\d+(\.\d*|(\.\d*)?[eE]\+?\d+)", str(value))
    may_mean_thousands = re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", str(value))  # as 1.000 does in German
    return int(float(value)) if is_float and not may_mean_thousands and float(value).is_integer() else value


def _type_in_words(kind: Any) -> str:
    words = {"int": "a whole number", "float": "a number", "bool": "true or false", "str": "text", "None": "null"}
    return " or ".join(words.get(part, part) for part in getattr(kind, "__name__", str(kind)).split(" | "))

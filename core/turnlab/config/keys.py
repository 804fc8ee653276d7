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
from turnlab.errors import InputError, unknown
from turnlab.plugins import usercode
from turnlab.settings import check

Settings = dict[str, Any]  # by dotted key; `algo` stands for `algo.name`
NAMED = ("env", "algo", "policy", "sampler", "launcher", "judge", "writer")
# The keys that may name a file.
PATHS = (
    "policy",
    "judge",
    "writer",
    "sft.data",
    "sft.recordings",
    "judge.data",
    "env.data",
    "env.train_data",
)
# The other keys that may name the user's code. In the first, it is a module that registers a game.
NAMING_MODULES = (".env.task", ".env.grader", ".env.tools")


def canonical(key: str) -> str:
    return key.removesuffix(".name") if key.removesuffix(".name") in NAMED else key


def fields(section: str, kind: Any) -> dict[str, dataclasses.Field[Any]]:
    return {canonical(f"{section}.{field.name}"): field for field in dataclasses.fields(kind)}


def all_keys() -> dict[str, dataclasses.Field[Any]]:
    """With those of the user's code that has been named so far."""
    return _keys_of(tuple((key, kind) for key, registry in REGISTRIES.items() for kind in registry.values()))


@lru_cache(maxsize=1)
def _keys_of(picked: tuple[tuple[str, type], ...]) -> dict[str, dataclasses.Field[Any]]:
    kinds = [(name, getattr(RunConfig(), name)) for name in SECTIONS] + [
        (key.partition(".")[0], kind) for key, kind in picked
    ]
    return {key: field for section, kind in kinds for key, field in fields(section, kind).items()}


def keys_in(*sections: str) -> list[str]:
    return [key for key in all_keys() if key.partition(".")[0] in sections]


def study_keys() -> list[str]:
    return keys_in(*(section for section in SECTIONS if section not in ("pretrain", "endpoint")))


def import_named(content: Any, folder: Path | None = None, key: str = "") -> None:
    """Import the user's code wherever settings name it, however they are nested, so that its keys are known."""
    if isinstance(content, Mapping):
        for name, value in content.items():
            import_named(name, folder, key)  # a level's name
            import_named(value, folder, f"{key}.{name}")
    elif isinstance(content, list):
        for value in content:
            import_named(value, folder, key)
    elif usercode.is_reference(content):
        for picker in REGISTRIES:
            if key.endswith((f".{picker}", f".{picker}.name")):
                registered(picker, content, folder)
        if key.endswith(NAMING_MODULES) and folder and usercode.has(top := content.partition(":")[0], folder):
            usercode.import_module(top, folder)


def flatten(nested: Mapping[Any, Any], prefix: str = "") -> Settings:
    flat: Settings = {}
    for name, value in nested.items():
        section = isinstance(value, Mapping) and (value or name in SECTIONS)
        part = flatten(value, f"{prefix}{name}.") if section else {f"{prefix}{name}": value}
        if "\0" in str(name) or (isinstance(value, str) and "\0" in value):
            raise InputError(f"{prefix}{name} holds a NUL character.")
        for key in part:
            if canonical(key) in flat:
                raise InputError(f"{key} is set twice.")
            flat[canonical(key)] = part[key]
    return flat


def require(keys: Iterable[str], valid: list[str]) -> None:
    for key in keys:
        if key not in valid:
            raise unknown("key", key, valid)


def layered(*layers: Settings) -> Settings:
    """Later layers win."""
    merged: Settings = {}
    for layer in layers:
        for key in list(merged):
            if f"{key.partition('.')[0]}.{all_keys()[key].metadata.get('refines')}" in layer:
                del merged[key]
        merged |= layer
    return merged


def build(kinds: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """A config for each section, from the settings that its class has."""
    tree = OmegaConf.create({section: OmegaConf.structured(kind) for section, kind in kinds.items()})
    known = {key: field for section, kind in kinds.items() for key, field in fields(section, kind).items()}

    def path(key: str) -> str:
        """Return the key's place in the tree, where `algo` is `algo.name`. A value such as ${algo} names a key too."""
        return f"{key.partition('.')[0]}.{known[key].name}" if key in known else key

    for key in (key for key in settings if key in known):
        try:
            listed = isinstance(settings[key], str) and str(known[key].type).startswith("list[")
            value = yaml.safe_load(settings[key]) if listed else settings[key]
            if known[key].type in (int, int | None):
                value = _whole(value)
            if isinstance(value, str):
                value = re.sub(r"(?<=\$\{)[\w.]+(?=\})", lambda named: path(named[0]), value)
            OmegaConf.update(tree, path(key), value, merge=False)
        except (OmegaConfBaseException, yaml.YAMLError) as error:
            wanted = getattr(known[key].type, "__name__", known[key].type)
            raise InputError(f"{key} must be {_in_words(str(wanted))}, not {settings[key]!r}.") from error
    try:
        configs = {section: OmegaConf.to_object(tree[section]) for section in kinds}
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    for section, config in configs.items():
        check(config, section)
    return configs


def _whole(value: Any) -> Any:
    """1e6 and 40.0 are whole numbers too."""
    if isinstance(value, float) or (isinstance(value, str) and re.fullmatch(r"\d+(\.\d*|(\.\d*)?[eE]\+?\d+)", value)):
        if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", str(value)):  # 1.000 may mean a thousand
            return value
        return int(float(value)) if float(value).is_integer() else value
    return value


def _in_words(annotation: str) -> str:
    words = {"int": "a whole number", "float": "a number", "bool": "true or false", "str": "text", "None": "null"}
    return " or ".join(words.get(part, part) for part in annotation.split(" | "))

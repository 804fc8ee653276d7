"""Dotted keys: which exist, how layers of them combine, and how OmegaConf turns them into checked configs."""

import copy
import dataclasses
import json
import re
from collections.abc import Hashable, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from turnlab.envs.base import SPLITS, split_seeds
from turnlab.settings import InputError, check, unknown
from turnlab.training.config import REGISTRIES, SECTIONS, RunConfig

Settings = dict[str, Any]  # by dotted key; `algo` stands for `algo.name`
NAMED = ("env", "algo", "policy", "launcher")


def canonical(key: str) -> str:
    return key.removesuffix(".name") if key.removesuffix(".name") in NAMED else key


def fields(section: str, kind: Any) -> dict[str, dataclasses.Field[Any]]:
    return {canonical(f"{section}.{field.name}"): field for field in dataclasses.fields(kind)}


KEYS = {
    key: field
    for section in SECTIONS
    for kind in (REGISTRIES[section].values() if section in REGISTRIES else [getattr(RunConfig(), section)])
    for key, field in fields(section, kind).items()
}


def keys_in(*sections: str) -> list[str]:
    return [key for key in KEYS if key.partition(".")[0] in sections]


STUDY_KEYS = keys_in(*(section for section in SECTIONS if section != "pretrain"))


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
            if f"{key.partition('.')[0]}.{KEYS[key].metadata.get('refines')}" in layer:
                del merged[key]
        merged |= layer
    return merged


def build(kinds: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """A config for each section, from the settings that its class has."""
    tree = OmegaConf.create({section: OmegaConf.structured(kind) for section, kind in kinds.items()})
    known = {key: field for section, kind in kinds.items() for key, field in fields(section, kind).items()}
    for key in (key for key in settings if key in known):
        try:
            OmegaConf.update(tree, f"{key.partition('.')[0]}.{known[key].name}", settings[key], merge=False)
        except OmegaConfBaseException as error:
            wanted = getattr(known[key].type, "__name__", known[key].type)
            raise InputError(f"{key} must be {_in_words(str(wanted))}, not {settings[key]!r}.") from error
    try:
        configs = {section: OmegaConf.to_object(tree[section]) for section in kinds}
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    for section, config in configs.items():
        check(config, section)
    return configs


def _in_words(annotation: str) -> str:
    words = {"int": "a whole number", "float": "a number", "bool": "true or false", "str": "text", "None": "null"}
    return " or ".join(words.get(part, part) for part in annotation.split(" | "))


@lru_cache(maxsize=4096)
def _section(name: str, kind: Hashable, settings: str) -> Any:
    return build({name: kind}, json.loads(settings))[name]


def resolve(settings: Settings) -> RunConfig:
    """Settings that the chosen algorithm or environment lacks are passed over; `unused` names them."""
    defaults = RunConfig()
    kinds: dict[str, Any] = {section: type(getattr(defaults, section)) for section in SECTIONS}
    for section, registry in REGISTRIES.items():
        if (name := str(settings.get(section, getattr(defaults, section).name))) not in registry:
            raise unknown(section, name, registry)
        kinds[section] = registry[name]
    if "${" in repr(settings):  # a value may refer to any other
        config = RunConfig(**build(kinds, settings))
    else:  # thousands of arms have few distinct sections among them, and OmegaConf is slow
        parts = {name: {key: settings[key] for key in settings if key.partition(".")[0] == name} for name in kinds}
        config = RunConfig(
            **{name: copy.copy(_section(name, kinds[name], json.dumps(parts[name], default=str))) for name in kinds}
        )
    config.env.settle()
    config.sft.data = str(Path(config.sft.data).expanduser().resolve()) if config.sft.data else None
    if config.train.batch_size < config.algo.group_size:
        raise InputError(f"train.batch_size ({config.train.batch_size}) is less than one group of algo.group_size.")
    return config


def unused(settings: Settings, config: RunConfig) -> set[str]:
    """Keys that would change nothing in this config."""
    lacking = {key for key in settings if key not in fields(name := key.partition(".")[0], getattr(config, name))}
    if not config.sft.demos and not config.sft.data:
        lacking |= {key for key in settings if key.startswith("sft.")} - {"sft.demos", "sft.data"}
    if config.env.task_seeds is not None:
        lacking |= {"eval.tasks"} & set(settings)
    return lacking


def no_effect(key: str) -> str:
    reasons = {"sft": "it needs sft.demos or sft.data", "eval": "env.task_seeds names the tasks"}
    section = key.partition(".")[0]
    return f"{key} has no effect: {reasons.get(section, f'it is not a setting of the chosen {section}')}."


def parse_seeds(key: str, value: Any) -> list[int]:
    """From a list, or from text such as `[3,4,5]` or `1-100,200`."""
    parts = value if isinstance(value, list) else str(value).removeprefix("[").removesuffix("]").split(",")
    seeds: list[int] = []
    for part in parts:
        span = re.fullmatch(r"\s*(\d{1,9})(?:-(\d{1,9}))?\s*", str(part))
        if not span or not 0 <= int(span[2] or span[1]) - int(span[1]) < 100_000:
            raise InputError(f"{key} takes whole numbers from 0, such as [3,4,5] or [1-100], not {value!r}.")
        seeds += range(int(span[1]), int(span[2] or span[1]) + 1)
    if not seeds or len(set(seeds)) < len(seeds):
        raise InputError(f"{key} must name at least one seed, and each once: {value!r}.")
    return seeds


def played_seeds(config: RunConfig, split: str, count: int) -> list[int]:
    """The tasks that `env.task_seeds` or `env.split` names, or else the first of `split`."""
    if config.env.task_seeds is not None:
        seeds = parse_seeds("env.task_seeds", config.env.task_seeds)
        if config.env.split and not all(seed in SPLITS[config.env.split] for seed in seeds):
            span = SPLITS[config.env.split]
            raise InputError(f"env.task_seeds lie outside env.split={config.env.split}, {span[0]} to {span[-1]}.")
        return seeds
    return list(split_seeds(config.env.split or split, count))


def splits_of(seeds: list[int]) -> list[str]:
    low, high = min(seeds), max(seeds)
    near = {split: span for split, span in SPLITS.items() if low < span.stop and high >= span.start}
    return [split for split, span in near.items() if any(seed in span for seed in seeds)]

"""Dotted keys: which exist, how layers of them combine, and how OmegaConf turns them into checked configs."""

import copy
import dataclasses
import json
import math
import re
from collections.abc import Hashable, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from turnlab import plugins
from turnlab.envs.base import COUNTS
from turnlab.policies import FORMS, EndpointConfig, HelperConfig
from turnlab.policies.networks import network_in
from turnlab.policies.weights import SHIPPED
from turnlab.settings import InputError, check, unknown
from turnlab.store.files import read_json
from turnlab.store.jobs import JUDGE
from turnlab.study.networks import OF_LANGUAGE, check_networks
from turnlab.training.config import BUDGETED, REGISTRIES, SECTIONS, JudgeConfig, RunConfig, registered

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
    elif plugins.is_reference(content):
        for picker in REGISTRIES:
            if key.endswith((f".{picker}", f".{picker}.name")):
                registered(picker, content, folder)
        if key.endswith(".env.task") and folder and plugins.has(top := content.partition(":")[0], folder):
            plugins.import_module(top, folder)  # Gymnasium's module:id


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
    for key in (key for key in settings if key in known):
        try:
            listed = isinstance(settings[key], str) and str(known[key].type).startswith("list[")
            value = yaml.safe_load(settings[key]) if listed else settings[key]
            OmegaConf.update(tree, f"{key.partition('.')[0]}.{known[key].name}", value, merge=False)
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


def _in_words(annotation: str) -> str:
    words = {"int": "a whole number", "float": "a number", "bool": "true or false", "str": "text", "None": "null"}
    return " or ".join(words.get(part, part) for part in annotation.split(" | "))


@lru_cache(maxsize=4096)
def _section(name: str, kind: Hashable, settings: str) -> Any:
    return build({name: kind}, json.loads(settings))[name]


def _asked_as(judge: Any) -> Settings:
    """A trained judge is asked as it was in training. The shipped models read no English."""
    if not isinstance(judge, str) or judge in SHIPPED:
        return {"judge.instructions": ""} if judge else {}
    path = Path(judge).expanduser() / JUDGE
    return flatten(read_json(path), "judge.") if path.is_file() else {}


def resolve(settings: Settings) -> RunConfig:
    """Settings that the chosen algorithm or environment lacks are passed over; `unused` names them."""
    defaults = RunConfig()
    network = network_in(policy := str(settings.get("policy")))
    unsaid = FORMS.get(network or policy, {}) | ({"sft.epochs": 0} if settings.get("algo") == "wge" else {})
    if settings.get("train.max_turns") is not None:  # an update takes at least one
        unsaid["train.updates"] = settings["train.max_turns"]
    settings = unsaid | _asked_as(settings.get("judge")) | settings
    kinds: dict[str, Any] = {section: type(getattr(defaults, section)) for section in SECTIONS}
    for key in REGISTRIES.keys() & settings.keys():
        kinds[key.partition(".")[0]] = registered(key, settings[key])
    if "${" in repr(settings):  # a value may refer to any other
        config = RunConfig(**build(kinds, settings))
    else:  # thousands of arms have few distinct sections among them, and OmegaConf is slow
        parts = {name: {key: settings[key] for key in settings if key.partition(".")[0] == name} for name in kinds}
        config = RunConfig(
            **{name: copy.copy(_section(name, kinds[name], json.dumps(parts[name], default=str))) for name in kinds}
        )
    config.env.settle()
    for key, size in config.env.sizes().items():
        if key not in settings:
            setattr(getattr(config, key.partition(".")[0]), key.partition(".")[2], size)
    config.algo.settle()
    _settle_helpers(config)
    config.env.require_ready(bool(config.judge.name), bool(config.writer.name), config.train.processes)
    config.policy.vision |= config.env.offers("images")
    if config.policy.name == "endpoint":
        config.endpoint.settle()
    config.sft.data = str(Path(config.sft.data).expanduser().resolve()) if config.sft.data else None
    check_networks(config, network)
    if config.train.batch_size < config.algo.group_size:
        raise InputError(f"train.batch_size ({config.train.batch_size}) is less than one group of algo.group_size.")
    if config.train.dynamic_sampling and config.algo.group_size == 1:
        raise InputError("train.dynamic_sampling compares a group's rewards, so it needs algo.group_size of 2 or more.")
    if bool(config.train.early_steps) != bool(config.train.early_updates):
        raise InputError("train.early_steps and train.early_updates go together: set both, or neither.")
    if (config.train.early_steps or 0) > (config.env.max_steps or math.inf):
        raise InputError(f"train.early_steps is a lower limit, so it cannot pass env.max_steps={config.env.max_steps}.")
    config.budget.spend(config)
    return config


def _settle_helpers(config: RunConfig) -> None:
    config.judge.check()
    if config.reward.source == "judge" and not config.judge.name:
        raise InputError("reward.source=judge needs a judge: judge=MODEL or judge=endpoint.")
    if not getattr(config.algo, "curriculum", False):
        config.writer = HelperConfig()
    for role in ("judge", "writer"):
        if getattr(config, role).name == "endpoint":
            getattr(config, role).settle(role, role)


def _unused_by_helper(role: str, config: HelperConfig) -> Iterable[str]:
    if not config.name:
        return fields(role, config).keys() - ({role} if role == "judge" else set())
    lacking = [] if config.name == "endpoint" else list(fields(role, EndpointConfig))
    if isinstance(config, JudgeConfig):
        lacking += ["judge.attempts"] * (not config.tasks) + ["judge.max_new_tokens"] * (not config.writes)
        lacking += [] if config.learns else ["judge.lr", "judge.batch_size", "judge.swap_goals"]
    return lacking


def unused(settings: Settings, config: RunConfig) -> set[str]:
    """Keys that would change nothing in this config."""
    lacking = {key for key in settings if key not in fields(name := key.partition(".")[0], getattr(config, name))}
    if not config.sft.given:
        lacking |= {key for key in settings if key.startswith("sft.")} - {"sft.demos", "sft.data", "sft.recordings"}
    elif not config.sft.epochs:
        lacking |= {"sft.lr", "sft.batch_size"} & set(settings)
    if network_in(config.policy.name):
        lacking |= {key for key in settings if key.startswith("context.") or key in OF_LANGUAGE}
    if config.env.task_seeds is not None:
        lacking |= {"eval.tasks"} & set(settings)
    if config.policy.name != "endpoint":
        lacking |= {key for key in settings if key.startswith("endpoint.")}
    for role in ("judge", "writer"):
        lacking |= {key for key in _unused_by_helper(role, getattr(config, role)) if settings.get(key) is not None}
    if not config.policy.lora_rank:
        lacking |= {"policy.lora_alpha"} & set(settings)
    if config.budget.total is None:
        return lacking | {key for key in settings if key.startswith("budget.")} - {"budget.total"}
    return lacking | BUDGETED & set(settings)


def no_effect(key: str) -> str:
    if key in BUDGETED:
        return f"{key} has no effect: it follows from budget.total."
    if key.startswith("context.") or key in OF_LANGUAGE:
        return f"{key} has no effect: it is for language models."
    reasons = {
        "sft": "it needs sft.demos, sft.data or sft.recordings, and sft.epochs of 1 or more",
        "eval": "env.task_seeds names the tasks",
        "endpoint": "it needs policy=endpoint",
        "policy": "it needs policy.lora_rank",
        "judge": "it needs a judge, and one of the kind that reads it; see docs/judges.md",
        "writer": "it needs algo.curriculum, and a writer of the kind that reads it",
        "budget": "it needs budget.total",
    }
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
    env = config.env
    if env.task_seeds is None:
        return list(env.seeds(env.split or split, count, key=COUNTS[split]))
    seeds, span = parse_seeds("env.task_seeds", env.task_seeds), env.splits().get(env.split or "", ())
    if env.split and not all(seed in span for seed in seeds):
        raise InputError(
            f"env.task_seeds lie outside env.split={env.split}{f', {span[0]} to {span[-1]}' if span else ''}."
        )
    return seeds

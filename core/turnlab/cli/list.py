"""The verb `list`."""

import inspect
from dataclasses import MISSING

import yaml

from turnlab.algorithms.base import AlgoConfig
from turnlab.cli.arguments import parse
from turnlab.config.keys import fields, require
from turnlab.config.registry import ALGORITHMS, ENVS, REGISTRIES
from turnlab.config.run import SECTIONS, RunConfig
from turnlab.data.files import read_text
from turnlab.errors import InputError
from turnlab.launch.config import LauncherConfig
from turnlab.policies.config import POLICIES
from turnlab.study.definition import loading
from turnlab.study.definition.entries import label


def main(words: list[str]) -> int:
    request = parse(words)
    require(request.overrides, request.own_keys)
    _section("Studies", {name: _question(name) for name in loading.shipped()})
    _section("Environments", {name: _about(kind, "env") for name, kind in ENVS.items()})
    _section("Algorithms", {name: _about(kind, "algo") for name, kind in ALGORITHMS.items()})
    _section("Policies", POLICIES | {"ID or FOLDER": "any causal language model, from Hugging Face or on disk"})
    kinds = {name: getattr(RunConfig(), name) for name in SECTIONS if name not in REGISTRIES}
    _section("Other keys", {name: _keys(kind, name) for name, kind in (kinds | {"launcher": LauncherConfig}).items()})
    return 0


def _section(title: str, entries: dict[str, str]) -> None:
    print(title)
    for name, text in entries.items():
        print(f"  {name:16} {text}".replace("\n", "\n" + " " * 19))


def _question(name: str) -> str:
    try:
        return loading.load(name, None).question
    except loading.NoSuchScale:
        return str(yaml.safe_load(read_text(loading.shipped()[name]))["question"])
    except InputError as error:
        return f"({error})"


def _about(kind: type, section: str) -> str:
    about = inspect.getdoc(getattr(kind, "target", None) or inspect.getmodule(kind)) or ""
    return about.partition("\n")[0] + "\n" + _keys(kind, section)


def _keys(kind: object, section: str) -> str:
    unread = kind().unread_keys() if isinstance(kind, type) and issubclass(kind, AlgoConfig) else {}
    return " ".join(
        f"{key}={label(None if field.default is MISSING else field.default)}"
        for key, field in fields(section, kind).items()
        if "." in key and key.removeprefix("algo.") not in unread
    )

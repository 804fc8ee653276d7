"""What releases have offered. Add a line to interface.txt for each new offer, and never take one out."""

import dataclasses
import inspect
from pathlib import Path

import pytest

import turnlab
from turnlab.cli import VERBS, compare, main
from turnlab.config.keys import fields
from turnlab.config.registry import ALGORITHMS, ENVS
from turnlab.config.run import SECTIONS, RunConfig
from turnlab.launch.config import LauncherConfig
from turnlab.plugins.algorithm import HOOKS
from turnlab.plugins.hooks import EpisodeTokens
from turnlab.policies import POLICIES
from turnlab.study import files
from turnlab.study.presentation import ENTRIES
from turnlab.study.request import ACCEPTABLE, CHOICES, COMMON, Request
from turnlab.types import Action, Turn

PRIVATE = ("dom", "points", "claims", "fault", "model_labelled", "instructions")  # arguments that api.md leaves out
PROMISED = Path(__file__).with_name("interface.txt")


class Parsed(BaseException):  # which `main` lets through
    pass


def own_keys(verb):
    def stop(pairs, *options):
        raise Parsed(options)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Parsed) as caught:
        patch.setattr(Request, "of", stop)
        main([verb])
    return caught.value.args[0]


def keys(section, kind):
    for key, field in fields(section, kind).items():
        yield key
        yield from (f"{key}={choice}" for choice in field.metadata.get("choices", ()))


def offered():
    for name in turnlab.__all__:
        yield f"python {name}"
        if dataclasses.is_dataclass(kind := getattr(turnlab, name)):
            for place, each in enumerate(inspect.signature(kind).parameters.values()):
                if each.name not in PRIVATE and not each.name.startswith("_"):
                    yield f"python {name} argument {place} {each.name}{' required' * (each.default is each.empty)}"
    for function in (turnlab.run, turnlab.load, turnlab.tool_call, turnlab.Results.model):
        yield f"python {function.__qualname__} arguments {' '.join(inspect.signature(function).parameters)}"
    yield from (f"python Results.{name}" for name in vars(turnlab.Results) if not name.startswith("_"))
    yield from (f"python End.{each.name} {each.value}" for each in turnlab.End)
    yield from (
        f"python Episode.{name}" for name in vars(turnlab.Episode) if name in ("success", "reward", "metrics", "chat")
    )
    yield from (f"python turn.{field.name}" for field in dataclasses.fields(Turn))
    yield from (
        f"python action.{f.name}" for f in dataclasses.fields(Action) if f.name in ("text", "reasoning", "tokens")
    )
    yield from (f"hook {name} {' '.join(form.arguments)}" for name, form in HOOKS.items())
    yield from (f"python tokens.{field.name}" for field in dataclasses.fields(EpisodeTokens))
    for verb in VERBS:
        yield f"verb {verb}"
        yield from (f"verb {verb} {key}" for key in (compare.KEYS if verb == "compare" else own_keys(verb)))
    yield from (f"key {key}" for key in (*COMMON, "launcher.profile"))
    yield from (
        f"key {key}={choice}" for key, choices in (CHOICES | {"accept": ACCEPTABLE}).items() for choice in choices
    )
    sections = {name: getattr(RunConfig(), name) for name in SECTIONS if name not in ("env", "algo")}
    for section, kind in (sections | {"launcher": LauncherConfig}).items():
        yield from (f"key {key}" for key in keys(section, kind))
    for section, registry in (("env", ENVS), ("algo", ALGORITHMS)):
        for name in (name for name in registry if ":" not in name):
            yield f"{section} {name} {' '.join(sorted(keys(section, registry[name])))}"
    yield from (f"policy {name}" for name in POLICIES)
    yield from (f"study {name}" for name in files.shipped())
    yield from (f"entry {name}" for name in (*files.SCALE_ENTRIES, *(f"report.{entry}" for entry in ENTRIES)))


def single(lines):
    """An environment's or algorithm's line promises each of its keys."""
    for line in lines:
        kind, name, *rest = line.split()
        yield from [f"{kind} {name} {key}" for key in rest] if kind in ("env", "algo") else [line]


def test_all_that_was_promised_is_offered_and_all_that_is_offered_is_promised():
    promised, now = set(single(PROMISED.read_text().splitlines())), set(single(offered()))
    assert promised - now == set(), "these would break users' programs"
    assert now - promised == set(), f"add these to {PROMISED.name}, or make them private"

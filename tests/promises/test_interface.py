"""interface.txt is a snapshot of the public interface. Add a line to it for each new offer.

The line of an offer that is removed stays, and ends in `  # removed: WORD`. A row under "Removed" in CHANGELOG.md must
then name WORD as code, and give an upgrade step. A removed key of an environment or algorithm gets a line of its own.
"""

import dataclasses
import inspect
import re
import subprocess
from pathlib import Path

import pytest
import yaml

import turnlab
from turnlab.algorithms.custom.config import HOOKS
from turnlab.algorithms.custom.hooks import EpisodeTokens
from turnlab.cli.arguments import VERBS
from turnlab.config.keys import fields
from turnlab.config.registry import ALGORITHMS, ENVS
from turnlab.config.run import SECTIONS, RunConfig
from turnlab.errors import REMOVED
from turnlab.launch.config import LauncherConfig
from turnlab.plugins.memory import AFTER_UPDATE
from turnlab.policies.config import POLICIES
from turnlab.study.definition import loading
from turnlab.study.definition.command import COMMAND_ENTRIES
from turnlab.study.definition.report import REPORT_ENTRIES
from turnlab.study.options import COMMON
from turnlab.study.request import CHOICES
from turnlab.types import Action, Turn

PRIVATE = ("dom", "points", "claims", "fault", "model_labelled", "instructions")  # arguments that api.md leaves out
PROMISED = Path(__file__).with_name("interface.txt")
ROOT = Path(__file__).parents[2]
RELEASE = "5877a27"  # the commit of the last release
MARK = "  # removed: "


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
    yield f"hook {AFTER_UPDATE} metrics"
    yield from (f"python tokens.{field.name}" for field in dataclasses.fields(EpisodeTokens))
    for verb in VERBS:
        yield f"verb {verb}"
        yield from (f"verb {verb} {key}" for key in VERBS[verb].keys if key not in COMMON or verb == "compare")
    yield from (f"key {key}" for key in (*COMMON, "launcher.profile"))
    yield from (f"key {key}={choice}" for key, choices in CHOICES.items() for choice in choices)
    sections = {name: getattr(RunConfig(), name) for name in SECTIONS if name not in ("env", "algo")}
    for section, kind in (sections | {"launcher": LauncherConfig}).items():
        yield from (f"key {key}" for key in keys(section, kind))
    for section, registry in (("env", ENVS), ("algo", ALGORITHMS)):
        for name in (name for name in registry if ":" not in name):
            yield f"{section} {name} {' '.join(sorted(keys(section, registry[name])))}"
    yield from (f"policy {name}" for name in POLICIES)
    yield from (f"study {name}" for name in loading.shipped())
    for path in loading.shipped().values():
        yield from (f"scale {name}" for name in yaml.safe_load(path.read_text()).get("scales", ()))
    yield from (f"entry {name}" for name in (*loading.SCALE_ENTRIES, *(f"report.{entry}" for entry in REPORT_ENTRIES)))
    yield from (f"entry command.{name}" for name in COMMAND_ENTRIES)


def single(lines):
    """An environment's or algorithm's line promises each of its keys."""
    for line in lines:
        kind, name, *rest = line.split()
        yield from [f"{kind} {name} {key}" for key in rest] if kind in ("env", "algo") else [line]


def snapshot(text):
    """Return the offers that a snapshot lists as present, and those marked as removed, each with its word."""
    lines = [line.partition(MARK) for line in text.splitlines()]
    present = set(single(offer for offer, mark, _ in lines if not mark))
    return present, {each: word for offer, mark, word in lines if mark for each in single([offer])}


def names(text, word):
    return bool(word) and bool(re.search(rf"(?<![\w.]){re.escape(word)}(?![\w.])", text))


def has_upgrade_step(word):
    sections = re.findall(r"^### Removed\n(.*?)(?=^#|\Z)", (ROOT / "CHANGELOG.md").read_text(), re.M | re.S)
    rows = re.findall(r"^\| (.+?) \| \S.* \|$", "".join(sections), re.M)
    return any(names(code, word) for change in rows for code in re.findall(r"`([^`]+)`", change))


def test_the_snapshot_lists_exactly_what_is_offered():
    (present, removed), now = snapshot(PROMISED.read_text()), set(single(offered()))
    assert present - now == set(), f"these would break users' programs: restore them, or end their lines in{MARK}WORD"
    assert now & removed.keys() == set(), "these are marked as removed, and are still offered"
    assert now - present == set(), f"add these to {PROMISED.name}, or make them private"


def test_each_removal_has_an_upgrade_step_in_the_changelog():
    removed = snapshot(PROMISED.read_text())[1]
    assert [offer for offer, word in removed.items() if not names(offer, word)] == [], "mark it with its own name"
    words = {*removed.values(), *(name for _, name in REMOVED)}
    assert {word for word in words if not has_upgrade_step(word)} == set(), 'name these under "Removed" in CHANGELOG.md'


def test_no_line_of_the_last_release_is_deleted_from_the_snapshot():
    command = ["git", "show", f"{RELEASE}:{PROMISED.relative_to(ROOT).as_posix()}"]
    released = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if released.returncode:
        pytest.skip("needs a clone with its history")
    present, removed = snapshot(PROMISED.read_text())
    assert snapshot(released.stdout)[0] - present - removed.keys() == set(), f"put these back, ending in{MARK}WORD"

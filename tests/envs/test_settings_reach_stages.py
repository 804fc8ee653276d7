"""Sweeps the settings of every built-in environment: each stage must be given those that it reads."""

import dataclasses
import json
import sys
from pathlib import Path

import pytest

from envs.test_openenv import url  # noqa: F401
from support import SWE_EXAMPLE, configured, slow
from turnlab.config.registry import ENVS
from turnlab.config.run import RunConfig
from turnlab.envs.browser import chromium_on_path
from turnlab.stages.evaluation import add_evaluation
from turnlab.stages.graph import Graph
from turnlab.stages.rl import add_rl
from turnlab.stages.tasks import add_demos, add_tasks

OWN = """
import gymnasium

class Game(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Text(9)
    def reset(self, seed=None, options=None):
        return "Go.", {"goal": self.spec.id}

for name in {"Game-v0", "Other-v0"} - gymnasium.registry.keys():
    gymnasium.register(name, Game)

def grade(reply, row):
    return 1.0

def look() -> str:
    '''Look.'''
    return ""
"""
# What each environment needs in order to start. A name in braces stands for a fixture.
NEEDED = {
    "alfworld": {"data": "{games}"},
    "swe": {"data": str(SWE_EXAMPLE)},
    "web": {"data": "tasks.jsonl"},
    "gymnasium": {"task": "own:Game-v0"},
    "textarena": {"task": "FrozenLake-v0"},
    "gem": {"task": "game:GuessTheNumber-v0-easy"},
    "openenv": {"url": "{url}/guess"},
    "dataset": {"data": "rows.jsonl"},
}
# Another value for each setting whose type does not suggest one. A mapping gives the settings that must go with it.
OTHER = {
    "instructions": "Be brief.",
    "task_seeds": [1],
    "success_field": "metadata.won",
    "browser": chromium_on_path(),
    "textworld.task": "coin_collector",
    "textworld.level": {"level": 2, "task": "coin_collector"},
    "textworld.distractors": {"distractors": 2, "task": "coin_collector"},
    "alfworld.task": "heat",
    "alfworld.train_split": "valid_seen",
    "alfworld.test_split": "valid_train",
    "swe.train_data": {"data": "first.jsonl", "train_data": "others.jsonl"},
    "swe.task": "repo",
    "swe.solution": "easy",
    "swe.verification": "easy",
    "swe.images": "images",
    "swe.repos": "repos",
    "swe.python": sys.executable,
    "swe.install": "true",
    "miniwob.task": "click-link",
    "web.train_data": "more_tasks.jsonl",
    "web.task": "b",
    "web.sites": "SHOP=http://a.invalid",
    "web.hosts": "b.invalid",
    "web.start": {"start": "true", "reset": "true"},
    "web.reset": "true",
    "web.stop": {"stop": "true", "reset": "true"},
    "web.stateful": {"stateful": True, "reset": "true"},
    "web.blocked": "Halt",
    "gymnasium.task": "own:Other-v0",
    "textarena.task": "2048-v0",
    "textarena.options": ["size=5"],
    "textarena.actions": ["[up]"],
    "gem.task": "game:Minesweeper-v0-easy",
    "gem.options": ["max_number=7"],
    "openenv.task": "label",
    "openenv.options": ["highest=3"],
    "openenv.fields": ["hint"],
    "dataset.train_data": "more_rows.jsonl",
    "dataset.subset": {"data": "subsets", "subset": "b"},
    "dataset.prompt": "question",
    "dataset.answer": {"data": "solutions.jsonl", "answer": "solution"},
    "dataset.grader": {"data": "solutions.jsonl", "grader": "own:grade"},
    "dataset.winning_reward": {"winning_reward": 0.5, "grader": "own:grade"},
    "dataset.tools": "own:look",
    "dataset.max_steps": {"max_steps": 3, "tools": "own:look"},
}
SLOW = ("openenv", "textworld", "alfworld", "miniwob")  # their tasks need a server, a generator or a browser
SINGLE = [name for name in ENVS if ":" not in name and name != "mix"]  # test_mix.py has that one


def write(name, rows):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))


@pytest.fixture
def files(turnlab):
    Path("own.py").write_text(OWN)
    check = {"eval_types": ["string_match"], "reference_answers": {"exact_match": "a"}}
    for prefix in ("", "more_"):
        write(
            f"{prefix}tasks.jsonl", ({"goal": prefix + s, "url": "a.invalid", "sites": s, "eval": check} for s in "ab")
        )
        write(f"{prefix}rows.jsonl", ({"prompt": f"{prefix}{n}", "question": f"{n}?", "answer": "1"} for n in range(5)))
    for name, column in (("solutions", "solution"), ("subsets/a", "answer"), ("subsets/b", "answer")):
        write(f"{name}.jsonl", ({"prompt": f"{name} {n}", column: "1"} for n in range(5)))
    subsets = [{"config_name": name, "data_files": f"{name}.jsonl"} for name in "ab"]
    Path("subsets/README.md").write_text(f"---\nconfigs: {json.dumps(subsets)}\n---\n")
    first, *others = map(json.loads, SWE_EXAMPLE.read_text().splitlines())
    write("first.jsonl", [first])
    write("others.jsonl", others)


def changes_to(name, key, field, usual):
    """Return the settings that give this one another value."""
    value, rules = usual[key], field.metadata
    if (given := OTHER.get(f"{name}.{key}", OTHER.get(key, ...))) is not ...:
        return given if isinstance(given, dict) else {key: given}
    if "choices" in rules:
        return {key: next(choice for choice in rules["choices"] if choice != value)}
    if "bool" in str(field.type):
        return {key: not value}
    if "float" in str(field.type):
        return {key: (value or 1) / 2}
    assert "int" in str(field.type), f"give {name}.{key} another value in OTHER"
    return {key: (value or 1) + 1}


def as_given(graph, stage):
    """Return the environment's config as a job reads it from its file."""
    return RunConfig.from_sections(json.loads(json.dumps(graph.stages[stage].spec.config))).env


def made_by(env, seed, monkeypatch):
    """Return a task, and the names of the attributes that were read to make it."""
    read = set()

    def noting(self, name):
        read.update([name] if self is env else [])
        return object.__getattribute__(self, name)

    with monkeypatch.context() as patch:
        patch.setattr(type(env), "__getattribute__", noting)
        return dataclasses.asdict(env.make_task(seed)), read


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize("name", [slow(name) if name in SLOW else name for name in SINGLE])
def test_every_stage_is_given_the_settings_that_it_reads(name, request, monkeypatch):
    def config_with(settings):
        others = {"policy": "random" if name in ("miniwob", "shop", "web") else "tiny", "train.validation_tasks": 0}
        return configured(env=name, train__updates=0, **others, **{f"env.{k}": v for k, v in settings.items()})

    fixtures = {
        each: request.getfixturevalue(each) for each in ("games", "url") if f"{{{each}}}" in str(NEEDED.get(name))
    }
    needed = {key: value.format(**fixtures) for key, value in NEEDED.get(name, {}).items()}
    usual = config_with(needed).env
    fields = {field.name: field for field in dataclasses.fields(usual)}
    swept = [key for key in fields if key != "name" and (key not in needed or f"{name}.{key}" in OTHER)]
    tasks_by_stage = {}
    for changes in [{}, *(changes_to(name, key, fields[key], dataclasses.asdict(usual)) for key in swept)]:
        config, graph = config_with(needed | changes), Graph(download=False)
        env, seeds = config.env, config.env.seeds("test", 1)
        wanted = dataclasses.asdict(env)

        playing = [add_evaluation(graph, config, 0, [], seeds, ""), add_rl(graph, config, 0, [], "")]
        for stage in playing + (add_demos(graph, env, seeds) if env.supports("expert") else []):
            assert dataclasses.asdict(as_given(graph, stage)) == wanted, (stage, changes)

        (stage,) = add_tasks(graph, env, seeds)
        task, read = made_by(given := as_given(graph, stage), seeds[0], monkeypatch)
        lacking = {key for key, value in dataclasses.asdict(given).items() if value != wanted[key]}
        assert not {key for key in lacking if fields[key].name in read}, f"the tasks stage lacks them, under {changes}"
        # A setting that changes the task must also change the stage's id.
        assert tasks_by_stage.setdefault(stage, task) == task, changes

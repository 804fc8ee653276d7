"""Prompts and answers from a file or the Hub, graded by a function; for one turn, or with tools."""

import copy
import inspect
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from turnlab.data.files import fault_at
from turnlab.data.tables import Unavailable, path_or_hub_name
from turnlab.envs.adapters.dataset import graders
from turnlab.envs.adapters.dataset.own_grader import check_grader, is_for_trl, score_as_trl
from turnlab.envs.adapters.dataset.rows import Row, Rows, Source, load, read_rows, split_rows, value_at
from turnlab.envs.base import USUAL_STEPS, EnvConfig, ForeignConfig, ListedConfig
from turnlab.errors import InputError, unknown
from turnlab.plugins import usercode
from turnlab.settings import is_number, setting
from turnlab.types import Action, End, Env, EnvFault, Observation, Step, Task, Turn


@dataclass
class DatasetConfig(ListedConfig, ForeignConfig):
    name: str = "dataset"
    data: str | None = None
    train_data: str | None = None
    test_tasks: int | None = setting(None, min=1)  # drawn from `data`, whose others are then for training
    subset: str | None = None  # of a data set on the Hub, such as GSM8K's main
    prompt: str = "prompt"  # these two name columns
    answer: str = "answer"
    instructions: str = ""
    grader: str = "exact"
    winning_reward: float = 1.0
    tools: str | None = None

    tasks_per_stage = 1_000_000  # a task costs nothing to make, but each stage reads the whole data set

    def resolve(self) -> None:
        if not self.data:
            raise InputError("env=dataset needs env.data=FILE, or a data set's name. See docs/datasets.md.")
        if self.train_data and self.test_tasks:
            raise InputError("env.test_tasks divides env.data, so it cannot go with env.train_data.")
        self.data, self.train_data = (
            Rows.of(path_or_hub_name(name), self.subset, self.prompt) if name else None
            for name in (self.data, self.train_data)
        )
        if self.subset and all(Path(name).is_file() for name in (self.data, self.train_data) if name):
            raise InputError("env.subset has no effect: it is for a data set on the Hub, or a folder.")
        if self.grader not in graders.BUILT_IN and not usercode.is_reference(self.grader):
            raise InputError(f"{unknown('env.grader', self.grader, graders.BUILT_IN)} Your own is module:function.")
        if self.grader in graders.BUILT_IN and self.winning_reward != 1:
            raise InputError(f"env.winning_reward has no effect: env.grader={self.grader} only says right or wrong.")
        if self.grader not in graders.BUILT_IN and self.answer != "answer":
            raise InputError("env.answer has no effect: a grader of your own gets the whole row.")
        if self.grader not in graders.BUILT_IN:
            check_grader(self.grader, usercode.load(self.grader))
        if not self.tool_functions() and self.max_steps not in (None, 1):
            raise InputError("without env.tools a reply is the answer, so env.max_steps is 1.")
        self.max_steps = self.max_steps or (USUAL_STEPS if self.tools else 1)
        if not self.missing_data():
            tested = frozenset(row.prompt for row in self.listed()["test"])
            for source in self._sources() if self.grader in graders.BUILT_IN else ():
                _check_answers(source, self.answer, self.grader, tested)

    def tool_functions(self) -> list[Any]:
        if not self.tools:
            return []
        if not usercode.is_reference(self.tools):
            raise InputError(f"env.tools names a function or a list of them, as module:name, and not {self.tools!r}.")
        found = usercode.load(self.tools)
        tools = list(found) if isinstance(found, list | tuple) else [found]
        if not tools or not all(map(inspect.isroutine, tools)):
            raise InputError(f"env.tools: {self.tools} is neither a function nor a list of functions.")
        return tools

    def listed(self) -> Mapping[str, Sequence[Row]]:
        return self._listed

    @cached_property
    def _listed(self) -> Mapping[str, Sequence[Row]]:
        data, *train_data = self._sources()
        test, train = split_rows(data, train_data[0] if train_data else None, self.test_tasks)
        return {"test": test, **self.divided(train)}

    def _sources(self) -> list[Source]:
        return [Source.of(name, self.subset, self.prompt) for name in (self.data, self.train_data) if name]

    def trains_on(self, other: EnvConfig, seeds: Sequence[int]) -> bool:
        """Refuse a test that asks training rows in the words of another column, which no task's goal would show."""
        if self.missing_data() or other.missing_dependency():
            return False
        if isinstance(other, DatasetConfig) and other.prompt != self.prompt:
            tested = other._copies_of([other.numbered(seed) for seed in seeds])
            if shared := tested & self._copies_of(self.listed()["train"]):
                raise InputError(
                    f"{len(shared)} rows are trained on as env.prompt={self.prompt}, and tested as {other.prompt}. "
                    "Give the test rows as env.data, and the others as env.train_data."
                )
        return super().trains_on(other, seeds)

    def _copies_of(self, rows: Sequence[Row]) -> set[bytes]:
        """Return the hashes of all rows that ask the same questions as these."""
        prompts = {row.prompt for row in rows}
        splits = (split for source in self._sources() for split in read_rows(source).values())
        return {row.draw for split in splits for row in split if row.prompt in prompts}

    def seeds(self, split: str, count: int, skip: int = 0, key: str | None = None) -> Sequence[int]:
        if count and split != "test" and not self.missing_data() and not self.listed()["train"]:
            raise InputError(
                "the data holds test tasks only. Give others as env.train_data=FILE, or keep only N for the test with "
                "env.test_tasks=N."
            )
        return super().seeds(split, count, skip, key)

    def missing_data(self) -> str | None:
        return next((str(rows) for rows in map(load, self._sources()) if isinstance(rows, Unavailable)), None)

    def missing_dependency(self, seeds: Any = ()) -> str | None:
        return self.missing_data()

    def task_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("name", "data", "train_data", "test_tasks", "subset", "prompt")}

    def make_task(self, seed: int) -> Task:
        row = self.numbered(seed)
        return Task(f"row/{seed}", row.question, {"system": row.system, "_row": json.loads(row.text)})

    def open(self) -> Env:
        return _Question(self)

    def supports(self, ability: str) -> bool:
        return ability == "native_reward" or (ability == "tools" and bool(self.tools))


@lru_cache(maxsize=16)
def _check_answers(source: Source, answer: str, grader: str, tested: frozenset[tuple[str, str]]) -> None:
    """Refuse an answer that the grader cannot use, and a test question whose copies have different answers."""
    cells_are_text = grader == "exact" and source.data.lower().endswith((".csv", ".tsv"))
    for rows in read_rows(source).values():
        first: dict[tuple[str, str], tuple[str, Any]] = {}
        for row in rows:
            try:
                graders.check_answer(grader, column := value_at(json.loads(row.text), answer, "env.answer"))
                if cells_are_text and re.fullmatch(r"-?\d+\.0+", column):  # as pandas and spreadsheets may save 48
                    raise ValueError(f"the answer {column} can be spelt in many ways. Set env.grader=number")
                place, earlier = first.setdefault(row.prompt, (row.place, column)) if row.prompt in tested else ("", "")
                if place and column != earlier and not graders.agree(grader, column, earlier):
                    raise ValueError(
                        f"{place} has the same prompt and another answer. Keep one row, with a list of the right "
                        "answers; or see that env.prompt names the whole question"
                    )
            except ValueError as error:
                raise fault_at(f"{source.data}, {row.place}", error) from error


class _Question:
    _asks_goal = True

    def __init__(self, config: DatasetConfig) -> None:
        self.config, self.native_tools = config, config.tool_functions()

    def reset(self, task: Task) -> Observation:
        self.task = task
        self.instructions = "\n\n".join(filter(None, [task.data["system"], self.config.instructions]))
        return Observation(task.goal)

    def _before_step(self, turns: Sequence[Turn], action: Action) -> None:
        """Keep the earlier turns and the whole reply, since TRL's functions are given reasoning and tool calls too."""
        self.turns, self.action = turns, action

    async def step(self, action: str) -> Step:
        config, row, metrics = self.config, copy.deepcopy(self.task.data["_row"]), dict[str, float]()
        score: Any
        if config.grader in graders.BUILT_IN:
            score = graders.is_right(config.grader, action, value_at(row, config.answer, "env.answer"))
        elif is_for_trl(function := usercode.load(config.grader)):
            prompt = value_at(row, config.prompt, "env.prompt")
            score, metrics = await score_as_trl(config.grader, function, row, prompt, self.turns, self.action)
        else:
            score = function(action, row)
            score = await score if inspect.isawaitable(score) else score
        if score is None:  # as TRL's functions say that they cannot grade a row
            raise EnvFault(f"{self.config.grader} gave None for {self.task.id}")
        if not is_number(score) or not math.isfinite(score):
            raise InputError(
                f"{self.config.grader} must give a finite number, not {score!r:.60}, as for {self.task.id}."
            )
        end = End.WON if score >= self.config.winning_reward else End.LOST
        return Step(Observation(""), end=end, native_reward=float(score), metrics=metrics)

"""Prompts and answers from a file or the Hub, graded by a function; for one turn, or with tools."""

import copy
import hashlib
import inspect
import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from turnlab import usercode
from turnlab.envs.base import USUAL_STEPS, ForeignConfig, ListedConfig
from turnlab.envs.dataset import graders
from turnlab.envs.dataset.rows import Row, Rows, read_rows
from turnlab.envs.tables import Unavailable, path_or_hub_name
from turnlab.settings import InputError, is_number, setting, unknown
from turnlab.types import End, Env, EnvFault, Observation, Step, Task
from turnlab.userfiles import blaming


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

    def resolve(self) -> None:
        if not self.data:
            raise InputError("env=dataset needs env.data=FILE, or a data set's name. See docs/datasets.md.")
        if self.train_data and self.test_tasks:
            raise InputError("env.test_tasks divides env.data, so it cannot go with env.train_data.")
        self.data, self.train_data = (
            Rows.of(path_or_hub_name(name), self.subset) if name else None for name in (self.data, self.train_data)
        )
        if self.subset and all(Path(name).is_file() for name in (self.data, self.train_data) if name):
            raise InputError("env.subset has no effect: it is for a data set on the Hub, or a folder.")
        if self.grader not in graders.BUILT_IN and not usercode.is_reference(self.grader):
            raise InputError(f"{unknown('env.grader', self.grader, graders.BUILT_IN)} Your own is module:function.")
        if self.grader in graders.BUILT_IN and self.winning_reward != 1:
            raise InputError(f"env.winning_reward has no effect: env.grader={self.grader} only says right or wrong.")
        if self.grader not in graders.BUILT_IN and self.answer != "answer":
            raise InputError("env.answer has no effect: a grader of your own gets the whole row.")
        self.grade_function()
        if not self.tool_functions() and self.max_steps not in (None, 1):
            raise InputError("without env.tools a reply is the answer, so env.max_steps is 1.")
        self.max_steps = self.max_steps or (USUAL_STEPS if self.tools else 1)
        if not self.missing_data():
            self.listed()

    def grade_function(self) -> graders.Grader:
        if self.grader in graders.BUILT_IN:
            compare = graders.BUILT_IN[self.grader]
            return lambda reply, row: any(compare(reply, each) for each in graders.answers_in(row[self.answer]))
        return graders.own(self.grader, usercode.load(self.grader), self.prompt)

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
        splits = self._read(self.data)
        test = splits.get("test") or next(iter(splits.values()))
        train = splits.get("train", ()) if "test" in splits else ()
        if self.train_data:
            others = self._read(self.train_data)
            train = others.get("train") or next(iter(others.values()))
        elif self.test_tasks:
            if train:
                raise InputError("env.data has a test split of its own. To use less of it, set eval.tasks.")
            if self.test_tasks > len(test):
                raise InputError(f"env.test_tasks is {self.test_tasks}, of {len(test)} rows.")
            drawn = sorted(test, key=_drawn)
            cut = bisect_right(drawn, _drawn(drawn[self.test_tasks - 1]), key=_drawn)  # past any copies of the last
            test, train = drawn[:cut], drawn[cut:]
        # Files are often sorted by topic or difficulty, and the last tenth is for validation.
        return {"test": test, **self.divided(sorted(train, key=_drawn))}

    def _read(self, name: str | None) -> dict[str, Sequence[Row]]:
        splits = read_rows(str(name), self.subset, self.prompt)
        if self.grader in graders.BUILT_IN:
            for row in (row for rows in splits.values() for row in rows):
                with blaming(f"{name}, {row.place}"):
                    if self.answer not in row.columns:
                        raise ValueError(
                            f'there is no "{self.answer}". env.answer names one of {", ".join(row.columns)}'
                        )
                    graders.check_answer(self.grader, row.columns[self.answer])
        return splits

    def seeds(self, split: str, count: int, skip: int = 0, key: str | None = None) -> Sequence[int]:
        if count and split != "test" and not self.missing_data() and not self.listed()["train"]:
            raise InputError(
                "env.data holds test tasks only. Give others as env.train_data=FILE, or keep only N for the test with "
                "env.test_tasks=N."
            )
        return super().seeds(split, count, skip, key)

    def missing_data(self) -> str | None:
        try:
            for name in filter(None, (self.data, self.train_data)):
                read_rows(str(name), self.subset, self.prompt)
        except Unavailable as error:
            return str(error)
        return None

    def missing_dependency(self, seeds: Any = ()) -> str | None:
        return self.missing_data()

    def task_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("name", "data", "train_data", "test_tasks", "subset", "prompt")}

    def make_task(self, seed: int) -> Task:
        row = self.numbered(seed)
        return Task(f"row/{seed}", row.question, {"system": row.system, "_row": row.columns})

    def open(self) -> Env:
        return _Question(self)

    def supports(self, ability: str) -> bool:
        return ability == "native_reward" or (ability == "tools" and bool(self.tools))


def _drawn(row: Row) -> bytes:
    return hashlib.sha256(row.question.encode()).digest()


class _Question:
    _asks_goal = True

    def __init__(self, config: DatasetConfig) -> None:
        self.config, self.native_tools = config, config.tool_functions()

    def reset(self, task: Task) -> Observation:
        self.task = task
        self.instructions = "\n\n".join(filter(None, [task.data["system"], self.config.instructions]))
        return Observation(task.goal)

    async def step(self, action: str) -> Step:
        score = self.config.grade_function()(action, copy.deepcopy(self.task.data["_row"]))
        score = await score if inspect.isawaitable(score) else score
        if score is None:  # as TRL's functions say that they cannot grade a row
            raise EnvFault(f"{self.config.grader} gave None for {self.task.id}")
        if not is_number(score) or not math.isfinite(score):
            raise InputError(
                f"{self.config.grader} must give a finite number, not {score!r:.60}, as for {self.task.id}."
            )
        end = End.WON if score >= self.config.winning_reward else End.LOST
        return Step(Observation(""), end=end, native_reward=float(score))

"""Prompts and answers from a file or the Hub, graded by a function; for one turn, or with tools."""

import copy
import inspect
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

from turnlab.data.files import errors_at
from turnlab.envs.adapters.dataset import graders
from turnlab.envs.adapters.dataset.rows import Row, Source, hash_rows, read_rows, split_rows, value_at
from turnlab.envs.adapters.dataset.user_grader import check_grader, is_for_trl, score_as_trl
from turnlab.envs.base import DEFAULT_MAX_STEPS, EnvConfig, ForeignConfig, TableConfig
from turnlab.errors import InputError, unknown
from turnlab.plugins import usercode
from turnlab.settings import is_number, setting
from turnlab.types import Action, End, Env, EnvFault, Observation, Step, Task, Turn


@dataclass
class DatasetConfig(TableConfig, ForeignConfig):
    tasks_per_stage = 1_000_000  # a task costs nothing to make, but each stage reads the whole data set
    _task_fields = ("data", "train_data", "test_tasks", "subset", "prompt")

    name: str = "dataset"
    subset: str | None = setting(None, "The configuration of a data set on the Hub; null takes its default.")
    prompt: str = setting("prompt", "The column of prompts. Dots lead into an object.")
    answer: str = setting("answer", "The column of answers, for the built-in graders. Dots lead into an object.")
    instructions: str = setting("", "A system message, which follows any that the row has.")
    grader: str = setting("exact", "How a reply is scored: exact, number, boxed, or your module:function.")
    winning_reward: float = setting(1.0, "The least score from your grader that counts as a success.")
    tools: str | None = setting(None, "A function or list of functions to offer, as module:name; null offers none.")

    def resolve(self) -> None:
        self.resolve_tables(partial(hash_rows, subset=self.subset, prompt=self.prompt))
        if self.subset and all(Path(name).is_file() for name in self.tables()):
            raise InputError("env.subset has no effect: it is for a data set on the Hub, or a folder.")
        self._check_grader()
        if not self.tool_functions() and self.max_steps not in (None, 1):
            raise InputError("without env.tools the first reply is the answer, so env.max_steps is 1. Unset it.")
        self.max_steps = self.max_steps or (DEFAULT_MAX_STEPS if self.tools else 1)
        if not self.missing_data() and self.grader in graders.BUILT_IN:
            tested = frozenset(row.prompt for row in self.listed()["test"])
            for source in self._sources():
                _check_answers(source, self.answer, self.grader, tested)

    def _check_grader(self) -> None:
        if self.grader in graders.BUILT_IN:
            if self.winning_reward != 1:
                raise InputError(
                    f"env.winning_reward has no effect: env.grader={self.grader} says only right or wrong."
                )
        elif not usercode.is_reference(self.grader):
            raise InputError(f"{unknown('env.grader', self.grader, graders.BUILT_IN)} Write yours as module:function.")
        elif self.answer != "answer":
            raise InputError("env.answer has no effect: your grader gets the whole row.")
        else:
            check_grader(self.grader, usercode.load(self.grader))

    def tool_functions(self) -> list[Any]:
        if not self.tools:
            return []
        if not usercode.is_reference(self.tools):
            raise InputError(f"env.tools must name a function or a list of them as module:name, not {self.tools!r}.")
        found = usercode.load(self.tools)
        tools = list(found) if isinstance(found, list | tuple) else [found]
        if not tools or not all(map(inspect.isroutine, tools)):
            raise InputError(f"env.tools: {self.tools} is neither a function nor a list of functions.")
        return tools

    def listed(self) -> Mapping[str, Sequence[Row]]:
        return self._listed

    @cached_property
    def _listed(self) -> Mapping[str, Sequence[Row]]:
        test, train = split_rows(self.test_tasks, *self._sources())
        return {"test": test, **self.divided(train)}

    def _sources(self) -> list[Source]:
        return [Source.of(name, self.subset, self.prompt) for name in self.tables()]

    def trains_on(self, other: EnvConfig, seeds: Sequence[int]) -> bool:
        """Say whether any test task of `other` is trained on. Raise InputError if under a different env.prompt."""
        if self.missing_data() or other.missing_dependency():
            return False
        if isinstance(other, DatasetConfig) and other.prompt != self.prompt:
            shared = other._copies_of(other.entries_of(seeds)) & self._copies_of(self.listed()["train"])
            if shared:
                raise InputError(
                    f"{len(shared)} rows are trained on as env.prompt={self.prompt}, and tested as {other.prompt}. "
                    "Give the test rows as env.data, and the others as env.train_data."
                )
        return super().trains_on(other, seeds)

    def _copies_of(self, rows: Sequence[Row]) -> set[bytes]:
        """Return the hashes of all rows, in any split, that have the same prompt as one of `rows`."""
        prompts = {row.prompt for row in rows}
        splits = (split for source in self._sources() for split in read_rows(source).values())
        return {row.hash for split in splits for row in split if row.prompt in prompts}

    def make_task(self, seed: int) -> Task:
        row = self.numbered(seed)
        return Task(f"row/{seed}", row.question, {"system": row.system, "_row": json.loads(row.text)})

    def open(self) -> Env:
        return QuestionEnv(self)

    def supports(self, ability: str) -> bool:
        return ability == "native_reward" or (ability == "tools" and bool(self.tools))


@lru_cache(maxsize=16)
def _check_answers(source: Source, column: str, grader: str, tested: frozenset[tuple[str, str]]) -> None:
    """Refuse an answer that the grader cannot use, and a test question whose copies have different answers."""
    cells_are_text = grader == "exact" and source.data.lower().endswith((".csv", ".tsv"))
    for rows in read_rows(source).values():
        first_copies: dict[tuple[str, str], tuple[str, Any]] = {}
        for row in rows:
            with errors_at(f"{source.data}, {row.place}"):
                answer = value_at(json.loads(row.text), column, "env.answer")
                graders.check_answer(grader, answer)
                if cells_are_text and re.fullmatch(r"-?\d+\.0+", answer):  # as pandas and spreadsheets may save 48
                    raise ValueError(f"the answer {answer} can be spelt in many ways. Set env.grader=number")
                if row.prompt in tested:
                    place, earlier = first_copies.setdefault(row.prompt, (row.place, answer))
                    if answer != earlier and not graders.agree(grader, answer, earlier):
                        raise ValueError(
                            f"{place} has the same prompt and another answer. Keep one row, with a list of the right "
                            "answers; or check that env.prompt names the whole question"
                        )


class QuestionEnv:
    """An episode that asks one row's prompt, and grades the first reply that calls no tool."""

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
        if score is None:  # a TRL reward function returns None for a row that it cannot grade
            raise EnvFault(f"the grader {config.grader} returned None for {self.task.id}")
        if not is_number(score) or not math.isfinite(score):
            raise InputError(f"{config.grader} must return a finite number, and gave {score!r:.60} for {self.task.id}.")
        end = End.WON if score >= config.winning_reward else End.LOST
        return Step(Observation(""), end=end, native_reward=float(score), metrics=metrics)

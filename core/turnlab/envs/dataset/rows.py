"""Reads the rows of a data set, each with its prompt."""

import hashlib
import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from turnlab.envs.tables import Unavailable, rows_by_split
from turnlab.settings import InputError
from turnlab.userfiles import DataPath, blaming

Splits = dict[str, Sequence["Row"]]


class Row(NamedTuple):
    system: str
    question: str
    columns: dict[str, Any]
    place: str

    def __repr__(self) -> str:
        """Rows of two files are compared by this, wherever in them they stand."""
        return repr((self.system, self.question))


class Rows(DataPath):
    """Its rows go into ids, so neither a file's line endings nor its place do."""

    subset: str | None = None

    @classmethod
    def of(cls, name: str, subset: str | None) -> "Rows":
        rows = cls(name)
        rows.subset = subset
        return rows

    def digest(self) -> str:
        try:
            return _digest(str(self), self.subset, _changed(self))
        except Unavailable:  # it can be planned, though not run
            return str(self)


def read_rows(data: str, subset: str | None, prompt: str) -> Splits:
    return _with_prompts(data, subset, prompt, _changed(data))


def _changed(data: str) -> tuple[int, ...]:
    return tuple(path.stat().st_mtime_ns for path in DataPath(data).files())


@lru_cache(maxsize=8)
def _digest(data: str, subset: str | None, changed: tuple[int, ...]) -> str:
    columns = {split: [row for _, row in rows] for split, rows in _found(data, subset, changed).items()}
    return hashlib.sha256(json.dumps(columns, sort_keys=True).encode()).hexdigest()


@lru_cache(maxsize=8)
def _with_prompts(data: str, subset: str | None, prompt: str, changed: tuple[int, ...]) -> Splits:
    splits: Splits = {}
    for split, rows in _found(data, subset, changed).items():
        splits[split] = checked = list[Row]()
        for place, columns in rows:
            with blaming(f"{data}, {split} {place}" if split else f"{data}, {place}"):
                checked.append(Row(*_prompt_of(columns, prompt), columns, f"{split} {place}".strip()))
    return splits


def _found(data: str, subset: str | None, changed: tuple[int, ...]) -> dict[str, list[tuple[str, Any]]]:
    if isinstance(found := _loaded(data, subset, changed), Unavailable):
        raise found
    return found


@lru_cache(maxsize=8)
def _loaded(data: str, subset: str | None, changed: tuple[int, ...]) -> dict[str, list[tuple[str, Any]]] | Unavailable:
    if Path(data).suffix.lower() in (".csv", ".tsv", ".xlsx"):
        raise InputError(f"env.data takes JSONL, JSON or Parquet. Save {data} as one of those.")
    try:
        splits = rows_by_split(data, subset)
    except Unavailable as error:  # remembered, since a hub takes long to fail
        return error
    if "test" not in splits and "validation" in splits:  # as where the test's answers are kept secret
        splits["test"] = splits["validation"]
    read: list[str] = [split for split in ("train", "test") if split in splits] or list(splits)
    if len(read) > 1 and read != ["train", "test"]:
        raise InputError(
            f"{data} has the splits {', '.join(read)}, and none is train or test. Name one, as NAME:SPLIT."
        )
    # A task is stored as JSON, so a date becomes text.
    found = {
        split: [(place, json.loads(json.dumps(row, default=str))) for place, row in splits[split]] for split in read
    }
    if not all(found.values()):
        raise InputError(f"{data} holds no rows, or a split of it has none.")
    return found


def _prompt_of(row: Any, column: str) -> tuple[str, str]:
    """The system message, if any, and the user's."""
    if not isinstance(row, dict):
        raise ValueError('a row must be an object, such as {"prompt": "What is 2 + 2?", "answer": "4"}')
    if column not in row:
        raise ValueError(f'there is no "{column}". env.prompt names one of {", ".join(row)}')
    messages: list[Any] = row[column] if isinstance(row[column], list) else [{"role": "user", "content": row[column]}]
    roles = [message.get("role") if isinstance(message, dict) else None for message in messages]
    if roles not in (["user"], ["system", "user"]):
        raise ValueError(f'"{column}" must be text, or a user\'s message with at most a system message before it')
    *system, question = (message.get("content") for message in messages)
    if not all(isinstance(text, str) for text in (*system, question)) or not question.strip():
        raise ValueError(f'"{column}" must be text, and not empty')
    return "".join(system), question

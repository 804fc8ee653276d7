"""Reads the rows of a data set, and divides its distinct questions into splits."""

import hashlib
import json
import os
import re
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple
from uuid import UUID

from turnlab.data.files import DataPath, fault_at
from turnlab.data.tables import Unavailable, rows_by_split
from turnlab.errors import InputError

NO_IMAGES = "and env=dataset shows a model only text. Remove it, or write an environment that shows it"
_MESSAGES_AS_TEXT = re.compile(r"""\[\s*\{\s*['"](?:role|content)['"]\s*:""")


class Source(NamedTuple):
    """A data set as it is now, and its column of prompts. Rows are cached by this."""

    data: str
    subset: str | None
    prompt: str
    changed: tuple[int, ...]

    @classmethod
    def of(cls, data: str, subset: str | None, prompt: str) -> "Source":
        return cls(str(data), subset, prompt, tuple(path.stat().st_mtime_ns for path in DataPath(data).files()))


class Spool:
    """A temporary file for rows' columns. The command and each worker read all rows, and would each hold them."""

    def __init__(self) -> None:
        self.file, self.size = tempfile.TemporaryFile(), 0  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def add(self, text: bytes) -> int:
        """Store the text, and return where it starts."""
        self.size += self.file.write(text)
        return self.size - len(text)


class Row(NamedTuple):
    place: str
    spool: Spool
    start: int
    length: int
    draw: bytes  # a hash of all its values, so that no setting changes which split it falls in
    system: str
    question: str

    @property
    def text(self) -> str:
        """Return its columns as JSON."""
        return os.pread(self.spool.file.fileno(), self.length, self.start).decode()

    @property
    def prompt(self) -> tuple[str, str]:
        """Return what makes two rows the same question."""
        return self.system.strip(), self.question.strip()

    def __repr__(self) -> str:
        """Show only the prompt, by which the rows of two files are compared."""
        return repr(self.prompt)


class Rows(DataPath):
    """A data set's name. Its rows go into ids, so neither a file's line endings nor its place do."""

    subset: str | None
    prompt: str

    @classmethod
    def of(cls, name: str, subset: str | None, prompt: str) -> "Rows":
        rows = cls(name)
        rows.subset, rows.prompt = subset, prompt
        return rows

    def digest(self) -> str:
        return _digest(Source.of(self, self.subset, self.prompt))


@lru_cache(maxsize=8)
def _digest(source: Source) -> str:
    if isinstance(splits := load(source), Unavailable):  # it can be planned, though not run
        return source.data
    digest = hashlib.sha256(b"{")  # of the splits as one JSON object, which is never held whole
    for number, (split, rows) in enumerate(sorted(splits.items())):
        digest.update(f"{', ' * bool(number)}{json.dumps(split)}: [".encode())
        for place, row in enumerate(rows):
            digest.update(f"{', ' * bool(place)}{row.text}".encode())
        digest.update(b"]")
    digest.update(b"}")
    return digest.hexdigest()


@lru_cache(maxsize=8)
def load(source: Source) -> dict[str, list[Row]] | Unavailable:
    """Read the splits `train` and `test`, or the only one. A failure is returned, since a hub takes long to fail."""
    try:
        splits = rows_by_split(source.data, source.subset)
    except Unavailable as error:
        return error
    if "test" not in splits and "validation" in splits:  # as where the test's answers are kept secret
        splits["test"] = splits["validation"]
    read: list[str] = [split for split in ("train", "test") if split in splits] or list(splits)
    if len(read) > 1 and read != ["train", "test"]:
        raise InputError(
            f"{source.data} has the splits {', '.join(read)}, and none is train or test. Name one, as NAME:SPLIT."
        )
    found: dict[str, list[Row]] = {split: [] for split in read}
    spool = Spool()
    for split, rows in found.items():
        for place, columns in splits[split]:
            place = f"{split} {place}".strip()
            try:
                rows.append(_row(place, columns, source.prompt, spool))
            except ValueError as error:
                raise fault_at(f"{source.data}, {place}", error) from error
    spool.file.flush()
    if not all(found.values()):
        raise InputError(f"{source.data} holds no rows, or a split of it has none.")
    return found


def read_rows(source: Source) -> dict[str, list[Row]]:
    if isinstance(splits := load(source), Unavailable):
        raise splits
    return splits


def _as_text(value: Any) -> str:
    if not isinstance(value, date | time | timedelta | Decimal | UUID):
        raise TypeError(type(value).__name__)
    return str(value)


_as_json = json.JSONEncoder(sort_keys=True, default=_as_text).encode


def _row(place: str, columns: Any, prompt: str, spool: Spool) -> Row:
    if not isinstance(columns, dict):
        raise ValueError('a row must be an object, such as {"prompt": "What is 2 + 2?", "answer": "4"}')
    for name in ("image", "images"):  # as TRL and verl name them; they may hold paths or addresses
        if columns.get(name):
            raise ValueError(f'the column "{name}" holds images, {NO_IMAGES}')
    try:
        text = drawn = _as_json(columns)
    except TypeError:
        for name, value in columns.items():
            try:
                _as_json(value)
            except TypeError as error:
                raise ValueError(f'the column "{name}" holds images or other binary data, {NO_IMAGES}') from error
        raise
    if not any(isinstance(value, dict | list) for value in columns.values()):  # so that CSV gives the same split
        drawn = "\0".join(sorted(str(value).strip() for value in columns.values() if value not in (None, "")))
    draw = hashlib.sha256(drawn.encode()).digest()
    return Row(place, spool, spool.add(text.encode()), len(text), draw, *_prompt_of(columns, prompt))


def value_at(columns: dict[str, Any], name: str, key: str) -> Any:
    """Return the column that the setting `key` names. Dots lead into objects, as in `reward_model.ground_truth`."""
    value: Any = columns
    for part in [name] if name in columns else name.split("."):
        if not isinstance(value, dict) or part not in value:
            raise ValueError(f'there is no "{name}". {key} names one of {", ".join(_names(columns))}')
        value = value[part]
    return value


def _names(columns: dict[str, Any]) -> Iterator[str]:
    for name, value in columns.items():
        yield from (f"{name}.{inner}" for inner in _names(value)) if isinstance(value, dict) else [name]


def _prompt_of(columns: dict[str, Any], name: str) -> tuple[str, str]:
    """Return the system message, if any, and the user's."""
    prompt = value_at(columns, name, "env.prompt")
    messages: list[Any] = prompt if isinstance(prompt, list) else [{"role": "user", "content": prompt}]
    roles = [message.get("role") if isinstance(message, dict) else None for message in messages]
    if roles not in (["user"], ["system", "user"]):
        raise ValueError(f'"{name}" must be text, or a user\'s message with at most a system message before it')
    *system, question = [message.get("content") for message in messages]
    if not all(isinstance(text, str) for text in (*system, question)) or not question.strip():
        raise ValueError(f'"{name}" must be text, with no images or other parts, and not empty')
    if question is prompt and _MESSAGES_AS_TEXT.match(question):
        raise ValueError(f'"{name}" is a list of messages that was saved as text. Save the rows as JSONL or Parquet')
    return "".join(system), question


@lru_cache(maxsize=8)
def split_rows(data: Source, train_data: Source | None, count: int | None) -> tuple[list[Row], list[Row]]:
    """Return the test rows and the training rows, with no question twice. `count` draws the test rows from `data`."""
    splits = read_rows(data)
    test = splits.get("test") or next(iter(splits.values()))
    train = splits.get("train", []) if "test" in splits else []
    if train_data:
        others = read_rows(train_data)
        train = others.get("train") or next(iter(others.values()))
    elif count:
        if train:
            raise InputError("env.data has a test split of its own. To use less of it, set eval.tasks.")
        drawn = _distinct(_shuffled(test))
        if count > len(drawn):
            raise InputError(f"env.test_tasks is {count}, of {len(drawn)} distinct questions.")
        return drawn[:count], drawn[count:]
    test = _distinct(test)
    # Files are often sorted by topic or difficulty, and the last tenth is for validation.
    return test, _distinct([*test, *_shuffled(train)])[len(test) :]


def _shuffled(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: row.draw)


def _distinct(rows: Iterable[Row]) -> list[Row]:
    first: dict[tuple[str, str], Row] = {}
    for row in rows:
        first.setdefault(row.prompt, row)
    return list(first.values())

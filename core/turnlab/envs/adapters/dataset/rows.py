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
from operator import attrgetter
from typing import Any, NamedTuple
from uuid import UUID

from turnlab.data.files import DataPath, errors_at
from turnlab.data.tables import rows_by_split
from turnlab.errors import InputError

TEXT_ONLY = "and env=dataset shows a model only text. Remove it, or write an environment that shows it"
_MESSAGES_AS_TEXT = re.compile(r"""\[\s*\{\s*['"](?:role|content)['"]\s*:""")


class Source(NamedTuple):
    """The cache key of a data set's rows: its name, subset, prompt column and files' modification times."""

    data: str
    subset: str | None
    prompt: str
    changed: tuple[int, ...]

    @classmethod
    def of(cls, data: str, subset: str | None, prompt: str) -> "Source":
        return cls(data, subset, prompt, tuple(path.stat().st_mtime_ns for path in DataPath(data).files()))


class Spool:
    """A temporary file for rows' columns, which the command and every worker would otherwise each hold in memory."""

    def __init__(self) -> None:
        self.file, self.size = tempfile.TemporaryFile(), 0  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def add(self, text: bytes) -> int:
        """Store the text, and return where it starts."""
        self.size += self.file.write(text)
        return self.size - len(text)


class Row(NamedTuple):
    place: str  # such as "line 3"
    spool: Spool
    start: int
    length: int
    hash: bytes  # of all its values, so that no setting changes which split it falls in
    system: str
    question: str

    @property
    def text(self) -> str:
        """Return the row's columns as JSON."""
        return os.pread(self.spool.file.fileno(), self.length, self.start).decode()

    @property
    def prompt(self) -> tuple[str, str]:
        """Return the system message and the question. Rows that share both are the same task."""
        return self.system.strip(), self.question.strip()

    def __repr__(self) -> str:
        """Show only the prompt, by which the rows of two files are compared."""
        return repr(self.prompt)


def hash_rows(data: str, subset: str | None, prompt: str) -> str:
    """Hash a data set's rows for the ids of stages, so that neither a file's line endings nor its path matter."""
    return _hash_rows(Source.of(data, subset, prompt))


@lru_cache(maxsize=8)
def _hash_rows(source: Source) -> str:
    digest = hashlib.sha256()  # of the splits as one JSON object, which is never held in memory
    for number, (split, rows) in enumerate(sorted(read_rows(source).items())):
        digest.update(f"{'], ' if number else '{'}{json.dumps(split)}: [{rows[0].text}".encode())
        for row in rows[1:]:
            digest.update(f", {row.text}".encode())
    digest.update(b"]}")
    return digest.hexdigest()


@lru_cache(maxsize=8)
def read_rows(source: Source) -> dict[str, list[Row]]:
    """Read a data set's splits `train` and `test`, or its only split."""
    splits = rows_by_split(source.data, source.subset)
    if "test" not in splits and "validation" in splits:  # some data sets keep the test's answers secret
        splits["test"] = splits["validation"]
    names: list[str] = [split for split in ("train", "test") if split in splits] or list(splits)
    if len(names) > 1 and names != ["train", "test"]:
        raise InputError(
            f"{source.data} has the splits {', '.join(names)}, and none is train or test. Name one, as NAME:SPLIT."
        )
    found: dict[str, list[Row]] = {split: [] for split in names}
    spool = Spool()
    for split, rows in found.items():
        for place, columns in splits[split]:
            place = f"{split} {place}".strip()
            with errors_at(f"{source.data}, {place}"):
                rows.append(_row(place, columns, source.prompt, spool))
    spool.file.flush()
    if not all(found.values()):
        raise InputError(f"{source.data} holds no rows, or a split of it has none.")
    return found


def _as_text(value: Any) -> str:
    """Convert a value that JSON has no type for to text, or raise TypeError if it is binary data."""
    if not isinstance(value, date | time | timedelta | Decimal | UUID):
        raise TypeError(value)
    return str(value)


_as_json = json.JSONEncoder(sort_keys=True, default=_as_text).encode


def _row(place: str, columns: Any, prompt: str, spool: Spool) -> Row:
    if not isinstance(columns, dict):
        raise ValueError('a row must be an object, such as {"prompt": "What is 2 + 2?", "answer": "4"}')
    for name in ("image", "images"):  # as TRL and verl name them; they may hold paths or addresses
        if columns.get(name):
            raise ValueError(f'the column "{name}" holds images, {TEXT_ONLY}')
    try:
        text = hashed = _as_json(columns)
    except TypeError as error:
        name = next(name for name, value in columns.items() if repr(error.args[0]) in repr(value))
        raise ValueError(f'the column "{name}" holds images or other binary data, {TEXT_ONLY}') from error
    if not any(isinstance(value, dict | list) for value in columns.values()):  # so that CSV gives the same split
        hashed = "\0".join(sorted(str(value).strip() for value in columns.values() if value not in (None, "")))
    digest = hashlib.sha256(hashed.encode()).digest()
    return Row(place, spool, spool.add(text.encode()), len(text), digest, *_prompt_of(columns, prompt))


def value_at(columns: dict[str, Any], name: str, key: str) -> Any:
    """Return the column that the setting `key` names. Dots lead into objects, as in `reward_model.ground_truth`."""
    value: Any = columns
    for part in [name] if name in columns else name.split("."):
        if not isinstance(value, dict) or part not in value:
            raise ValueError(f'there is no "{name}". {key} names one of {", ".join(_dotted_names(columns))}')
        value = value[part]
    return value


def _dotted_names(columns: dict[str, Any]) -> Iterator[str]:
    for name, value in columns.items():
        yield from (f"{name}.{inner}" for inner in _dotted_names(value)) if isinstance(value, dict) else [name]


def _prompt_of(columns: dict[str, Any], name: str) -> tuple[str, str]:
    """Return a row's system message, which may be empty, and its user message."""
    prompt = value_at(columns, name, "env.prompt")
    if isinstance(prompt, str) and _MESSAGES_AS_TEXT.match(prompt):
        raise ValueError(f'"{name}" is a list of messages that was saved as text. Save the rows as JSONL or Parquet')
    match prompt:
        case [{"role": "system", "content": system}, {"role": "user", "content": question}]:
            pass
        case [{"role": "user", "content": question}]:
            system = ""
        case list():
            raise ValueError(f'"{name}" must be text, or a user\'s message with at most a system message before it')
        case question:
            system = ""
    if not isinstance(system, str) or not isinstance(question, str) or not question.strip():
        raise ValueError(f'"{name}" must be text, with no images or other parts, and not empty')
    return system, question


@lru_cache(maxsize=8)
def split_rows(count: int | None, data: Source, train_data: Source | None = None) -> tuple[list[Row], list[Row]]:
    """Return the test and training rows, with no question twice. `count` holds that many out of `data` as the test."""
    splits, by_hash = read_rows(data), attrgetter("hash")
    test = splits.get("test") or next(iter(splits.values()))
    train = splits.get("train", []) if "test" in splits else []
    if train_data:
        others = read_rows(train_data)
        train = others.get("train") or next(iter(others.values()))
    elif count:
        if train:
            raise InputError(
                "env.data already has a test split, so unset env.test_tasks. To test on fewer rows, set eval.tasks."
            )
        drawn = _distinct(sorted(test, key=by_hash))
        if count > len(drawn):
            raise InputError(f"env.test_tasks is {count}, and env.data has {len(drawn)} distinct questions. Lower it.")
        return drawn[:count], drawn[count:]
    test = _distinct(test)
    # Shuffle the training rows: files are often sorted by topic or difficulty, and the last tenth is for validation.
    return test, _distinct([*test, *sorted(train, key=by_hash)])[len(test) :]


def _distinct(rows: Iterable[Row]) -> list[Row]:
    """Keep only the first row with each prompt."""
    first: dict[tuple[str, str], Row] = {}
    for row in rows:
        first.setdefault(row.prompt, row)
    return list(first.values())

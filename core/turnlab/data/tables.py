"""Rows of a user's data: JSON, JSONL, CSV, Parquet, a saved data set, or one on the Hugging Face Hub."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from turnlab.data.files import csv_records, json_records
from turnlab.errors import InputError

FORMATS = (".jsonl", ".json", ".csv", ".tsv", ".parquet")
HUB = re.compile(r"\w[\w.-]*/\w[\w.-]*" + "".join(rf"(?<!\{suffix})" for suffix in FORMATS) + r"(:\w+)?")
BATCH = 1000  # rows that are decoded at a time

Records = Iterator[tuple[str, Any]]  # each row after its place, such as "line 3"


class Unavailable(InputError):
    """The data may be sound, but is not to be had here."""


def path_or_hub_name(name: str) -> str:
    path = Path(name).expanduser()
    return name if HUB.fullmatch(name) and not path.exists() else str(path.resolve())


def rows_by_split(data: str, subset: str | None = None) -> dict[str, Records]:
    """Read the rows of each split. A file, or a split that is named as `data:split`, is one split with no name."""
    path = Path(data)
    if path.is_file():
        return {"": _file_rows(path)}
    if not path.exists() and not HUB.fullmatch(data):
        raise InputError(f"env.data: there is no file {data}, and it is no name of a Hugging Face data set.")
    # `datasets` would read these too, but it guesses types: 007 becomes 7, and a date gains a time.
    files = sorted(file for file in path.rglob("[!.]*") if file.suffix in FORMATS)
    if files and not subset and len({file.stem for file in files} & {"train", "validation", "test"}) == len(files):
        return {file.stem: _file_rows(file) for file in files}

    import datasets

    name, _, split = (data, "", "") if path.exists() else data.partition(":")
    with _reading(data):
        if any((path / note).exists() for note in ("state.json", "dataset_dict.json")):
            tables = datasets.load_from_disk(name)
        else:
            tables = datasets.load_dataset(name, *[subset] * bool(subset), split=split or None)
    tables = tables if isinstance(tables, dict) else {"": tables}
    return {str(split): _batched_rows(data, table.iter(BATCH)) for split, table in tables.items()}


def _file_rows(path: Path) -> Records:
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".gz", ".zip", ".zst"):
        raise InputError(f"env.data takes JSONL, JSON, CSV or Parquet. Save or unpack {path} as one of those.")
    if suffix != ".parquet":
        return csv_records(path) if suffix in (".csv", ".tsv") else json_records(path, "entry")

    import pyarrow.parquet

    with _reading(str(path)):
        batches = pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False).iter_batches(BATCH)
    return _batched_rows(str(path), (batch.to_pydict() for batch in batches))


def _batched_rows(data: str, batches: Iterator[dict[str, list[Any]]]) -> Records:
    with _reading(data):
        rows = (dict(zip(batch, row, strict=True)) for batch in batches for row in zip(*batch.values(), strict=True))
        yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))


@contextmanager
def _reading(data: str) -> Iterator[None]:
    """Turn the errors of `datasets` and `pyarrow`, which have many kinds, into messages."""
    try:
        yield
    except Exception as error:
        cause = " ".join(str(error).strip().split("\n")[: 1 + isinstance(error, ValueError)])[:200]
        if Path(data).exists():
            raise InputError(f"env.data: {data} cannot be read as Parquet or a data set: {cause}") from error
        if isinstance(error, ValueError):  # it was reached, and has no such split or subset
            raise InputError(f"env.data: {data}: {cause}") from error
        raise Unavailable(
            f"env.data: {data} is no file, and could not be fetched as a data set ({cause}). "
            "Run `turnlab prepare` where there is a network."
        ) from error

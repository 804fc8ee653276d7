"""Reads the rows of a user's data: JSON, JSONL, CSV, Parquet, a saved data set, or one on the Hugging Face Hub."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from turnlab.data.files import json_records, read_text
from turnlab.errors import InputError

FORMATS = (".jsonl", ".json", ".csv", ".tsv", ".parquet")
ROWS_PER_BATCH = 1000

Records = Iterator[tuple[str, Any]]  # each row after its place, such as "line 3"


class Unavailable(InputError):
    """A data set cannot be fetched on this machine. A study that uses it can still be planned."""


_failed_fetches: dict[tuple[str, str | None], str] = {}  # remembered, since the Hub takes long to fail


def is_hub_name(name: str) -> bool:
    """Return whether a name is OWNER/NAME or OWNER/NAME:SPLIT, and no such path exists."""
    has_form = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(:\w+)?", name) and not name.partition(":")[0].endswith(FORMATS)
    return bool(has_form) and not Path(name).exists()


def rows_by_split(data: str, subset: str | None = None) -> dict[str, Records]:
    """Read the rows of each split. A file, or a split that is named as `data:split`, is one split with no name."""
    path = Path(data)
    if path.is_file():
        return {"": _file_rows(path)}
    if not path.exists() and not is_hub_name(data):
        raise InputError(f"env.data: there is no file {data}, and it is not the name of a Hugging Face data set.")
    # `datasets` would read these too, but it guesses types: 007 becomes 7, and a date gains a time.
    files = sorted(file for file in path.rglob("[!.]*") if file.suffix in FORMATS)
    if files and not subset and len({file.stem for file in files} & {"train", "validation", "test"}) == len(files):
        return {file.stem: _file_rows(file) for file in files}
    if (data, subset) in _failed_fetches:
        raise Unavailable(_failed_fetches[data, subset])

    import datasets

    name, _, split = (data, "", "") if path.exists() else data.partition(":")
    with _library_errors(data, subset):
        if (path / "state.json").exists() or (path / "dataset_dict.json").exists():
            tables = datasets.load_from_disk(name)
        else:
            tables = datasets.load_dataset(name, subset or None, split=split or None)
    tables = tables if isinstance(tables, dict) else {"": tables}
    return {str(split): _batched_rows(data, table.iter(ROWS_PER_BATCH)) for split, table in tables.items()}


def _file_rows(path: Path) -> Records:
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".gz", ".zip", ".zst"):
        raise InputError(f"env.data takes JSONL, JSON, CSV or Parquet. Save or unpack {path} as one of those.")
    if suffix != ".parquet":
        return _csv_rows(path) if suffix in (".csv", ".tsv") else json_records(path, "entry")

    import pyarrow.parquet

    with _library_errors(str(path)):
        file = pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
    return _batched_rows(str(path), (batch.to_pydict() for batch in file.iter_batches(ROWS_PER_BATCH)))


def _csv_rows(path: Path) -> Records:
    """Yield the rows of a CSV file as text. pandas is not used, since it pads short rows and gives no line numbers."""
    text = re.sub(r"\Asep=.(?=\n)", "", read_text(path))  # a hint that only Excel reads
    header = text.lstrip().partition("\n")[0]
    delimiter = max(",;\t", key=header.count)
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=f"{delimiter} " in header, strict=True)
    names: list[str] = []
    line = 1  # on which the next row starts
    try:
        for cells in reader:
            stripped = [cell.strip() for cell in cells]
            if any(stripped) and not names:
                names = stripped
                if repeated := [name for name in names if name and names.count(name) > 1]:
                    raise csv.Error(f'two columns are named "{repeated[0]}". Rename one')
            elif any(stripped) and stripped != names:  # files that were joined repeat their header
                if len(cells) != len(names):
                    raise csv.Error(
                        f"it has {len(cells)} cells, and the header has {len(names)}. The first line must name the "
                        f"columns, and a cell that holds {delimiter!r} or a line break needs double quotes"
                    )
                yield f"line {line}", {name: cell for name, cell in zip(names, cells, strict=True) if name}
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: this row of the table cannot be read: {error}.") from error


def _batched_rows(data: str, batches: Iterator[dict[str, list[Any]]]) -> Records:
    """Yield the rows of batches that hold a list for each column."""
    with _library_errors(data):
        rows = (dict(zip(batch, row, strict=True)) for batch in batches for row in zip(*batch.values(), strict=True))
        yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))


@contextmanager
def _library_errors(data: str, subset: str | None = None) -> Iterator[None]:
    """Turn the errors of `datasets` and `pyarrow`, which have many types, into messages for the user."""
    try:
        yield
    except Exception as error:
        cause = " ".join(str(error).strip().split("\n")[:2])[:200]
        if Path(data).exists():
            raise InputError(f"env.data: {data} cannot be read as Parquet or a data set: {cause}") from error
        if isinstance(error, ValueError):  # the Hub was reached, and has no such split or subset
            raise InputError(f"env.data: {data}: {cause}") from error
        _failed_fetches[data, subset] = (
            f"env.data: {data} is not a file, and could not be fetched as a data set ({cause}). "
            "Run `turnlab prepare` where there is a network."
        )
        raise Unavailable(_failed_fetches[data, subset]) from error

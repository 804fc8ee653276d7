"""Reads a table of text cells from CSV, TSV, JSON, JSONL or Parquet, as programs or spreadsheets save them."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from turnlab.data.files import json_lines, json_records, read_text
from turnlab.errors import InputError

MAX_BYTES, MAX_CELLS, MAX_TITLE_ROWS = 50_000_000, 5_000_000, 20
MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-"}
_NO_NAMES = MISSING - {"", "none"}  # a header may have an empty cell, or an arm called none
# A number with thousands separators, for each decimal mark.
_GROUPED = {".": r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", ",": r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"}


@dataclass
class Sheet:
    """A table as it is in a file, before any column is given a meaning."""

    path: Path
    cells: pd.DataFrame  # text; each row's label is its file and line, for messages
    delimiter: str = ""
    from_lists: bool = False  # the file is a JSON object with a list for each column
    truncated: bool = False  # the file stops in the middle of its last line

    def column(self, *names: str) -> str | None:
        """Return the sheet's spelling of the first of the names that is a column, in any letter case, or None."""
        matches = [column for name in names for column in self.cells if column.casefold() == name.casefold()]
        if len(matches) > 1 and matches[0].casefold() == matches[1].casefold():
            raise InputError(f"{self.path} has two columns named '{matches[0]}'. Rename one of them.")
        return matches[0] if matches else None

    def numbers(self, cells: pd.Series) -> pd.Series:
        """Convert cells to numbers, with the decimal mark that suits them all. A missing value becomes NaN."""
        texts = cells.unique()
        readings = [{text: _number(text, mark) for text in texts} for mark in (".," if self.delimiter else ".")]
        best, *others = sorted(readings, key=lambda reading: list(reading.values()).count(None))
        rival = others[0] if others and None not in others[0].values() else best
        has_plain_numbers = any(is_number(text) and not text.endswith("%") for text in texts)
        for text in texts:
            if best[text] is None:
                cause = "is not written like the other numbers" if is_number(text) else "is not a finite number"
            elif str(best[text]) != str(rival[text]) and ("," in text or self.delimiter == ";"):
                cause = f"may be {best[text]:g} or {rival[text]:g}, since its separator could mark thousands"
            elif has_plain_numbers and text.endswith("%"):
                cause = "has a percent sign, and other scores have none"
            else:
                continue
            raise InputError(f"{(cells == text).idxmax()}: '{text}' {cause}. Write every number plainly, as in 1234.5.")
        return cells.map(best).astype(float)


def _number(cell: str, decimal_mark: str) -> float | None:
    """Return the finite number in a cell, NaN if the cell marks a missing value, and None for any other text."""
    if cell.casefold() in MISSING:
        return math.nan
    text = re.sub(r"(?<=\d)[\s'](?=\d{3}(?!\d))", "", cell.removesuffix("%").rstrip()).replace("−", "-")
    thousands_mark = "," if decimal_mark == "." else "."
    if thousands_mark in text and not re.fullmatch(_GROUPED[decimal_mark], text):
        return None
    try:
        value = float(text.replace(thousands_mark, "").replace(decimal_mark, "."))
    except ValueError:
        return None
    return (value / 100 if cell.endswith("%") else value) if math.isfinite(value) else None


def is_number(cell: str) -> bool:
    return cell.casefold() not in MISSING and any(_number(cell, mark) is not None for mark in ".,")


def read_sheet(path: Path, is_log: bool = False) -> Sheet:
    """Read a table. The log of a run that was killed may end in part of a line, which is left out."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 10**6} MB. Keep only the columns and steps that you need.")
    match path.suffix.lower():
        case ".xlsx" | ".xls" | ".ods" | ".npz" | ".npy" | ".pkl":
            raise InputError(f"{path} is in a format that compare does not read. Save it as CSV, JSONL or Parquet.")
        case ".parquet":
            return _read_parquet(path)
        case ".json":
            return _read_json(path)
        case ".jsonl" | ".ndjson":
            return _read_json_lines(path, is_log)
    return _read_csv(path, is_log)


def _cells(path: Path, noun: str, records: Iterable[tuple[int, Any]]) -> pd.DataFrame:
    """Turn numbered JSON objects into rows of text. `noun` is what a message calls a record, such as "line"."""
    rows = {}
    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(f'{path}, {noun} {number}, must be a JSON object, such as {{"step": 1, "score": 0.5}}.')
        rows[f"{path}, {noun} {number}"] = dict(_flatten(record))
    return pd.DataFrame(list(rows.values()), index=list(rows), dtype=object).fillna("")


def _flatten(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield each value as text, under a name such as `eval.return`. pandas would confuse NaN with an absent value."""
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        elif value is None:
            yield prefix + name.strip(), ""
        else:
            yield prefix + name.strip(), str(int(value) if isinstance(value, bool) else value).strip()


def _read_json_lines(path: Path, is_log: bool) -> Sheet:
    records: list[tuple[int, Any]] = []
    try:
        records.extend(json_lines(path))
    except InputError:
        *complete, last = (line.strip() for line in read_text(path).split("\n"))
        if not (is_log and records and last and len(records) == sum(map(bool, complete))):
            raise
        return Sheet(path, _cells(path, "line", records), truncated=True)
    return Sheet(path, _cells(path, "line", records))


def _read_json(path: Path) -> Sheet:
    records = [record for _, record in json_records(path, "entry")]
    top = records[0] if len(records) == 1 and isinstance(records[0], dict) else {}
    if isinstance(top.get("log_history"), list):  # Hugging Face's trainer_state.json
        return Sheet(path, _cells(path, "entry", enumerate(top["log_history"], 1)))
    rows = _rows_of_lists(top)
    if all(map(_rows_of_lists, top.values())):  # such as each arm's tasks, each with the scores of its runs
        for key, lists in top.items():
            rows += [{"key": key, "seed": seed, **row} for seed, row in enumerate(_rows_of_lists(lists))]
    return Sheet(path, _cells(path, "entry", enumerate(rows or records, 1)), from_lists=bool(rows))


def _rows_of_lists(columns: Any) -> list[dict[str, Any]]:
    """Return the rows of a JSON object that has a list for each column, or no rows for any other value."""
    if not (isinstance(columns, dict) and all(isinstance(values, list) for values in columns.values())):
        return []
    return [
        {name: "nan" if values[row] is None else values[row] for name, values in columns.items() if row < len(values)}
        for row in range(max(map(len, columns.values()), default=0))
    ]


def _read_parquet(path: Path) -> Sheet:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
        if file.metadata.num_rows * file.metadata.num_columns > MAX_CELLS:
            raise InputError(f"{path} has over {MAX_CELLS:,} cells. Keep only the columns and steps that you need.")
        return Sheet(path, _cells(path, "row", enumerate(file.read().to_pylist(), 1)))
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from error


def _read_csv(path: Path, is_log: bool) -> Sheet:
    text = re.sub(r"\Asep=.(?=\n)", "", read_text(path))  # a hint that only Excel reads
    try:  # a comma may also be in numbers, so it is the delimiter only where no other is
        delimiter = next((mark for mark in "\t;" if _splits_most_lines(text[:20_000], mark)), ",")
        rows = _split(text, delimiter)
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as CSV: {error}.") from error
    is_ragged = path.suffix.lower() in (".log", ".out", ".err") and len(set(map(len, rows.values()))) > 1
    if is_ragged or re.search(r"\bstep:\d+ - \S+:|^\{'.*'epoch': ", text, re.MULTILINE):
        raise InputError(
            f"{path} is console output, which compare does not read. From verl, add 'file' to trainer.logger and give "
            "its JSONL files, with score=data.NAME; or add 'tensorboard' and give those folders, with score=NAME. "
            "From TRL, give trainer_state.json; and from others, a CSV or JSONL log."
        )
    first_row = next(iter(rows.values()), ["0"])
    if len(first_row) == 1 and is_number(first_row[0]):  # a bare list of numbers, or an empty file
        rows = {0: ["score"]} | rows
    header_line, last_line = _header_line(rows, text, delimiter), text.count("\n") + 1
    header, table, truncated = rows[header_line], {}, False
    for line, cells in rows.items():
        if line <= header_line or cells == header:  # a resumed log repeats its header
            continue
        if any(cells[len(header) :]):
            counts = f"there are {len(cells)} cells, and the header has {len(header)}"
            raise InputError(f"{path}, line {line}: {counts}. Name every column, and quote any cell with a comma.")
        truncated = is_log and line == last_line and len(cells) < len(header)
        if not truncated:
            table[f"{path}, line {line}"] = (cells + [""] * len(header))[: len(header)]
    columns = [name or f"Unnamed: {number}" for number, name in enumerate(header)]
    return Sheet(path, pd.DataFrame(table.values(), list(table), columns, dtype=object), delimiter, False, truncated)


def _header_line(rows: dict[int, list[str]], text: str, delimiter: str) -> int:
    """Find the header's line. Above it may be titles, which are narrower, set apart, prose or comments."""
    lines = list(rows)[:MAX_TITLE_ROWS]
    widths = {line: max(number for number, cell in enumerate(rows[line], 1) if cell) for line in lines}
    header = next((line for line in lines if widths[line] > 1), lines[0])  # most titles fill only their first cell
    for line in lines[lines.index(header) + 1 : -1]:
        if widths[line] < max(widths[below] for below in lines if below > line):
            continue
        if rows[line] == rows[header] or any(is_number(cell) or cell.casefold() in _NO_NAMES for cell in rows[line]):
            break
        above, this = (text.split("\n", line)[number - 1] for number in (header, line))
        is_prose = f"{delimiter} " in above and f"{delimiter} " not in this
        if widths[header] < widths[line] or line > header + 1 or is_prose or above.startswith("# "):
            header = line
    return header


def _split(text: str, delimiter: str) -> dict[int, list[str]]:
    """Return the cells of each line by its number, leaving out blank lines and rules of dashes."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return {line: cells for line, cells in rows if "".join(cells).strip("-") or cells == ["-"]}


def _splits_most_lines(text: str, delimiter: str) -> bool:
    rows = _split(text, delimiter).values()
    return 2 * sum(len(cells) > 1 for cells in rows) > len(rows)

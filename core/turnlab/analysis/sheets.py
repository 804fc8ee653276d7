"""Reads a table of text cells from CSV, TSV, JSONL or Parquet, as programs or spreadsheets save them."""

import csv
import io
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from turnlab.settings import InputError
from turnlab.userfiles import json_lines, read_text

MAX_BYTES, MAX_CELLS = 50_000_000, 5_000_000
MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-"}
_GROUPED = {".": r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", ",": r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"}  # by decimal mark

Row = tuple[int, list[str]]  # its number in the file, and its cells


@dataclass
class Sheet:
    path: Path
    header: list[str]
    rows: list[Row]
    delimiter: str = ""

    def fault(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.path}, {'row' if self.path.suffix.lower() == '.parquet' else 'line'} {line}: {cause}")

    def texts(self, column: int) -> list[str]:
        for line, cells in self.rows:
            if not cells[column]:
                raise self.fault(line, f"'{self.header[column]}' is empty.")
        return [cells[column] for _, cells in self.rows]

    def numbers(self, columns: list[int]) -> list[list[float]]:
        """For each of these columns, which share one way of writing numbers. What is missing is NaN."""
        cells = [(line, row[column]) for column in columns for line, row in self.rows]
        readings = [(_number(cell, "."), _number(cell, ",") if self.delimiter else None) for _, cell in cells]
        marks = [mark for mark in (0, 1) if all(each[mark] is not None for each in readings)]
        if not marks:
            fewer = min((0, 1), key=lambda mark: sum(each[mark] is None for each in readings))
            index = next(index for index, each in enumerate(readings) if each[fewer] is None)
            (line, cell), name = cells[index], self.header[columns[index // len(self.rows)]]
            how = "a finite number" if readings[index] == (None, None) else "written like the other numbers"
            raise self.fault(line, f"'{cell}' under '{name}' is not {how}.")
        for (line, cell), (point, comma) in zip(cells, readings, strict=True):
            if len(marks) == 2 and str(point) != str(comma) and ("," in cell or self.delimiter == ";"):
                raise self.fault(line, f"'{cell}' may be {point:g} or {comma:g}. Save with another count of decimals.")
        if len({cell.endswith("%") for _, cell in cells if cell.casefold() not in MISSING}) > 1:
            line, cell = next(each for each in cells if each[1].endswith("%"))
            raise self.fault(line, f"'{cell}' has a percent sign, and other scores have none.")
        values = [each[marks[0]] or 0.0 for each in readings]
        return [values[start : start + len(self.rows)] for start in range(0, len(values), len(self.rows))]


def _number(cell: str, mark: str) -> float | None:
    if cell.casefold() in MISSING:
        return math.nan
    text = re.sub(r"(?<=\d)[\s'](?=\d{3}(?!\d))", "", cell.removesuffix("%").rstrip()).replace("−", "-")
    other = "," if mark == "." else "."
    if other in text and not re.fullmatch(_GROUPED[mark], text):
        return None
    try:
        value = float(text.replace(other, "").replace(mark, "."))
    except ValueError:
        return None
    return (value / 100 if cell.endswith("%") else value) if math.isfinite(value) else None


def is_number(cell: str) -> bool:
    return cell.casefold() not in MISSING and any(_number(cell, mark) is not None for mark in ".,")


def read_sheet(path: Path) -> Sheet:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 10**6} MB. Keep only the columns and steps that you need.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".json"):
        raise InputError(f"{path}: save it as CSV, TSV, JSONL or Parquet.")
    sheet = {".jsonl": _from_lines, ".parquet": _from_parquet}.get(path.suffix.lower(), _from_text)(path)
    if not sheet.rows:
        raise InputError(f"{path} has no scores under a header.")
    return sheet


def _from_records(path: Path, records: list[tuple[int, dict[str, Any]]]) -> Sheet:
    names = list(dict.fromkeys(name for _, record in records for name in record))
    rows = [(line, [_cell(record.get(name)) for name in names]) for line, record in records]
    return Sheet(path, [name.strip() for name in names], rows)


def _cell(value: Any) -> str:
    return "" if value is None else str(int(value) if isinstance(value, bool) else value).strip()


def _from_lines(path: Path) -> Sheet:
    records = list(json_lines(path))
    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(f"{path}, line {number}: each line must be a JSON object.")
    return _from_records(path, records)


def _from_parquet(path: Path) -> Sheet:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
        if file.metadata.num_rows * file.metadata.num_columns > MAX_CELLS:
            raise InputError(f"{path} has over {MAX_CELLS:,} cells. Keep only the columns and steps that you need.")
        return _from_records(path, list(enumerate(file.read().to_pylist(), 1)))
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from error


def _from_text(path: Path) -> Sheet:
    text = re.sub(r"\Asep=.(?=\n)", "", read_text(path))  # a hint that only Excel reads
    try:  # a comma may also be in numbers, so it is the delimiter only where no other is
        delimiter = next((mark for mark in "\t;" if _splits(_rows(text[:20_000], mark))), ",")
        rows = list(_rows(text, delimiter))
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as CSV: {error}.") from error
    # Titles and remarks above the header fill only their first cell.
    start = next((index for index, (_, cells) in enumerate(rows) if any(cells[1:])), 0)
    header, body = rows[start][1] if rows else [], rows[start + 1 :]
    sheet = Sheet(
        path, header, [(line, (cells + [""] * len(header))[: len(header)]) for line, cells in body], delimiter
    )
    for line, cells in body:
        if any(cells[len(header) :]):
            raise sheet.fault(line, f"there are {len(cells)} cells, and the header has {len(header)}.")
    return sheet


def _rows(text: str, delimiter: str) -> Iterable[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, cells) for row in reader if any(cells := [cell.strip() for cell in row]))


def _splits(rows: Iterable[Row]) -> bool:
    widths = [len(cells) for _, cells in rows]
    return 2 * sum(width > 1 for width in widths) > len(widths)

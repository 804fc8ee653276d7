"""Reads a table of text cells from CSV, TSV, JSON, JSONL or Parquet, as programs or spreadsheets save them."""

import csv
import io
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from turnlab.data.files import json_lines, json_records, read_text
from turnlab.errors import InputError

MAX_BYTES, MAX_CELLS = 50_000_000, 5_000_000
MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-"}
_GROUPED = {".": r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", ",": r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"}  # by decimal mark

Row = tuple[int, list[str]]  # its number in the file, and its cells


@dataclass
class Sheet:
    path: Path
    cells: pd.DataFrame  # text; a row's label is its place, for messages
    delimiter: str = ""
    lists: bool = False  # the file is a JSON object with a list for each column
    cut: bool = False  # the file stops in the middle of its last line

    def column(self, *names: str) -> str | None:
        """Return the first of these columns that the sheet has, in any letter case."""
        for name in names:
            matches = [own for own in self.cells if own.casefold() == name.casefold()]
            if len(matches) > 1:
                raise InputError(f"{self.path} has two columns named '{name}'.")
            if matches:
                return matches[0]
        return None

    def numbers(self, cells: pd.Series) -> pd.Series:
        """Read cells that share one way of writing numbers. What is missing becomes NaN."""

        def refuse(texts: list[str], cause: str) -> None:
            if texts:
                raise InputError(f"{(cells == texts[0]).idxmax()}: '{texts[0]}' {cause}.")

        texts = list(cells.unique())
        readings = [{text: _number(text, mark) for text in texts} for mark in (".," if self.delimiter else ".")]
        refuse([text for text in texts if all(each[text] is None for each in readings)], "is not a finite number")
        best, *others = sorted(readings, key=lambda each: list(each.values()).count(None))
        refuse([text for text in texts if best[text] is None], "is not written like the other numbers")
        for other in (each for each in others if None not in each.values()):
            for text in texts:
                if str(best[text]) != str(other[text]) and ("," in text or self.delimiter == ";"):
                    fix = "Save it with no thousands separator, or another count of decimals"
                    refuse([text], f"may be {best[text]:g} or {other[text]:g}. {fix}")
        if any(is_number(text) and not text.endswith("%") for text in texts):
            refuse([text for text in texts if text.endswith("%")], "has a percent sign, and other scores have none")
        return cells.map(best).astype(float)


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


def read_sheet(path: Path, log: bool = False) -> Sheet:
    """Read a table. The `log` of a run that was killed may be empty, or end in part of a line, which is left out."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 10**6} MB. Keep only the columns and steps that you need.")
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".npz", ".npy", ".pkl"):
        raise InputError(f"{path}: save it as CSV, TSV, JSONL or Parquet.")
    readers = {".parquet": _from_parquet, ".json": _from_json, ".jsonl": _from_lines, ".ndjson": _from_lines}
    sheet = readers.get(suffix, _from_text)(path, log)
    if sheet.cells.empty and not log:
        raise InputError(f"{path} has no scores under a header.")
    return sheet


def _cells(path: Path, noun: str, records: Iterable[tuple[int, Any]]) -> pd.DataFrame:
    """Turn numbered objects into rows of text. `{"eval": {"return": 1}}` has the column `eval.return`."""
    rows = {}
    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(f"{path}, {noun} {number}: each must be a JSON object.")
        rows[f"{path}, {noun} {number}"] = dict(_flat(record))
    return pd.DataFrame(list(rows.values()), index=list(rows), dtype=object).fillna("")


def _flat(record: dict[str, Any], prefix: str = "") -> Iterable[tuple[str, str]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            text = "" if value is None else str(int(value) if isinstance(value, bool) else value)
            yield prefix + name.strip(), text.strip()


def _from_lines(path: Path, log: bool) -> Sheet:
    records: list[tuple[int, Any]] = []
    try:
        records.extend(json_lines(path))
    except InputError:
        *whole, last = (line.strip() for line in read_text(path).split("\n"))
        if not (log and records and last and len(records) == sum(map(bool, whole))):
            raise
        return Sheet(path, _cells(path, "line", records), cut=True)
    return Sheet(path, _cells(path, "line", records))


def _from_json(path: Path, log: bool) -> Sheet:
    records = [record for _, record in json_records(path, "entry")]
    whole = records[0] if len(records) == 1 and isinstance(records[0], dict) else {}
    if isinstance(whole.get("log_history"), list):  # Hugging Face's trainer_state.json
        return Sheet(path, _cells(path, "entry", enumerate(whole["log_history"], 1)))
    if lists := _from_lists(whole):
        records = lists
    elif whole and all(map(_from_lists, whole.values())):  # such as each arm's tasks, each with its runs' scores
        records = lists = [
            {"key": key, "seed": seed, **row} for key, own in whole.items() for seed, row in enumerate(_from_lists(own))
        ]
    return Sheet(path, _cells(path, "entry", enumerate(records, 1)), lists=bool(lists))


def _from_lists(columns: Any) -> list[dict[str, Any]]:
    """Return the rows of an object that has a list for each column, or none for any other value."""
    if not (isinstance(columns, dict) and all(isinstance(own, list) for own in columns.values())):
        return []
    return [
        {name: "nan" if own[row] is None else own[row] for name, own in columns.items() if row < len(own)}
        for row in range(max(map(len, columns.values()), default=0))
    ]


def _from_parquet(path: Path, log: bool) -> Sheet:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
        if file.metadata.num_rows * file.metadata.num_columns > MAX_CELLS:
            raise InputError(f"{path} has over {MAX_CELLS:,} cells. Keep only the columns and steps that you need.")
        return Sheet(path, _cells(path, "row", enumerate(file.read().to_pylist(), 1)))
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from error


def _from_text(path: Path, log: bool) -> Sheet:
    text = re.sub(r"\Asep=.(?=\n)", "", read_text(path))  # a hint that only Excel reads
    try:  # a comma may also be in numbers, so it is the delimiter only where no other is
        delimiter = next((mark for mark in "\t;" if _splits(_rows(text[:20_000], mark))), ",")
        rows = list(_rows(text, delimiter))
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as CSV: {error}.") from error
    ragged = path.suffix.lower() in (".log", ".out", ".err") and len({len(cells) for _, cells in rows}) > 1
    if ragged or re.search(r"\bstep:\d+ - \S+:|^\{'.*'epoch': ", text, re.MULTILINE):
        raise InputError(
            f"{path} is console output, which compare does not read. From verl, add 'file' to trainer.logger and give "
            "its JSONL files, with score=data.NAME; or add 'tensorboard' and give those folders, with score=NAME. "
            "From TRL, give trainer_state.json; and from others, a CSV or JSONL log."
        )
    if all(len(cells) == 1 and is_number(cells[0]) for _, cells in rows[:1]):
        rows.insert(0, (0, ["score"]))  # a bare list of numbers
    lines = text.split("\n")
    start = _header_row(rows, lines)
    header = rows[start][1]
    body = [(line, cells) for line, cells in rows[start + 1 :] if cells != header]  # a resumed log repeats it
    if cut := bool(log and body and body[-1][0] == len(lines) and len(body[-1][1]) < len(header)):
        body.pop()
    for line, cells in body:
        if any(cells[len(header) :]):
            raise InputError(f"{path}, line {line}: there are {len(cells)} cells, and the header has {len(header)}.")
    table = {f"{path}, line {line}": (cells + [""] * len(header))[: len(header)] for line, cells in body}
    columns = [name or f"Unnamed: {column}" for column, name in enumerate(header)]
    return Sheet(path, pd.DataFrame(table.values(), list(table), columns, dtype=object), delimiter, cut=cut)


def _header_row(rows: list[Row], lines: list[str]) -> int:
    """Find the header, under any titles and remarks."""

    def width(cells: list[str]) -> int:
        return max(column for column, cell in enumerate(cells, 1) if cell)

    def is_title(row: Row, header: Row) -> bool:
        text, below = lines[row[0] - 1], lines[header[0] - 1]
        prose = any(mark in text and mark not in below for mark in (", ", "; "))
        set_apart = header[0] > row[0] + 1
        return width(row[1]) < width(header[1]) or prose or set_apart or text.startswith(("# ", "#{"))

    # Most titles fill only their first cell.
    start = next((index for index, (_, cells) in enumerate(rows) if any(cells[1:])), 0)
    # One with a comma in it fills more. Then a later row holds only names, and is as wide as the rows under it.
    for index in range(start + 1, min(start + 20, len(rows) - 1)):
        cells = rows[index][1]
        names = [cell for cell in cells if cell]
        if any(is_number(name) or name.casefold() in MISSING - {"none"} for name in names):
            continue
        widest = max(width(below) for _, below in rows[index + 1 : index + 20])
        scores_above = any(
            any(map(is_number, above)) and width(above) >= widest for _, above in rows[start + 1 : index]
        )
        titled = all(is_title(row, rows[index]) for row in rows[start:index])
        if titled and width(cells) >= widest and not scores_above and cells != rows[start][1]:
            start = index
    return start


def _rows(text: str, delimiter: str) -> Iterable[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return ((line, cells) for line, cells in rows if "".join(cells).strip("-") or cells == ["-"])  # no blanks or rules


def _splits(rows: Iterable[Row]) -> bool:
    widths = [len(cells) for _, cells in rows]
    return 2 * sum(width > 1 for width in widths) > len(widths)

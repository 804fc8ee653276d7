"""Files that users write: reading them however an editor saved them, and naming them by their contents."""

import codecs
import csv
import hashlib
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from turnlab.errors import InputError

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")  # as JSON escapes it


def read_text(path: Path) -> str:
    """A file that a user wrote, as UTF-8 or, with a byte-order mark, UTF-16."""
    try:
        data = path.read_bytes()
        text = data.decode("utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it with that encoding.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def json_lines(path: Path, hint: str = "") -> Iterator[tuple[int, Any]]:
    """The value on each line that is not blank, with the line's number."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            try:
                value = _all_text(json.loads(line)) if _SURROGATE.search(line) else json.loads(line)
            except (ValueError, RecursionError) as error:
                raise fault_at(f"{path}, line {number}", error, hint) from error
            yield number, value


def json_records(path: Path, noun: str) -> Iterator[tuple[str, Any]]:
    """Those of a JSON list, a lone object, or an object a line; each with its place, such as "line 3" or "task 3"."""
    first = (text := read_text(path)).lstrip().partition("\n")[0].rstrip()
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError) as error:
        if first.startswith("[") or first == "{":  # one value over many lines
            line = f", line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
            raise InputError(f"{path}{line}: {_cause(error)}.") from error
        del text, first
        yield from ((f"line {number}", value) for number, value in json_lines(path))
        return
    for number, value in enumerate(whole if isinstance(whole, list) else [whole], 1):
        with blaming(f"{path}, {noun} {number}"):
            _all_text(value)
        yield f"{noun} {number}", value


def csv_records(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each row of a table that has a header, after its line. Cells stay text, so 007 is not 7."""
    text = re.sub(r"\Asep=.(?=\n)", "", read_text(path))  # a hint that only Excel reads
    header = text.lstrip().partition("\n")[0]
    delimiter = max(",;\t", key=header.count)
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=f"{delimiter} " in header, strict=True)
    names: list[str] = []
    line = 1  # on which the next row starts
    try:
        for cells in reader:
            if not "".join(cells).strip():
                pass
            elif not names:
                names = [cell.strip() for cell in cells]
                if twice := [name for name in names if name and names.count(name) > 1]:
                    raise csv.Error(f'two columns are named "{twice[0]}"')
            elif len(cells) != len(names):
                raise csv.Error(
                    f"it has {len(cells)} cells, and the header has {len(names)}. The first line must name the "
                    f"columns, and a cell that holds {delimiter!r} or a line break needs double quotes"
                )
            elif [cell.strip() for cell in cells] != names:  # files that were joined repeat their header
                yield f"line {line}", {name: cell for name, cell in zip(names, cells, strict=True) if name}
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: not a row of the table: {error}.") from error


def _all_text(value: Any) -> Any:
    json.dumps(value, ensure_ascii=False).encode()  # half a surrogate pair raises here, rather than in a tokenizer
    return value


@contextmanager
def blaming(place: str, hint: str = "") -> Iterator[None]:
    """Takes a ValueError for a fault at this place in a user's file."""
    try:
        yield
    except (ValueError, RecursionError) as error:
        raise fault_at(place, error, hint) from error


def fault_at(place: str, error: Exception, hint: str = "") -> InputError:
    """Make the error for a fault at this place in a user's file. Loops over many rows use it in place of `blaming`."""
    return InputError(f"{place}: {_cause(error)}. {hint}".strip())


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not JSON ({error.msg.removesuffix(' at')}, column {error.colno})"
    if isinstance(error, UnicodeEncodeError):
        return f"{error.object[error.start]!a} is half of a surrogate pair, and no character"
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)


def file_digest(path: Path) -> str | None:
    """A short name for its contents. None if it is not a file, or cannot be read."""
    try:
        return _file_digest(path, _stamp(path))[:12] if path.is_file() else None
    except OSError:
        return None


class DataPath(str):
    """A setting that names a file or folder. Its contents go into ids, in place of the path."""

    def digest(self) -> str:
        return self.digest_of(self.files())

    def files(self) -> list[Path]:
        top = Path(self)
        litter = (".", "__pycache__", "__MACOSX")
        inside = (path for path in top.rglob("*") if not any(p.startswith(litter) for p in path.relative_to(top).parts))
        return sorted(path for path in (top, *inside) if path.is_file())

    def digest_of(self, files: Iterable[Path]) -> str:
        top, files = Path(self), sorted(files)
        listing = [(path.relative_to(top).as_posix(), _file_digest(path, _stamp(path))) for path in files]
        return hashlib.sha256(repr(listing).encode()).hexdigest()


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cache
def _file_digest(path: Path, stamp: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

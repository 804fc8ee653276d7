"""Reads text and JSON files that users wrote, and hashes files by their contents."""

import codecs
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from turnlab.errors import InputError

_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_hashes: dict[tuple[Any, ...], str] = {}  # by a file's path, inode, size and times


def read_text(path: Path) -> str:
    """Read a user's file as UTF-8, or as UTF-16 if it starts with that byte-order mark."""
    try:
        data = path.read_bytes()
        text = data.decode("utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it with that encoding.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


@dataclass
class errors_at:
    """A context manager that turns a ValueError into an InputError which names a place in a user's file."""

    place: str
    hint: str = ""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, json.JSONDecodeError):
            cause = f"not JSON ({error.msg.removesuffix(' at')}, column {error.colno})"
        elif isinstance(error, UnicodeEncodeError):
            cause = f"{error.object[error.start]!a} is half of a surrogate pair, which is not a character"
        elif isinstance(error, RecursionError):
            cause = "it is nested too deeply"
        elif isinstance(error, ValueError):
            cause = str(error)
        else:
            return
        raise InputError(f"{self.place}: {cause}. {self.hint}".strip()) from error


def json_lines(path: Path, hint: str = "") -> Iterator[tuple[int, Any]]:
    """Yield the number and the value of each line of a JSONL file that is not blank."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            with errors_at(f"{path}, line {number}", hint):
                value = json.loads(line)
                if _ESCAPED_SURROGATE.search(line):
                    _require_unicode(value)
            yield number, value


def json_records(path: Path, noun: str) -> Iterator[tuple[str, Any]]:
    """Yield the records of a JSON or JSONL file, each after its place, such as "line 3" or "task 3"."""
    text = read_text(path)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        if re.match(r"\s*(\[|\{\s*$)", text, re.MULTILINE):  # it is one value over many lines, and not JSONL
            with errors_at(f"{path}, line {error.lineno}" if isinstance(error, json.JSONDecodeError) else str(path)):
                raise
        del text  # so that a large file is not held twice
        yield from ((f"line {number}", value) for number, value in json_lines(path))
        return
    for number, value in enumerate(document if isinstance(document, list) else [document], 1):
        with errors_at(f"{path}, {noun} {number}"):
            _require_unicode(value)
        yield f"{noun} {number}", value


def _require_unicode(value: Any) -> None:
    """Raise UnicodeEncodeError for half of a surrogate pair, which would otherwise fail later in a tokenizer."""
    json.dumps(value, ensure_ascii=False).encode()


def sha256(paths: Iterable[Path]) -> str:
    """Hash the contents of these files, one after another."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def _cached_sha256(path: Path) -> str:
    status = path.stat()
    version = (path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if version not in _hashes:
        _hashes[version] = sha256([path])
    return _hashes[version]


def file_digest(path: Path) -> str | None:
    """Return a short hash of a file's contents, or None if the path is not a readable file."""
    try:
        return _cached_sha256(path)[:12] if path.is_file() else None
    except OSError:
        return None


def folder_digest(folder: Path, files: Iterable[Path]) -> str:
    """Hash the names and the contents of some files in a folder."""
    listing = [(path.relative_to(folder).as_posix(), _cached_sha256(path)) for path in sorted(files)]
    return hashlib.sha256(repr(listing).encode()).hexdigest()


class DataPath(str):
    """A setting that names a file or folder. A stage's id holds a hash of its contents, in place of the path.

    `hasher` makes that hash from the path, where not every byte of the files matters.
    """

    hasher: Callable[[str], str] | None

    def __new__(cls, path: str | Path, hasher: Callable[[str], str] | None = None) -> Self:
        self = super().__new__(cls, path)
        self.hasher = hasher
        return self

    def digest(self) -> str:
        return self.hasher(str(self)) if self.hasher else folder_digest(Path(self), self.files())

    def files(self) -> list[Path]:
        """List the file itself, or the files in the folder, without hidden files and caches."""
        top, ignored = Path(self), (".", "__pycache__", "__MACOSX")
        files = (path for path in (top, *top.rglob("*")) if path.is_file())
        return sorted(path for path in files if not any(p.startswith(ignored) for p in path.relative_to(top).parts))

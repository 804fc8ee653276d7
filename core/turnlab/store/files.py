"""Files that are written whole or not at all."""

import gzip
import json
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from turnlab.errors import InputError
from turnlab.store import FORMAT


class Damaged(InputError):
    """A stored file cannot be read. It costs a report only the runs that rest on it."""


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path to write a file or folder to, which replaces `path` if no error is raised."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield scratch
        for written in scratch.rglob("*") if scratch.is_dir() else [scratch]:
            if written.is_file() and durable:  # or a node's crash could leave the new name on an empty file
                with written.open("rb") as file:
                    os.fsync(file.fileno())
        if scratch.is_dir() and path.is_dir():
            shutil.rmtree(path)
        scratch.replace(path)
    finally:
        shutil.rmtree(scratch) if scratch.is_dir() else scratch.unlink(missing_ok=True)


def write_json(path: Path, data: dict[str, Any], indent: int | None = 1) -> None:
    with replacing(path) as scratch:
        text = json.dumps({"format": FORMAT, **data}, indent=indent, separators=None if indent else (",", ":"))
        scratch.write_text(text + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        data: dict[str, Any] = json.loads(path.read_bytes())
        version = data.pop("format")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        what = "its folder" if path.name == "job.json" else "it"
        raise Damaged(f"{path} is damaged. Remove {what}, and it will be made again.") from error
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, and this turnlab reads up to {FORMAT}. Upgrade turnlab.")
    return data


def _as_lines(rows: Iterable[dict[str, Any]]) -> bytes:
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def write_lines(path: Path, rows: Iterable[dict[str, Any]], durable: bool = True) -> None:
    """Write rows as JSONL, compressed if the name ends in .gz."""
    data = _as_lines(rows)
    with replacing(path, durable) as scratch:
        scratch.write_bytes(gzip.compress(data, 6, mtime=0) if path.suffix == ".gz" else data)


def write_lines_once(path: Path, rows: list[dict[str, Any]], what: str) -> None:
    """Write rows as JSONL, but never over other contents, since the user may have edited the file."""
    if path.exists() and path.read_bytes() != _as_lines(rows):
        raise InputError(f"{path} exists and holds other {what}. Move it, or choose another out.")
    write_lines(path, rows)


def read_lines(path: Path) -> list[dict[str, Any]]:
    """Read the complete lines of a JSONL file. A running job may be halfway through the last."""
    size = path.stat().st_size
    try:
        if path.suffix == ".gz" and not size:
            raise EOFError("it is empty")
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            return [json.loads(line) for line in file if line.endswith(b"\n")]
    except (EOFError, OSError, ValueError, zlib.error) as error:
        raise Damaged(f"{path} is damaged. Remove its stage's folder, and it will be made again.") from error

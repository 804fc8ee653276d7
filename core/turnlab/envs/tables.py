"""Rows of a user's data: JSON, JSONL, Parquet, a saved data set, or one on the Hugging Face Hub."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from turnlab.settings import InputError
from turnlab.userfiles import json_records

HUB = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.jsonl)(?<!\.json)(?<!\.parquet)(?<!\.csv)(:\w+)?")


class Unavailable(InputError):
    """The data may be sound, but is not to be had here."""


def path_or_hub_name(name: str) -> str:
    path = Path(name).expanduser()
    return name if HUB.fullmatch(name) and not path.exists() else str(path.resolve())


def rows_by_split(data: str, subset: str | None = None) -> dict[str, Iterator[tuple[str, Any]]]:
    """Each row with its place. A file, or a split that is named as `data:split`, is one split with no name."""
    path = Path(data)
    if path.is_file() and path.suffix.lower() != ".parquet":
        return {"": json_records(path, "entry")}
    if not path.exists() and not HUB.fullmatch(data):
        raise InputError(f"env.data: there is no file {data}, and it is no name of a Hugging Face data set.")
    table = _table(data, subset)
    return {
        str(split): ((f"row {number}", row) for number, row in enumerate(rows, 1))
        for split, rows in (table if isinstance(table, dict) else {"": table}).items()
    }


def _table(data: str, subset: str | None) -> Any:
    import datasets
    import pyarrow.parquet

    path = Path(data)
    name, _, split = (data, "", "") if path.exists() else data.partition(":")
    try:
        if path.is_file():
            return pyarrow.parquet.read_table(path).to_pylist()
        if any((path / note).exists() for note in ("state.json", "dataset_dict.json")):
            return datasets.load_from_disk(name)
        return datasets.load_dataset(name, *[subset] * bool(subset), split=split or None)
    except Exception as error:  # each of those libraries has errors of its own
        cause = " ".join(str(error).strip().split("\n")[: 1 + isinstance(error, ValueError)])[:200]
        if path.exists():
            raise InputError(f"env.data: {data} cannot be read as Parquet or a data set: {cause}") from error
        if isinstance(error, ValueError):  # it was reached, and has no such split or subset
            raise InputError(f"env.data: {data}: {cause}") from error
        raise Unavailable(
            f"env.data: {data} is no file, and could not be fetched as a data set ({cause}). "
            "Run `turnlab prepare` where there is a network."
        ) from error

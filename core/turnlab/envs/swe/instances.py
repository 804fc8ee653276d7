"""Reads instances in the format of SWE-bench and SWE-Gym."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from turnlab.data.files import DataPath, blaming
from turnlab.data.tables import Unavailable, rows_by_split
from turnlab.envs.swe import trees
from turnlab.errors import InputError

NEEDED = ("problem_statement", "FAIL_TO_PASS")
LEVELS = ("easy", "medium", "hard")
BOUNDS = {"solution": (8, 31), "verification": (17, 53)}  # the Guide's, in changed lines and in tests


@dataclass(frozen=True)
class Instance:
    id: str
    repo: str
    problem: str
    patch: str
    failing: tuple[str, ...]
    passing: tuple[str, ...]
    base_commit: str = ""
    test_patch: str = ""
    setup_patch: str = ""
    hidden_files: tuple[str, ...] = ()

    def tags(self) -> dict[str, str]:
        lines = len(re.findall(r"^(?!--- |\+\+\+ )[-+]", self.patch, re.MULTILINE))
        sizes = {"solution": lines, "verification": len(self.failing) + len(self.passing)}
        levels = {name: LEVELS[sum(size > bound for bound in BOUNDS[name])] for name, size in sizes.items()}
        return {"repo": Path(self.repo).name, **levels}

    def source(self, data: str) -> Path | None:
        """The folder that `repo` names, beside the file of instances."""
        path = (Path(data) if Path(data).is_dir() else Path(data).parent) / self.repo
        return path.resolve() if Path(data).exists() and path.is_dir() else None


class Instances(DataPath):
    def digest(self) -> str:
        """Of the instances, and of any code that no commit pins."""
        try:
            instances = read_instances(self)
        except Unavailable:  # it can be planned, though not run
            return str(self)
        folders = dict.fromkeys(filter(None, (each.source(self) for each in instances if not each.base_commit)))
        code = [DataPath(top).digest_of(top / name for name in trees.sources(top)) for top in folders]
        return hashlib.sha256(repr((instances, code)).encode()).hexdigest()


def read_instances(data: str) -> tuple[Instance, ...]:
    found = _read(str(data), Path(data).stat().st_mtime_ns if Path(data).exists() else 0)
    if isinstance(found, Unavailable):
        raise found
    return found


@lru_cache(maxsize=8)
def _read(data: str, changed: int) -> tuple[Instance, ...] | Unavailable:
    instances: dict[str, Instance] = {}
    try:
        for where, row in _rows(data):
            with blaming(f"{data}, {where}", "docs/swe.md has the format."):
                instance = _instance(row)
            if instances.setdefault(instance.id, instance) is not instance:
                raise InputError(f"{data}, {where}: the instance_id {instance.id!r} is there twice.")
    except Unavailable as error:  # remembered, since a hub takes long to fail
        return error
    if not instances:
        raise InputError(f"{data} holds no instances.")
    return tuple(instances.values())


def _rows(data: str) -> Iterator[tuple[str, Any]]:
    splits = rows_by_split(data)
    for place, row in splits.get("test") or next(iter(splits.values())):
        # The Hub's rows are not the user's to mend, so those that cannot be played are left out.
        if Path(data).exists() or not any(str(row.get(key)).strip() in ("", "[]") for key in NEEDED):
            yield place, row


def _instance(row: Any) -> Instance:
    if not isinstance(row, dict):
        raise ValueError("an instance must be an object")

    def text(key: str, needed: bool = False) -> str:
        if not isinstance(value := "" if row.get(key) is None else row[key], str) or (needed and not value.strip()):
            raise ValueError(f'"{key}" must be text{", and not empty" * needed}')
        return value

    def names(key: str) -> tuple[str, ...]:
        value = row.get(key) or []
        try:
            value = json.loads(value) if isinstance(value, str) else value
        except ValueError:
            value = None
        if not isinstance(value, list) or not all(isinstance(name, str) and "\0" not in name for name in value):
            raise ValueError(f'"{key}" must be a list of names')
        return tuple(dict.fromkeys(value))

    needed = [text(key, needed=True) for key in ("instance_id", "repo", "problem_statement", "patch")]
    if "\0" in needed[0] + needed[1]:
        raise ValueError('"instance_id" or "repo" holds a NUL character')
    if not re.fullmatch(r"([0-9a-fA-F]{7,64})?", text("base_commit")):
        raise ValueError('"base_commit" must be a hash, since a branch can move')
    if not names("FAIL_TO_PASS"):
        raise ValueError('"FAIL_TO_PASS" names no test')
    rest = text("base_commit"), text("test_patch"), text("setup_patch"), names("hidden_files")
    return Instance(needed[0], needed[1], needed[2], needed[3], names("FAIL_TO_PASS"), names("PASS_TO_PASS"), *rest)

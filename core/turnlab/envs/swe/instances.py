"""Reads instances in the format of SWE-bench and SWE-Gym."""

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from turnlab.data.files import errors_at, folder_digest
from turnlab.data.tables import rows_by_split
from turnlab.envs.swe import trees
from turnlab.errors import InputError

LEVELS = ("easy", "medium", "hard")
BOUNDS = {"solution": (8, 31), "verification": (17, 53)}  # level boundaries, in changed lines and in tests


@dataclass(frozen=True)
class Instance:
    """An instance is one issue to fix. Its `repr` goes into stages' ids, so its fields' names and order must stay."""

    id: str
    repo: str
    problem: str
    patch: str
    failing: tuple[str, ...]  # FAIL_TO_PASS
    passing: tuple[str, ...]  # PASS_TO_PASS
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
        """Return the folder that `repo` names beside the file of instances, if there is one."""
        path = (Path(data) if Path(data).is_dir() else Path(data).parent) / self.repo
        return path.resolve() if Path(data).exists() and path.is_dir() else None


def hash_instances(data: str) -> str:
    """Hash a table's instances, and any of their code that no commit pins."""
    instances = read_instances(data)
    folders = dict.fromkeys(filter(None, (each.source(data) for each in instances if not each.base_commit)))
    code = [folder_digest(folder, trees.sources(folder)) for folder in folders]
    return hashlib.sha256(repr((instances, code)).encode()).hexdigest()


def read_instances(data: str) -> tuple[Instance, ...]:
    return _read(str(data), Path(data).stat().st_mtime_ns if Path(data).exists() else None)


@lru_cache(maxsize=8)
def _read(data: str, changed: int | None) -> tuple[Instance, ...]:
    """Read a table's instances. `changed` is when its file last changed, or None for a data set on the Hub."""
    splits, instances = rows_by_split(data), dict[str, Instance]()
    for place, row in splits.get("test") or next(iter(splits.values())):
        # The user cannot mend the Hub's rows, so those with no issue or no failing test are left out.
        if changed is None and {str(row.get(key)).strip() for key in ("problem_statement", "FAIL_TO_PASS")} & {
            "",
            "[]",
        }:
            continue
        with errors_at(f"{data}, {place}", "docs/tools.md has the format."):
            instance = _instance(row)
            if instances.setdefault(instance.id, instance) is not instance:
                raise ValueError(f"the instance_id {instance.id!r} is there twice")
    if not instances:
        raise InputError(f"{data} holds no instances. docs/tools.md has the format.")
    return tuple(instances.values())


def _instance(row: Any) -> Instance:
    if not isinstance(row, dict):
        raise ValueError("an instance must be an object")
    required = {key: _text(row, key) for key in ("instance_id", "repo", "problem_statement", "patch")}
    for key in (key for key, value in required.items() if not value.strip()):
        raise ValueError(f'"{key}" is missing or empty')
    name, repo, problem, patch = required.values()
    failing, passing, hidden_files = (_names(row, key) for key in ("FAIL_TO_PASS", "PASS_TO_PASS", "hidden_files"))
    commit, test_patch, setup_patch = (_text(row, key) for key in ("base_commit", "test_patch", "setup_patch"))
    if "\0" in name + repo:
        raise ValueError('"instance_id" or "repo" holds a NUL character')
    if not re.fullmatch(r"([0-9a-fA-F]{7,64})?", commit):
        raise ValueError('"base_commit" must be a hash, since a branch can move')
    if not failing:
        raise ValueError('"FAIL_TO_PASS" names no test')
    return Instance(name, repo, problem, patch, failing, passing, commit, test_patch, setup_patch, hidden_files)


def _text(row: dict[str, Any], key: str) -> str:
    if not isinstance(row.get(key), str | None):
        raise ValueError(f'"{key}" must be text')
    return row.get(key) or ""


def _names(row: dict[str, Any], key: str) -> tuple[str, ...]:
    """Return the distinct names in a field, which holds a list or the JSON text of one."""
    value = row.get(key) or []
    with suppress(ValueError):
        value = json.loads(value) if isinstance(value, str) else value
    if not isinstance(value, list) or not all(isinstance(name, str) and "\0" not in name for name in value):
        raise ValueError(f'"{key}" must be a list of names')
    return tuple(dict.fromkeys(value))

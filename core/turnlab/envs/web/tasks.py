"""Reads task files: WebArena's, WebVoyager's, Online-Mind2Web's, DeepShop's, and any other of URLs and goals."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from turnlab.data.files import blaming, json_records
from turnlab.envs.web import checks, hosts
from turnlab.errors import InputError
from turnlab.types import Task

GOALS = ("goal", "intent", "ques", "confirmed_task")
URLS = ("url", "start_url", "web", "website")
TAGS = ("level", "difficulty", "category", "intent_template_id")
PLACEHOLDER = re.compile(r"__([A-Z][A-Z0-9]*(?:_[A-Z0-9]+)*)__")


def placeholders(task: Task) -> set[str]:
    """The sites that it needs the addresses of."""
    return set(PLACEHOLDER.findall(json.dumps([task.goal, task.data]))) | checks.sites_called(task.data["eval"])


def filled(value: Any, addresses: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: filled(each, addresses) for key, each in value.items()}
    if isinstance(value, list):
        return [filled(each, addresses) for each in value]
    return PLACEHOLDER.sub(lambda found: addresses.get(found[1], found[0]), value) if isinstance(value, str) else value


def read_tasks(path: str, webarena: bool = False) -> tuple[Task, ...]:
    """With `webarena`, their checks follow its rules, and not WebArena-Lite's."""
    if not Path(path).is_file():
        raise InputError(f"{path} is not a file of tasks: there is no such file.")
    status = Path(path).stat()
    return _read(Path(path), status.st_mtime_ns, status.st_size, webarena)


def is_webarena(path: str) -> bool:
    """Its tasks name their templates. WebArena-Lite's also name the tasks of WebArena that they were taken from."""
    rows = [row for _, row in json_records(Path(path), "task")]
    return all("intent_template" in row and "old_task_id" not in row for row in rows)


@lru_cache(maxsize=8)
def _read(path: Path, changed: int, size: int, webarena: bool) -> tuple[Task, ...]:
    tasks: dict[str, Task] = {}
    for number, (where, row) in enumerate(json_records(path, "task"), 1):
        with blaming(f"{path}, {where}"):
            if (task := _task(row, number, webarena)).id in tasks:
                raise ValueError(f"its id, {task.id}, is that of an earlier task")
        tasks[task.id] = task
    if not tasks:
        raise InputError(f"{path} holds no tasks.")
    return tuple(tasks.values())


def _text(row: dict[str, Any], keys: tuple[str, ...]) -> str:
    value = next((row[key] for key in keys if row.get(key) is not None), None)
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f'no "{keys[0]}" that is text (or {", ".join(keys[1:])})')
    return value.strip()


def _list(row: dict[str, Any], key: str) -> list[str]:
    values = [row[key]] if isinstance(row.get(key), str) else row.get(key) or []
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise ValueError(f'"{key}" is not a list of texts')
    return values


def _task(row: Any, number: int, webarena: bool) -> Task:
    if not isinstance(row, dict):
        raise ValueError("a task is a JSON object")
    goal, start = _text(row, GOALS), [url.strip() for url in _text(row, URLS).split("|AND|")]
    start = [f"https://{url}" if re.fullmatch(r"[a-z\d-]+(\.[a-z\d-]+)+(/.*)?", url) else url for url in start]
    for url in start:
        if not PLACEHOLDER.match(url) and not hosts.place(url):
            raise ValueError(f"{url!r} is not an http or https address")
    if not isinstance(log_in := row.get("storage_state") or None, str | None):
        raise ValueError('"storage_state" is not the name of a file')
    if not isinstance(tags := row.get("tags") or {}, dict):
        raise ValueError('"tags" is not an object')
    tags = {key: row[key] for key in TAGS if row.get(key) is not None} | tags
    if site := "+".join(_list(row, "sites") or _list(row, "web_name")):
        tags["site"] = site
    hosts.Hosts(more := _list(row, "hosts"), None)
    data = {"start": start, "hosts": more, "log_in": log_in, "eval": checks.checked(row.get("eval"), webarena)}
    name = next((row[key] for key in ("task_id", "id") if row.get(key) is not None), number)
    return Task(str(name), goal, data, {key: str(value) for key, value in tags.items()})

"""Reads task files: WebArena's, WebVoyager's, Online-Mind2Web's, DeepShop's, and any other of URLs and goals."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from turnlab.data.files import errors_at, file_digest, json_records
from turnlab.envs.web import checks
from turnlab.envs.web.hosts import Hosts, endpoint_of
from turnlab.errors import InputError
from turnlab.types import Task

GOAL_KEYS = ("goal", "intent", "ques", "confirmed_task")
URL_KEYS = ("url", "start_url", "web", "website")
TAG_KEYS = ("level", "difficulty", "category", "intent_template_id")
PLACEHOLDER = re.compile(r"__([A-Z][A-Z0-9]*(?:_[A-Z0-9]+)*)__")


def placeholders(task: Task) -> set[str]:
    """Return the names of the sites whose addresses a task needs, such as GITLAB for __GITLAB__."""
    names = set(PLACEHOLDER.findall(json.dumps([task.goal, task.data])))
    return names | {"SHOPPING"} if checks.calls_shopping_site(task.data["eval"]) else names


def with_addresses(value: Any, addresses: Mapping[str, str]) -> Any:
    """Return JSON data with each placeholder replaced by its site's address."""
    if isinstance(value, dict):
        return {key: with_addresses(each, addresses) for key, each in value.items()}
    if isinstance(value, list):
        return [with_addresses(each, addresses) for each in value]
    return PLACEHOLDER.sub(lambda found: addresses.get(found[1], found[0]), value) if isinstance(value, str) else value


def read_tasks(path: str, webarena: bool = False) -> tuple[Task, ...]:
    """Return the tasks in a file. With `webarena`, their checks follow WebArena's rules, and not WebArena-Lite's."""
    return _read(Path(path), file_digest(Path(path)), webarena)


def is_webarena(path: str) -> bool:
    """Say whether a file is WebArena's, whose tasks have templates. WebArena-Lite's have `old_task_id` as well."""
    rows = [row for _, row in json_records(Path(path), "task")]
    return all("intent_template" in row and "old_task_id" not in row for row in rows)


@lru_cache(maxsize=8)
def _read(path: Path, digest: str | None, webarena: bool) -> tuple[Task, ...]:
    """Read a file of tasks. `digest` only keeps the cache from answering for a file that has changed."""
    tasks: dict[str, Task] = {}
    for number, (where, row) in enumerate(json_records(path, "task"), 1):
        with errors_at(f"{path}, {where}"):
            task = _task(row, number, webarena)
            if task.id in tasks:
                raise ValueError(f"its id, {task.id}, is that of an earlier task")
        tasks[task.id] = task
    if not tasks:
        raise InputError(f"{path} holds no tasks. docs/web.md has the formats of a task file.")
    return tuple(tasks.values())


def _text(row: dict[str, Any], keys: tuple[str, ...]) -> str:
    value = next((row[key] for key in keys if row.get(key) is not None), None)
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f'it has no "{keys[0]}". Give a text under that name, or under {" or ".join(keys[1:])}')
    return value.strip()


def _task(row: Any, number: int, webarena: bool) -> Task:
    if not isinstance(row, dict):
        raise ValueError("a task must be a JSON object")
    goal, start = _text(row, GOAL_KEYS), [url.strip() for url in _text(row, URL_KEYS).split("|AND|")]
    start = [f"https://{url}" if re.fullmatch(r"[a-z\d-]+(\.[a-z\d-]+)+(/.*)?", url) else url for url in start]
    for url in start:
        if not PLACEHOLDER.match(url) and not endpoint_of(url):
            raise ValueError(f"{url!r} is not an http or https address")
    if not isinstance(log_in := row.get("storage_state") or None, str | None):
        raise ValueError('"storage_state" must be the name of a file')
    if not isinstance(tags := row.get("tags") or {}, dict):
        raise ValueError('"tags" must be a JSON object')
    tags = {key: row[key] for key in TAG_KEYS if row.get(key) is not None} | tags
    if site := "+".join(checks.text_list(row, "sites") or checks.text_list(row, "web_name")):
        tags["site"] = site
    hosts = checks.text_list(row, "hosts")
    Hosts(hosts)  # refuses a pattern that is not valid
    data = {"start": start, "hosts": hosts, "log_in": log_in, "eval": checks.parse(row.get("eval"), webarena)}
    name = next((row[key] for key in ("task_id", "id") if row.get(key) is not None), number)
    return Task(str(name), goal, data, {key: str(value) for key, value in tags.items()})

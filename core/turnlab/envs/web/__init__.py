"""Any website, with tasks from a file."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from turnlab.data.files import DataPath
from turnlab.envs.base import ListedConfig
from turnlab.envs.browser import BrowserConfig
from turnlab.envs.web import hosts
from turnlab.envs.web.checks import needs_judge
from turnlab.envs.web.sites import PORT, Setup, stop_all
from turnlab.envs.web.tasks import is_webarena, placeholders, read_tasks
from turnlab.errors import InputError, unknown
from turnlab.settings import setting
from turnlab.types import Env, Task

BLOCKED = r"(?i)verify(ing)? (that )?you are (a )?human|are you a robot|unusual traffic|characters you see below"


@dataclass
class WebConfig(BrowserConfig, ListedConfig):
    name: str = "web"
    data: str | None = None
    train_data: str | None = None
    task: str | None = None  # sites, joined by +
    rules: str | None = setting(None, choices=("webarena", "lite"))  # by default, the file's
    sites: str = ""  # NAME=ADDRESS, with spaces between
    hosts: str = ""
    start: str | None = None
    reset: str | None = None
    stop: str | None = None
    stateful: bool | None = setting(None, identity=False)
    hook_timeout: float = setting(300.0, above=0, identity=False)
    rate: float | None = setting(1.0, above=0, identity=False)  # page loads a second, for each host
    pause: float = setting(0.5, min=0)
    blocked: str | None = BLOCKED
    width: int = setting(1280, min=100, max=4000)
    height: int = setting(720, min=100, max=4000)
    pages: int = setting(8, min=1)
    timeout: float = setting(60.0, above=0, identity=False)

    def resolve(self) -> None:
        if not self.data:
            raise InputError("env=web needs a file of tasks, as env.data=FILE. docs/web.md has the formats.")
        self.data, self.train_data = (p and DataPath(Path(p).expanduser().resolve()) for p in self._files())
        self.max_steps = self.max_steps or 30
        try:
            re.compile(self.blocked or "")
        except re.error as error:
            raise InputError(f"env.blocked is not a regular expression: {error}.") from error
        hosts.Hosts(self.hosts.split(), "env.hosts")
        known = {site for path in filter(None, self._files()) for task in read_tasks(path) for site in _sites(task)}
        rules = self.rules or ("webarena" if is_webarena(self.data or "") else "lite")
        self.rules = None if rules == "lite" else rules  # as runs with those rules have always been stored
        for site in set(self.task.split("+") if self.task else ()) - known:
            raise unknown("env.task", site, sorted(known))
        if not (test := {(task.goal, *task.data["start"]) for task in self._read(self.data)}):
            raise InputError(f"{self.data} has no task that uses only {self.task}.")
        for task in self._read(self.train_data):
            if (task.goal, *task.data["start"]) in test:
                raise InputError(f"env.train_data holds a test task: {task.goal!r}. Take it out.")
        named = {name for task in self._tasks() for name in placeholders(task)}
        addresses = {name: os.environ[name] for name in named if os.environ.get(name)} | self.addresses()
        self.sites = " ".join(f"{name}={address}" for name, address in sorted(addresses.items()))
        self.addresses()
        if self.stateful is None:
            changes = any(task.data["log_in"] or "program_html" in (task.data["eval"] or {}) for task in self._tasks())
            self.stateful = bool(named or changes or self.start or self.reset or self.stop)

    def _files(self) -> tuple[str | None, str | None]:
        return self.data, self.train_data

    def _read(self, path: str | None) -> list[Task]:
        tasks = read_tasks(path, self.rules == "webarena") if path else ()
        return [task for task in tasks if not self.task or set(_sites(task) or [""]) <= set(self.task.split("+"))]

    def _tasks(self) -> list[Task]:
        return self._read(self.data) + self._read(self.train_data)

    def addresses(self) -> dict[str, str]:
        """By placeholder. Each may hold `{port}`."""
        found = {}
        for entry in self.sites.split():
            name, _, address = entry.partition("=")
            if not re.fullmatch(r"\w+", name) or not hosts.place(address.replace(PORT, "1")):
                raise InputError(f"env.sites: '{entry}' is not of the form NAME=http://host:port.")
            if PORT in address and not self.start:
                raise InputError(f"env.sites: {PORT} is for a site that env.start starts.")
            found[name.strip("_").upper()] = address.rstrip("/")
        return found

    def folder(self) -> Path:
        return Path(self.data or "").parent

    def log_in(self, name: str) -> Path | None:
        """A saved log-in, beside the tasks or under the current folder."""
        return next((path for path in (self.folder() / name, Path(name)) if path.is_file()), None)

    def site(self) -> Setup:
        """What has to be started, and kept from other runs."""
        origins = {*self.addresses().values()} or {url for task in self._tasks() for url in task.data["start"]}
        hooks = (self.start, self.reset, self.stop)
        return Setup(tuple(sorted(origins)), bool(self.stateful), *hooks, self.folder(), self.hook_timeout)

    def require_ready(self, judged: bool, reworded: bool, processes: int) -> None:
        if lacking := list(self._lacking(judged, reworded, processes)):
            raise InputError("env=web cannot start:" + "".join(f"\n- {each}" for each in lacking))

    def _lacking(self, judged: bool, reworded: bool, processes: int) -> Iterator[str]:
        tasks, addresses = self._tasks(), self.addresses()
        if unplaced := sorted({name for task in tasks for name in placeholders(task)} - addresses.keys()):
            yield (
                f"No address for {', '.join(unplaced)}. Give each as an environment variable of that name, or as "
                f"env.sites='{unplaced[0]}=http://host:port ...'; or choose other sites with env.task."
            )
        log_ins = {task.data["log_in"] for task in tasks} - {None}
        if not (self.start or self.reset) and (absent := sorted(name for name in log_ins if not self.log_in(name))):
            yield f"No saved log-in at {', '.join(absent)}, beside the tasks or under the current folder."
        if not judged and (count := sum(needs_judge(task.data["eval"]) for task in tasks)):
            yield f"No judge for {count} of the {len(tasks)} tasks. Name one, as judge=MODEL or judge=endpoint."
        elif not judged and reworded:
            yield "No judge for the writer's tasks. Name one, as judge=MODEL or judge=endpoint."
        if self.stateful and not self.reset:
            yield (
                "No env.reset for a site that may have state, so one episode's changes could win a later one. Give a "
                "command that restores the site; or set env.stateful=false, if no episode can change it."
            )
        if self.reset and not self.stateful:
            yield "With env.stateful=false, env.reset would run in the middle of other episodes. Unset one of them."
        if processes > 1 and self.stateful and not self.site().own:
            yield (
                f"train.processes={processes} would share a site that has state. Put {PORT} in its address, and in the "
                "names of the files that env.reset restores."
            )

    def listed(self) -> Mapping[str, Sequence[Task]]:
        return {"test": self._read(self.data), **self.divided(self._read(self.train_data))}

    def seeds(self, split: str, count: int, skip: int = 0, key: str | None = None) -> Sequence[int]:
        if count and split != "test" and not self.train_data:
            raise InputError(f"env.data holds test tasks only. Give those of the {split} split as env.train_data=FILE.")
        return super().seeds(split, count, skip, key)

    def task_settings(self) -> dict[str, Any]:
        named = ("name", "data", "train_data", "task", "rules")
        return {name: getattr(self, name) for name in named if getattr(self, name)}

    def make_task(self, seed: int) -> Task:
        task: Task = self.numbered(seed)
        return task if seed in self.splits()["test"] else replace(task, id=f"train/{task.id}")

    def reworded(self, task: Task, goal: str) -> Task:
        name = f"written/{hashlib.sha256(repr((goal, task.data['start'])).encode()).hexdigest()[:12]}"
        return Task(name, goal, task.data | {"eval": None}, task.tags)

    def is_feasible(self, task: Task) -> bool:
        return placeholders(task) <= self.addresses().keys()

    def open(self) -> Env:
        from turnlab.envs.web.env import WebEnv

        return WebEnv(self)

    def at_once(self) -> int:
        return 1 if self.stateful else self.pages

    def shutdown(self) -> None:
        stop_all()

    def supports(self, ability: str) -> bool:
        if ability == "submissions":
            return any(needs_judge(task.data["eval"]) for task in self._tasks())
        return ability == "reworded" or super().supports(ability)


def _sites(task: Task) -> list[str]:
    return task.tags["site"].split("+") if "site" in task.tags else []

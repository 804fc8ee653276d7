"""Tasks from a file, on any website."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from turnlab.data.files import DataPath, errors_at
from turnlab.envs.base import ListedConfig
from turnlab.envs.browser import BrowserConfig
from turnlab.envs.web.checks import needs_judge
from turnlab.envs.web.hosts import Hosts, endpoint_of
from turnlab.envs.web.sites import PORT, Setup, stop_all
from turnlab.envs.web.tasks import is_webarena, placeholders, read_tasks
from turnlab.errors import InputError, unknown
from turnlab.settings import setting
from turnlab.types import Env, Task

BLOCKED = r"(?i)verify(ing)? (that )?you are (a )?human|are you a robot|unusual traffic|characters you see below"


@dataclass
class WebConfig(BrowserConfig, ListedConfig):
    name: str = "web"
    data: str | None = setting(None, "The file of test tasks, which is required.")
    train_data: str | None = setting(None, "The file of training and validation tasks; with null, nothing is trained.")
    task: str | None = setting(None, "Keep the tasks that use only these sites, joined by +; null keeps all.")
    rules: str | None = setting(
        None, "Grade as WebArena or as WebArena-Lite does; null goes by env.data.", choices=("webarena", "lite")
    )
    sites: str = setting("", "The address of each placeholder in the tasks, as NAME=ADDRESS with spaces between.")
    hosts: str = setting("", "More hosts that the browser may reach, with spaces between; * is a wildcard.")
    start: str | None = setting(None, "A shell command that starts the site before a stage; null runs none.")
    reset: str | None = setting(None, "A shell command that restores the site before each episode; null runs none.")
    stop: str | None = setting(None, "A shell command that stops the site after a stage; null runs none.")
    stateful: bool | None = setting(
        None, "Whether episodes can change the site; null infers it from the tasks and hooks.", identity=False
    )
    hook_timeout: float = setting(
        300.0, "The seconds that env.start, env.reset and env.stop may each take.", above=0, identity=False
    )
    rate: float | None = setting(
        1.0, "The most page loads a second that a process makes of a host; null is no limit.", above=0, identity=False
    )
    pause: float = setting(0.5, "The seconds to wait after each call, before the page is observed.", min=0)
    blocked: str | None = setting(BLOCKED, "A short page that matches this regex is a fault; with null, none is.")
    width: int = setting(1280, "The window's width, in pixels.", min=100, max=4000)
    height: int = setting(720, "The window's height, in pixels.", min=100, max=4000)
    pages: int = setting(8, min=1)
    timeout: float = setting(60.0, above=0, identity=False)

    def resolve(self) -> None:
        if not self.data:
            raise InputError("env=web needs a file of tasks, as env.data=FILE. docs/web.md has the formats.")
        self.data = DataPath(Path(self.data).expanduser().resolve())
        self.train_data = self.train_data and DataPath(Path(self.train_data).expanduser().resolve())
        self.max_steps = self.max_steps or 30
        try:
            re.compile(self.blocked or "")
        except re.error as error:
            raise InputError(f"env.blocked is not a regular expression: {error}.") from error
        with errors_at("env.hosts"):
            Hosts(self.hosts.split())
        self._check_tasks()
        rules = self.rules or ("webarena" if is_webarena(self.data) else "lite")
        self.rules = None if rules == "lite" else rules  # the ids of stages have null for Lite's rules

        tasks = self._tasks()
        names = {name for task in tasks for name in placeholders(task)}
        addresses = {name: os.environ[name] for name in names if os.environ.get(name)} | self.addresses()
        self.sites = " ".join(f"{name}={address}" for name, address in sorted(addresses.items()))
        self.addresses()  # checks those that came from environment variables
        if self.stateful is None:
            changes_site = any(task.data["log_in"] or "program_html" in (task.data["eval"] or {}) for task in tasks)
            self.stateful = bool(names or changes_site or self.start or self.reset or self.stop)

    def _check_tasks(self) -> None:
        """Refuse an env.task that selects no task, and a training task that is also a test task."""
        in_files = [task for path in (self.data, self.train_data) if path for task in read_tasks(path)]
        known = {site for task in in_files for site in _sites(task)}
        if self.task and (strangers := set(self.task.split("+")) - known):
            raise unknown("env.task", min(strangers), sorted(known))
        test = {(task.goal, *task.data["start"]) for task in self._read(self.data)}
        if not test:
            raise InputError(f"{self.data} has no task that uses only {self.task}. Add sites to env.task.")
        for task in self._read(self.train_data):
            if (task.goal, *task.data["start"]) in test:
                raise InputError(f"env.train_data holds a test task: {task.goal!r}. Take it out.")

    def _read(self, path: str | None) -> list[Task]:
        """Return the tasks of a file that env.task selects."""
        tasks = read_tasks(path, self.rules == "webarena") if path else ()
        if not self.task:
            return list(tasks)
        return [task for task in tasks if _sites(task) and _sites(task) <= set(self.task.split("+"))]

    def _tasks(self) -> list[Task]:
        return self._read(self.data) + self._read(self.train_data)

    def addresses(self) -> dict[str, str]:
        """Return the addresses in env.sites, by the name of their placeholder. They may still hold `{port}`."""
        addresses = {}
        for entry in self.sites.split():
            name, _, address = entry.partition("=")
            if not re.fullmatch(r"\w+", name) or not endpoint_of(address.replace(PORT, "1")):
                raise InputError(f"env.sites: '{entry}' is not of the form NAME=http://host:port.")
            if PORT in address and not self.start:
                raise InputError(f"env.sites: {PORT} needs env.start, to start the site on that port.")
            addresses[name.strip("_").upper()] = address.rstrip("/")
        return addresses

    def log_in_file(self, name: str) -> Path | None:
        """Find a saved log-in, beside env.data or under the current folder."""
        return next((path for path in (Path(self.data or "").parent / name, Path(name)) if path.is_file()), None)

    def site_setup(self) -> Setup:
        urls = set(self.addresses().values()) or {url for task in self._tasks() for url in task.data["start"]}
        hooks, folder = (self.start, self.reset, self.stop), Path(self.data or "").parent
        return Setup(tuple(sorted(urls)), bool(self.stateful), *hooks, folder, self.hook_timeout)

    def require_ready(self, judged: bool, reworded: bool, processes: int) -> None:
        tasks, problems = self._tasks(), []
        if unknown_sites := sorted({name for task in tasks for name in placeholders(task)} - self.addresses().keys()):
            problems.append(
                f"No address for {', '.join(unknown_sites)}. Give each as an environment variable of that name, or as "
                f"env.sites='{unknown_sites[0]}=http://host:port ...'; or choose other sites with env.task."
            )
        log_ins = {task.data["log_in"] for task in tasks} - {None}
        missing = sorted(name for name in log_ins if not self.log_in_file(name))
        if missing and not (self.start or self.reset):  # a hook might write them
            problems.append(f"No saved log-in at {', '.join(missing)}, beside env.data or under the current folder.")
        if not judged and (count := sum(needs_judge(task.data["eval"]) for task in tasks)):
            problems.append(f"No judge for {count} of the {len(tasks)} tasks. Set judge=MODEL or judge=endpoint.")
        elif not judged and reworded:
            problems.append("No judge for the writer's tasks. Set judge=MODEL or judge=endpoint.")
        if self.stateful and not self.reset:
            problems.append(
                "No env.reset for a site that may have state, so one episode's changes could win a later one. Give a "
                "command that restores the site; or set env.stateful=false, if no episode can change it."
            )
        if self.reset and not self.stateful:
            problems.append("With env.stateful=false, env.reset would run in the middle of other episodes. Unset one.")
        if processes > 1 and self.stateful and not self.site_setup().is_per_process:
            problems.append(
                f"train.processes={processes} would share a site that has state. Put {PORT} in its address, and in the "
                "names of the files that env.reset restores."
            )
        if problems:
            raise InputError("\n- ".join(["env=web cannot start:", *problems]))

    def listed(self) -> Mapping[str, Sequence[Task]]:
        return {"test": self._read(self.data), **self.divided(self._read(self.train_data))}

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


def _sites(task: Task) -> set[str]:
    return set(task.tags["site"].split("+")) if "site" in task.tags else set()

"""An environment behind an OpenEnv server."""

import importlib.util
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from turnlab.envs.adapters.games import parse_options, seeded_task
from turnlab.envs.adapters.winning import WinRule
from turnlab.envs.base import DEFAULT_MAX_STEPS, EnvConfig
from turnlab.errors import InputError, needs_extra, require_plain_url, unknown
from turnlab.settings import setting
from turnlab.types import EnvFault, Task


@dataclass
class OpenEnvConfig(WinRule, EnvConfig):
    _task_fields = ("url", "task", "options", "fields", "success_field")

    name: str = "openenv"
    url: str | None = setting(None, "The address of a running OpenEnv server. It is required.")
    task: str | None = setting(None, "An optional label for what the server hosts, which keeps stored runs apart.")
    options: list[str] = setting([], "Arguments of the server's reset, each as NAME=VALUE.")
    instructions: str = setting("", "Text that is added to the system message.")
    fields: list[str] = setting([], "The fields of an observation that the policy is shown; if empty, all of them.")
    seeded: bool = setting(True, "Whether a seed always gives the same start. If not, no task is held out.")
    hidden_state: bool = setting(False, "Count tasks as different even if their first observations are equal.")
    show_errors: bool = setting(False, "Show the policy an error that a step raises, rather than count a fault.")
    sessions: int = setting(16, "The most sessions that one worker opens at once.", min=1, identity=False)
    timeout: float = setting(60.0, "Seconds to wait for each answer of the server.", above=0, identity=False)
    queue_timeout: float = setting(600.0, "Seconds to wait for a full server to free a place.", min=0, identity=False)

    def resolve(self) -> None:
        if not importlib.util.find_spec("websockets"):
            raise InputError(f"env=openenv {needs_extra('openenv')}")
        if not self.url:
            raise InputError("env=openenv needs env.url: a server's address, such as http://localhost:8000.")
        require_plain_url("env.url", self.url)
        self.require_at_most_one_rule()
        if "seed" in parse_options(self.options):
            raise InputError("env.options cannot set seed, since each task has its seed. Use env.task_seeds.")
        self.url, self.max_steps = self.url.rstrip("/"), self.max_steps or DEFAULT_MAX_STEPS

    def task_settings(self) -> dict[str, Any]:
        changed = ({} if self.seeded else {"seeded": False}) | ({"hidden_state": True} if self.hidden_state else {})
        return super().task_settings() | changed

    def task_resources(self) -> dict[str, Any]:
        return {"timeout": self.timeout, "queue_timeout": self.queue_timeout}

    def missing_dependency(self, seeds: Iterable[int] = ()) -> str | None:
        try:
            declared = self.schema["observation"].get("properties", {})
        except EnvFault as fault:
            return f"{fault}."
        for name in self.fields:
            if name not in declared:
                return str(unknown("field in env.fields", name, declared))
        if self.success_field and self.success_field.partition(".")[0] not in declared:
            return str(unknown("env.success_field", self.success_field, declared))
        return None

    @cached_property
    def schema(self) -> dict[str, Any]:
        """Fetch the JSON schemas of the server's actions and observations."""
        import requests

        try:
            response = requests.get(f"{self.url}/schema", timeout=self.timeout)
        except requests.RequestException as error:
            raise EnvFault(f"no OpenEnv server answers at {self.url} ({type(error).__name__})") from error
        with suppress(ValueError, LookupError, TypeError):
            return {part: dict(response.json()[part]) for part in ("action", "observation")}
        raise EnvFault(
            f"{self.url} is no OpenEnv server: /schema gives the status {response.status_code} and no schema"
        )

    def make_task(self, seed: int) -> Task:
        goal = ""  # if this seed fails, the task's episodes are faults, which name the cause
        if self.seeded:
            with closing(self.open()) as env:
                env.connect()  # a server that is gone says nothing about the seed, so no task is stored
                with suppress(EnvFault):
                    goal = env.begin(seed).text
        return seeded_task(self.task or "openenv", seed, goal, seed if self.hidden_state or not goal else None)

    def open(self) -> Any:
        from turnlab.envs.adapters.openenv_client import OpenEnvEpisode

        return OpenEnvEpisode(self)

    def at_once(self) -> int:
        return self.sessions

    def supports(self, ability: str) -> bool:
        return ability in ("native_reward", "tools", "queue")

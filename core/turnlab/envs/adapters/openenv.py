"""An environment behind an OpenEnv server."""

import importlib.util
import json
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from turnlab.envs.adapters.games import options_in, seed_of, seeded_task
from turnlab.envs.adapters.winning import Referee, WinRule
from turnlab.envs.base import USUAL_STEPS, EnvConfig
from turnlab.errors import InputError, needs_extra, require_plain_url, unknown
from turnlab.settings import setting
from turnlab.tool_calls import Schema, function_schema
from turnlab.types import End, Env, EnvFault, Observation, Step, Task

if TYPE_CHECKING:
    from turnlab.envs.adapters.openenv_session import Session

ACT = "act"  # the tool by which an action of several fields is given
UNSHOWN = ("metadata", "reward", "done")


@dataclass
class OpenEnvConfig(WinRule, EnvConfig):
    name: str = "openenv"
    url: str | None = None
    task: str | None = None  # a label for what the server plays, so that stored runs of another are not taken for these
    options: list[str] = field(default_factory=list)  # for its reset
    instructions: str = ""
    fields: list[str] = field(default_factory=list)  # of an observation, that the policy is shown
    seeded: bool = True  # whether a seed always gives the same start
    hidden_state: bool = False  # whether tasks that start alike may still differ
    show_errors: bool = False  # for a server that raises at an illegal move
    sessions: int = setting(16, min=1, identity=False)
    timeout: float = setting(60.0, above=0, identity=False)
    queue_timeout: float = setting(600.0, min=0, identity=False)

    def resolve(self) -> None:
        if not importlib.util.find_spec("websockets"):
            raise InputError(f"env=openenv {needs_extra('openenv')}")
        if not self.url:
            raise InputError("env=openenv needs env.url: a server's address, such as http://localhost:8000.")
        require_plain_url("env.url", self.url)
        self.named_rule()
        if "seed" in options_in(self.options):
            raise InputError("env.options cannot set seed: each task is a seed of its own.")
        self.url, self.max_steps = self.url.rstrip("/"), self.max_steps or USUAL_STEPS

    def task_settings(self) -> dict[str, Any]:
        names = ("name", "url", "task", "options", "fields", "success_field")
        unusual = ({} if self.seeded else {"seeded": False}) | ({"hidden_state": True} if self.hidden_state else {})
        return {name: getattr(self, name) for name in names} | unusual

    def task_means(self) -> dict[str, Any]:
        return {"timeout": self.timeout, "queue_timeout": self.queue_timeout}

    def missing_dependency(self, seeds: Any = ()) -> str | None:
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
        """Of its actions and observations."""
        from turnlab.envs.adapters.openenv_session import schema_at

        return schema_at(str(self.url), self.timeout)

    def make_task(self, seed: int) -> Task:
        goal = ""  # where this seed fails, its episodes are faults, which name the cause
        if self.seeded:
            with closing(_Adapter(self)) as env:
                env.connect()  # a server that is gone says nothing about the seed, so no task is stored
                with suppress(EnvFault):
                    goal = env.begin(seed).text
        return seeded_task(self.task or "openenv", seed, goal, seed if self.hidden_state or not goal else None)

    def open(self) -> Env:
        return _Adapter(self)

    def at_once(self) -> int:
        return self.sessions

    def supports(self, ability: str) -> bool:
        return ability in ("native_reward", "tools", "queue")


class _Adapter:
    """An action that is one text is the policy's reply. Any other is a tool, as are those of an MCP environment."""

    thread_safe = True
    _asks_goal = True

    def __init__(self, config: OpenEnvConfig) -> None:
        self.config = config
        self.session: Session | None = None
        self.native_tools: list[Schema] = []
        self.referee, self.refusals, self._closed = Referee(config), 0, False

    def reset(self, task: Task) -> Observation:
        self.instructions = self.config.instructions
        self.connect()
        first = self.begin(seed_of(task))
        if task.goal and first.text != task.goal:
            raise EnvFault(
                f"{self.config.url} began a task differently from before. If it now plays something else, change "
                "env.task. If it shows a time or an id, leave that out with env.fields. If it draws its own tasks, "
                "set env.seeded=false; no task is then held out for the test"
            )
        return first

    def connect(self) -> None:
        from turnlab.envs.adapters.openenv_session import join_queue

        config = self.config
        self.session = join_queue(str(config.url), config.timeout, config.queue_timeout, lambda: self._closed)
        if self._closed:  # while it waited
            self.close()

    def begin(self, seed: int) -> Observation:
        from turnlab.envs.adapters.openenv_session import Refused

        assert self.session
        config, action = self.config, self.config.schema["action"]
        fields = {name: own for name, own in action.get("properties", {}).items() if name != "metadata"}
        self.is_mcp = "tool_name" in fields and "arguments" in fields
        is_text = [own.get("type") for own in fields.values()] == ["string"]
        self.text_field = next(iter(fields)) if is_text else None

        try:
            first = self.session.ask("reset", options_in(config.options) | {"seed": seed})
            if self.is_mcp:
                self.native_tools = self.session.ask("step", {"type": "list_tools"})["observation"]["tools"]
            elif not self.text_field:
                parameters = {name: action[name] for name in ("required", "$defs") if name in action}
                about = action.get("description", "Take an action.")
                self.native_tools = [function_schema(ACT, about, {"type": "object", "properties": fields} | parameters)]
        except Refused as refusal:
            raise EnvFault(f"{config.url} failed to begin an episode: {refusal}") from refusal
        return Observation(self._text(first["observation"]) or "Begin.")

    def step(self, action: str) -> Step:
        if self.text_field:
            return self._sent({self.text_field: action})
        names = ", ".join(tool.get("function", tool)["name"] for tool in self.native_tools)
        return Step(Observation(f"Reply with a call of {names}."), native_reward=0.0)

    def call_tool(self, name: str, arguments: dict[str, Any]) -> Step:
        return self._sent(
            {"type": "call_tool", "tool_name": name, "arguments": arguments} if self.is_mcp else arguments
        )

    def _sent(self, action: dict[str, Any]) -> Step:
        from turnlab.envs.adapters.openenv_session import Refused

        assert self.session
        try:
            answer = self.session.ask("step", action)
        except Refused as refusal:
            if not refusal.is_invalid and not self.config.show_errors:
                advice = "If that is how it refuses a move, set env.show_errors=true"
                raise EnvFault(f"{self.config.url} raised an error in a step: {refusal}. {advice}") from refusal
            self.refusals += 1
            return Step(Observation(f"Error: {refusal}"), native_reward=0.0, metrics={"refused": self.refusals})
        seen, reward, is_over = answer["observation"], answer.get("reward"), bool(answer.get("done"))
        end = End.WON if self.referee.is_won(reward, is_over, seen) else End.LOST if is_over else None
        return Step(Observation(self._text(seen)), None, end, float(reward or 0), {"refused": self.refusals})

    def _text(self, seen: dict[str, Any]) -> str:
        if self.is_mcp and not self.config.fields:
            return _result_text(seen)
        hidden = (*UNSHOWN, (self.config.success_field or "").partition(".")[0])
        names = self.config.fields or [name for name in seen if name not in hidden]
        shown = {name: _as_text(seen[name]) for name in names if seen.get(name) not in (None, "", [], {})}
        return "".join(shown.values()) if len(names) == 1 else "\n".join(map(": ".join, shown.items()))

    def close(self) -> None:
        self._closed = True
        if self.session:
            self.session.close()


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _result_text(seen: dict[str, Any]) -> str:
    """Of an MCP environment. The observation that starts an episode has no result, and may have only metadata."""
    if error := seen.get("error"):
        return f"Error: {error.get('message', error) if isinstance(error, dict) else error}"
    result = seen.get("result")
    if isinstance(result, dict) and isinstance(parts := result.get("content"), list):
        return "\n".join(part.get("text") or f"[{part.get('type')}]" for part in parts)
    if result is not None or seen.get("tool_name"):
        return _as_text(result)
    own = {name: value for name, value in seen.items() if name not in UNSHOWN and value} or seen.get("metadata") or {}
    return "\n".join(f"{name}: {_as_text(value)}" for name, value in own.items())

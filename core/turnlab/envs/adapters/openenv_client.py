"""An episode on an OpenEnv server: its WebSocket session, and the queue for a server that is full.

The protocol is spoken directly, since OpenEnv's package brings 80 others. The client blocks, and has a thread that
answers the server's pings, so a session outlasts a long batch of sampling.
"""

import json
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.sync.client import connect

from turnlab.envs.adapters.games import parse_options, seed_of
from turnlab.envs.adapters.winning import Referee
from turnlab.tool_calls import Schema, function_schema
from turnlab.types import EnvFault, Observation, Step, Task

if TYPE_CHECKING:
    from turnlab.envs.adapters.openenv import OpenEnvConfig

RETRY_SECONDS = 0.25  # between tries at a server that other processes have filled
HIDDEN_FIELDS = ("metadata", "reward", "done")


class Refused(Exception):
    """The server answered a message with an error, and the session goes on."""

    def __init__(self, error: dict[str, Any]) -> None:
        details = (f"{'.'.join(map(str, each.get('loc', ())))}: {each.get('msg')}" for each in error.get("errors", ()))
        super().__init__("; ".join(details)[:300] or str(error.get("message"))[:300])
        self.is_invalid = error.get("code") == "VALIDATION_ERROR"


class ServerFull(Exception):
    pass


@dataclass
class _Queue:
    """This process's episodes that wait for one server. Only the first of them asks the server for a session."""

    first: threading.Lock = field(default_factory=threading.Lock)
    freed: threading.Event = field(default_factory=threading.Event)
    last_moved: float = 0.0  # when an episode last got a session


_queues: dict[str, _Queue] = defaultdict(_Queue)


class Session:
    """A WebSocket connection, for which the server keeps one environment."""

    def __init__(self, url: str, timeout: float) -> None:
        self.url, self.timeout = url, timeout
        # We send no pings: a server whose step blocks cannot answer one, and `timeout` is the limit on a step.
        options: dict[str, Any] = {"open_timeout": timeout, "ping_interval": None, "close_timeout": 1, "max_size": None}
        with ExitStack() as opened:
            try:
                self._socket = opened.enter_context(connect(f"ws{url.removeprefix('http')}/ws", **options))
            except (OSError, WebSocketException) as error:
                raise EnvFault(f"the server at {url} is gone, or takes no WebSocket at /ws: {error}") from error
            with suppress(Refused):
                self.ask("state")  # a full server says so only after the handshake
            self._opened = opened.pop_all()

    def ask(self, kind: str, data: dict[str, Any] | None = None) -> Any:
        """Send a message of the kind `state`, `reset` or `step`, and return the data of the server's answer."""
        try:
            with suppress(ConnectionClosed):  # the server may have sent its reason before it closed
                self._socket.send(json.dumps({"type": kind} if data is None else {"type": kind, "data": data}))
            answer = json.loads(self._socket.recv(self.timeout))
            is_error, content = answer["type"] == "error", dict(answer["data"])
            if not is_error and kind != "state":
                content["observation"] = dict(content["observation"])
        except TimeoutError as error:
            raise EnvFault(f"{self.url} did not answer {kind} within env.timeout={self.timeout:g} seconds") from error
        except ConnectionClosed as error:
            raise EnvFault(f"{self.url} closed the connection during {kind}") from error
        except (ValueError, LookupError, TypeError) as error:
            raise EnvFault(f"{self.url} answered {kind} with something that is not an OpenEnv message") from error
        if not is_error:
            return content
        if content.get("code") == "CAPACITY_REACHED":
            raise ServerFull(content.get("message"))
        if content.get("code") in ("VALIDATION_ERROR", "EXECUTION_ERROR"):
            raise Refused(content)
        raise EnvFault(f"{self.url} failed with {content.get('code')}: {str(content.get('message'))[:300]}")

    def close(self) -> None:
        """End the session, and wait until the server has freed its place for the next episode in the queue."""
        with suppress(ConnectionClosed, TimeoutError):
            self._socket.send(json.dumps({"type": "close"}))
            self._socket.recv(1)
        self._opened.close()
        _queues[self.url].freed.set()


class OpenEnvEpisode:
    """An episode on a server. If the server's action is one text field, a reply fills it; any other is a tool."""

    thread_safe = True
    _asks_goal = True
    session: Session | None = None

    def __init__(self, config: "OpenEnvConfig") -> None:
        self.config, self.url = config, str(config.url)
        self.native_tools: list[Schema] = []
        self.referee, self.refusals, self._closed = Referee(config), 0, False

    def reset(self, task: Task) -> Observation:
        self.instructions = self.config.instructions
        self.connect()
        first = self.begin(seed_of(task))
        if task.goal and first.text != task.goal:
            raise EnvFault(
                f"{self.url} began a task differently from before. If it now hosts something else, change env.task. "
                "If it shows a time or an id, leave that out with env.fields. If it draws its own tasks, "
                "set env.seeded=false; no task is then held out for the test"
            )
        return first

    def connect(self) -> None:
        """Open a session once the server has room. Give up if the queue stands still for `env.queue_timeout`."""
        queue, joined, limit = _queues[self.url], time.monotonic(), self.config.queue_timeout
        with queue.first:
            while not self.session and not self._closed:
                queue.freed.clear()
                try:
                    self.session = Session(self.url, self.config.timeout)
                    queue.last_moved = time.monotonic()
                except ServerFull as full:
                    if time.monotonic() - max(joined, queue.last_moved) >= limit:
                        raise EnvFault(f"{self.url} was full for env.queue_timeout={limit:g} seconds: {full}") from None
                    queue.freed.wait(RETRY_SECONDS)
        if self._closed:
            self.close()
            raise EnvFault("the episode was closed while it waited for a session")

    def begin(self, seed: int) -> Observation:
        """Reset the server's environment, and find out how it takes actions."""
        assert self.session
        action = self.config.schema["action"]
        fields = {name: schema for name, schema in action.get("properties", {}).items() if name != "metadata"}
        self.is_mcp = "tool_name" in fields and "arguments" in fields
        is_text = [schema.get("type") for schema in fields.values()] == ["string"]
        self.text_field = next(iter(fields)) if is_text else None
        try:
            first = self.session.ask("reset", parse_options(self.config.options) | {"seed": seed})
            if self.is_mcp:
                self.native_tools = self.session.ask("step", {"type": "list_tools"})["observation"]["tools"]
            elif not self.text_field:
                parameters = {"type": "object", "properties": fields}
                parameters |= {name: action[name] for name in ("required", "$defs") if name in action}
                self.native_tools = [function_schema("act", action.get("description", "Take an action."), parameters)]
        except Refused as refusal:
            raise EnvFault(f"{self.url} failed to begin an episode: {refusal}") from refusal
        return Observation(self._text(first["observation"]) or "Begin.")

    def step(self, action: str) -> Step:
        if self.text_field:
            return self._send({self.text_field: action})
        names = ", ".join(tool.get("function", tool)["name"] for tool in self.native_tools)
        return Step(Observation(f"Reply with a call of {names}."), native_reward=0.0, invalid=True)

    def call_tool(self, name: str, arguments: dict[str, Any]) -> Step:
        return self._send(
            {"type": "call_tool", "tool_name": name, "arguments": arguments} if self.is_mcp else arguments
        )

    def _send(self, action: dict[str, Any]) -> Step:
        assert self.session
        try:
            answer = self.session.ask("step", action)
        except Refused as refusal:
            if not refusal.is_invalid and not self.config.show_errors:
                remedy = "If that is how it refuses a move, set env.show_errors=true"
                raise EnvFault(f"{self.url} raised an error in a step: {refusal}. {remedy}") from refusal
            self.refusals += 1
            return Step(Observation(f"Error: {refusal}"), None, None, 0.0, {"refused": self.refusals}, invalid=True)
        fields, reward = answer["observation"], answer.get("reward")
        end = self.referee.end(reward, answer.get("done"), truncated=False, fields=fields)
        return Step(Observation(self._text(fields)), None, end, float(reward or 0), {"refused": self.refusals})

    def _text(self, fields: dict[str, Any]) -> str:
        """Return the text that the policy is shown for the fields of an observation."""
        if self.is_mcp and not self.config.fields:
            return _mcp_text(fields)
        hidden = (*HIDDEN_FIELDS, (self.config.success_field or "").partition(".")[0])
        names = self.config.fields or [name for name in fields if name not in hidden]
        shown = {name: _as_text(fields[name]) for name in names if fields.get(name) not in (None, "", [], {})}
        return "".join(shown.values()) if len(names) == 1 else "\n".join(map(": ".join, shown.items()))

    def close(self) -> None:
        self._closed = True
        if self.session:
            self.session.close()


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _mcp_text(fields: dict[str, Any]) -> str:
    """Return the text of an MCP environment's observation. The first has no result, and may have only metadata."""
    if error := fields.get("error"):
        return f"Error: {error.get('message', error) if isinstance(error, dict) else error}"
    result = fields.get("result")
    if isinstance(result, dict) and isinstance(result.get("content"), list):
        return "\n".join(part.get("text") or f"[{part.get('type')}]" for part in result["content"])
    if result is not None or fields.get("tool_name"):
        return _as_text(result)
    shown = {name: value for name, value in fields.items() if name not in HIDDEN_FIELDS and value}
    return "\n".join(f"{name}: {_as_text(value)}" for name, value in (shown or fields.get("metadata") or {}).items())

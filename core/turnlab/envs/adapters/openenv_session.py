"""OpenEnv's protocol: a WebSocket for each episode, and a queue for a server that is full.

It is spoken directly, since OpenEnv's own package brings 80 others. The client blocks, and has a thread that answers
the server's pings, so a session outlasts a long batch of sampling.
"""

import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

import requests
from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.sync.client import connect

from turnlab.types import EnvFault

ASK_AGAIN = 0.25  # seconds between tries at a server that others have filled


class Refused(Exception):
    """The server took a message, and answered with an error. The session goes on."""

    def __init__(self, error: dict[str, Any]) -> None:
        details = (f"{'.'.join(map(str, each.get('loc', ())))}: {each.get('msg')}" for each in error.get("errors", ()))
        super().__init__("; ".join(details)[:300] or str(error.get("message"))[:300])
        self.is_invalid = error.get("code") == "VALIDATION_ERROR"


class _Full(Exception):
    pass


@dataclass
class _Queue:
    """This process's episodes that wait for one server. Only the first of them asks it."""

    first: threading.Lock = field(default_factory=threading.Lock)
    freed: threading.Event = field(default_factory=threading.Event)
    moved: float = 0.0  # when an episode last got a session


_queues: dict[str, _Queue] = defaultdict(_Queue)


def schema_at(url: str, timeout: float) -> dict[str, Any]:
    try:
        response = requests.get(f"{url}/schema", timeout=timeout)
    except requests.RequestException as error:
        raise EnvFault(f"no OpenEnv server answers at {url} ({type(error).__name__})") from error
    with suppress(ValueError, LookupError, TypeError):
        return {part: dict(response.json()[part]) for part in ("action", "observation")}
    raise EnvFault(f"{url} is no OpenEnv server: it answers {response.status_code} at /schema, and gives none")


def join_queue(url: str, timeout: float, patience: float, given_up: Callable[[], bool]) -> "Session":
    """A session, once there is room. `patience` is the seconds for which the queue may stand still."""
    queue, joined = _queues[url], time.monotonic()
    with queue.first:
        while not given_up():
            queue.freed.clear()
            try:
                session = Session(url, timeout)
            except _Full as full:
                if time.monotonic() - max(joined, queue.moved) >= patience:
                    raise EnvFault(f"{url} was full for env.queue_timeout={patience:g} seconds: {full}") from None
                queue.freed.wait(ASK_AGAIN)
            else:
                queue.moved = time.monotonic()
                return session
    raise EnvFault("the episode was closed while it waited for a session")


class Session:
    def __init__(self, url: str, timeout: float) -> None:
        self.url, self.timeout = url, timeout
        # No pings of ours: a server whose step blocks cannot answer one, and `timeout` is the limit on that.
        options: dict[str, Any] = {"open_timeout": timeout, "ping_interval": None, "close_timeout": 1, "max_size": None}
        with ExitStack() as opened:
            try:
                self._socket = opened.enter_context(connect(f"ws{url.removeprefix('http')}/ws", **options))
            except (OSError, WebSocketException) as error:
                raise EnvFault(f"{url} is gone, or takes no WebSocket at /ws: {error}") from error
            with suppress(Refused):
                self.ask("state")  # a full server says so only after the handshake
            self._opened = opened.pop_all()

    def ask(self, kind: str, data: dict[str, Any] | None = None) -> Any:
        try:
            with suppress(ConnectionClosed):  # it may have said why
                self._socket.send(json.dumps({"type": kind} | ({} if data is None else {"data": data})))
            answer = json.loads(self._socket.recv(self.timeout))
            kind_of_answer, content = answer["type"], dict(answer["data"])
            if kind_of_answer != "error" and kind != "state":
                content["observation"] = dict(content["observation"])
        except TimeoutError as error:
            raise EnvFault(f"{self.url} did not answer {kind} within env.timeout={self.timeout:g} seconds") from error
        except ConnectionClosed as error:
            raise EnvFault(f"{self.url} closed the connection during {kind}") from error
        except (ValueError, LookupError, TypeError) as error:
            raise EnvFault(f"{self.url} answered {kind} with what is no message of OpenEnv's") from error
        if kind_of_answer != "error":
            return content
        if content.get("code") == "CAPACITY_REACHED":
            raise _Full(content.get("message"))
        if content.get("code") in ("VALIDATION_ERROR", "EXECUTION_ERROR"):
            raise Refused(content)
        raise EnvFault(f"{self.url} failed with {content.get('code')}: {str(content.get('message'))[:300]}")

    def close(self) -> None:
        """The server hangs up once it has freed the place, so the next in the queue finds room at its first try."""
        with suppress(ConnectionClosed, TimeoutError):
            self._socket.send(json.dumps({"type": "close"}))
            self._socket.recv(1)
        self._opened.close()
        _queues[self.url].freed.set()

"""Starts, resets and stops a site with the user's hooks, and keeps one that has state to one run at a time."""

import atexit
import fcntl
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from turnlab.envs.web.hosts import Place, place
from turnlab.errors import InputError
from turnlab.types import EnvFault, state_name

PORT = "{port}"
# It waits for its input to close, so the site stops even if this process is killed. It holds the locks until then.
WATCHDOG = """read _; sh -c "$1"; [ -n "$2" ] && kill -TERM "-$2" || exit 0
for _ in $(seq 100); do kill -0 "-$2" || exit 0; sleep 0.05; done; kill -KILL "-$2" """


@dataclass(frozen=True)
class Setup:
    addresses: tuple[str, ...]
    stateful: bool
    start: str | None
    reset: str | None
    stop: str | None
    folder: Path
    timeout: float

    @property
    def own(self) -> bool:
        """Whether each process starts a copy of its own, with data of its own."""
        return all(PORT in text for text in (*self.addresses, self.reset or PORT))


class Running:
    def __init__(self, setup: Setup) -> None:
        self.setup, self.held = setup, ExitStack()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = str(free.getsockname()[1])
        with self.held:
            self._log = self.held.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
            places = {place(address) for address in setup.addresses if PORT not in address and setup.stateful}
            shared = dict(sorted(map(_lock_of, filter(None, places))))
            if setup.stateful and not setup.own and not shared:  # each has a server, and all have the same files
                shared = {state_name(str(setup.folder), setup.reset): "the data that env.reset restores"}
            self._start([self._lock(name, what) for name, what in shared.items()])
            self.held = self.held.pop_all()

    def filled(self, text: str) -> str:
        return text.replace(PORT, self.port)

    def _lock(self, name: str, what: str) -> int:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "turnlab" / "sites"
        folder.mkdir(parents=True, exist_ok=True)
        file = self.held.enter_context((folder / f"{name}.lock").open("a"))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"Waiting for another run to finish with {what}.", flush=True)
            fcntl.flock(file, fcntl.LOCK_EX)
        return file.fileno()

    def _spawn(self, script: str, *arguments: str, locks: list[int] | None = None) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            ["sh", "-c", self.filled(script), "sh", *arguments],
            cwd=self.setup.folder,
            stdin=subprocess.DEVNULL if locks is None else subprocess.PIPE,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            pass_fds=locks or (),
        )

    def _said(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 500))
        return f" It wrote: {text}" if (text := self._log.read().decode(errors="replace").strip()) else ""

    def _start(self, locks: list[int]) -> None:
        """The hook may be the server itself, or a command that starts one and returns."""
        setup = self.setup
        server = self._spawn(setup.start) if setup.start else None
        if server or setup.stop:
            watchdog = self._spawn(
                WATCHDOG, self.filled(setup.stop or ":"), str(server.pid) if server else "", locks=locks
            )
            self.held.callback(self._stop, watchdog, server)
        deadline = time.monotonic() + setup.timeout
        for where in filter(None, (place(self.filled(address)) for address in setup.addresses) if server else ()):
            while not _answers(where):
                if server and server.poll():
                    raise InputError(f"env.start ended with status {server.returncode}.{self._said()}")
                if time.monotonic() > deadline:
                    raise InputError(f"{where[0]}:{where[1]} did not answer within env.hook_timeout.{self._said()}")
                time.sleep(0.05)

    def _stop(self, watchdog: subprocess.Popen[bytes], server: subprocess.Popen[bytes] | None) -> None:
        assert watchdog.stdin
        watchdog.stdin.close()
        deadline = time.monotonic() + self.setup.timeout
        while watchdog.poll() is None and time.monotonic() < deadline:
            if server:
                server.poll()  # or it would linger as a zombie, which the watchdog takes to be alive
            time.sleep(0.02)
        for process in filter(None, (watchdog, server)):
            _end(process)

    def reset(self) -> None:
        if not self.setup.reset:
            return
        self._log.truncate(self._log.seek(0))
        hook = self._spawn(self.setup.reset)
        try:
            if hook.wait(self.setup.timeout):
                raise EnvFault(f"env.reset ended with status {hook.returncode}.{self._said()}")
        except subprocess.TimeoutExpired as error:
            raise EnvFault(f"env.reset did not end within env.hook_timeout.{self._said()}") from error
        finally:
            _end(hook)


def _lock_of(where: Place) -> tuple[str, str]:
    """Return the name of a site's lock, and the site's name for messages."""
    host = socket.gethostname() if re.fullmatch(r"localhost|127\.[\d.]+|::1", where[0]) else where[0]
    return f"{host}-{where[1]}", f"{where[0]}:{where[1]}"


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _answers(where: Place) -> bool:
    with suppress(OSError), socket.create_connection(where, timeout=1):
        return True
    return False


_running: dict[Setup, Running] = {}


def running(setup: Setup) -> Running:
    if setup not in _running:
        stop_all()  # which may hold the locks that this one needs
        _running[setup] = Running(setup)
    return _running[setup]


@atexit.register
def stop_all() -> None:
    while _running:
        _running.popitem()[1].held.close()

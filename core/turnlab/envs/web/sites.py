"""Starts, resets and stops a site with the user's hooks, and lets only one run at a time use a site that has state."""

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

from turnlab.envs.web.hosts import endpoint_of
from turnlab.errors import InputError
from turnlab.log import notify
from turnlab.types import EnvFault, state_name

PORT = "{port}"
# This script waits until its input closes, runs env.stop ($1), and ends the server's process group ($2). So the site
# stops even if this process is killed. The script inherits the site's locks, and holds them until it has finished.
WATCHDOG = """read _; sh -c "$1"; [ -n "$2" ] && kill -TERM "-$2" || exit 0
for _ in $(seq 100); do kill -0 "-$2" || exit 0; sleep 0.05; done; kill -KILL "-$2" """


@dataclass(frozen=True)
class Setup:
    """The settings that say how a site is run. Episodes with equal setups share one running site."""

    addresses: tuple[str, ...]
    stateful: bool
    start: str | None
    reset: str | None
    stop: str | None
    folder: Path
    timeout: float

    @property
    def is_per_process(self) -> bool:
        """Say whether each process starts a separate copy of the site, with separate data."""
        return all(PORT in text for text in (*self.addresses, self.reset or PORT))


class RunningSite:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = str(free.getsockname()[1])
        with ExitStack() as self.cleanup:
            self._log = self.cleanup.enter_context(tempfile.TemporaryFile("a+b"))
            self._start([self._lock(name, what) for name, what in _shared_state(setup).items()])
            self.cleanup = self.cleanup.pop_all()  # the site has started, so leave it running

    def with_port(self, text: str) -> str:
        return text.replace(PORT, self.port)

    def _lock(self, name: str, what: str) -> int:
        """Wait for the lock of this name, and return its file descriptor."""
        folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "turnlab" / "sites"
        folder.mkdir(parents=True, exist_ok=True)
        file = self.cleanup.enter_context((folder / f"{name}.lock").open("a"))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            notify(f"waiting for another run to finish with {what}.")
            fcntl.flock(file, fcntl.LOCK_EX)
        return file.fileno()

    def _spawn(self, script: str, *arguments: str, locks: list[int] | None = None) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            ["sh", "-c", self.with_port(script), "sh", *arguments],
            cwd=self.setup.folder,
            stdin=subprocess.DEVNULL if locks is None else subprocess.PIPE,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            pass_fds=locks or (),
        )

    def _last_output(self) -> str:
        """Return the end of the hooks' output, as a sentence to add to a message."""
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 500))
        text = self._log.read().decode(errors="replace").strip()
        return f" It wrote: {text}" if text else ""

    def _start(self, locks: list[int]) -> None:
        """Run env.start, which may be the server or may start one and return, and wait until the site answers."""
        setup = self.setup
        server = self._spawn(setup.start) if setup.start else None
        if server or setup.stop:
            stop, group = self.with_port(setup.stop or ":"), str(server.pid) if server else ""
            self.cleanup.callback(self._stop, self._spawn(WATCHDOG, stop, group, locks=locks), server)
        deadline = time.monotonic() + setup.timeout
        for address in map(self.with_port, setup.addresses):
            while server and not _answers(address):
                if server.poll():
                    raise InputError(f"env.start ended with status {server.returncode}.{self._last_output()}")
                if time.monotonic() > deadline:
                    raise InputError(
                        f"{address} did not answer within env.hook_timeout of env.start.{self._last_output()}"
                    )
                time.sleep(0.05)

    def _stop(self, watchdog: subprocess.Popen[bytes], server: subprocess.Popen[bytes] | None) -> None:
        assert watchdog.stdin
        watchdog.stdin.close()
        deadline = time.monotonic() + self.setup.timeout
        while watchdog.poll() is None and time.monotonic() < deadline:
            if server:
                server.poll()  # reap the server, since the watchdog would take a zombie to be alive
            time.sleep(0.02)
        for process in filter(None, (watchdog, server)):
            _kill_group(process)

    def reset(self) -> None:
        if not self.setup.reset:
            return
        self._log.truncate(self._log.seek(0))
        hook = self._spawn(self.setup.reset)
        try:
            if hook.wait(self.setup.timeout):
                raise EnvFault(f"env.reset ended with status {hook.returncode}.{self._last_output()}")
        except subprocess.TimeoutExpired as error:
            raise EnvFault(f"env.reset did not end within env.hook_timeout.{self._last_output()}") from error
        finally:
            _kill_group(hook)


def _shared_state(setup: Setup) -> dict[str, str]:
    """Return the site's state that other runs could change, as a map from a lock's name to a description."""
    if not setup.stateful or setup.is_per_process:
        return {}
    shared = {}
    for host, port in filter(None, [endpoint_of(address) for address in setup.addresses if PORT not in address]):
        machine = socket.gethostname() if re.fullmatch(r"localhost|127\.[\d.]+|::1", host) else host
        shared[f"{machine}-{port}"] = f"{host}:{port}"
    if not shared:  # each run has a separate server, but they all have the same files
        return {state_name(str(setup.folder), setup.reset): "the data that env.reset restores"}
    return dict(sorted(shared.items()))  # all runs lock in one order, so that none deadlocks


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _answers(address: str) -> bool:
    endpoint = endpoint_of(address)
    assert endpoint
    with suppress(OSError), socket.create_connection(endpoint, timeout=1):
        return True
    return False


_running: dict[Setup, RunningSite] = {}


def running(setup: Setup) -> RunningSite:
    """Return the running site of this setup, and start it first if need be."""
    if setup not in _running:
        stop_all()  # an earlier site may hold the locks that this one needs
        _running[setup] = RunningSite(setup)
    return _running[setup]


@atexit.register
def stop_all() -> None:
    while _running:
        _running.popitem()[1].cleanup.close()

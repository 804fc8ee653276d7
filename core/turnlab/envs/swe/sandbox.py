"""Runs a command on a copy of a repository: with no network, no writes elsewhere, and within limits."""

import json
import os
import select
import shutil
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

from turnlab.envs.swe.trees import scratch
from turnlab.errors import InputError

TESTBED = "/testbed"  # where SWE-bench's images have the code
IMAGE_PATH = "/opt/miniconda3/envs/testbed/bin"
SYSTEM_PATHS = [f"{top}/{name}" for top in ("", "/usr") for name in ("bin", "sbin", "lib", "lib32", "lib64", "libexec")]
SYSTEM_PATHS += ["/usr/include", "/usr/share", "/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime"]
MAX_OUTPUT_BYTES = 2**25
MAX_PROCESSES = 256
GB = 2**30


class CommandResult(NamedTuple):
    output: str
    status: int
    stopped: str = ""  # the limit that stopped the command, if any


@dataclass(frozen=True)
class Sandbox:
    """Runs commands under Apptainer if it has an image, and otherwise under bubblewrap."""

    python: str  # the interpreter that bubblewrap shows
    memory: float  # GB
    disk: float  # GB
    image: Path | None = None
    hidden: Sequence[Path] = ()  # paths that bubblewrap must cover, even inside the folders that it shows

    def run(self, command: str, folder: Path, seconds: float, at: str = TESTBED) -> CommandResult:
        path = IMAGE_PATH if self.image else Path(self.python).parent
        script = (
            f"ulimit -c 0; ulimit -d {round(self.memory * 2**20)}; ulimit -f {round(self.disk * 2**21)}; cd {at}; "
            f'export PATH="$2:/usr/local/bin:/usr/bin:/bin" HOME=/tmp LANG=C.UTF-8 PYTHONPATH={at}/src:{at} '
            "PYTHONDONTWRITEBYTECODE=1 PYTHONHASHSEED=0 OMP_NUM_THREADS=1; "
            '"$(command -v bash || echo sh)" -c "$1"; exit $?'
        )
        with scratch() as workdir:
            prefix = self._apptainer(folder, at, workdir) if self.image else self._bubblewrap(folder, at)
            return self._watch([*prefix, "/bin/sh", "-c", script, "sh", command, str(path)], folder, seconds)

    def _apptainer(self, folder: Path, at: str, workdir: str) -> list[str]:
        options = "--quiet exec --containall --no-eval --net --network none --no-mount hostfs,bind-paths,cwd --pwd /"
        options += " --no-privs" if os.geteuid() == 0 else ""
        return [apptainer(), *options.split(), "--workdir", workdir, "--bind", f"{folder}:{at}", str(self.image)]

    def _bubblewrap(self, folder: Path, at: str) -> list[str]:
        words = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--as-pid-1", "--die-with-parent", "--new-session"]
        words += ["--cap-drop", "ALL", "--hostname", "localhost", "--proc", "/proc", "--dev", "/dev"]
        for writable in ("/tmp", "/dev/shm"):
            words += ["--size", str(round(self.disk * GB)), "--tmpfs", writable]
        shown = [Path(each) for each in (*SYSTEM_PATHS, *python_paths(self.python)["roots"])]
        for each in shown:
            words += ["--ro-bind-try", str(each), str(each)]
        for secret in self.hidden:
            # A folder may be shown under several names, as /lib and /usr/lib are.
            holders = [each for each in shown if each.resolve() in secret.parents]
            for seen in {holder / secret.relative_to(holder.resolve()) for holder in holders}:
                cover = ["--tmpfs", str(seen), "--remount-ro"] if secret.is_dir() else ["--ro-bind", os.devnull]
                words += [*cover, str(seen)]
        return [*words, "--bind", str(folder), at, "--remount-ro", "/dev", "--remount-ro", "/"]

    def _watch(self, words: list[str], folder: Path, seconds: float) -> CommandResult:
        """Run a process, and collect its output until it ends or meets a limit."""
        variables = {name: os.environ[name] for name in ("PATH", "HOME") if self.image and name in os.environ}
        output, stopped, checks, size_before = bytearray(), "", 0, size_of(folder)
        with subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=variables, cwd="/"
        ) as process:
            assert process.stdout
            started = time.monotonic()
            try:
                while not stopped:
                    if select.select([process.stdout], [], [], 0.05)[0]:
                        chunk = os.read(process.stdout.fileno(), 2**16)
                        output += chunk
                        with suppress(subprocess.TimeoutExpired):
                            if not chunk and process.wait(0.05) is not None:
                                break
                    elapsed = time.monotonic() - started
                    if len(output) > MAX_OUTPUT_BYTES:
                        stopped = "output"
                    elif elapsed > seconds:
                        stopped = "time"
                    elif elapsed > (checks + 1) / 10:  # check memory ten times a second, and the disk once
                        checks += 1
                        full = checks % 10 == 0 and size_of(folder) - size_before > self.disk * GB
                        stopped = "disk" if full else self._exceeded_limit(process)
            finally:
                _kill(process)
        return CommandResult(output.decode(errors="replace"), process.returncode, stopped)

    def _exceeded_limit(self, process: subprocess.Popen[bytes]) -> str:
        """Name the limit that a command's processes exceed together, if any. `ulimit` only holds each one alone."""
        sizes = []
        for descendant in _descendants(process):
            with suppress(psutil.Error):
                sizes.append(descendant.memory_info().rss)
        if len(sizes) > MAX_PROCESSES:
            return "processes"
        return "memory" if sum(sizes) > self.memory * GB else ""


def _descendants(process: subprocess.Popen[bytes]) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return psutil.Process(process.pid).children(recursive=True)
    return []


def _kill(process: subprocess.Popen[bytes]) -> None:
    """Kill the processes inside a sandbox first, so that the sandbox's process ends only once all of them have."""
    if process.poll() is None:
        for descendant in _descendants(process):
            with suppress(psutil.Error):
                descendant.kill()
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        process.kill()


def size_of(folder: Path) -> int:
    """Return the bytes that a folder's files take, counting at least one block for each."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += max(os.lstat(f"{parent}/{name}").st_size, 4096)
    return total


def apptainer() -> str:
    return shutil.which("apptainer") or shutil.which("singularity") or ""


@cache
def python_paths(python: str) -> dict[str, list[str]]:
    """Return the folders that a Python needs in order to run, as `roots`, and those that it imports from, as `path`."""
    code = (
        "import json, os.path as p, sys; real = p.dirname(p.dirname(p.realpath(sys.executable)));"
        "print(json.dumps({'roots': [sys.prefix, sys.base_prefix, real], 'path': sys.path}))"
    )
    try:
        found = json.loads(subprocess.run([python, "-I", "-c", code], capture_output=True, check=True).stdout)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        raise InputError(f"env.python: {python} could not be run. Give the path of a working Python.") from error
    return {"roots": sorted(set(found["roots"]) - {"/", "/usr"}), "path": found["path"]}


@cache
def missing_bubblewrap(python: str, search_path: str | None) -> str | None:
    """Return a message if bubblewrap is not on this PATH, or cannot make a sandbox on this machine."""
    if not shutil.which("bwrap", path=search_path):
        return (
            "there is no sandbox for the agent's commands. Install bubblewrap, as with `apt install bubblewrap`, "
            "or give Apptainer images in env.images."
        )
    with scratch() as folder:
        result = Sandbox(python, 4, 1).run("true", Path(folder), 60)
    return f"bubblewrap cannot make a sandbox here: {result.output.strip()}" if result.status else None

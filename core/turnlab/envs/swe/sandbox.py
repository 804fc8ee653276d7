"""Runs a command on a copy of a repository: with no network, no writes elsewhere, and within limits."""

import json
import os
import select
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

from turnlab.errors import InputError

TESTBED = "/testbed"  # where SWE-bench's images have the code
IMAGE_PATH = "/opt/miniconda3/envs/testbed/bin"
SYSTEM = [f"{top}/{name}" for top in ("", "/usr") for name in ("bin", "sbin", "lib", "lib32", "lib64", "libexec")]
SYSTEM += ["/usr/include", "/usr/share", "/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime"]
FLOOD = 2**25  # bytes of output
PROCESSES = 256
GB = 2**30


class Ran(NamedTuple):
    output: str
    status: int
    stopped: str = ""  # the limit that it met


@dataclass(frozen=True)
class Sandbox:
    python: str  # for bubblewrap
    memory: float  # GB
    disk: float
    image: Path | None = None  # for Apptainer
    hidden: Sequence[Path] = ()  # of what bubblewrap would show

    def run(self, command: str, folder: Path, seconds: float, at: str = TESTBED) -> Ran:
        path = IMAGE_PATH if self.image else Path(self.python).parent
        script = (
            f"ulimit -c 0; ulimit -d {round(self.memory * 2**20)}; ulimit -f {round(self.disk * 2**21)}; cd {at}; "
            f'export PATH="$2:/usr/local/bin:/usr/bin:/bin" HOME=/tmp LANG=C.UTF-8 PYTHONPATH={at}/src:{at} '
            "PYTHONDONTWRITEBYTECODE=1 PYTHONHASHSEED=0 OMP_NUM_THREADS=1; "
            '"$(command -v bash || echo sh)" -c "$1"; exit $?'
        )
        with tempfile.TemporaryDirectory(prefix="turnlab-", ignore_cleanup_errors=True) as scratch:
            walls = self._apptainer(folder, at, scratch) if self.image else self._bubblewrap(folder, at)
            return self._watch([*walls, "/bin/sh", "-c", script, "sh", command, str(path)], folder, seconds)

    def _apptainer(self, folder: Path, at: str, scratch: str) -> list[str]:
        options = "--quiet exec --containall --no-eval --net --network none --no-mount hostfs,bind-paths,cwd --pwd /"
        options += " --no-privs" * (os.geteuid() == 0)
        return [apptainer(), *options.split(), "--workdir", scratch, "--bind", f"{folder}:{at}", str(self.image)]

    def _bubblewrap(self, folder: Path, at: str) -> list[str]:
        words = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--as-pid-1", "--die-with-parent", "--new-session"]
        words += ["--cap-drop", "ALL", "--hostname", "localhost", "--proc", "/proc", "--dev", "/dev"]
        for scratch in ("/tmp", "/dev/shm"):
            words += ["--size", str(round(self.disk * GB)), "--tmpfs", scratch]
        shown = [Path(each) for each in (*SYSTEM, *interpreter(self.python)["roots"])]
        for each in shown:
            words += ["--ro-bind-try", str(each), str(each)]
        for secret in self.hidden:
            for seen in {
                each / secret.relative_to(real) for each in shown if (real := each.resolve()) in secret.parents
            }:
                cover = ["--tmpfs", str(seen), "--remount-ro"] if secret.is_dir() else ["--ro-bind", os.devnull]
                words += [*cover, str(seen)]
        return [*words, "--bind", str(folder), at, "--remount-ro", "/dev", "--remount-ro", "/"]

    def _watch(self, words: list[str], folder: Path, seconds: float) -> Ran:
        variables = {name: os.environ[name] for name in ("PATH", "HOME") if self.image and name in os.environ}
        with subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=variables, cwd="/"
        ) as process:
            assert process.stdout
            output, stopped, looks, before = bytearray(), "", 0, size_of(folder)
            top, started = psutil.Process(process.pid), time.monotonic()
            try:
                while not stopped:
                    if select.select([process.stdout], [], [], 0.05)[0]:
                        output += (chunk := os.read(process.stdout.fileno(), 2**16))
                        with suppress(subprocess.TimeoutExpired):
                            if not chunk and process.wait(0.05) is not None:
                                break
                    if len(output) > FLOOD:
                        stopped = "output"
                    elif (elapsed := time.monotonic() - started) > seconds:
                        stopped = "time"
                    elif elapsed > (looks + 1) / 10:
                        looks += 1
                        full = looks % 10 == 0 and size_of(folder) - before > self.disk * GB
                        stopped = "disk" if full else self._excess(top)
            finally:
                _kill(process, top)
        return Ran(output.decode(errors="replace"), process.returncode, stopped)

    def _excess(self, top: psutil.Process) -> str:
        """`ulimit` holds each process, and this all of them together."""
        sizes = []
        for each in _below(top):
            with suppress(psutil.Error):
                sizes.append(each.memory_info().rss)
        return "processes" if len(sizes) > PROCESSES else "memory" if sum(sizes) > self.memory * GB else ""


def _below(top: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return top.children(recursive=True)
    return []


def _kill(process: subprocess.Popen[bytes], top: psutil.Process) -> None:
    """From inside: the sandbox's own process then ends only once all in its namespace have."""
    if process.poll() is None:
        for each in _below(top):
            with suppress(psutil.Error):
                each.kill()
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        process.kill()


def size_of(folder: Path) -> int:
    def sizes() -> Iterator[int]:
        for parent, _, names in os.walk(folder):
            for name in names:
                with suppress(OSError):
                    yield max(os.lstat(f"{parent}/{name}").st_size, 4096)

    return sum(sizes())


def apptainer() -> str:
    return shutil.which("apptainer") or shutil.which("singularity") or ""


@cache
def interpreter(python: str) -> dict[str, list[str]]:
    """The folders that it needs, and those that it imports from."""
    code = (
        "import json, os.path as p, sys; real = p.dirname(p.dirname(p.realpath(sys.executable)));"
        "print(json.dumps({'roots': [sys.prefix, sys.base_prefix, real], 'path': sys.path}))"
    )
    try:
        found = json.loads(subprocess.run([python, "-I", "-c", code], capture_output=True, check=True).stdout)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        raise InputError(f"env.python: {python} is not a Python that runs.") from error
    return {"roots": sorted(set(found["roots"]) - {"/", "/usr"}), "path": found["path"]}


@cache
def missing_bubblewrap(python: str, programs: str | None) -> str | None:
    """Tried once for each PATH of `programs`."""
    if not shutil.which("bwrap", path=programs):
        return (
            "there is no sandbox for the agent's commands. Install bubblewrap, as with `apt install bubblewrap`, "
            "or give Apptainer images in env.images."
        )
    with tempfile.TemporaryDirectory() as folder:
        ran = Sandbox(python, 4, 1).run("true", Path(folder), 60)
    return f"bubblewrap cannot make a sandbox here: {ran.output.strip()}" if ran.status else None

"""Notes which processes drive a study, so that `cancel` can stop them and no others."""

import os
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from turnlab.launch.submission import Submission
from turnlab.store.files import read_json, write_json

PLANNED = "stages.txt"  # the ids of all the stages that a command has taken on


@contextmanager
def driving(folder: Path) -> Iterator[None]:
    note = folder / f"driver-{socket.gethostname()}-{os.getpid()}.json"
    facts = {"host": socket.gethostname(), "pid": os.getpid(), "started": psutil.Process().create_time()}
    # The command line stops cleanly on SIGTERM. A notebook would die of it, so that is to be interrupted instead.
    interrupt = signal.getsignal(signal.SIGTERM) is not signal.default_int_handler
    write_json(note, facts | {"interrupt": interrupt})
    try:
        yield
    finally:
        note.unlink(missing_ok=True)


def under_way(store: Path, on_other_hosts: bool = True) -> list[Path]:
    """List the folders of the commands that are running, or whose SLURM jobs are.

    Whether a driver on another host still runs cannot be known.
    """
    tops = [store / "studies", store / "single"]
    folders = [
        path.parent for top in tops for path in top.rglob("slurm.json") if Submission(path.parent).is_under_way()
    ]
    for path in (path for top in tops for path in top.rglob("driver-*.json")):
        with suppress(FileNotFoundError):
            note = read_json(path)
            if _process_of(note) if note["host"] == socket.gethostname() else on_other_hosts:
                folders.append(path.parent)
    return folders


def _process_of(note: dict[str, Any]) -> psutil.Process | None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(note["pid"])
        is_same = abs(process.create_time() - note["started"]) < 2  # or else the id has been given to another
        return process if is_same and process.status() != psutil.STATUS_ZOMBIE else None
    return None


def stop_drivers(folder: Path) -> tuple[int, list[str]]:
    """Stop this host's commands that drive a study. Return their number, and the other hosts that may have some."""
    stopped, elsewhere = [], []
    for path in folder.glob("driver-*.json"):
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            note = read_json(path)
            if note["host"] != socket.gethostname():
                elsewhere.append(note["host"])
                continue
            path.unlink()
            if process := _process_of(note):
                process.send_signal(signal.SIGINT if note.get("interrupt") else signal.SIGTERM)
                stopped.append(process)
    psutil.wait_procs(stopped, timeout=5)
    return len(stopped), elsewhere

"""A worker process. It is sent the path of one stage after another, and keeps its imports warm between them."""

import os
import queue
import sys
import threading
import time
import traceback
from pathlib import Path

from filelock import FileLock

from turnlab.settings import InputError
from turnlab.store.jobs import LOG, Job
from turnlab.training import jobs


def execute(job: Job) -> None:
    """Run a stage, unless another process finishes it first, and record how it ended."""
    with FileLock(job.path / "lock"):
        if job.done:
            return
        started = time.monotonic()
        try:
            result = jobs.run(job)
        except Exception as error:
            traceback.print_exc()
            job.fail(str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}")
        else:
            job.finish({"seconds": time.monotonic() - started} | result)


def main() -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    paths: queue.Queue[Path] = queue.Queue()

    def listen() -> None:
        for line in requests:
            paths.put(Path(os.fsdecode(bytes.fromhex(line.decode()))))
        os._exit(0)  # the launcher has gone, however it went

    threading.Thread(target=listen, daemon=True).start()
    while True:
        job = Job(paths.get())
        with (job.path / LOG).open("ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        execute(job)
        sys.stdout.flush()
        sys.stderr.flush()
        answers.write(b"\n")


if __name__ == "__main__":
    main()

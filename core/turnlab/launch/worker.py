"""A local worker process. It is sent one stage's path after another, and keeps its imports warm."""

import gc
import os
import queue
import signal
import threading
import time
from pathlib import Path

from turnlab.launch.execute import execute_with_log
from turnlab.store.jobs import Job


def main() -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # At Python's usual 700, the search for cycles walks all of torch and every cached game every few seconds.
    gc.set_threshold(50_000)
    paths: queue.Queue[Path] = queue.Queue()

    def listen() -> None:
        for line in requests:
            paths.put(Path(os.fsdecode(bytes.fromhex(line.decode()))))
        os.killpg(os.getpid(), signal.SIGKILL)  # the launcher has gone, however it went

    threading.Thread(target=listen, daemon=True).start()
    while True:
        job, started = Job(paths.get()), time.monotonic()
        cause = execute_with_log(job) or ""
        if time.monotonic() - started > 30:  # such a stage may leave a large model in a cycle
            gc.collect()
        answers.write(cause.encode(errors="replace").hex().encode() + b"\n")


if __name__ == "__main__":
    main()

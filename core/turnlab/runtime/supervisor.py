"""Runs a program, and ends all of its processes once it exits or this script's standard input closes.

    python supervisor.py LOCK_FILE WORD...

A stage keeps that input open, so the program ends however the stage does, even by SIGKILL. The script is run by its
path, and imports nothing of turnlab, so that it starts at once.
"""

import ctypes
import fcntl
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

PR_SET_CHILD_SUBREAPER = 36
GRACE_SECONDS = 2  # between SIGTERM and SIGKILL


def end_descendants() -> None:
    for number in (signal.SIGTERM, *[signal.SIGKILL] * 3):  # a dying process may start another
        for process in (left := psutil.Process().children(recursive=True)):
            with suppress(psutil.Error):
                process.send_signal(number)
        psutil.wait_procs(left, GRACE_SECONDS)


def main(lock: str, *words: str) -> int:
    # A retry waits here until no process of the last attempt can write to the run's folder.
    fcntl.flock(os.open(lock, os.O_CREAT | os.O_WRONLY, 0o666), fcntl.LOCK_EX)
    if sys.platform == "linux":  # adopt the processes that leave their parents, as those of Ray do
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    def follow_the_stage() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    try:
        threading.Thread(target=follow_the_stage, daemon=True).start()
        status = subprocess.Popen(words, stdin=subprocess.DEVNULL, start_new_session=True).wait()
    except KeyboardInterrupt:
        status = -signal.SIGTERM
    except OSError as error:
        print(f"{words[0]} cannot be run: {error.strerror}.")
        status = 127
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    end_descendants()
    return status if status >= 0 else 128 - status  # as a shell reports a signal


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

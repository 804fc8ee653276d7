"""Asks math-verify whether two LaTeX answers are equal.

It runs in a process of its own, with this file as the script. math-verify's time limits are signals, which work only
in the main thread and do not stop arithmetic in C, so a reply such as 9^{9^{9^9}} would otherwise hang a run.
"""

import atexit
import json
import logging
import os
import signal
import subprocess
import sys
import threading
from functools import cache, lru_cache

CPU_SECONDS = 5  # for one comparison; it is not wall time, so that a busy machine changes no grade
_lock = threading.Lock()


@lru_cache(maxsize=4096)
def equal(given: str, wanted: str) -> bool:
    """Compare a reply's answer with the right one. An answer that takes too long to compare is wrong."""
    with _lock:
        server, verdict = _server(os.getpid()), ""
        assert server.stdin and server.stdout
        try:
            print(json.dumps([given, wanted]), file=server.stdin, flush=True)
            verdict = server.stdout.readline()
        finally:
            if not verdict:  # the process died, or this call was interrupted and the next would read its verdict
                _server.cache_clear()
                _stop(server)
    if not verdict and server.returncode != -signal.SIGPROF:
        raise RuntimeError(f"math-verify's process ended with status {server.returncode}.")
    return verdict == "True\n"


@cache
def _server(pid: int) -> subprocess.Popen[str]:
    """Start math-verify's process. `pid` is the caller's, so that a forked process starts another."""
    pipe = subprocess.PIPE
    server = subprocess.Popen([sys.executable, "-P", __file__], stdin=pipe, stdout=pipe, text=True, process_group=0)
    atexit.register(_stop, server)
    return server


def _stop(server: subprocess.Popen[str]) -> None:
    with server:
        server.kill()


def _serve() -> None:
    from math_verify import parse, verify

    logging.disable()  # it warns that its own time limits are off
    verdicts, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # its signal has no handler, and so ends the process
        given, wanted = (
            parse(f"\\boxed{{{latex}}}", extraction_mode="first_match", parsing_timeout=0) for latex in json.loads(line)
        )
        print(bool(verify(wanted, given, timeout_seconds=0)), file=verdicts, flush=True)


if __name__ == "__main__":
    _serve()

"""Runs one stage from its folder, in whichever process a launcher has chosen."""

import asyncio
import bdb
import os
import shutil
import sys
import time
import traceback
from contextlib import suppress

from turnlab.launch.failures import explain
from turnlab.launch.processes import run_together
from turnlab.launch.resources import needs_of
from turnlab.rollout import time_limit
from turnlab.stages import kinds
from turnlab.store.jobs import CHECKPOINT, LOG, Job


def execute(job: Job, interactive: bool = False) -> str | None:
    """Run a stage, unless another process finishes it first. Returns the cause of a failure."""
    with job.lock():
        if job.available:
            return None
        try:
            job.files.mkdir(parents=True, exist_ok=True)
            for leftover in {*job.files.glob(".*.[0-9]*"), *job.path.glob(".*.[0-9]*")}:  # of a killed process
                if not leftover.name.startswith(".job.json"):  # which drivers write, without the lock
                    shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
            job.begin()
            started = time.monotonic()
            result = run_together(job) if needs_of(job.spec()).processes > 1 else kinds.run(job)
            job.finish({"seconds": time.monotonic() - started} | result)
            if (job.kind, job.spec().keep) != ("rl", "resumable"):
                (job.files / CHECKPOINT).unlink(missing_ok=True)
        except (Exception, SystemExit, asyncio.CancelledError) as error:  # users' code raises the last two as well
            if interactive and isinstance(error, bdb.BdbQuit):  # `q` at a breakpoint ends the whole command
                raise KeyboardInterrupt from None
            cause = explain(error, job)
            with suppress(OSError):
                job.log(traceback.format_exc())
            with suppress(OSError):
                job.fail(cause)
            return cause
    return None


def execute_with_log(job: Job) -> str | None:
    """In a process of turnlab's own. All that the stage prints goes to its log."""
    time_limit.enforce()
    with suppress(OSError), (job.path / LOG).open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    cause = execute(job)
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    return cause

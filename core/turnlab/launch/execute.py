"""Runs one stage from its folder: in this process, or as several side by side or as the tasks of its SLURM job."""

import asyncio
import bdb
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from turnlab.errors import InputError
from turnlab.launch.resources import needs_of
from turnlab.plugins.usercode import located
from turnlab.rollout import time_limit
from turnlab.stages import kinds
from turnlab.store.jobs import CHECKPOINT, LOG, Job


def execute(job: Job, interactive: bool = False) -> str | None:
    """Run a stage, unless another process finishes it first. Return the cause of a failure, or None."""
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
    """Run a stage in a worker or a SLURM job, and send all that it prints to its log."""
    time_limit.enforce()
    with suppress(OSError), (job.path / LOG).open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    cause = execute(job)
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    return cause


SRUN = "TURNLAB_SRUN"  # set in our SLURM jobs, which have a task for each process


class EndedBySlurm(BaseException):
    """A time limit, preemption or a lost node has ended the stage's processes.

    That is no failure of the stage, so it passes every handler and ends the job. The next job resumes the run.
    """


def run_together(job: Job) -> dict[str, Any]:
    """Run a stage as several processes, and return its result. The first process to fail ends the others."""
    count = needs_of(job.spec()).processes
    with tempfile.TemporaryDirectory(dir=job.path, prefix=f".world.{os.getpid()}.") as meeting:
        command = [sys.executable, "-m", "turnlab.launch.ranks", str(job.path), meeting]
        starts: list[tuple[list[str], dict[str, str]]]
        if SRUN in os.environ:
            cores = f"--cpus-per-task={os.environ.get('SLURM_CPUS_PER_TASK', 1)}"
            starts = [(["srun", f"--ntasks={count}", cores, "--kill-on-bad-exit", "--export=ALL", *command], {})]
        else:
            loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
            starts = [(command, loopback | {"RANK": str(rank), "LOCAL_RANK": str(rank)}) for rank in range(count)]
        children = [subprocess.Popen(words, stdin=subprocess.PIPE, env=os.environ | own) for words, own in starts]
        try:
            while None in (statuses := [child.poll() for child in children]) and not any(statuses):
                time.sleep(0.2)
        finally:
            for child in children:
                with child:
                    child.terminate()
        if not any(statuses):
            result: dict[str, Any] = json.loads(Path(meeting, "result").read_text())
            return result
        if causes := sorted(Path(meeting).glob("cause-*")):
            raise InputError(causes[0].read_text())
        killed = f"one of the stage's {count} processes was killed (status {next(filter(None, statuses))})."
        if SRUN in os.environ:
            raise EndedBySlurm(killed)
        raise InputError(f"{killed} If memory ran out: {LESS_MEMORY}")


LESS_MEMORY = "Lower policy.batch_tokens, policy.batch_episodes or launcher.workers."


def explain(error: BaseException, job: Job) -> str:
    chain = "".join(traceback.format_exception(error))  # libraries wrap the system's error in their own
    if "No space left on device" in chain or "Disk quota exceeded" in chain:
        return f"the disk is full, or over its quota, at {job.files}. Free some space, or set scratch= or keep=none."
    if isinstance(error, bdb.BdbQuit):
        return f"a breakpoint needs launcher=inline: {located(error)}"
    return str(error) if isinstance(error, InputError) else located(error)

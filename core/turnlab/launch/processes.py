"""Runs one stage as several processes: side by side on this machine, or as the tasks of its SLURM job."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from turnlab.errors import InputError
from turnlab.launch.failures import LESS_MEMORY
from turnlab.launch.resources import needs_of
from turnlab.store.jobs import Job

SRUN = "TURNLAB_SRUN"  # set in our SLURM jobs, which have a task for each process


class EndedBySlurm(BaseException):
    """A time limit, preemption or a lost node has ended the stage's processes.

    That is no failure of the stage, so it passes every handler and ends the job. The next job resumes the run.
    """


def run_together(job: Job) -> dict[str, Any]:
    """The first process to fail ends the others, and gives the cause."""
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
        killed = f"one of its {count} processes was killed (status {next(filter(None, statuses))})."
        if SRUN in os.environ:
            raise EndedBySlurm(killed)
        raise InputError(f"{killed} If memory ran out: {LESS_MEMORY}")

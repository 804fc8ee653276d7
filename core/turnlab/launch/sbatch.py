"""Talks to SLURM: submits through submitit, and reads the queue from squeue, since many sites have no sacct."""

import getpass
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from turnlab.errors import InputError
from turnlab.launch.config import LauncherConfig
from turnlab.launch.resources import Needs, sbatch_options

ENDED = (
    "COMPLETED",
    "CANCELLED",
    "FAILED",
    "TIMEOUT",
    "PREEMPTED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "BOOT_FAIL",
    "DEADLINE",
)
NO_ROOM = re.compile(r"MaxSubmit|job submit limit|temporarily unavailable|queue is full", re.IGNORECASE)
# submitit asks for SIGUSR2 before the time limit, which would kill the processes that srun has started. Checkpoints are
# periodic, so no warning is needed; and since submitit always names a signal, it is given one that does nothing.
NO_WARNING = "CONT@0"


class Unreachable(OSError):
    """The controller did not answer. Nothing can be concluded about any job."""


class NoRoom(Exception):
    """A limit on submitted jobs has been reached."""


def _ask(*command: str) -> str:
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=variables)
    except subprocess.TimeoutExpired as error:
        raise Unreachable(f"{command[0]} did not answer in two minutes.") from error
    if done.returncode:
        raise Unreachable(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout


def require_slurm() -> None:
    for program in ("sbatch", "squeue", "scontrol", "scancel", "srun"):
        if not shutil.which(program):
            raise InputError(f"launcher=slurm needs SLURM, and {program} is not on the PATH. Use launcher=local here.")


@cache
def max_array_size() -> int:
    found = re.search(r"MaxArraySize\s*=\s*(\d+)", _ask("scontrol", "show", "config"))
    return max(1, int(found[1])) if found else 1001


def states() -> dict[str, str]:
    """Return the state of each of the user's SLURM jobs. A job is remembered for some minutes after its end."""
    lines = _ask("squeue", "--noheader", "--all", "--array", "--states=all", "-u", getpass.getuser(), "-o", "%i %T")
    return {line.split()[0]: line.split()[1] for line in lines.splitlines()}


def alive(state: str | None) -> bool:
    return state is not None and state not in ENDED


def cancel(jobs: Sequence[str]) -> None:
    if jobs:
        _ask("scancel", *jobs)


def release_after(job: str, others: Sequence[str], delay: int) -> None:
    """Let a held job start once the others have ended, however they ended, and `delay` seconds have passed."""
    after = ",".join(f"afterany:{other}" for other in others)
    _ask("scontrol", "update", f"JobId={job}", f"Dependency={after}", f"StartTime=now+{delay}")
    _ask("scontrol", "release", job)


def own_job() -> str | None:
    if "SLURM_ARRAY_TASK_ID" in os.environ:
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ.get("SLURM_JOB_ID")


def log_of(folder: Path, job: str) -> Path:
    return folder / f"{job}_0_log.out"


def submit(
    function: Callable[..., object],
    arguments: Sequence[Any],
    *,
    name: str,
    folder: Path,
    config: LauncherConfig,
    variables: dict[str, str],
    needs: Needs | None = None,
    **options: Any,
) -> list[str]:
    """Submit one job array, with a task for each argument, and return the tasks' ids."""
    from submitit import SlurmExecutor
    from submitit.core.utils import FailedJobError

    if not f"{name}{folder}".isprintable():  # a line's end would begin a command of the batch script
        raise InputError(f"SLURM cannot write its logs to {str(folder)!r}. Give an out= with no control character.")
    executor = SlurmExecutor(folder)
    asked = {"signal": NO_WARNING} | sbatch_options(config, needs) | options
    executor.update_parameters(
        job_name=name,
        array_parallelism=len(arguments),
        stderr_to_stdout=True,
        use_srun=False,  # only a stage of several processes needs it, and calls it itself
        setup=[*config.setup, *(f"export {key}={shlex.quote(value)}" for key, value in variables.items())],
        additional_parameters={option.replace("-", "_"): value for option, value in asked.items()},
    )
    try:
        with _outside_any_job():
            return [job.job_id for job in executor.map_array(function, list(arguments))]
    except FailedJobError as error:
        if NO_ROOM.search(str(error)):
            raise NoRoom(str(error)) from error
        kind = Unreachable if re.search("Unable to contact|timed out", str(error)) else InputError
        raise kind(f"sbatch refused the job: {' '.join(str(error).split())}") from error


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """Hide this job's SLURM variables, so that the jobs that it submits do not inherit its allocation."""
    inherited = [name for name in os.environ if name.startswith(("SLURM_", "SLURMD_", "SUBMITIT_", "CUDA_VISIBLE"))]
    hidden = {name: os.environ.pop(name) for name in inherited if not name.startswith("SLURM_CONF")}
    try:
        yield
    finally:
        os.environ.update(hidden)

"""The stage `command`: one run of the user's own program, and the reading of its log."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from turnlab.config.command import VARIABLE, CommandRun, filled
from turnlab.errors import InputError
from turnlab.logs.command_log import read_run, reading_of
from turnlab.plugins import command_files, usercode
from turnlab.plugins.dependencies import Dependency, Present, command_variables, digest
from turnlab.runtime import supervisor
from turnlab.stages.graph import Graph, Section
from turnlab.stages.inputs import Inputs, StageResult
from turnlab.store.files import read_json, write_json, write_lines
from turnlab.store.jobs import LOG, METRICS, STOP, Job
from turnlab.store.origin import Origin

EXITED = "exited.json"  # left once the program has exited with 0: how its log was then to be read
LAST_LINES, LAST_BYTES = 10, 2000  # of the program's output, in the cause of a failure
SLURM_SIGNAL_SECONDS = 3
# turnlab gives its own stages these. A program has one only if the user's shell has it.
OURS = ["HF_HUB_OFFLINE", "HF_HUB_DISABLE_PROGRESS_BARS", "TOKENIZERS_PARALLELISM", "PYTHONSAFEPATH"]
OURS += ["MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_", "TORCH_CUDNN_SDPA_DEPRIORITIZED", "OPENBLAS_NUM_THREADS"]


def add_command(graph: Graph, config: CommandRun, seed: int, label: str) -> str:
    """Add a run of the program. Only its words and seed are in its id, so naming another score reruns nothing."""
    section = Section(config.command, vars(config.command) | {"run": config.words}, {"run": config.words}, {})
    return graph.add("command", {"command": section}, {"seed": seed}, label, 1)


def run(stage: Inputs) -> StageResult:
    job, command, started = stage.job, stage.spec.config["command"], time.monotonic()
    reading, exited = reading_of(command), job.path / EXITED
    earlier_output = (job.path / LOG).stat().st_size if (job.path / LOG).exists() else 0
    stage.note_origin()
    try:
        # If only the reading of its log failed, and that has been corrected, the program need not run again.
        if not exited.exists() or read_json(exited)["reading"] == reading or not job.output.exists():
            exited.unlink(missing_ok=True)
            _run_program(job, command, stage.args["seed"])
            seconds = time.monotonic() - started
        else:
            seconds = read_json(exited)["seconds"]
        write_json(exited, {"reading": reading, "seconds": seconds})
        score, curve = read_run(job.output, reading)
    except InputError as error:
        afresh = f" To start afresh, delete {job.output}." if earlier_output else ""
        raise InputError(f"{error}{afresh}{_end_of_output(job, earlier_output)}") from None
    write_lines(job.path / METRICS, curve)
    return {"score": score, "reading": reading, "episodes": curve[-1]["episodes"], "seconds": seconds}


def _run_program(job: Job, command: dict[str, Any], seed: int) -> None:
    job.output.mkdir(exist_ok=True)
    folder = usercode.found[command_files.HOME] = Path(command["folder"])
    variables = [name for word in command["run"] for name in VARIABLE.findall(word)]
    if unset := [name for name in variables if name not in os.environ]:
        raise InputError(f"the command needs the environment variable {unset[0]}, which is not set.")

    def words(**values: str) -> list[str]:
        written = (filled(word, values, unescape=True) for word in command["run"])
        return [VARIABLE.sub(lambda found: os.environ[found[1]], word) for word in written]

    used = command_files.dependencies(words(seed=str(seed)), command["inputs"], folder)  # none under {out}
    used += [Dependency("variable", name) for name in variables]

    def note_versions() -> None:
        present = Present(job.path.parents[2])
        job.note_origin(Origin.of({each: present.version(each) or "" for each in used}))

    note_versions()
    with (job.path / LOG).open("ab") as log:
        start = [sys.executable, "-P", supervisor.__file__, str(job.path / "program.lock")]
        start += words(seed=str(seed), out=str(job.output))
        streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
        with subprocess.Popen(start, cwd=folder, env=_variables(), start_new_session=True, **streams) as process:
            while process.poll() is None and not (job.path / STOP).exists():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(1)
    note_versions()  # a file that was edited meanwhile has two, and so counts as changed
    if status := process.returncode:
        if "SLURM_JOB_ID" in os.environ:  # a time limit or preemption signals the program first, and is no failure
            time.sleep(SLURM_SIGNAL_SECONDS)
        by_signal = f", as after {signal.Signals(status - 128).name}" if 128 < status < 128 + signal.SIGSYS else ""
        raise InputError(f"the program exited with status {status}{by_signal}.")


def _variables() -> dict[str, str]:
    """Return the program's environment: the user's, with the threads and GPUs that the launcher gave this stage."""
    users, variables = command_variables(), dict(os.environ)
    for name in OURS:
        if users.get(name) != digest(variables.get(name, "")):
            variables.pop(name, None)
    return {"PYTHONUNBUFFERED": "1"} | variables  # or the end of its output would be lost in a crash


def _end_of_output(job: Job, start: int) -> str:
    """Quote the last lines of the stage's log, of those after the byte `start`."""
    with suppress(FileNotFoundError), (job.path / LOG).open("rb") as log:
        log.seek(max(start, log.seek(0, os.SEEK_END) - LAST_BYTES))
        if lines := [line for line in log.read().decode(errors="replace").splitlines() if line.strip()]:
            return "\n    ".join([" Its output ends:", *lines[-LAST_LINES:]])
    return ""

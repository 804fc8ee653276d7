"""The local launcher: warm worker processes, each given the next stage that is ready."""

import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

from turnlab.launch.base import OnThisMachine
from turnlab.launch.config import LauncherConfig
from turnlab.launch.execute import LESS_MEMORY
from turnlab.launch.progress import Progress
from turnlab.launch.schedule import Workspace
from turnlab.stages.graph import Stage
from turnlab.store.jobs import Job


class _Worker:
    def __init__(self, variables: dict[str, str]) -> None:
        self.variables = variables
        self.process: subprocess.Popen[bytes] | None = None

    def start(self, job: Job) -> None:
        if self.process is None or self.process.poll() is not None:
            self.stop()
            self.process = subprocess.Popen(
                [sys.executable, "-m", "turnlab.launch.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                env=os.environ | self.variables,
                process_group=0,  # Ctrl-C reaches the launcher alone, which then stops its workers
            )
        assert self.process.stdin
        with suppress(BrokenPipeError):  # `collect` reports the death
            self.process.stdin.write(os.fsencode(job.path).hex().encode() + b"\n")

    def fileno(self) -> int:
        assert self.process and self.process.stdout
        return self.process.stdout.fileno()

    def collect(self, job: Job) -> str | None:
        """Return why the job failed, or None. The answer comes by pipe, since a full disk could not hold it."""
        assert self.process and self.process.stdout
        if answer := self.process.stdout.readline():
            return bytes.fromhex(answer.decode()).decode() or None
        status = self.process.wait()
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        job.fail(cause := f"the worker {how}.{f' If memory ran out: {LESS_MEMORY}' if status == -9 else ''}")
        return cause

    def stop(self) -> None:
        if self.process:
            with self.process, suppress(ProcessLookupError):
                if self.process.returncode is None:
                    os.killpg(self.process.pid, signal.SIGKILL)  # with any compiler that it started
            self.process = None


class LocalLauncher(OnThisMachine):
    def __init__(
        self, workspace: Workspace, config: LauncherConfig, slots: list[dict[str, str]], verbose: bool
    ) -> None:
        shared = config.variables() | workspace.job_variables()
        self.workers = [_Worker(shared | own) for own in slots]
        self.running: dict[_Worker, Stage] = {}
        super().__init__(workspace, Progress(len(self.workers), workspace.root, verbose))

    def step(self) -> bool:
        free = [worker for worker in self.workers if worker not in self.running]
        for worker, stage in zip(free, self.schedule.ready(), strict=False):
            worker.start(self._start(stage))
            self.running[worker] = stage
        if not self.running:
            return False
        for worker in select.select(list(self.running), [], [], 1.0)[0]:
            stage = self.running.pop(worker)
            self._end(stage, worker.collect(self.schedule.workspace.job(stage.id)))
        self.progress.refresh()
        return True

    def close(self) -> None:
        for worker in self.workers:
            worker.stop()
        self.progress.close()

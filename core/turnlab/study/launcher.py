"""The local launcher: runs the stages that are missing, each as soon as its parents are done and a worker is free."""

import os
import select
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from turnlab.store.jobs import Job
from turnlab.study.machine import LauncherConfig, slots
from turnlab.study.progress import Progress
from turnlab.study.stages import Graph, Stage


class _Worker:
    def __init__(self, variables: dict[str, str]) -> None:
        self.variables = variables
        self.process: subprocess.Popen[bytes] | None = None

    def start(self, job: Job) -> None:
        if self.process is None or self.process.poll() is not None:
            self.stop()
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "turnlab.study.worker"],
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

    def collect(self, job: Job) -> None:
        if not os.read(self.fileno(), 1):
            assert self.process
            status = self.process.wait()
            cause = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            job.fail(f"the worker {cause}{', perhaps for lack of memory' if status == -9 else ''}.")

    def stop(self) -> None:
        if self.process:
            with self.process:
                self.process.kill()
            self.process = None


def missing(graph: Graph, root: Path) -> list[Stage]:
    return [stage for stage in graph.stages.values() if not Job(root / stage.id).done]


def launch(graph: Graph, root: Path, config: LauncherConfig) -> bool:
    """Returns whether every stage is now done. A failure stops only the stages that depend on it."""
    waiting = missing(graph, root)
    unfinished = {stage.id for stage in waiting}
    workers = [_Worker(variables) for variables in slots(config)]
    running: dict[_Worker, Stage] = {}
    with Progress(waiting, len(graph.stages), len(workers), root) as progress:
        try:
            while True:
                for worker in (worker for worker in workers if worker not in running):
                    if stage := next((stage for stage in waiting if unfinished.isdisjoint(stage.parents)), None):
                        waiting.remove(stage)
                        running[worker] = stage
                        Job(root / stage.id).submit(stage.spec)
                        worker.start(Job(root / stage.id))
                        progress.started(stage)
                if not running:
                    return not unfinished
                for worker in select.select(list(running), [], [], 1.0)[0]:
                    stage = running.pop(worker)
                    worker.collect(job := Job(root / stage.id))
                    if job.done:
                        unfinished.remove(stage.id)
                    progress.ended(stage)
                progress.refresh()
        finally:
            for worker in workers:
                worker.stop()

"""The SLURM launcher: a driver that stays attached to a submission, and says how it goes."""

import math
import time
from collections.abc import Collection, Iterable
from pathlib import Path

from turnlab.launch import sbatch
from turnlab.launch.config import LauncherConfig
from turnlab.launch.progress import LOG_SECONDS, how_far, live_lines
from turnlab.launch.schedule import Schedule, Workspace, needed
from turnlab.launch.submission import Submission
from turnlab.log import logger
from turnlab.stages.graph import Stage
from turnlab.store.jobs import LOG
from turnlab.store.results import MAX_DRAWN


class SlurmLauncher:
    def __init__(self, workspace: Workspace, config: LauncherConfig, folder: Path, verbose: bool = False) -> None:
        self.verbose = verbose
        self.submission, self.config, self.schedule = Submission(folder), config, Schedule(workspace)
        self.capacity = config.array_limit
        self.left: set[str] = set()
        self._pause, self._said, self._shown_at = 0.0, "", -math.inf

    def add(self, stages: Iterable[Stage], wanted: Collection[str] = ()) -> None:
        stages, first = list(stages), not self.schedule.stages
        self.schedule.add(stages, wanted)
        fresh = {stage.id for stage in needed(stages, self.schedule.workspace.root, wanted)}
        self.submission.describe(self.schedule, self.config, fresh - self.left, first)
        self.left |= fresh
        self._pause = 0.0

    def step(self) -> bool:
        time.sleep(self._pause)
        self._pause = min(30.0, max(1.0, 1.2 * self._pause))  # the controller is shared
        try:
            before, self.left = self.left, self.submission.advance()
        except sbatch.Unreachable as error:
            self._say(f"{error} Trying again.")
            return True
        if (state := self.submission.state()).cancelled:
            raise KeyboardInterrupt
        if before != self.left:
            self._pause = 1.0
        for job in map(self.schedule.workspace.job, sorted(before - self.left)):
            if cause := job.failure():
                stage = self.schedule.stages[job.path.name]
                self._say(f"{stage.kind} {stage.label}: FAILED: {cause} (log: {job.path / LOG})")
        waits = self.left and not state.jobs and not state.steward
        queue = "waiting for room under your limit on jobs" if waits else f"{len(state.jobs)} SLURM job(s) in the queue"
        status = f"{len(self.left)} of {len(self.schedule.stages)} stages are left; {queue}."
        if time.monotonic() - self._shown_at > 2 * LOG_SECONDS:
            self._say(status + self._running([stage for stages in state.jobs.values() for stage in stages]))
            self._shown_at = time.monotonic()
        elif self.verbose or (waits and queue not in self._said):
            self._say(status)
        if not self.left:
            self.submission.dismiss_steward()
        return bool(self.left)

    def pending(self, stage: str) -> bool:
        return stage in self.left

    def abandon(self, stage: str) -> None:
        self.submission.abandon(stage)

    def close(self) -> None:
        pass

    def _running(self, queued: list[str]) -> str:
        workspace, stages = self.schedule.workspace, self.schedule.stages
        if not (running := [name for name in queued if workspace.job(name).running]):
            return ""
        shown = [stages[name] for name in running if name in stages][: MAX_DRAWN if self.verbose else 1]
        lines = [f" Running: {how_far(map(workspace.job, running))}", *live_lines(shown, workspace.root)]
        return ("\n  " if self.verbose else "; ").join(lines)

    def _say(self, text: str) -> None:
        if text != self._said:
            logger.info(text)
            self._said = text

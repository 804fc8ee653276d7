"""What a launcher is, and what the two that run stages on this machine share."""

from collections.abc import Collection, Iterable
from typing import Protocol

from turnlab.launch.progress import Progress
from turnlab.launch.schedule import Schedule, Workspace
from turnlab.stages.graph import Stage
from turnlab.store.jobs import STOP, Job


class Launcher(Protocol):
    capacity: int  # stages that it can run at once

    def add(self, stages: Iterable[Stage], wanted: Collection[str] = ()) -> None:
        """Schedule the given stages that still need to run, and retry any that failed before."""

    def step(self) -> bool:
        """Start the stages that can start, wait a moment, and record those that ended. Return whether work is left."""

    def pending(self, stage: str) -> bool:
        """Say whether this stage may still finish."""

    def abandon(self, stage: str) -> None:
        """Do not start this stage, or ask it to stop."""

    def close(self) -> None: ...


class OnThisMachine:
    """The base of the inline and local launchers, which keeps their schedule and progress display in step."""

    def __init__(self, workspace: Workspace, progress: Progress) -> None:
        self.schedule, self.progress, self.capacity = Schedule(workspace), progress, progress.workers

    def add(self, stages: Iterable[Stage], wanted: Collection[str] = ()) -> None:
        self.schedule.add(stages := list(stages), wanted)
        for name in self.progress.running.keys() & {stage.id for stage in stages}:  # it is wanted again
            (self.schedule.workspace.job(name).path / STOP).unlink(missing_ok=True)
        self.progress.expect(self.schedule.waiting.values(), len(self.schedule.stages))

    def pending(self, stage: str) -> bool:
        return stage in self.progress.running or (stage in self.schedule.waiting and not self.schedule.over_budget)

    def abandon(self, stage: str) -> None:
        if stage in self.schedule.waiting:
            self.progress.drop([stage, *self.schedule.abandon(stage)])
        elif stage in self.progress.running:
            (self.schedule.workspace.job(stage).path / STOP).touch()

    def _start(self, stage: Stage) -> Job:
        self.progress.started(stage)
        return self.schedule.start(stage)

    def _end(self, stage: Stage, cause: str | None) -> None:
        if cause:
            self.progress.drop(self.schedule.abandon(stage.id))
        else:
            self.schedule.finished(stage)
        self.progress.ended(stage, cause)

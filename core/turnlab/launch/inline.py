"""The inline launcher: one stage after another in this process, so that a debugger can stop in them."""

import os
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext

from turnlab.launch.config import NO_CUDNN_ATTENTION, LauncherConfig
from turnlab.launch.execute import execute
from turnlab.launch.progress import Progress
from turnlab.launch.resources import needs_of
from turnlab.launch.schedule import Schedule, Workspace
from turnlab.policies.samplers.vllm_process import VLLMProcess
from turnlab.stages.graph import Stage


class InlineLauncher:
    capacity = 1

    def __init__(self, workspace: Workspace, config: LauncherConfig, verbose: bool = False) -> None:
        self.schedule, self.threads = Schedule(workspace), config.threads
        # A bar would draw over a debugger's prompt.
        self.progress = Progress(self.capacity, workspace.root, verbose, bar=False)

    def add(self, stages: Iterable[Stage], wanted: Collection[str] = ()) -> None:
        self.schedule.add(stages, wanted)
        self.progress.expect(self.schedule.waiting.values(), len(self.schedule.stages))

    def step(self) -> bool:
        stage = next(self.schedule.ready(), None)
        if stage is None:
            return False
        job = self.schedule.start(stage)
        self.progress.started(stage)
        # torch takes seconds to import, so a stage with no model goes without.
        with _as_in_a_worker(self.threads) if needs_of(stage.spec).model else nullcontext(), self._showing_runs():
            cause = execute(job, interactive=True)
        if cause:
            self.progress.drop(self.schedule.abandon(stage.id))
        else:
            self.schedule.finished(stage)
        self.progress.ended(stage, cause)
        return True

    @contextmanager
    def _showing_runs(self) -> Iterator[None]:
        """From a thread, since the stage has this one. At a breakpoint no metric changes, so nothing is printed."""
        ended = threading.Event()

        def show() -> None:
            while not ended.wait(1):
                self.progress.refresh()

        (thread := threading.Thread(target=show, daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def pending(self, stage: str) -> bool:
        return stage in self.schedule.waiting and not self.schedule.over_budget

    def abandon(self, stage: str) -> None:
        if stage in self.schedule.waiting:
            self.progress.drop([stage, *self.schedule.abandon(stage)])

    def close(self) -> None:
        VLLMProcess.stop_kept()  # this process may be a notebook's, and live on
        self.progress.close()


@contextmanager
def _as_in_a_worker(threads: int) -> Iterator[None]:
    """A worker is told these by its environment. The number of threads changes the order of sums, and so the bits."""
    import torch
    from transformers.utils import logging

    threads_before, had_bars = torch.get_num_threads(), logging.is_progress_bar_enabled()
    torch.set_num_threads(threads)
    os.environ.update(NO_CUDNN_ATTENTION)
    logging.disable_progress_bar()
    try:
        with torch.enable_grad():  # a notebook may have turned it off
            yield
    finally:
        torch.set_num_threads(threads_before)
        if had_bars:
            logging.enable_progress_bar()

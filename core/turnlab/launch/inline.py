"""The inline launcher: one stage after another in this process, so that a debugger can stop in them."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

from turnlab.launch.base import OnThisMachine
from turnlab.launch.config import NO_CUDNN_ATTENTION, LauncherConfig
from turnlab.launch.execute import execute
from turnlab.launch.progress import Progress
from turnlab.launch.resources import needs_of
from turnlab.launch.schedule import Workspace
from turnlab.policies.samplers.vllm_process import VLLMProcess


class InlineLauncher(OnThisMachine):
    def __init__(self, workspace: Workspace, config: LauncherConfig, verbose: bool = False) -> None:
        super().__init__(workspace, Progress(1, workspace.root, verbose, bar=False))  # a bar would hide a debugger
        self.threads = config.threads

    def step(self) -> bool:
        if not (stage := next(self.schedule.ready(), None)):
            return False
        job = self._start(stage)
        # torch takes seconds to import, so a stage with no model goes without.
        if stage.kind == "command":
            setup: Any = patch.dict(
                os.environ, dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(self.threads))
            )
        else:
            setup = _as_in_a_worker(self.threads) if needs_of(stage.spec).model else nullcontext()
        with setup, self._showing_runs():
            cause = execute(job, interactive=True)
        self._end(stage, cause)
        return True

    @contextmanager
    def _showing_runs(self) -> Iterator[None]:
        """Show the running stage's progress from a second thread, since the stage has the main one."""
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

    def close(self) -> None:
        VLLMProcess.stop_kept()  # this process may be a notebook's, and live on
        self.progress.close()


@contextmanager
def _as_in_a_worker(threads: int) -> Iterator[None]:
    """Give torch a worker's settings. The number of threads changes the order of sums, and so the weights' bits."""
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

"""Measures where a run's time goes, and its peak memory."""

import resource
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

PARTS = ("sampling", "environments", "training", "weight_sync")
GB = 2**30  # as nvidia-smi and SLURM count it


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Stopwatch:
    def __init__(self) -> None:
        self.seconds = dict.fromkeys(PARTS, 0.0)

    @contextmanager
    def timing(self, part: str) -> Iterator[None]:
        """Add the block's time to `part`, less any time that a nested block adds to another."""
        started, counted = time.monotonic(), sum(self.seconds.values())
        try:
            yield
        finally:
            within = sum(self.seconds.values()) - counted
            self.seconds[part] += time.monotonic() - started - within


def peak_gb() -> dict[str, float]:
    """Return this process's peak memory on the host, and on any GPU since `reset_gpu_peak`. vLLM's is not counted."""
    unit = 1 if sys.platform == "darwin" else 1024
    peaks = {"host": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / GB}
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        peaks["gpu"] = torch.cuda.max_memory_allocated() / GB
    return peaks


def reset_gpu_peak() -> None:
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()

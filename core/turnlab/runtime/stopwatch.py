"""Where a run's time goes, and the most memory that it took."""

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
        """Whatever is timed within it counts for that part alone."""
        started, counted = time.monotonic(), sum(self.seconds.values())
        try:
            yield
        finally:
            within = sum(self.seconds.values()) - counted
            self.seconds[part] += time.monotonic() - started - within


def peak_gb() -> dict[str, float]:
    """Of this process: on the host since it began, and on any GPU since `reset_gpu_peak`. vLLM is another process."""
    unit = 1 if sys.platform == "darwin" else 1024
    peaks = {"host": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / GB}
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        peaks["gpu"] = torch.cuda.max_memory_allocated() / GB
    return peaks


def reset_gpu_peak() -> None:
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()

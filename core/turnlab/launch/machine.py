"""How many runs this machine can hold at once."""

import os
import shutil
import subprocess
from pathlib import Path

import psutil

from turnlab.errors import InputError
from turnlab.launch.config import LauncherConfig


def slots(config: LauncherConfig, processes: int = 1, on_gpu: bool = True) -> list[dict[str, str]]:
    """Return the environment variables of each local worker. There are as many as cores, memory and GPUs allow."""
    devices, each = gpus(), config.gpus or 1
    if config.gpus > len(devices):
        raise InputError(f"launcher.gpus is {config.gpus}, and this machine has {len(devices)}. Use launcher=slurm.")
    fitting = min(cores() // config.threads, int(memory_gb() // config.memory_gb))
    if devices and (on_gpu or config.gpus):
        fitting = min(fitting, len(devices) // each)
    width = min(processes * each, len(devices))
    return [
        {"CUDA_VISIBLE_DEVICES": ",".join(devices[(index * width + place) % len(devices)] for place in range(width))}
        if devices
        else {}
        for index in range(config.workers or max(1, fitting // processes))
    ]


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _container_limit("cpu.max")
    return min(count, max(1, quota[0] // quota[1])) if quota else count


def memory_gb() -> float:
    return float(min([psutil.virtual_memory().available, *_container_limit("memory.max")])) / 2**30


def gpus() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [device for device in visible.split(",") if device not in ("", "-1")]
    listed = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True)
    return listed.stdout.split() if listed.returncode == 0 else []


def _container_limit(name: str) -> list[int]:
    try:
        return [int(word) for word in (Path("/sys/fs/cgroup") / name).read_text().split()]
    except (OSError, ValueError):  # no such control group, or the word "max"
        return []

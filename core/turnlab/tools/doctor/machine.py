"""Checks of the installation: versions, devices and file locks."""

import platform
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from filelock import FileLock
from packaging.requirements import Requirement

from turnlab.launch.machine import cores, gpus, memory_gb
from turnlab.runtime.stopwatch import GB
from turnlab.tools.doctor.findings import Finding

TRAINING = ("torch", "transformers", "trl", "peft", "accelerate", "datasets", "safetensors", "tokenizers")
TAKE_LOCK_AND_DIE = "import filelock, os, sys; held = filelock.FileLock(sys.argv[1]).acquire(timeout=0); os._exit(0)"


def versions() -> Finding:
    """A missing package fails only if training needs it."""
    found = {each.name.lower(): each for each in reversed(list(metadata.distributions())) if each.name}
    asked = [Requirement(line) for line in (found["turnlab"].requires or [] if "turnlab" in found else TRAINING)]
    wanted = {each.name.lower(): each.specifier for each in asked if not each.marker}
    installed = {name: found[name].version if name in found else None for name in ("turnlab", "vllm", *wanted)}
    faults = [f"{name} is not installed" for name in TRAINING if name not in found]
    faults += [
        f"{name} is {version}, and turnlab needs {wanted[name]}"
        for name, version in installed.items()
        if version and name in wanted and not wanted[name].contains(version, prereleases=True)
    ]
    main = ", ".join(f"{name} {installed[name]}" for name in TRAINING[:3])
    figures = {"python": platform.python_version(), "system": platform.platform()} | installed
    return Finding("failed" if faults else "passed", "; ".join(faults) or main, figures)


def devices(device: str, asked: str | None) -> Finding:
    import torch

    cards = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    figures = {"device": device, "cores": cores(), "free_host_gb": round(memory_gb(), 1), "cuda": torch.version.cuda}
    figures["gpus"] = [{"name": card.name, "memory_gb": round(card.total_memory / GB, 1)} for card in cards]
    if gpus() and not cards and not asked:
        cause = "its CUDA may be too new for the driver" if torch.version.cuda else "it was built without CUDA"
        return Finding("failed", f"nvidia-smi lists a GPU, and torch cannot use it: {cause}", figures)
    if device != "cuda":
        return Finding("passed", f"{device}, with {cores()} cores", figures)
    if not torch.cuda.is_bf16_supported(including_emulation=False):
        return Finding("failed", f"{cards[0].name} has no bf16, so use policy.dtype=float32", figures)
    size = int(cards[0].total_memory / GB)
    return Finding("passed", f"{len(cards)} × {cards[0].name}; launcher.gpu_memory_gb={size}", figures)


def file_locks(folder: Path) -> Finding:
    """Between two processes of this node."""
    with tempfile.TemporaryDirectory(prefix=".doctor-", dir=folder) as inside:
        path = Path(inside, "lock")

        def another_takes_it() -> bool:
            return not subprocess.run([sys.executable, "-c", TAKE_LOCK_AND_DIE, path], capture_output=True).returncode

        with FileLock(path, timeout=10):
            excludes = not another_takes_it()
        if excludes and another_takes_it() and another_takes_it():
            return Finding("passed", "a lock keeps a second process out, and goes when its holder dies")
    fault = "a lock outlasts its holder" if excludes else "two processes can hold one lock"
    return Finding("failed", f"{fault}. The file system needs flock; on Lustre that is a mount option")

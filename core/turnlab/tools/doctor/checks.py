"""Runs doctor's checks in order and records them. The checks of versions, devices and file locks are here too."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock
from packaging.requirements import Requirement

from turnlab.launch.config import NO_CUDNN_ATTENTION
from turnlab.launch.machine import cores, gpus, memory_gb
from turnlab.runtime.stopwatch import GB
from turnlab.tools.doctor import Result

FILE = "doctor.json"
TRAINING_PACKAGES = ("torch", "transformers", "trl", "peft", "accelerate", "datasets", "safetensors", "tokenizers")
TAKE_LOCK_AND_DIE = "import filelock, os, sys; held = filelock.FileLock(sys.argv[1]).acquire(timeout=0); os._exit(0)"


def examine(out: Path, scratch: Path | None, device: str | None) -> Iterator[tuple[str, Result]]:
    """Yield each check's name and result. doctor.json is written after each, so a crash keeps the earlier ones."""
    os.environ.update(NO_CUDNN_ATTENTION | os.environ)  # as in a job
    record: dict[str, Any] = {"passed": False, "finished": False, "checks": {}}
    with tempfile.TemporaryDirectory(prefix="turnlab-doctor-", dir=scratch) as work:
        for name, check in _checks(out, scratch, Path(work), device):
            started = time.monotonic()
            try:
                result = check()
            except Exception as error:  # one broken part must not hide the state of the others
                result = Result("failed", f"{type(error).__name__}: {error}", {"traceback": traceback.format_exc()})
            record["checks"][name] = asdict(result) | {"seconds": round(time.monotonic() - started, 1)}
            _write(out / FILE, record)
            yield name, result
    passed = all(check["status"] != "failed" for check in record["checks"].values())
    _write(out / FILE, record | {"passed": passed, "finished": True})


def _write(path: Path, record: dict[str, Any]) -> None:
    without_nan = json.loads(json.dumps(record), parse_constant=lambda _: None)  # strict JSON has no NaN
    path.write_text(json.dumps(without_nan, indent=2) + "\n", encoding="utf-8")


def _checks(
    out: Path, scratch: Path | None, work: Path, asked: str | None
) -> Iterator[tuple[str, Callable[[], Result]]]:
    """Yield each check with its name. The first ones come before torch is imported, in case that crashes."""
    yield "versions", versions
    yield "file locks in out", partial(file_locks, out)
    if scratch:
        yield "file locks in scratch", partial(file_locks, scratch)

    from transformers.utils import logging

    from turnlab.policies.config import PolicyConfig
    from turnlab.policies.model import network
    from turnlab.tools.doctor import learning, models, parity, speed

    logging.disable_progress_bar()
    device = network.device(PolicyConfig(device=asked))
    yield "devices", partial(devices, device, asked)
    for dtype in ("float32", "bfloat16"):
        yield f"fast paths in {dtype}", partial(parity.fast_paths, work, device, dtype, None)
        yield f"fast paths in {dtype}, LoRA", partial(parity.fast_paths, work, device, dtype, 8)
    for kind in (kind for kind in models.KINDS if kind != models.USUAL):
        dtype = "bfloat16" if device == "cuda" and "recurrent" in kind else "float32"  # as its GPU kernels are
        yield f"fast paths with {kind}", partial(parity.fast_paths, work, device, dtype, None, kind)
    if device == "cpu":
        yield "fast paths of tiny", partial(parity.fast_paths, None, device, "float32", None)
    yield "vLLM", partial(parity.vllm, work, device)
    yield "learning", partial(learning.learns, work, device, 1)
    yield "learning in two processes", partial(learning.learns, work, device, 2)
    yield "speed, LoRA", partial(speed.measure, device, 32)
    yield "speed", partial(speed.measure, device, None)
    if device != "cuda":
        yield "GPU", partial(Result, "not_tried", f"this ran on {device}, without CUDA, NCCL or vLLM's GPU build")
    yield "several nodes", partial(Result, "not_tried", "doctor uses one node; try `pilot` with launcher.nodes=2")


def versions() -> Result:
    """Check that installed packages are in turnlab's ranges. A missing one fails only if training needs it."""
    found = {each.name.lower(): each.version for each in reversed(list(metadata.distributions())) if each.name}
    faults = [f"{name} is not installed" for name in TRAINING_PACKAGES if name not in found]
    figures: dict[str, Any] = {"python": platform.python_version(), "system": platform.platform()}
    figures |= {name: found.get(name) for name in ("turnlab", "vllm")}
    for required in map(Requirement, metadata.requires("turnlab") or []):
        if not required.marker:
            version = figures[required.name.lower()] = found.get(required.name.lower())
            if version and not required.specifier.contains(version, prereleases=True):
                faults.append(f"{required.name} is {version}, and turnlab needs {required.specifier}")
    if faults:
        return Result("failed", "; ".join(faults), figures)
    return Result("passed", ", ".join(f"{name} {found[name]}" for name in TRAINING_PACKAGES[:3]), figures)


def devices(device: str, asked: str | None) -> Result:
    """Check that torch can use the GPUs that nvidia-smi lists, and that they have bf16."""
    import torch

    cards = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    figures = {"device": device, "cores": cores(), "free_host_gb": round(memory_gb(), 1), "cuda": torch.version.cuda}
    figures["gpus"] = [{"name": card.name, "memory_gb": round(card.total_memory / GB, 1)} for card in cards]
    if gpus() and not cards and not asked:
        cause = "its CUDA may be too new for the driver" if torch.version.cuda else "it was built without CUDA"
        return Result("failed", f"nvidia-smi lists a GPU, and torch cannot use it: {cause}", figures)
    if device != "cuda":
        return Result("passed", f"{device}, with {cores()} cores", figures)
    if not torch.cuda.is_bf16_supported(including_emulation=False):
        return Result("failed", f"{cards[0].name} has no bf16, so use policy.dtype=float32", figures)
    size = int(cards[0].total_memory / GB)
    return Result("passed", f"{len(cards)} × {cards[0].name}; launcher.gpu_memory_gb={size}", figures)


def file_locks(folder: Path) -> Result:
    """Check that a file lock in the folder keeps out a second process of this node, and ends with its holder."""
    with tempfile.TemporaryDirectory(prefix=".doctor-", dir=folder) as inside:
        path = Path(inside, "lock")

        def another_takes_it() -> bool:
            return not subprocess.run([sys.executable, "-c", TAKE_LOCK_AND_DIE, path], capture_output=True).returncode

        with FileLock(path, timeout=10):
            excludes = not another_takes_it()
        if excludes and another_takes_it() and another_takes_it():
            return Result("passed", "a lock keeps a second process out, and goes when its holder dies")
    fault = "a lock outlasts its holder" if excludes else "two processes can hold one lock"
    return Result("failed", f"{fault}. The file system needs flock; on Lustre that is a mount option")

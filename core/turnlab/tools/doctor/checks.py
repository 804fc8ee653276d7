"""The checks in their order, and the file that keeps what they find."""

import json
import os
import tempfile
import time
import traceback
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from turnlab.launch.config import NO_CUDNN_ATTENTION
from turnlab.tools.doctor.findings import Check, Finding, not_tried

FILE = "doctor.json"


def examine(out: Path, scratch: Path | None, device: str | None) -> Iterator[tuple[str, Finding]]:
    """The file is written after each check, so a crash or a time limit leaves those before it."""
    os.environ.update(NO_CUDNN_ATTENTION | os.environ)  # as in a job
    record: dict[str, Any] = {"passed": False, "finished": False, "checks": {}}
    with tempfile.TemporaryDirectory(prefix="turnlab-doctor-", dir=scratch) as work:
        for name, check in _checks(out, scratch, Path(work), device):
            started = time.monotonic()
            try:
                finding = check()
            except Exception as error:  # one broken part must not hide the state of the others
                finding = Finding("failed", f"{type(error).__name__}: {error}", {"traceback": traceback.format_exc()})
            record["checks"][name] = asdict(finding) | {"seconds": round(time.monotonic() - started, 1)}
            _write(out / FILE, record)
            yield name, finding
    passed = all(each["status"] != "failed" for each in record["checks"].values())
    _write(out / FILE, record | {"passed": passed, "finished": True})


def _write(path: Path, record: dict[str, Any]) -> None:
    strict = json.loads(json.dumps(record), parse_constant=lambda _: None)  # JSON has no NaN
    path.write_text(json.dumps(strict, indent=2) + "\n", encoding="utf-8")


def _checks(out: Path, scratch: Path | None, work: Path, asked: str | None) -> Iterator[tuple[str, Check]]:
    from turnlab.tools.doctor import machine

    yield "versions", machine.versions
    yield "file locks in out", partial(machine.file_locks, out)
    if scratch:
        yield "file locks in scratch", partial(machine.file_locks, scratch)

    from transformers.utils import logging

    from turnlab.policies.config import PolicyConfig
    from turnlab.policies.model import network
    from turnlab.tools.doctor import learning, parity, speed

    logging.disable_progress_bar()
    device = network.device(PolicyConfig(device=asked))
    yield "devices", partial(machine.devices, device, asked)
    for dtype, rank in product(("float32", "bfloat16"), (None, 8)):
        name = f"fast paths in {dtype}{', LoRA' * bool(rank)}"
        yield name, partial(parity.fast_paths, work, device, dtype, rank)
    if device == "cpu":
        yield "fast paths of tiny", partial(parity.fast_paths, None, device, "float32", None)
    yield "vLLM", partial(parity.vllm, work, device)
    yield "learning", partial(learning.learns, work, device, 1)
    yield "learning in two processes", partial(learning.learns, work, device, 2)
    for rank in (32, None):
        yield f"speed{', LoRA' * bool(rank)}", partial(speed.measure, device, rank)
    if device != "cuda":
        reason = f"this ran on {device}, so CUDA, NCCL and vLLM's GPU build were not used, and speed is a small model's"
        yield "GPU", partial(not_tried, reason)
    yield "several nodes", partial(not_tried, "doctor runs on one. `pilot` with launcher.nodes=2 tries SLURM and those")

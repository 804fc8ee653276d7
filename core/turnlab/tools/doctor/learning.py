"""Runs a small study as any other is run: a warm start through TRL, RL, and scores before and after."""

import io
import shutil
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import torch

from turnlab.policies.model.shapes import Shape
from turnlab.study.request import STUDY_OPTIONS, Request
from turnlab.study.study import Study
from turnlab.tools.doctor.findings import Finding, not_tried
from turnlab.tools.doctor.models import saved_model

SHAPE = Shape(2, 64, 128, 2, 2, 32, vocabulary=1600, context=256, tied=True)
SPREAD = 0.15  # with smaller weights, little of a sign reaches the last layer, and learning is slow to start
MOST_AT_START, LEAST_AT_END = 0.5, 0.8


def learns(work: Path, device: str, processes: int) -> Finding:
    if processes > 1 and device != "cpu" and torch.cuda.device_count() < processes:
        return not_tried("there is one GPU, so NCCL and FSDP were not used")
    for name in ("signpost.py", "signpost.yaml"):  # so that they are found and stored as a user's files are
        shutil.copyfile(Path(__file__).with_name(name), work / name)
    keys: dict[str, object] = {"study": work / "signpost.yaml", "out": work / str(processes)}
    keys |= {"scratch": work / f"scratch{processes}"}
    keys |= {"policy": saved_model(work, SHAPE, SPREAD), "policy.device": device}
    keys |= {"policy.dtype": "bfloat16" if device == "cuda" else "float32"}
    if processes > 1:
        keys |= {"train.processes": processes, "train.parallel": "fsdp", "launcher.workers": 1}
    else:
        keys |= {"launcher": "inline"}
    with redirect_stdout(said := io.StringIO()), redirect_stderr(said):
        study = Study(Request.of([(key, str(value)) for key, value in keys.items()], *STUDY_OPTIONS))
        complete = study.run()
    (run,) = study.manifest.results().runs
    if not complete:
        logs = {path.parent.name: path.read_text(errors="replace")[-4000:] for path in work.glob("*/*/*/*/log.txt")}
        return Finding("failed", str(run.cause), {"output": said.getvalue(), "logs": logs})
    start, end = (run.scores["test"][name] or 0 for name in ("success_start", "success"))
    learnt = start <= MOST_AT_START and end >= LEAST_AT_END
    wanted = "" if learnt else f", where it should go from under {MOST_AT_START:.0%} to over {LEAST_AT_END:.0%}"
    figures = {"success_start": start, "success": end, "episodes": run.episodes}
    return Finding("passed" if learnt else "failed", f"success went from {start:.0%} to {end:.0%}{wanted}", figures)

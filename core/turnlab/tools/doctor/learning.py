"""Checks that a model learns, by running a small study as any other is run: a warm start through TRL, and then RL."""

import io
import random
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import torch

from turnlab.policies.model.shapes import Shape
from turnlab.study.options import STUDY_OPTIONS
from turnlab.study.request import Request
from turnlab.study.study import Study
from turnlab.tools.doctor import Result
from turnlab.tools.doctor.models import saved_model
from turnlab.types import End, Observation, Step, Task

SHAPE = Shape(2, 64, 128, 2, 2, 32, vocabulary=1600, context=256, tied=True)
WEIGHT_STD = 0.15  # with smaller weights, little of a sign reaches the last layer, and learning is slow to start
MAX_SUCCESS_AT_START, MIN_SUCCESS_AT_END = 0.5, 0.8
STUDY = """
question: Does a model that has only seen guesses learn to follow signs?
base:
  env: turnlab.tools.doctor.learning:Signpost
  policy.max_new_tokens: 4
  sft: {play: aimless, demos: 100, epochs: 8, lr: 1.5e-3, batch_size: 16}
  reward.density: dense
  algo: {name: grpo, lr: 5e-4, temperature: 1, group_size: 4, minibatches: 2, warmup_updates: 3}
  train: {updates: 25, batch_size: 192, tasks: 48, validation_tasks: 0}
  eval: {tasks: 64, temperature: 1}
seeds: 1
"""


class Signpost:
    """An environment with two signs, each of which must be repeated. Guessing wins one time in four."""

    max_steps = 2
    has_progress = True

    def make_task(self, seed: int) -> Task:
        return Task(id=str(seed), goal="Go.", data={"ways": random.Random(seed).choices(self.actions(), k=2)})

    def reset(self, task: Task) -> Observation:
        self.ways, self.followed = task.data["ways"], 0
        return Observation(self.ways[0])

    def step(self, action: str) -> Step:
        if action != self.ways[self.followed]:
            return Step(Observation("Lost."), progress=self.followed / 2, end=End.LOST)
        self.followed += 1
        return Step(Observation(self.ways[1]), progress=self.followed / 2, end=End.WON if self.followed == 2 else None)

    def actions(self) -> list[str]:
        return ["n", "s"]  # a token each


def learns(work: Path, device: str, processes: int) -> Result:
    """Train a random model on `Signpost`, with FSDP if there are several processes, and check that success rises."""
    if processes > 1 and device != "cpu" and torch.cuda.device_count() < processes:
        return Result("not_tried", "there is one GPU, so NCCL and FSDP were not used")
    (work / "signpost.yaml").write_text(STUDY)
    keys = {"study": work / "signpost.yaml", "out": work / str(processes), "scratch": work / f"scratch{processes}"}
    policy = {"policy": saved_model(work, SHAPE, WEIGHT_STD), "policy.device": device}
    policy["policy.dtype"] = "bfloat16" if device == "cuda" else "float32"
    fsdp = {"train.processes": processes, "train.parallel": "fsdp", "launcher.workers": 1}
    settings = {**keys, **policy, **(fsdp if processes > 1 else {"launcher": "inline"})}
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(output):
        study = Study(Request.of([(key, str(value)) for key, value in settings.items()], *STUDY_OPTIONS))
        complete = study.run()
    (run,) = study.manifest.results().runs
    if not complete:
        logs = {path.parent.name: path.read_text(errors="replace")[-4000:] for path in work.glob("*/*/*/*/log.txt")}
        return Result("failed", str(run.cause), {"output": output.getvalue(), "logs": logs})
    start, end = (run.scores["test"][name] or 0 for name in ("success_start", "success"))
    detail = f"success went from {start:.0%} to {end:.0%}"
    figures = {"success_start": start, "success": end, "episodes": run.episodes}
    if start <= MAX_SUCCESS_AT_START and end >= MIN_SUCCESS_AT_END:
        return Result("passed", detail, figures)
    return Result("failed", f"{detail}, and should go from about 25% to over {MIN_SUCCESS_AT_END:.0%}", figures)

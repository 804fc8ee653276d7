"""Runs a stage of any kind, given its folder."""

import gc
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from turnlab.config.registry import fresh_user_code
from turnlab.log import warnings_of_a_stage
from turnlab.plugins.usercode import is_reference
from turnlab.plugins.watching import Watch, watching
from turnlab.runtime.stopwatch import peak_gb, reset_gpu_peak
from turnlab.runtime.world import ALONE, World
from turnlab.stages import command, evaluation, judge, merge, pretrain, recordings, rl, sft, tasks
from turnlab.stages.inputs import Inputs, StageResult
from turnlab.store.jobs import Job
from turnlab.store.origin import Origin
from turnlab.store.snapshots import provenance

KINDS: dict[str, Callable[[Inputs], StageResult]] = {
    "tasks": tasks.run,
    "demos": evaluation.run,
    "recordings": recordings.run,
    "eval": evaluation.run,
    "sft": sft.run,
    "rl": rl.run,
    "judge": judge.run,
    "audit": judge.run_audit,
    "merge": merge.run,
    "pretrain": pretrain.run,
    "command": command.run,
}


def _watched(job: Job) -> AbstractContextManager[None]:
    """Watch what the user's code reads, other than the stage's parents and env.data, which its key takes in."""
    spec, root = job.spec(), job.path.parent
    covered = [root, *(job.files.with_name(name) for name in spec.made_from())]
    for name, data in spec.config.get("env", {}).items():
        if name.rpartition(".")[2] == "data" and isinstance(data, str) and data:  # a mixture's parts have their own
            covered.append(Path(data))
    sections = (section for name, section in spec.config.items() if name != "command")
    has_user_code = any(is_reference(value) for section in sections for value in section.values())
    return watching(Watch(root.parent.parent, covered), has_user_code)


def run(job: Job, world: World = ALONE) -> StageResult:
    reset_gpu_peak()
    with fresh_user_code(is_stage=True), _watched(job), ExitStack() as cleanup, warnings_of_a_stage() as warnings:
        inputs = Inputs(job, world, cleanup)
        inputs.note_origin()  # now too, since a stage that is stopped may leave a checkpoint
        result = KINDS[job.kind](inputs)
        inputs.note_origin()
    result["provenance"] = provenance(job.origin() or Origin())
    if job.kind == "command":  # the program may have libraries of its own
        result["provenance"]["packages"] = {}
    peaks = world.gather([peak_gb()])
    result["peak_gb"] = {where: max(each[where] for each in peaks) for where in peaks[0]}
    if warnings:
        result["warnings"] = [vars(warning) for warning in warnings]
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():  # for the worker's next stage
        gc.collect()
        torch.cuda.empty_cache()
    written = job.output.iterdir() if job.output.is_dir() else [job.output]
    return result | {"bytes": sum(path.lstat().st_size for path in written)}

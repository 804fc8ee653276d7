"""Run one process of a stage that has several."""

import json
import os
import re
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from turnlab.config.run import RunConfig
from turnlab.errors import InputError
from turnlab.launch.execute import SRUN, explain
from turnlab.launch.resources import needs_of
from turnlab.rollout import time_limit
from turnlab.stages import kinds
from turnlab.store.jobs import Job


def main() -> None:
    def follow_the_parent() -> None:
        while os.read(0, 1):
            pass
        os._exit(1)

    threading.Thread(target=follow_the_parent, daemon=True).start()
    time_limit.enforce()
    job, meeting = Job(Path(sys.argv[1])), Path(sys.argv[2])
    try:
        _take_part(job, meeting)
    except Exception as error:
        if not _lost_a_peer(error):  # if a peer was lost, that peer's failure is the cause
            (meeting / f"cause-{time.time_ns()}").write_text(explain(error, job))
        traceback.print_exc()
        leave(1)


def _lost_a_peer(error: Exception) -> bool:
    """Say whether an error is torch's report that another process has gone, and not an environment's own."""
    in_torch = "torch" in Path(traceback.extract_tb(error.__traceback__)[-1].filename).parts
    return in_torch and bool(
        re.search(r"Connection (closed|reset) by peer|remote process exited|ncclRemote", str(error))
    )


def leave(status: int) -> NoReturn:
    """End the process without Python's teardown, in which torch's communication threads sometimes hang or abort."""
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status)


def _take_part(job: Job, meeting: Path) -> NoReturn:
    import torch

    from turnlab.policies.model.network import device
    from turnlab.training.distributed import DistributedWorld

    spec = job.spec()
    config, size = RunConfig.from_sections(spec.config), needs_of(spec).processes
    shards = spec.kind != "rl" or config.train.parallel == "fsdp"
    if SRUN in os.environ:
        os.environ.update(RANK=os.environ["SLURM_PROCID"], LOCAL_RANK=os.environ["SLURM_LOCALID"])
    # accelerate asks for an address, though the processes have met by the time it looks.
    os.environ.update(WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1")
    if device(config.policy) == "mps":
        raise InputError("train.processes needs CUDA, or policy.device=cpu.")
    if not (cpu := device(config.policy) == "cpu"):
        if (local := int(os.environ["LOCAL_RANK"])) >= torch.cuda.device_count():
            raise InputError(
                f"train.processes needs one GPU per process, and this node has {torch.cuda.device_count()}."
            )
        torch.cuda.set_device(local)
    world = DistributedWorld(meeting / "group", int(os.environ["RANK"]), size, shards, cpu)
    result = kinds.run(job, world)
    if world.is_main:
        (meeting / "result").write_text(json.dumps(result))
    while not (meeting / "result").exists():  # the main process may still be reading what the others sent
        time.sleep(0.1)
    leave(0)


if __name__ == "__main__":
    main()

"""Copies a policy's trained weights: to disk at the end of a run, and to a sampler that keeps a separate copy."""

import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from turnlab.runtime.stopwatch import Stopwatch
from turnlab.runtime.world import World
from turnlab.store.files import replacing
from turnlab.types import TrainablePolicy

SHARED_MEMORY = Path("/dev/shm")
PREFIX = f"turnlab-weights-{os.getuid()}-"
ABANDONED_AFTER_SECONDS = 3600


def save_weights(policy: TrainablePolicy, folder: Path, world: World) -> None:
    trained = world.whole(_trained(policy)) if world.shards else None

    def write() -> None:
        with replacing(folder) as scratch:
            policy.save(scratch, trained)

    world.broadcast(write)


def _trained(policy: TrainablePolicy, dtype: torch.dtype | None = None) -> dict[str, Tensor]:
    named = policy.model.named_parameters()
    return {name: weights.detach().to(dtype or weights.dtype) for name, weights in named if weights.requires_grad}


class WeightSync:
    """Keeps a sampler's separate copy of the weights up to date, through each node's memory and not the shared disk.

    vLLM has such a copy. So does any sampler under FSDP, where one process cannot run the model alone, and one that is
    asked to be `apart`, so that it can sample while the model trains.
    """

    def __init__(
        self, policy: TrainablePolicy, world: World, dtype: str, stopwatch: Stopwatch, apart: bool = False
    ) -> None:
        self.policy, self.world, self.dtype, self.stopwatch = policy, world, getattr(torch, dtype), stopwatch
        self.apart = apart or world.shards
        self.version = None if self.apart and not policy.samples_apart else 0

    def push(self) -> None:
        """Send the weights to the sampler, unless it runs the trained model itself or has this version already."""
        if (self.policy.samples_apart or self.apart) and self.version != self.policy.version:
            with self.stopwatch.timing("weight_sync"):
                self._hand_over()
            self.version = self.policy.version

    def _hand_over(self) -> None:
        world, trained = self.world, _trained(self.policy, self.dtype)
        size = sum(weights.numel() * weights.element_size() for weights in trained.values())
        trained = world.whole(trained, in_each_node=True)
        folder = world.broadcast_in_node(lambda: tempfile.mkdtemp(prefix=PREFIX, dir=_node_folder(size)))
        try:
            world.broadcast_in_node(lambda: self.policy.save(Path(folder), trained))
            trained.clear()  # before the sampler takes the GPU's memory
            self.policy.sample_from(Path(folder))
            world.gather([])  # until all have read it
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _node_folder(size: int) -> Path:
    """Return the node's shared memory, or its temporary folder if that lacks room for `size` bytes, as in Docker."""
    roomy = os.access(SHARED_MEMORY, os.W_OK) and shutil.disk_usage(SHARED_MEMORY).free > 1.2 * size + 2**26
    place = SHARED_MEMORY if roomy else Path(tempfile.gettempdir())
    for leftover in place.glob(f"{PREFIX}*"):  # of a run that was killed in the middle of a sync
        with suppress(OSError):
            if time.time() - leftover.stat().st_mtime > ABANDONED_AFTER_SECONDS:
                shutil.rmtree(leftover)
    return place

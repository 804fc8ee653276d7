"""Several processes for one run, through accelerate: DDP keeps a whole model in each, and FSDP a shard.

accelerate offers FSDP only on GPUs, so this calls the `fully_shard` that it wraps, which can be tested on CPUs too.
"""

import os
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from accelerate.utils import gather_object
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.utils._pytree import tree_map_only
from transformers import PreTrainedModel

from turnlab.policies.model.network import is_half, layers
from turnlab.runtime.world import GradientSync, Result, World

TIMEOUT = timedelta(hours=6)  # one process's rollouts may take far longer than another's; the parent sees a crash


class DistributedWorld(World):
    def __init__(self, meeting: Path, rank: int, size: int, shards: bool, cpu: bool) -> None:
        """Join the other processes through the file `meeting`, which needs no port. LOCAL_RANK must be set."""
        self.rank, self.size, self.shards = rank, size, shards
        backend = "gloo" if cpu else "nccl"
        torch.distributed.init_process_group(backend, meeting.as_uri(), TIMEOUT, size, rank)
        handlers = [
            InitProcessGroupKwargs(backend=backend),
            DistributedDataParallelKwargs(broadcast_buffers=False, find_unused_parameters=True),  # for MoE models
        ]
        self.accelerator = Accelerator(cpu=cpu, kwargs_handlers=handlers)
        nodes = self.gather([os.environ.get("SLURM_NODEID")])
        self.node_leader = nodes.index(nodes[rank])

    def gather(self, items: list[Result]) -> list[Result]:
        return list(gather_object(items))

    def shard(self, module: nn.Module) -> bool:
        model = next((part for part in module.modules() if isinstance(part, PreTrainedModel)), None)
        if not self.shards or model is None:
            return False
        # FSDP warns of changing the model's output in place, which nothing here does.
        warnings.filterwarnings("ignore", "FSDP2-wrapped module .* returned a view tensor")
        mesh = init_device_mesh(self.accelerator.device.type, (self.size,))
        # The shards stay in fp32. A layer is gathered in bf16, which halves the traffic and the activations.
        precision = MixedPrecisionPolicy(torch.bfloat16, torch.float32) if is_half(model) else MixedPrecisionPolicy()
        for part in (*layers(model), model):
            fully_shard(part, mesh=mesh, reshard_after_forward=True, mp_policy=precision)
        return True

    def gradient_sync(self, module: nn.Module) -> GradientSync:
        if self.shard(module):
            return super().gradient_sync(module)  # FSDP averages the gradients itself
        replica = self.accelerator.prepare_model(_Caller(module), device_placement=False)

        def run(forward: Callable[[], Any], is_last: bool) -> Any:
            with nullcontext() if is_last else replica.no_sync():  # which also governs the backward pass that follows
                return replica(forward)

        return run

    def whole(self, state: Any, in_each_node: bool = False) -> Any:
        def joined(shard: DTensor) -> Any:
            tensor = shard.full_tensor()
            return tensor.cpu() if self.rank == (self.node_leader if in_each_node else 0) else None

        return tree_map_only(DTensor, joined, state)

    def like(self, whole: Any, local: Any) -> Any:
        if not isinstance(local, DTensor) or whole.shape != local.shape:
            return whole
        return distribute_tensor(whole, local.device_mesh, local.placements, src_data_rank=None)


class _Caller(nn.Module):
    """A wrapper for DDP, which needs one call of one module for each backward pass. A policy makes several calls."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, forward: Callable[[], Result]) -> Result:
        return forward()

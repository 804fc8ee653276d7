"""The processes of one run. Each holds the whole batch of episodes, and does its share of every costly step."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from torch import nn

Item = TypeVar("Item")
Result = TypeVar("Result")


class World:
    """A process on its own. In a `training.distributed.DistributedWorld` of several, all must make every call."""

    size, rank, shards = 1, 0, False
    node_leader = 0  # the lowest rank on this process's node

    @property
    def is_main(self) -> bool:
        """The main process alone writes files."""
        return self.rank == 0

    def shares(self, items: Sequence[Item]) -> list[Sequence[Item]]:
        """For each process, in order. Neighbours stay together, since a group's episodes share a prompt."""
        edges = [math.ceil(len(items) * rank / self.size) for rank in range(self.size + 1)]
        return [items[edges[rank] : edges[rank + 1]] for rank in range(self.size)]

    def map(self, work: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item]) -> list[Result]:
        return self.gather(work(self.shares(items)[self.rank]))

    def gather(self, own: list[Result]) -> list[Result]:
        """Every process's list, joined in order."""
        return own

    def broadcast(self, decide: Callable[[], Result]) -> Result:
        """The main process calls `decide`, and all get its answer."""
        return self.gather([decide()] if self.is_main else [])[0]

    def broadcast_in_node(self, decide: Callable[[], Result]) -> Result:
        """The first process of each node calls `decide`, and all on that node get its answer."""
        answers = self.gather([(self.rank, decide())] if self.rank == self.node_leader else [])
        return dict(answers)[self.node_leader]

    def shard(self, module: nn.Module) -> bool:
        """Spread its weights over the processes, under FSDP. Returns whether they were."""
        return False

    def gradient_sync(self, module: nn.Module) -> GradientSync:
        return GradientSync()

    def whole(self, state: Any, in_each_node: bool = False) -> Any:
        """For the main process, or the first of each node: these tensors, or nested ones, with their shards joined."""
        return state

    def like(self, whole: Any, own: Any) -> Any:
        """This process's part of a tensor, laid out as `own` is."""
        return whole


class GradientSync:
    """Runs a module's forward passes, so that their gradients come out as the mean over the processes."""

    def run(self, forward: Callable[[], Result]) -> Result:
        return forward()

    def accumulating(self, last: bool) -> AbstractContextManager[Any]:
        """Around a forward and backward pass."""
        return nullcontext()


ALONE = World()

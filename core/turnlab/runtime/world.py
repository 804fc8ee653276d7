"""The processes of one run. Each holds the whole batch of episodes, and does its share of every costly step."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from torch import nn

Item = TypeVar("Item")
Result = TypeVar("Result")
GradientSync = Callable[[Callable[[], Any], bool], Any]


class World:
    """A run with one process. In the subclass for several, `DistributedWorld`, all of them must make every call."""

    size, rank, shards = 1, 0, False
    node_leader = 0  # the lowest rank on this process's node

    @property
    def is_main(self) -> bool:
        """Say whether this is the first process, the only one that writes files."""
        return self.rank == 0

    def shares(self, items: Sequence[Item]) -> list[Sequence[Item]]:
        """Divide the items among the processes. Neighbours stay together, since a group's episodes share a prompt."""
        edges = [math.ceil(len(items) * rank / self.size) for rank in range(self.size + 1)]
        return [items[edges[rank] : edges[rank + 1]] for rank in range(self.size)]

    def map(self, work: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item]) -> list[Result]:
        """Apply `work` to this process's share of the items, and return the results of all the processes."""
        return self.gather(work(self.shares(items)[self.rank]))

    def gather(self, items: list[Result]) -> list[Result]:
        """Concatenate the lists of all the processes, in order."""
        return items

    def broadcast(self, decide: Callable[[], Result]) -> Result:
        """Call `decide` in the main process only, and return its result in all."""
        return self.gather([decide()] if self.is_main else [])[0]

    def broadcast_in_node(self, decide: Callable[[], Result]) -> Result:
        """Call `decide` in the first process of each node, and return its result in all on that node."""
        answers = self.gather([(self.rank, decide())] if self.rank == self.node_leader else [])
        return dict(answers)[self.node_leader]

    def shard(self, module: nn.Module) -> bool:
        """Shard the module's weights over the processes if the run uses FSDP, and say whether it does."""
        return False

    def gradient_sync(self, module: nn.Module) -> GradientSync:
        """Return a function of `(forward, is_last)` that runs `forward`. Gradients are averaged after the last."""
        return lambda forward, is_last: forward()

    def whole(self, state: Any, in_each_node: bool = False) -> Any:
        """Return `state` with its sharded tensors gathered, in the main process or in the first of each node."""
        return state

    def like(self, whole: Any, local: Any) -> Any:
        """Return this process's shard of a whole tensor, sharded as `local` is."""
        return whole


ALONE = World()

"""The processes of one run. Each holds the whole batch of episodes, and does its share of every costly step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from torch import nn

Item = TypeVar("Item")
Result = TypeVar("Result")


class Team:
    """A process on its own. `stages.distributed.Processes` is a team of several, where every call is made by all."""

    size, rank, shards = 1, 0, False

    @property
    def leads(self) -> bool:
        """The leader alone writes files."""
        return self.rank == 0

    def shares(self, items: Sequence[Item]) -> list[Sequence[Item]]:
        """For each process, in order. Neighbours stay together, since a group's episodes share a prompt."""
        edges = [-(-len(items) * rank // self.size) for rank in range(self.size + 1)]
        return [items[edges[rank] : edges[rank + 1]] for rank in range(self.size)]

    def map(self, work: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item]) -> list[Result]:
        return self.gather(work(self.shares(items)[self.rank]))

    def gather(self, own: list[Result]) -> list[Result]:
        """Every process's list, joined in order."""
        return own

    def follow(self, decide: Callable[[], Result]) -> Result:
        """The leader calls this, and all wait for its answer."""
        return self.gather([decide()] if self.leads else [])[0]

    def shard(self, module: nn.Module) -> bool:
        """Spread its weights over the processes, if this team does so. Returns whether they were."""
        return False

    def learner(self, module: nn.Module) -> Passes:
        return Passes()

    def whole(self, state: Any) -> Any:
        """For the leader: these tensors, or nested ones, with their shards joined."""
        return state

    def like(self, whole: Any, own: Any) -> Any:
        """This process's part of a tensor, laid out as `own` is."""
        return whole


class Passes:
    """Runs a module's forward passes, so that their gradients come out as the mean over the team."""

    def run(self, forward: Callable[[], Result]) -> Result:
        return forward()

    def accumulating(self, last: bool) -> AbstractContextManager[Any]:
        """Around a forward and backward pass."""
        return nullcontext()


ALONE = Team()

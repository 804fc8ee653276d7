"""The order of playing and learning: one after the other, or under `train.max_staleness=1` both at once."""

import pickle
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

from turnlab.rollout.collector import Batch, Collector
from turnlab.training.weight_sync import WeightSync

Result = TypeVar("Result")


class InTurn:
    """Each batch is played with the weights that will learn from it."""

    def __init__(self, collector: Collector, weight_sync: WeightSync) -> None:
        self.collector, self.weight_sync = collector, weight_sync

    def batch(self, update: int) -> Batch:
        self.weight_sync.push()  # the sampler gets the last update's weights
        return self.collector.sample_batch(update)

    def learning(self, learn: Callable[[], Result], next_update: int | None) -> Result:
        """`next_update` is None where the run ends with this one."""
        with self.collector.runner.stopwatch.timing("training"):
            return learn()


class OneAhead(InTurn):
    """The next batch is played while this one is learned from, so its sampler is one update behind.

    The learner treats that as it does any inexact sampler: it scores the batch again, and weights each token by the
    truncated ratio of its own probability to the sampler's.
    """

    played: Batch | None = None

    def batch(self, update: int) -> Batch:
        batch, self.played = self.played or super().batch(update), None
        return batch

    def learning(self, learn: Callable[[], Result], next_update: int | None) -> Result:
        if next_update is None:
            return super().learning(learn, next_update)
        self.weight_sync.push()  # before the weights begin to change
        # Episodes stay in the main thread, which alone can break into a step that hangs.
        with ThreadPoolExecutor(1) as thread:
            learned = thread.submit(learn)
            self.played = self.collector.sample_batch(next_update)
            return super().learning(learned.result, next_update)

    def state_dict(self) -> dict[str, Any]:
        """The weights that played it are gone, so it could not be played again."""
        return {"played": torch.frombuffer(bytearray(pickle.dumps(self.played)), dtype=torch.uint8)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.played = pickle.loads(state["played"].numpy().tobytes())

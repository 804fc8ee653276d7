"""The order of rollouts and training: one after the other, or under `train.max_staleness=1` both at once."""

import pickle
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch

from turnlab.rollout.collector import Batch, Collector
from turnlab.runtime.world import Result
from turnlab.training.weight_sync import WeightSync


@dataclass
class BatchSource:
    """Gives each update its batch. With `ahead`, the next batch is sampled while this one is trained on.

    The sampler is then one update behind. The learner corrects for that as it does for any inexact sampler.
    """

    collector: Collector
    weight_sync: WeightSync
    ahead: bool
    next_batch: Batch | None = None

    def batch(self, update: int) -> Batch:
        if batch := self.next_batch:
            self.next_batch = None
            return batch
        self.weight_sync.push()  # the sampler gets the last update's weights
        return self.collector.sample_batch(update)

    def train_on_batch(self, learn: Callable[[], Result], next_update: int | None) -> Result:
        """Call `learn`, and with `ahead` sample the batch of `next_update` meanwhile, if the run has one."""
        stopwatch = self.collector.runner.stopwatch
        if not self.ahead or next_update is None:
            with stopwatch.timing("training"):
                return learn()
        self.weight_sync.push()  # before the weights begin to change
        # Rollouts stay in the main thread, since only there can a signal interrupt a step that hangs.
        with ThreadPoolExecutor(1) as thread:
            learning = thread.submit(learn)
            self.next_batch = self.collector.sample_batch(next_update)
            with stopwatch.timing("training"):
                return learning.result()

    def state_dict(self) -> dict[str, Any]:
        """Save the next batch. The weights that sampled it are gone, so it could not be sampled again."""
        return {"played": torch.frombuffer(bytearray(pickle.dumps(self.next_batch)), dtype=torch.uint8)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.next_batch = pickle.loads(state["played"].numpy().tobytes())

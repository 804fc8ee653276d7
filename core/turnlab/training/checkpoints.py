"""Saves and restores the parts of a run.

Every random generator is seeded from (seed, update, task) or the like, so a checkpoint stores no random state.
"""

import time
import zipfile
from pathlib import Path
from typing import Any

import torch

from turnlab.log import warn_in_report
from turnlab.runtime.world import World
from turnlab.store.files import replacing


class Checkpoint:
    """A checkpoint saves the `state_dict` of each of `parts` in one file, at most every `seconds`."""

    def __init__(self, path: Path, parts: dict[str, Any], seconds: float, world: World) -> None:
        self.path, self.parts, self.seconds, self.world = path, parts, seconds, world
        self._last_save, self._save_seconds = time.monotonic(), 0.0

    def restore(self) -> None:
        """Load the checkpoint, if there is one. A damaged one is deleted, since a new start gives the same result."""
        if self.world.broadcast(self._is_damaged):
            warn_in_report("damaged_checkpoint", "the stage's checkpoint was damaged, so it started again.")
            self.world.broadcast(self.path.unlink)
        elif self.world.broadcast(self.path.exists):
            for name, state in torch.load(self.path, map_location="cpu", mmap=self.world.shards).items():
                self.parts[name].load_state_dict(state)
            print(f"resumed from {self.path}", flush=True)

    def _is_damaged(self) -> bool:
        try:
            with zipfile.ZipFile(self.path) as archive:
                return archive.testzip() is not None  # torch itself does not verify the checksums
        except FileNotFoundError:
            return False
        except (zipfile.BadZipFile, EOFError):
            return True

    def save(self) -> None:
        """Replace the checkpoint, so that there is never more than one."""
        started = time.monotonic()
        state = {name: part.state_dict() for name, part in self.parts.items()}
        if self.world.is_main:
            with replacing(self.path) as scratch, scratch.open("wb") as file:  # through Python, which names a full disk
                torch.save(state, file)
        self._last_save = time.monotonic()
        self._save_seconds = self._last_save - started

    def save_if_due(self) -> bool:
        """Save if it is due, and return whether it was. Slow saves are spaced out to take at most a tenth of a run."""
        wait = max(self.seconds, 9 * self._save_seconds) if self.seconds else 0
        if due := self.world.broadcast(lambda: time.monotonic() - self._last_save >= wait):
            self.save()
        return due

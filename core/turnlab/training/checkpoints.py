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
    def __init__(self, path: Path, parts: dict[str, Any], seconds: float, world: World) -> None:
        self.path, self.parts, self.seconds, self.world = path, parts, seconds, world
        self._saved, self._took = time.monotonic(), 0.0

    def restore(self) -> None:
        """A damaged file is passed over, since starting again gives the same result."""
        found = self.world.broadcast(self._inspect)
        if found == "damaged":
            warn_in_report("damaged_checkpoint", "its checkpoint was damaged, so it started again.")
        elif found == "whole":
            for name, state in torch.load(self.path, map_location="cpu", mmap=self.world.shards).items():
                self.parts[name].load_state_dict(state)
            print(f"resumed from {self.path}", flush=True)

    def _inspect(self) -> str:
        if not self.path.exists():
            return "none"
        try:
            with zipfile.ZipFile(self.path) as archive:
                if archive.testzip() is None:  # torch itself does not check the sums
                    return "whole"
        except (zipfile.BadZipFile, EOFError):
            pass
        self.path.unlink()
        return "damaged"

    def save(self) -> None:
        """The new file replaces the old one, so there is never more than one."""
        started = time.monotonic()
        state = {name: part.state_dict() for name, part in self.parts.items()}
        if self.world.is_main:
            with replacing(self.path) as scratch, scratch.open("wb") as file:  # through Python, which names a full disk
                torch.save(state, file)
        self._saved = time.monotonic()
        self._took = self._saved - started

    def save_if_due(self) -> bool:
        """A large model waits longer, so that saving takes no more than a tenth of the time."""
        wait = max(self.seconds, 9 * self._took) if self.seconds else 0
        if due := self.world.broadcast(lambda: time.monotonic() - self._saved >= wait):
            self.save()
        return due

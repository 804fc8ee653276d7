"""Saves and restores the parts of a run. There is no random state to save: every draw is named by its place."""

import time
from pathlib import Path
from typing import Any

import torch

from turnlab.store.files import replacing


class Checkpoint:
    def __init__(self, path: Path, parts: dict[str, Any], seconds: float) -> None:
        self.path, self.parts, self.seconds = path, parts, seconds
        self._saved = time.monotonic()

    def restore(self) -> None:
        if self.path.exists():
            for name, state in torch.load(self.path, map_location="cpu").items():
                self.parts[name].load_state_dict(state)

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved >= self.seconds:
            with replacing(self.path) as scratch:
                torch.save({name: part.state_dict() for name, part in self.parts.items()}, scratch)
            self._saved = time.monotonic()

"""Saves and restores the parts of a run. There is no random state to save: every draw is named by its place."""

import time
import zipfile
from pathlib import Path
from typing import Any

import torch

from turnlab.store.files import replacing


class Checkpoint:
    def __init__(self, path: Path, parts: dict[str, Any], seconds: float) -> None:
        self.path, self.parts, self.seconds = path, parts, seconds
        self._saved = time.monotonic()

    def restore(self) -> str | None:
        """Returns a note for the user if the file had to be passed over. Starting again gives the same result."""
        if not self.path.exists():
            return None
        try:
            with zipfile.ZipFile(self.path) as archive:
                whole = archive.testzip() is None  # torch itself does not check the sums
        except (zipfile.BadZipFile, EOFError):
            whole = False
        if not whole:
            self.path.unlink()
            print(note := "its checkpoint was damaged, so it started again", flush=True)
            return note
        for name, state in torch.load(self.path, map_location="cpu").items():
            self.parts[name].load_state_dict(state)
        print(f"resumed from {self.path}", flush=True)
        return None

    def save(self) -> None:
        """The new file replaces the old one, so there is never more than one."""
        with replacing(self.path) as scratch, scratch.open("wb") as file:  # through Python, which names a full disk
            torch.save({name: part.state_dict() for name, part in self.parts.items()}, file)
        self._saved = time.monotonic()

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved >= self.seconds:
            self.save()

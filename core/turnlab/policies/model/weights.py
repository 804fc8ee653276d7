"""Finds a model's folder, and reads facts from its files. This module does not import torch."""

import difflib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from turnlab.errors import InputError, unknown
from turnlab.policies.config import POLICIES
from turnlab.types import STAND_INS

TINY = Path(__file__).parents[2] / "recipes" / "tiny" / "models" / "tiny"
SHIPPED = {name: TINY.with_name(name) for name in STAND_INS}
MODEL_FILES = ["*.safetensors", "*.json", "*.jinja", "*.model", "merges.txt", "vocab.txt"]


def locate(name: str, download: bool, revision: str | None = None, role: str = "policy") -> Path | None:
    """Return the folder of a shipped, local or Hugging Face model, or None if not cached and `download` is false."""
    folder = SHIPPED.get(name) or Path(name).expanduser()
    if name not in SHIPPED and not folder.exists():
        if name.startswith((".", "/", "~")) or name.count("/") > 1 or ("/" in name and folder.parent.is_dir()):
            raise InputError(f"{role} '{name}': no such folder.")
        if not name or difflib.get_close_matches(name.lower(), POLICIES, cutoff=0.7):
            raise _unknown_model(name, role)
        if (fetched := _from_hub(name, download, revision, role)) is None:
            return None
        folder = fetched
    elif revision:
        raise InputError(f"policy.revision has no effect: {name} is not a Hugging Face id.")
    if is_adapter(folder):
        raise InputError(f"{role} '{name}' is only an adapter. Merge it into its base first, as `turnlab train` does.")
    if not (folder / "config.json").is_file() or not any(folder.glob("*.safetensors")):
        raise InputError(f"{role} '{name}' is not a saved model: {folder} needs config.json and .safetensors weights.")
    return folder.resolve()


def is_adapter(folder: Path) -> bool:
    return (folder / "adapter_config.json").exists()


def can_see(folder: Path) -> bool:
    """Return whether a saved model takes images."""
    return '"vision_config"' in (folder / "config.json").read_text(encoding="utf-8")


def adapter_rank(folder: Path) -> int:
    return int(json.loads((folder / "adapter_config.json").read_text())["r"])


def model_files(folder: Path) -> list[Path]:
    return sorted({path for pattern in MODEL_FILES for path in folder.glob(pattern)})


def _from_hub(name: str, download: bool, revision: str | None, role: str) -> Path | None:
    """Return a Hugging Face model's folder. A cached copy wins, so a new upload cannot change a study halfway."""
    from huggingface_hub import snapshot_download

    options: dict[str, Any] = {"revision": revision, "allow_patterns": MODEL_FILES, "ignore_patterns": ["*/*"]}
    with suppress(Exception):  # the hub's client raises its errors, its HTTP library's, and the system's
        cached = Path(snapshot_download(name, local_files_only=True, **options))
        if any(cached.glob("*.safetensors")):
            return cached
    try:
        return Path(snapshot_download(name, local_files_only=False, **options)) if download else None
    except Exception as error:
        raise InputError(
            f"{_unknown_model(name, role)} It is no folder either, and fetching it from Hugging Face failed: "
            f"{str(error).strip().splitlines()[0]}"
        ) from error


def _unknown_model(name: str, role: str) -> InputError:
    return unknown(role, name, POLICIES if role == "policy" else [*SHIPPED, "endpoint"])

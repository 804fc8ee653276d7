"""Finds a policy's files, and names them by their contents."""

import difflib
import json
from pathlib import Path

from turnlab.errors import InputError, unknown
from turnlab.policies.config import POLICIES
from turnlab.types import STAND_INS

TINY = Path(__file__).parents[2] / "recipes" / "tiny" / "models" / "tiny"
SHIPPED = {name: TINY.with_name(name) for name in STAND_INS}
MODEL_FILES = ["*.safetensors", "*.json", "*.jinja", "*.model", "merges.txt", "vocab.txt"]


def locate(name: str, download: bool, revision: str | None = None, role: str = "policy") -> Path | None:
    """The folder of a shipped or local model, or a Hugging Face id; None if it would have to be downloaded."""
    folder = SHIPPED.get(name) or Path(name).expanduser()
    if name not in SHIPPED and not folder.exists():
        if name.startswith((".", "/", "~")) or name.count("/") > 1 or ("/" in name and folder.parent.is_dir()):
            raise InputError(f"{role} '{name}': no such folder.")
        if not name or difflib.get_close_matches(name.lower(), POLICIES, cutoff=0.7):
            raise unknown(role, name, _names(role))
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


def _names(role: str) -> list[str]:
    return list(POLICIES) if role == "policy" else [*SHIPPED, "endpoint"]


def is_adapter(folder: Path) -> bool:
    return (folder / "adapter_config.json").exists()


def can_see(folder: Path) -> bool:
    return '"vision_config"' in (folder / "config.json").read_text(encoding="utf-8")


def adapter_rank(folder: Path) -> int:
    return int(json.loads((folder / "adapter_config.json").read_text())["r"])


def model_files(folder: Path) -> list[Path]:
    return sorted({path for pattern in MODEL_FILES for path in folder.glob(pattern)})


def _from_hub(name: str, download: bool, revision: str | None, role: str) -> Path | None:
    """A copy in the local cache wins, so a new upload cannot change the base halfway through a study."""
    from huggingface_hub import snapshot_download

    for local in (True, False)[: 1 + download]:
        try:
            folder = Path(
                snapshot_download(
                    name, revision=revision, allow_patterns=MODEL_FILES, ignore_patterns=["*/*"], local_files_only=local
                )
            )
        except Exception as error:  # the hub's client raises its own errors, its HTTP library's, and the system's
            if not local:
                raise InputError(
                    f"{unknown(role, name, _names(role))} It is no folder either, and fetching it from Hugging Face "
                    f"failed: {str(error).strip().splitlines()[0]}"
                ) from error
        else:
            if not local or any(folder.glob("*.safetensors")):
                return folder
    return None

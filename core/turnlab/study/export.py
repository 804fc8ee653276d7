"""Copies a stored model to the user's folder, and never over anything of theirs."""

import filecmp
import shutil
from pathlib import Path

from turnlab.errors import InputError
from turnlab.store.files import replacing
from turnlab.store.jobs import KEPT, MODEL, Job
from turnlab.study.request import Request


def model_folder(request: Request, base: str, name: str = MODEL) -> Path:
    """It is replaced only while it is an untouched copy of a stored model."""
    folder = request.out / name
    if Path(base).expanduser().resolve() == folder.resolve():
        raise InputError(f"the trained model would replace its own base, {folder}. Choose another out.")
    if folder.exists():
        jobs = (Job(path) for kind in ("rl", "merge", "pretrain", "judge") for path in request.store.glob(f"{kind}-*"))
        stored = (model for job in jobs if job.available for model in (job.output, *job.files.glob(f"{KEPT}/*")))
        if not folder.is_dir() or not any(_same_files(folder, model) for model in stored):
            raise InputError(f"{folder} exists, and is not just a copy of a stored model. Move it, or set out.")
    return folder


def _same_files(a: Path, b: Path) -> bool:
    names = sorted(path.name for path in a.iterdir())
    return names == sorted(path.name for path in b.iterdir()) and filecmp.cmpfiles(a, b, names)[0] == names


def export(model: Path, folder: Path) -> None:
    with replacing(folder) as scratch:
        shutil.copytree(model, scratch)

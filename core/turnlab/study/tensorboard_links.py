"""TensorBoard names a run by its folder. So `results/tensorboard/` links to each run by its study, arm and seed."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from turnlab.analysis.manifest import Manifest
from turnlab.redaction import hidden
from turnlab.store.jobs import TENSORBOARD


@contextmanager
def linked_for_tensorboard(manifest: Manifest) -> Iterator[None]:
    """Give each of a study's runs a link while it runs, and remove those that lead nowhere afterwards."""
    report = Path(manifest.folder)
    top = Path(manifest.root).with_name(TENSORBOARD) / report.parent.name / report.name
    public = {arm: hidden(arm, manifest.header["secrets"]) for arm in manifest.header["arms"]}
    arms = {arm: re.sub(r"[/\x00-\x1f]|^\.", "_", name)[:60] for arm, name in public.items()}
    if len(set(arms.values())) < len(arms):
        arms = {arm: f"{name} ({number})" for number, (arm, name) in enumerate(arms.items())}
    with suppress(OSError):  # a store that is read-only, or a file system with no links, still has the runs' own files
        for link in filter(Path.is_symlink, top.glob("*/*")):  # of arms that the study had before an edit
            link.unlink()
        for run in manifest.runs:
            (link := top / arms[run.arm] / f"seed {run.seed}").parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(os.path.relpath(manifest.job(run.rl).path / TENSORBOARD, link.parent))
    try:
        yield
    finally:
        if not Path(manifest.root, "studies", top.parent.name, top.name, "slurm.json").exists():  # jobs may go on
            for link in (link for link in top.glob("*/*") if not link.exists()):
                link.unlink(missing_ok=True)

"""Brings a store of format 1 up to date. No result is touched, and every step can be killed and done again."""

import json
import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from turnlab.store import FORMAT
from turnlab.store.files import Damaged, read_json, write_json
from turnlab.store.history.format_1 import BEGUN
from turnlab.store.jobs import ORIGIN, SPEC, STAGE_ID, Job, stage_ids

STORE = "store.json"  # written last


def is_migrated(root: Path) -> bool:
    return (root / STORE).exists()


def has_format_1(root: Path) -> bool:
    """Say whether the store may hold stages that go by the ids of format 1."""
    return bool(read_json(root / STORE)["has_format_1"] if is_migrated(root) else stage_ids(root))


def migrate(root: Path) -> None:
    """Give each stage a job.json of today's format, and an origin.json. A stage can be read with or without them."""
    written = []
    for job in (jobs := [Job(root / name) for name in stage_ids(root)]):
        with suppress(Damaged, FileNotFoundError):  # a report names the damage
            contents = {SPEC: vars(job.spec())} | ({ORIGIN: origin.as_json()} if (origin := job.origin()) else {})
            for name, data in contents.items():
                (job.path / f".{name}.new").write_text(json.dumps({"format": FORMAT, **data}, indent=1) + "\n")
                written.append((job.path / f".{name}.new", job.path / name))
    if written:
        os.sync()  # once for all the files, so that a crash cannot leave an empty one in the place of a whole one
    for new, path in written:
        new.replace(path)
    for job in jobs:
        if (job.path / ORIGIN).exists():
            (job.path / BEGUN).unlink(missing_ok=True)
    write_json(root / STORE, {"has_format_1": bool(jobs)})


def set_report_aside(folder: Path, stages: Collection[str]) -> Path | None:
    """Copy a report of format 1 that a study with other runs is about to replace. Return where it went."""
    with suppress(FileNotFoundError):
        text, aside = (folder / "results.json").read_text(), folder.with_name(f"{folder.name}-format-1")
        runs = {name for name in STAGE_ID.findall(text) if name.startswith("rl-")}
        if text.startswith('{"format":1,') and not runs <= set(stages) and not aside.exists():
            return Path(shutil.copytree(folder, aside))
    return None

"""Finds the stages that no report, search or running job needs, and deletes them or their weights."""

import os
import re
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from turnlab.launch.drivers import PLANNED, under_way
from turnlab.store.files import Damaged
from turnlab.store.jobs import CHECKPOINT, STAGE_ID, Job, stage_ids
from turnlab.study.request import Request


def _named_in(paths: Iterable[Path]) -> set[str]:
    """Find every stage's id in some files, be it a run's or part of a model's path. A damaged file still counts."""
    return {name for path in paths for name in STAGE_ID.findall(path.read_text(errors="replace"))}


def in_use(request: Request, but_for: Collection[Path] = ()) -> set[Job]:
    """Return the stages that are needed, other than by the reports and commands in the folders `but_for`."""
    store, jobs = request.store, [Job(request.store / name) for name in stage_ids(request.store)]
    walk = os.walk(request.out / "reports", followlinks=True)
    reports = [Path(top, name) for top, _, names in walk for name in {"results.json", "search.json"} & set(names)]
    plans = [folder / PLANNED for folder in under_way(store) if (folder / PLANNED).exists()]
    files = [path for path in (*reports, *plans, *store.glob("studies/*/*/journal.log")) if path.parent not in but_for]
    needed = [Job(store / name) for name in _named_in(files)]
    for job in filter(lambda job: job.running, jobs):
        needed += [Job(store / name) for name in (job.path.name, *job.spec().shorter_runs)]
    if any(path.name == "results.json" and b'"evaluations"' not in path.read_bytes() for path in files):
        needed += [job for job in jobs if job.kind == "eval" and _is_of_format_1(job)]  # its reports do not name them
    found: set[Job] = set()
    for job in needed:
        job.lineage(found)
    return found


def _is_of_format_1(job: Job) -> bool:
    with suppress(Damaged, FileNotFoundError):
        return "behaviour" not in job.result().get("provenance", {})
    return True


def unneeded(request: Request) -> dict[Job, list[Path]]:
    """Return the stages that nothing needs, each with its folders."""
    needed = in_use(request)
    jobs = (Job(request.store / name) for name in sorted(stage_ids(request.store)))
    return {job: _folders_of(job, request) for job in jobs if job not in needed}


def _folders_of(job: Job, request: Request) -> list[Path]:
    """List a stage's folder in scratch, unless another store owns that, and then its folder in the store."""
    with suppress(Damaged):
        if job.files != job.path and job.files.exists() and request.owns(job.files.parent):
            return [job.files, job.path]
    return [job.path]


def unneeded_snapshots(request: Request, unneeded: Collection[Job]) -> list[Path]:
    """List the code snapshots that only `unneeded` stages used, or that none did. While a command runs, list none."""
    jobs = {Job(request.store / name) for name in stage_ids(request.store)} - set(unneeded)
    results = "".join(path.read_text(errors="replace") for job in jobs if (path := job.path / "done.json").exists())
    used = set(re.findall(r'"snapshot": "(\w+)"', results))
    return [] if under_way(request.store) else [path for path in request.store.glob("code/*") if path.name not in used]


def size_of(folders: Iterable[Path]) -> int:
    return sum(path.lstat().st_size for folder in folders for path in folder.rglob("*") if not path.is_dir())


def delete(job: Job, folders: Iterable[Path]) -> None:
    (job.path / "done.json").unlink(missing_ok=True)  # first, so that a kill leaves no finished stage without its files
    for folder in folders:
        shutil.rmtree(folder)


def drop_weights(stages: Iterable[Job], request: Request, own: Collection[Path]) -> str | None:
    """Apply keep=none to stages that an earlier command finished. `own` are this study's folders. Say what was done."""
    models = (job for job in stages if job.kind in ("sft", "rl") and job.done)
    if not (with_weights := [job for job in models if job.output.exists() or (job.files / CHECKPOINT).exists()]):
        return None
    shared = in_use(request, but_for=own).intersection(with_weights)
    shared |= {job for job in with_weights if job.files != job.path and not request.owns(job.files.parent)}
    for job in set(with_weights) - shared:
        job.delete_weights()
    kept = f" Those of {len(shared)} are kept, since another report, search or running job has them too."
    return (
        f"keep=none: deleted the weights of {len(with_weights) - len(shared)} finished stage(s).{kept * bool(shared)}"
    )

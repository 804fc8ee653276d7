"""Finds the state of each run of a study for `status`, and stops a study for `cancel`."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from turnlab.analysis.manifest import PlannedRun
from turnlab.errors import InputError
from turnlab.launch import sbatch
from turnlab.launch.drivers import stop_drivers
from turnlab.launch.progress import how_far
from turnlab.launch.submission import Submission
from turnlab.store.files import Damaged
from turnlab.store.jobs import LOG
from turnlab.study.definition.loading import name_of
from turnlab.study.options import STUDY_OPTIONS
from turnlab.study.request import Request
from turnlab.study.search.tuning import search_notes
from turnlab.study.study import Study, load_file

URGENCY = ("failed", "running", "queued", "pending")  # a run has the first of these that any of its stages has


class Standing(NamedTuple):
    """The state of a run or a stage, with its progress, its scores or the cause of its failure."""

    state: str  # one of URGENCY, or done or diverged
    detail: str


def standings(study: Study) -> list[tuple[PlannedRun, Standing]]:
    """Return the state of each run, going by its stages' folders and by SLURM's queue."""
    manifest, submission = study.manifest, Submission(study.notes)
    state = submission.state()
    queue = sbatch.states() if state.jobs else {}
    in_slurm = {stage: job for job, stages in state.jobs.items() if sbatch.alive(queue.get(job)) for stage in stages}

    stranded: dict[str, str] = {}  # by stage: why nothing will take it further
    if not in_slurm and not sbatch.alive(queue.get(state.steward or "")):
        for name, stages in state.jobs.items():
            log = sbatch.log_of(submission.logs, name)
            stranded |= dict.fromkeys(stages, f"SLURM job {name} ended, and so did its steward. (log: {log})")

    @cache
    def of_stage(stage: str) -> Standing | None:
        job = manifest.job(stage)
        if job.done:
            return None
        where = f"SLURM job {in_slurm[stage]}" if stage in in_slurm else ""
        if job.running:
            return Standing("running", ", ".join(filter(None, [how_far([job]), where])))
        if cause := job.failure():
            return Standing("failed", f"{cause} (log: {job.path / LOG})")
        if stage in stranded:
            return Standing("failed", stranded[stage])
        return Standing("queued" if where else "pending", where)

    def of_run(run: PlannedRun) -> Standing:
        try:
            unfinished = list(filter(None, map(of_stage, run.stages(manifest.parents))))
            if unfinished:
                return min(unfinished, key=lambda each: URGENCY.index(each.state))
            if run.kind == "command":
                read = manifest.read(run)
                return Standing(read.status, read.cause or f"score {read.scores['test']['score']:.6g}")
            scores = (f"{name} {manifest.job(after).result()['success']:.1%}" for name, (_, after) in run.tests.items())
            return Standing("diverged" if manifest.job(run.rl).result().get("diverged") else "done", ", ".join(scores))
        except Damaged as error:
            return Standing("failed", str(error))

    return [(run, of_run(run)) for run in manifest.runs]


def other_variants(study: Study) -> list[str]:
    """List the study's other scales and overrides that have been started in the same store."""
    return sorted(each.name for each in study.notes.parent.glob("*") if each != study.notes)


def stop(request: Request) -> tuple[int, int, list[str]]:
    """Stop a study. Return how many drivers and SLURM jobs were stopped, and the hosts where a driver may still run."""
    top = _launch_folder(request)
    if not top.exists():
        raise InputError(f"nothing with these keys was started in {request.out}. Check out=, or give only study=.")
    drivers, jobs, elsewhere = 0, 0, list[str]()
    for folder in sorted({file.parent for name in ("driver-*.json", "slurm.json") for file in top.rglob(name)}):
        stopped, hosts = stop_drivers(folder)
        drivers += stopped
        if (folder / "slurm.json").exists():
            jobs += Submission(folder).cancel()  # which a driver on any host notices
        else:
            elsewhere += hosts
    return drivers, jobs, elsewhere


def _launch_folder(request: Request) -> Path:
    """Return the folder that records what these keys started. The study's name alone covers all its variants."""
    if "trials" in request.options:
        return search_notes(request, load_file(request))
    if request.overrides or request.options.keys() & set(STUDY_OPTIONS) - {"verbose"} != {"study"}:
        return Study(request).notes
    file = request.study if request.study.endswith((".yaml", ".yml")) else f"{request.study}.yaml"
    top = request.store / "studies" / name_of(Path(file))
    if not top.exists():
        load_file(request)  # which explains a wrong name; a study that was started is stopped even if it does not load
    return top

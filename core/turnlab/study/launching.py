"""Runs stages on the launcher, and on the terms, that a request asks for."""

import dataclasses
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from turnlab.launch import sbatch
from turnlab.launch.base import Launcher
from turnlab.launch.drivers import driving
from turnlab.launch.inline import InlineLauncher
from turnlab.launch.local import LocalLauncher
from turnlab.launch.resources import needs_of
from turnlab.launch.schedule import needed
from turnlab.launch.slurm import SlurmLauncher
from turnlab.launch.submission import Submission
from turnlab.notices import notify, warn
from turnlab.settings import InputError
from turnlab.stages.graph import Stage
from turnlab.store import snapshots
from turnlab.store.jobs import Job
from turnlab.store.overlap import Overlap
from turnlab.study import advice
from turnlab.study.request import Request


def check_launcher(request: Request, stages: Collection[Stage]) -> None:
    advice.require_extras(stages, request.store)
    if request.launcher.name == "inline" and any(needs_of(stage.spec).processes > 1 for stage in stages):
        raise InputError("launcher=inline runs in this one process, so it cannot have train.processes above 1.")
    if request.launcher.name == "inline" and "env.step_timeout" in request.overrides:
        raise InputError("launcher=inline waits for a debugger however long it takes, so it has no env.step_timeout.")
    if request.launcher.name == "slurm":
        sbatch.require_slurm()
        sbatch.max_array_size()  # the controller answers
        for count in {needs_of(stage.spec).processes for stage in stages} - {1}:
            if count % request.launcher.nodes:
                raise InputError(f"train.processes={count} cannot be spread evenly over launcher.nodes.")


@contextmanager
def open_launcher(request: Request, folder: Path, stages: Collection[Stage]) -> Iterator[Launcher]:
    """For stages like these. `folder` holds the notes by which `status` and `cancel` find this work."""
    check_launcher(request, stages)
    widest = max((needs_of(stage.spec).processes for stage in stages), default=1)
    workspace, config = request.workspace(), request.launcher
    chosen = "code" in request.options or request.options.get("redo") == "stale"
    if config.name == "slurm" and not chosen and (code := Submission(folder).code_in_use()) and code != workspace.code:
        notify(f"the study goes on with the code that it was submitted with, {code.name}.")
        workspace = dataclasses.replace(workspace, code=code)
    launcher: Launcher
    if config.name == "slurm":
        launcher = SlurmLauncher(workspace, config, folder, request.verbose)
    elif config.name == "inline":
        launcher = InlineLauncher(workspace, config, request.verbose)
    else:
        launcher = LocalLauncher(workspace, config, widest, request.verbose)
    with driving(folder), closing(launcher):
        yield launcher


def stale(stages: Collection[Stage], request: Request) -> list[str]:
    """Under redo=stale: those from other code or held-out tasks than today's, and all that was made from them."""
    if request.options.get("redo") != "stale":
        return []
    chosen = request.options.get("code")
    code = snapshots.stored(snapshots.find(request.store, chosen)) if chosen else snapshots.current()
    found: dict[str, None] = {}
    overlap = Overlap(request.store)
    for stage in stages:
        job, held_out = Job(request.store / stage.id), [Job(request.store / name) for name in stage.held_out]
        origin = job.provenance()
        if not found.keys().isdisjoint(stage.parents) or (origin is not None and code.changes(origin, request.store)):
            found[stage.id] = None
        elif held_out and all(each.done for each in (job, *held_out)):
            tasks = [each for shard in held_out for each in overlap.fingerprints(shard)]
            found |= {stage.id: None} if overlap.skipped_others(job, tasks) else {}
    return list(found)


def find_outputs(stages: Collection[Stage], request: Request, wanted: Collection[str] = ()) -> None:
    """Looks in this request's scratch folder for what has left its own, and says what must still be made again."""
    for stage in stages if request.scratch else []:
        Job(request.store / stage.id).follow_to(request.scratch)
    again = (Job(request.store / stage.id) for stage in needed(stages, request.store, wanted))
    lost = [job.loss() for job in again if job.done and (job.spec().get("keep") != "none" or job.output.exists())]
    if lost:
        more = f" The same goes for {len(lost) - 1} more stage(s)." if len(lost) > 1 else ""
        warn(f"{lost[0]}, so it is made again.{more} If a scratch folder has moved, give its new place as scratch=.")


def detached(request: Request, folder: Path) -> bool:
    """Whether the study may be left to itself, which takes a steward."""
    return request.options.get("detach") == "true" and bool(Submission(folder).state().steward)


def launch(stages: Collection[Stage], request: Request, folder: Path, wanted: Collection[str] = ()) -> bool:
    """Returns whether every stage is now done. A failure stops only the stages that depend on it."""
    with open_launcher(request, folder, stages) as launcher:
        for name in stale(stages, request):
            if (job := Job(request.store / name)).path.exists():
                job.retire()
        find_outputs(stages, request, wanted)
        launcher.add(stages, wanted)
        while launcher.step() and not detached(request, folder):
            pass
    left = needed(stages, request.store, wanted)
    if left and (cap := request.number("max_hours")):
        spent = hours_spent(stages, request.store)
        if spent >= cap:
            notify(f"stopped after {spent:.3g} hours, by max_hours={cap:g}.")
    return not left


def hours_spent(stages: Collection[Stage], store: Path) -> float:
    return float(sum(Job(store / stage.id).result().get("seconds", 0) for stage in stages)) / 3600

"""Runs stages with the launcher and the options that a request asks for."""

import dataclasses
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from turnlab.errors import InputError
from turnlab.launch import sbatch
from turnlab.launch.base import Launcher
from turnlab.launch.drivers import PLANNED, driving, under_way
from turnlab.launch.inline import InlineLauncher
from turnlab.launch.local import LocalLauncher
from turnlab.launch.machine import slots
from turnlab.launch.resources import may_use_gpu, needs_of
from turnlab.launch.schedule import needed
from turnlab.launch.slurm import SlurmLauncher
from turnlab.launch.submission import Submission
from turnlab.log import notify, warn
from turnlab.stages.graph import Stage
from turnlab.store.jobs import Job
from turnlab.study import preflight
from turnlab.study.request import Request


def check_launcher(request: Request, stages: Collection[Stage]) -> None:
    preflight.require_extras(stages, request.store)
    if request.launcher.name != "slurm":  # where launcher.setup may provide the program
        preflight.require_programs(stages, request.store)
    if request.launcher.name == "inline" and any(needs_of(stage.spec).processes > 1 for stage in stages):
        raise InputError("launcher=inline runs in this one process, so it cannot have train.processes above 1.")
    if request.launcher.name == "inline" and "env.step_timeout" in request.overrides:
        raise InputError("launcher=inline takes no env.step_timeout, since a step may be stopped in a debugger.")
    if request.launcher.name == "slurm":
        sbatch.require_slurm()
        sbatch.max_array_size()  # the controller answers
        for count in {needs_of(stage.spec).processes for stage in stages} - {1}:
            if count % request.launcher.nodes:
                raise InputError(f"train.processes={count} cannot be spread evenly over launcher.nodes.")


@contextmanager
def open_launcher(request: Request, folder: Path, stages: Collection[Stage]) -> Iterator[Launcher]:
    """Start a launcher that suits these stages. `folder` gets the files by which `status` and `cancel` find it."""
    check_launcher(request, stages)
    request.workspace()  # a refusal should leave nothing behind
    if folder not in under_way(request.store):
        (folder / PLANNED).unlink(missing_ok=True)
    with driving(folder), closing(_launcher(request, folder, stages)) as launcher:
        yield launcher


def _launcher(request: Request, folder: Path, stages: Collection[Stage]) -> Launcher:
    workspace, config = request.workspace(), request.launcher
    if (code := submitted_code(request, folder)) and code != workspace.code:
        notify(f"the study goes on with the code that it was submitted with, {code.name}.")
        workspace = dataclasses.replace(workspace, code=code)
    if config.name == "slurm":
        return SlurmLauncher(workspace, config, folder, request.verbose)
    if config.name == "inline":
        return InlineLauncher(workspace, config, request.verbose)
    widest = max((needs_of(stage.spec).processes for stage in stages), default=1)
    on_gpu = any(may_use_gpu(stage.spec) for stage in stages)
    return LocalLauncher(workspace, config, slots(config, widest, on_gpu), request.verbose)


def submitted_code(request: Request, folder: Path) -> Path | None:
    """Return the code snapshot of the study's SLURM jobs, if any, so that a command which attaches uses the same."""
    return Submission(folder).code_in_use() if request.launcher.name == "slurm" and not request.redo else None


def take_on(
    launcher: Launcher, stages: Collection[Stage], request: Request, folder: Path, wanted: Collection[str] = ()
) -> None:
    """Record these stages as planned, so that `clean` leaves them alone, and then give them to the launcher."""
    with request.store_lock(), (folder / PLANNED).open("a") as planned:
        planned.writelines(f"{stage.id}\n" for stage in stages)
    find_outputs(stages, request, wanted)
    launcher.add(stages, wanted)


def find_outputs(stages: Collection[Stage], request: Request, wanted: Collection[str] = ()) -> None:
    """Look in the scratch folder for outputs that have been moved, and warn of those that must be made again."""
    for stage in stages if (scratch := request.scratch) else []:
        Job(request.store / stage.id).follow_to(scratch)
    again = (Job(request.store / stage.id) for stage in needed(stages, request.store, wanted))
    lost = [job.loss() for job in again if job.done and (job.spec().keep != "none" or job.output.exists())]
    if lost:
        more = f" The same goes for {len(lost) - 1} more stage(s)." if len(lost) > 1 else ""
        warn(f"{lost[0]}, so it is made again.{more} If a scratch folder has moved, give its new place as scratch=.")


def detached(request: Request, folder: Path) -> bool:
    """Say whether the command may end now, because detach=true was given and a steward job has been queued."""
    return request.options.get("detach") == "true" and bool(Submission(folder).state().steward)


def launch(stages: Collection[Stage], request: Request, folder: Path, wanted: Collection[str] = ()) -> bool:
    """Run some stages, and return whether all are now done. A failure stops only the stages that depend on it."""
    with open_launcher(request, folder, stages) as launcher:
        take_on(launcher, stages, request, folder, wanted)
        while launcher.step() and not detached(request, folder):
            pass
    left = needed(stages, request.store, wanted)
    if left and (cap := request.number("max_hours")):
        spent = hours_spent(stages, request.store)
        if spent >= cap:
            notify(f"stopped after {spent:.3g} hours, by max_hours={cap:g}.")
    return not left


def make_tasks_here(tasks: Collection[Stage], request: Request, folder: Path) -> bool:
    """Run some stages of tasks on this machine, even if the launcher is SLURM."""
    if request.launcher.name == "slurm":
        request = replace(request, launcher=replace(request.launcher, name="local"))
    return launch(tasks, request, folder, [stage.id for stage in tasks])


def hours_spent(stages: Collection[Stage], store: Path) -> float:
    return float(sum(Job(store / stage.id).result().get("seconds", 0) for stage in stages)) / 3600

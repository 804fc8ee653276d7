"""Runs stages without a study, for verbs such as `train` and `eval`. They share the cache with studies."""

import filecmp
import shlex
import shutil
from copy import copy
from pathlib import Path

from turnlab.config.keys import Settings, require
from turnlab.config.resolving import resolve
from turnlab.config.run import RunConfig
from turnlab.config.seeds import parse_seeds, run_seeds
from turnlab.config.unused import idle, unread
from turnlab.errors import InputError, StageFailed, unknown
from turnlab.log import warn
from turnlab.stages.graph import Graph
from turnlab.store import snapshots
from turnlab.store.files import replacing
from turnlab.store.jobs import KEPT, MODEL, Job
from turnlab.study.cache import Placement
from turnlab.study.definition.loading import SMOKE
from turnlab.study.launching import check_launcher, launch, make_tasks_here
from turnlab.study.request import Request

SMOKE_SIZES = {"train.updates": 2, "train.tasks": 8, "train.batch_size": 16, "train.validation_tasks": 8}
SMOKE_SIZES |= {"eval.tasks": 16, "novice.tasks": 16, "novice.updates": 20}
SMOKE_SIZES |= {"pretrain.tasks": 20, "pretrain.updates": 20, "pretrain.habit_updates": 5}
SCALES: dict[str, Settings] = {"cpu": {}, "smoke": SMOKE | SMOKE_SIZES}


def config_and_seed(request: Request, keys: list[str], defaults: Settings | None = None) -> tuple[RunConfig, int]:
    """Return the config and the seed that a request asks for, refusing any setting that is not among `keys`."""
    require(request.overrides, [*keys, *request.own_keys])
    options = request.options
    if (scale := options.get("scale", "cpu")) not in SCALES:
        raise unknown("scale", scale, SCALES)
    seeds = parse_seeds("seed", options["seed"]) if "seed" in options else run_seeds(options.get("seeds", 1))
    if len(seeds) > 1:
        raise InputError("this verb takes one seed. For several, write a study.")
    return config_of(request, (defaults or {}) | SCALES[scale]), seeds[0]


def config_of(request: Request, defaults: Settings) -> RunConfig:
    """Return the config of a request's settings on top of `defaults`, refusing any that would never be read."""
    settings = request.pinned()
    config = resolve(defaults | settings)
    if never_read := unread(settings, config):
        raise InputError(min(never_read.values()))
    warn(*sorted(idle(settings, config).values()))
    return config


def make(graph: Graph, key: str, request: Request) -> dict[str, str]:
    """Run the graph until the stage `key` has its output, and return the folder of each stage by its key."""
    present, notes = snapshots.present(request.out), request.store / "single" / key
    placement = Placement(graph, request.store, present, request.redo)
    verdict = _verdict(placement, request)
    if tasks := placement.tasks_to_make_first():
        if not make_tasks_here(tasks, request, notes):
            raise StageFailed
        placement = Placement(graph, request.store, present, request.redo)
        verdict = _verdict(placement, request)
    unplaced = copy(graph)
    graph.place(folders := placement.folders())
    check_launcher(request, graph.stages.values())  # a refusal leaves nothing behind
    request.workspace()
    placement.claim(verdict)
    warn(*placement.lacking())
    if not launch(graph.stages.values(), request, notes, [folders[key]]):
        raise StageFailed
    if Placement(unplaced, request.store, present, request.redo).has_other_held_out():  # another command ran it first
        graph.stages = unplaced.stages
        return make(graph, key, request)
    return folders


def _verdict(placement: Placement, request: Request) -> str | None:
    if placement.has_other_held_out():  # `accept run=` is not told which tasks are held out, and so is not offered
        return placement.verdict("")
    earlier = {version.job.path.name: version.spec for version in placement.to_accept()}
    last = earlier.keys() - {parent for spec in earlier.values() for parent in spec.made_from()}
    where = [f"out={request.options['out']}"] if "out" in request.options else []
    return placement.verdict(shlex.join(["turnlab", "accept", f"run={','.join(sorted(last))}", *where]))


def make_job(graph: Graph, key: str, request: Request) -> Job:
    """Run the graph until the stage `key` has its output, and return that finished stage."""
    return Job(request.store / make(graph, key, request)[key])


def model_folder(request: Request, base: str, name: str = MODEL) -> Path:
    """Return where a trained model will be copied. Refuse a folder that holds anything but a copy of a stored model."""
    folder = request.out / name
    if Path(base).expanduser().resolve() == folder.resolve():
        raise InputError(f"the trained model would replace its own base, {folder}. Choose another out.")
    if folder.exists():
        jobs = (Job(path) for kind in ("rl", "merge", "pretrain", "judge") for path in request.store.glob(f"{kind}-*"))
        stored = (model for job in jobs if job.available for model in (job.output, *job.files.glob(f"{KEPT}/*")))
        if not folder.is_dir() or not any(_same_files(folder, model) for model in stored):
            raise InputError(
                f"{folder} exists, and replacing it would lose files that the store lacks. Move it, or set out."
            )
    return folder


def _same_files(a: Path, b: Path) -> bool:
    names = sorted(path.name for path in a.iterdir())
    return names == sorted(path.name for path in b.iterdir()) and filecmp.cmpfiles(a, b, names)[0] == names


def export_model(job: Job, folder: Path, weights: Path | None = None) -> None:
    """Copy a stage's model, or other weights that it kept, to the user's folder, and print both places."""
    with replacing(folder) as scratch:
        shutil.copytree(weights or job.output, scratch)
    print(f"Model: {folder}\nStage: {job.path}")

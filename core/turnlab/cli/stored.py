"""The verbs that work on stored results: `show`, `bundle`, `accept` and `clean`."""

import itertools
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import nullcontext, suppress

from turnlab.config.keys import require
from turnlab.errors import InputError, listed, unknown
from turnlab.plugins import usercode
from turnlab.store import snapshots
from turnlab.store.files import Damaged
from turnlab.store.jobs import Job, stage_ids
from turnlab.store.rollouts import TRAIN
from turnlab.study.clean import delete, size_of, unneeded, unneeded_snapshots
from turnlab.study.request import Request
from turnlab.study.search.tuning import Tuning, search_notes
from turnlab.study.study import Study, load_file, studies_of
from turnlab.study.versions import OTHER_HELD_OUT, Version
from turnlab.tools.bundle import write_bundle
from turnlab.tools.show import Chosen, chosen_episodes


def show(request: Request) -> int:
    limit, prompts = int(request.number("episodes", whole=True) or 4), request.options.get("prompt") == "true"
    found = chosen_episodes(request)
    for chosen in itertools.islice(found, limit):
        print(*_episode_lines(chosen, prompts), "", sep="\n")
    if next(found, None):
        print("There are more. Raise episodes=, or choose by arm=, seed=, split=, update=, outcome= or task=.")
    return 0


def _episode_lines(chosen: Chosen, prompts: bool) -> Iterator[str]:
    episode = chosen.episode
    where = f"update {episode.update}, group {episode.group}"
    if episode.split != TRAIN:
        where = f"test set '{episode.split}' " + (f"after update {episode.update}" if episode.update else "before RL")
    total = "" if episode.reward is None else f", return {episode.reward:.4g}"
    yield f"=== {chosen.title}; {where}, episode {episode.number}: {episode.end}{total}"
    yield _labelled(f"task {episode.task}", episode.goal)
    for number, turn in enumerate(episode.turns):
        seen = turn.observation + " [screenshot]" * len(turn.images)
        if not prompts:
            yield _labelled(f"{number:2} sees", seen)
        elif turn.prompt is None:
            why = "no prompt is stored, since the policy reads no text or the run is older. It saw"
            yield _labelled(f"--- turn {number}: {why}", seen)
        else:
            yield f"--- prompt of turn {number}\n{turn.prompt}\n--- end of prompt"
        if turn.reasoning:
            yield _labelled(" thinks", turn.reasoning)
        values = {"reward": turn.reward, "advantage": turn.advantage}
        numbers = ", ".join(f"{name} {value:+z.3g}" for name, value in values.items() if value is not None)
        yield _labelled("   does", turn.action) + (f"    [{numbers}]" if numbers else "")
    yield _labelled("   ends", episode.last)


def _labelled(label: str, text: str) -> str:
    return f"{label}: " + text.replace("\n", "\n" + " " * 9)


def bundle(request: Request) -> int:
    archive = write_bundle(Study(request))
    with zipfile.ZipFile(archive) as packed:
        parts = [name.split("/", 2) for name in packed.namelist()]
    print(f"Your files in it: {listed([each[2] for each in parts if each[1] == 'study'], 40)}")
    print(f"Bundle: {archive} ({archive.stat().st_size / 1e6:.1f} MB). Its README.md says how to use it.")
    return 0


def accept(request: Request) -> int:
    if request.redo:
        raise InputError("accept keeps the stored results, so it takes no redo=stale.")
    if "run" in request.options:
        return _accept_stages(request)
    accepted = _accept_studies(request, make_tasks=False)
    # New held-out tasks are made only now, since to make them with edited code would be to run that code again.
    accepted += _accept_studies(request, make_tasks=True)
    if not accepted:
        print("Nothing has changed since the stored stages ran, so there is nothing to accept.")
        return 0
    edited = [version for version in accepted if version.changes - {OTHER_HELD_OUT} or version.is_outdated]
    changes = {change for version in edited for change in version.changes} - {OTHER_HELD_OUT}
    if any(version.is_outdated for version in edited):
        changes.add("the upgrade of turnlab")
    if count := len({version.job for version in edited}):
        print(f"Recorded that these change no result of {count} stage(s): {listed(sorted(changes), 20)}.")
    if count := len({version.job for version in accepted if version.held_out}):
        print(f"{count} stage(s) are kept, although they were trained with other tasks held out. Reports say so.")
    if left := sum(len(study.placement.stale) for study in _with_every_seed(request)):
        print(f"{left} stage(s) ran with even older code, and have since been run again. They stay out of date.")
    return 0


def _with_every_seed(request: Request) -> list[Study]:
    studies = [] if "trials" in request.options else studies_of(request)[0]
    for study in studies:
        study.plan_every_seed()
    return studies


def _accept_studies(request: Request, make_tasks: bool) -> list[Version]:
    """Accept the stale stages of the studies and their search, and return those."""
    studies = _with_every_seed(request)
    for study in studies:
        if make_tasks and not study.placement.stale:
            study.compare_held_out()
    found = [(study.placement.to_accept(), study.placement.present) for study in studies]
    if request.study != "all" and (search_notes(request, load_file(request)) / "journal.log").exists():
        tuning = Tuning(request)
        found.append((tuning.to_accept(), tuning.present))
    for changed, present in found:
        if changed:
            request.open_store()
        for version in changed:
            version.accept(present)
    return [version for changed, _ in found for version in changed]


def _accept_stages(request: Request) -> int:
    """Accept the stages of a verb that has no study, such as `train`, with all that they were made from."""
    if others := [*request.overrides, *(key for key in request.options if key not in ("run", "out"))]:
        raise InputError(f"run= names the stages, so {others[0]} has no effect. Leave it out.")
    jobs: set[Job] = set()
    for name in request.options["run"].split(","):
        if name not in (stored := stage_ids(request.store)):
            raise InputError(f"in {request.store}: {unknown('stage', name, stored)}")
        Job(request.store / name).lineage(jobs)
    origins = {job: origin for job in jobs if (origin := job.origin())}
    for home in {dependency.home for origin in origins.values() for dependency in origin.versions} - {""}:
        usercode.import_module(home)
    request.open_store()
    present = snapshots.present(request.out)
    for job, origin in origins.items():
        job.save_origin(origin.accepting(present))
    print(f"Recorded that the changes so far change no result of {len(origins)} stage(s).")
    return 0


def clean(request: Request) -> int:
    require(request.given.keys() - {"launcher"}, ["out", "yes"])
    if not request.store.is_dir():
        raise InputError(f"there is no store in {request.out}. Give the out= that your studies were run with.")
    is_confirmed = request.options.get("yes") == "true"
    if is_confirmed:
        request.open_store()
    # A command that starts meanwhile waits here, before it looks for the stages that it needs.
    with request.store_lock() if is_confirmed else nullcontext():
        found = unneeded(request)
        sizes = {job: size_of(folders) for job, folders in found.items()}
        for job in sorted(found, key=lambda job: -sizes[job]):
            print(f"{sizes[job] / 1e6:10,.1f} MB  {job.path.name:26} {_described(job)}".rstrip())
            if is_confirmed:
                delete(job, found[job])
        snapshot_sizes = {path: size_of([path]) for path in unneeded_snapshots(request, found)}
        for snapshot, size in snapshot_sizes.items():
            print(f"{size / 1e6:10,.1f} MB  code/{snapshot.name}")
            if is_confirmed:
                shutil.rmtree(snapshot)
    megabytes = sum([*sizes.values(), *snapshot_sizes.values()]) / 1e6
    total = f"{len(found)} stage(s) and {len(snapshot_sizes)} snapshot(s) of code, of {megabytes:,.1f} MB"
    if not sizes and not snapshot_sizes:
        print("Every stage is needed by a report, a search or a running job.")
    elif is_confirmed:
        print(f"Deleted {total}.")
    else:
        print(f"No report, search or running job needs these {total}. To delete them, add yes=true.")
    return 0


def _described(job: Job) -> str:
    """Name the study, arm and seed of a stage, as far as they are stored."""
    parts = [] if job.done else ["unfinished"]
    with suppress(Damaged, FileNotFoundError):
        spec = job.spec()
        seed = f"seed {spec.args.get('seed')}" if spec.arm else None
        parts = [*filter(None, [spec.study, spec.arm, seed]), *parts]
    return ", ".join(parts)

"""The verb `accept`."""

from collections.abc import Collection

from turnlab.cli.arguments import parse
from turnlab.errors import InputError, listed, unknown
from turnlab.plugins import usercode
from turnlab.plugins.dependencies import Present
from turnlab.store import snapshots
from turnlab.store.jobs import Job, stage_ids
from turnlab.study.request import STUDY_OPTIONS, Request
from turnlab.study.search.tuning import Tuning, search_notes
from turnlab.study.study import Study, load_file, studies_of
from turnlab.study.versions import Version


def main(words: list[str]) -> int:
    request = parse(words, *STUDY_OPTIONS, "run", "trials", "parallel", "detach")
    if request.options.get("redo") == "stale":
        raise InputError("accept keeps the stored results, so it takes no redo=stale.")
    if "run" in request.options:
        return _accept_stages(request)
    studies = [] if "trials" in request.options else studies_of(request)[0]
    found = [(study.placement.to_accept(), study.placement.present) for study in studies]
    if request.study != "all" and (search_notes(request, load_file(request)) / "journal.log").exists():
        tuning = Tuning(request)
        found.append((tuning.to_accept(), tuning.present))
    if not (versions := {version.job: version for own, _ in found for version in own}):
        print("Nothing has changed since the stored stages ran, so there is nothing to accept.")
        return 0
    request.open_store()
    for own, present in found:
        for version in own:
            version.accept(present)
    _report(versions.values())
    if left := sum(len(Study(request, study.name).placement.stale) for study in studies):
        print(f"{left} stage(s) are of still earlier code, whose results were redone since. They stay out of date.")
    return 0


def _report(versions: Collection[Version]) -> None:
    changes = {change for version in versions for change in version.changes}
    changes |= {"the upgrade of turnlab"} if any(version.is_outdated for version in versions) else set()
    print(f"Recorded that these change no result of {len(versions)} stage(s): {listed(sorted(changes), 20)}.")


def _accept_stages(request: Request) -> int:
    """Accept the stages of a verb that has no study, such as `train`, with all that they were made from."""
    if others := [*request.overrides, *(key for key in request.options if key not in ("run", "out"))]:
        raise InputError(f"run= names the stages, so {others[0]} has no effect.")
    jobs: set[Job] = set()
    for name in request.options["run"].split(","):
        if name not in (stored := stage_ids(request.store)):
            raise InputError(f"in {request.store}: {unknown('stage', name, stored)}")
        Job(request.store / name).lineage(jobs)
    origins = {job: origin for job in jobs if (origin := job.origin())}
    for home in {dependency.home for origin in origins.values() for dependency in origin.versions} - {""}:
        usercode.import_module(home)
    request.open_store()
    present: Present = snapshots.present(request.out)
    for job, origin in origins.items():
        job.save_origin(origin.accepting(present))
    print(f"Recorded that the changes so far change no result of {len(origins)} stage(s).")
    return 0

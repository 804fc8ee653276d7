"""The verbs that run, watch and report on a study: `run`, `search`, `prepare`, `status`, `cancel` and `report`."""

from collections import Counter
from pathlib import Path

from turnlab.analysis.live import Live, in_words, live
from turnlab.analysis.same_as import same_as
from turnlab.errors import InputError, unknown
from turnlab.log import notify
from turnlab.report.page import Page
from turnlab.store.files import Damaged, read_json, write_json
from turnlab.store.migration import is_migrated
from turnlab.store.results import MAX_DRAWN, SearchResults, StudyResults, without_secrets
from turnlab.study.cache import changes_in_words
from turnlab.study.request import Request, can_write, writable
from turnlab.study.search.tuning import Tuning
from turnlab.study.study import Study, run_on_shared_workers, studies_of
from turnlab.tools.redraw import draw_studies, is_search, joined_results, own_folder, reference_folders
from turnlab.tools.status import other_variants, standings, stop


def run(request: Request) -> int:
    earlier = _earlier_results(request)
    studies, refused = studies_of(request, to_run=True)
    if request.study == "all":
        run_on_shared_workers(studies, request)
    statuses = [_run_study(study, earlier) for study in studies]
    return 2 if refused else max(statuses)


def _earlier_results(request: Request) -> StudyResults | None:
    """Load the results that `same_as` names, before anything runs."""
    if "same_as" not in request.options:
        return None
    if request.study == "all" or request.options.get("detach") == "true":
        raise InputError("same_as compares one study's results once it has run, so it takes no study=all or detach.")
    if not (path := Path(request.options["same_as"]).expanduser()).is_file():
        raise InputError(f"same_as names the results.json of a report, and there is no file {path}.")
    try:
        return StudyResults.load(path)
    except Damaged as error:
        raise InputError(f"same_as: {path} is not the results.json of a report, or is damaged.") from error


def _run_study(study: Study, earlier: StudyResults | None) -> int:
    stored = sum(study.manifest.job(run.rl).done for run in study.plan.runs) if earlier else 0
    complete = study.run()
    if not complete and study.detached:
        print(f"Submitted. The study goes on by itself, and its report will be in {study.folder}")
        return 0
    page = study.report()
    from turnlab.report.formats import show

    show(page, study.folder, study.request.verbose, study.typed_command)
    is_same = True
    if earlier:
        is_same, lines = same_as(StudyResults.load(study.folder / "results.json"), earlier)
        if stored and not study.request.redo:
            lines.append(f"{stored} run(s) were in the store already. To train them again, give a new folder as out=.")
        print(*lines, sep="\n")
    return 0 if complete and is_same and not page.refuted else 1


def search(request: Request) -> int:
    tuning = Tuning(request)
    if request.options.get("detach") == "true":
        job, log = tuning.detach()
        print(f"The search's driver is SLURM job {job}. Its log: {log}")
        return 0
    from turnlab.report.search import write_search

    tuning.run()
    results = SearchResults.load(tuning.folder / "search.json")  # which holds no secret
    write_search(results, tuning.folder)
    print(f"Journal: {tuning.journal.path}")
    return 1 if any(trial["state"] == "fail" for trial in results.trials) else 0


def prepare(request: Request) -> int:
    study = Study(request, download=True)
    if not study.prepare():
        return 1
    for folder in study.models():
        print(f"Model: {folder}")
    print("Prepared: the study now needs no network.")
    return 0


def status(request: Request) -> int:
    study = Study(request, as_last_run=True)
    found = standings(study)
    # Reading every run's metrics would take too long in a very large study.
    all_read = len(study.design.arms) <= MAX_DRAWN
    by_arm: dict[str, list[Live]] = {arm.name: [] for arm in study.design.arms}
    for run, (state, detail) in found:
        print(f"{state:8} {run.rl}  {run.arm}, seed {run.seed}{'  ' + detail if detail else ''}")
        if (all_read or state in ("running", "failed")) and (so_far := live(study.manifest.job(run.rl))):
            by_arm[run.arm].append(so_far)
            if state != "done" or so_far.warnings:
                print(*(" " * 9 + line for line in [str(so_far), *so_far.warnings.values()]), sep="\n")
    if begun := {arm: runs for arm, runs in by_arm.items() if runs and all_read}:
        print("By arm, as means over the seeds that have begun:")
        print(*(f"  {arm}: {in_words(runs)}" for arm, runs in begun.items()), sep="\n")
    counts = Counter(standing.state for _, standing in found)
    print(f"{len(found)} runs: {', '.join(f'{count} {state}' for state, count in counts.most_common())}")
    if stale := study.placement.stale:
        print(f"These runs are out of date. {changes_in_words(stale.values())}")
    if others := other_variants(study):
        print(f"The study was also started with other keys. To see those runs, add them: {', '.join(others)}")
    return 1 if counts["failed"] else 0


def cancel(request: Request) -> int:
    drivers, jobs, elsewhere = stop(request)
    if elsewhere:
        print(f"The study may still be running on {', '.join(elsewhere)}. Cancel it from there.")
    print(f"Stopped {drivers} driver(s) and {jobs} SLURM job(s). Finished stages and checkpoints are kept.")
    return 0


def report(request: Request) -> int:
    source = request.options.get("from", "runs")
    if "," in source and not Path(source).expanduser().exists():
        return _from_files(request, [Path(each.strip()).expanduser() for each in source.split(",")])
    if source.endswith(".json"):
        return _from_file(request, Path(source).expanduser())
    if source.endswith(".zip"):
        raise InputError("from= takes a results.json. Unpack the bundle, and give from=FOLDER/report/results.json.")
    if source == "reference":
        return _from_reference(request)
    if source != "runs":
        raise unknown("from", source, ["runs", "reference", "FOLDER/results.json"])
    studies, refused = studies_of(request)
    for study in studies:
        study.placement.require_current(study.accept_command)
    if not (started := [study for study in studies if study.started]):
        raise InputError(
            f"{request.store} holds no run of this study, scale and overrides. Run it first, or add "
            "from=reference for the results that turnlab ships."
        )
    from turnlab.report.formats import as_text, show

    for study in started:
        if can_write(study.folder):
            if is_migrated(request.store) and can_write(request.store):
                study.placement.claim()  # so that `accept` knows which version the user is back to
            show(study.report(), study.folder, request.verbose, study.typed_command)
        else:
            print(as_text(study.unwritten_report()))
            notify(f"{study.folder} cannot be written to, so the report is only shown.")
    return 2 if refused else 0


def _from_file(request: Request, path: Path) -> int:
    """Redraw the report of a results.json or search.json, in that file's folder."""
    if request.overrides or request.options.keys() - {"from", "verbose"}:
        raise InputError("from=FILE redraws the report beside that file, so it takes no other keys.")
    _draw({path: own_folder(path)}, request.verbose)
    if (public := without_secrets(stored := read_json(path))) != stored:
        write_json(path, public, indent=None)
        notify(f"{path} held a secret, which is now hidden there too.")
    return 0


def _from_files(request: Request, paths: list[Path]) -> int:
    """Write one report of the arms in several results files."""
    if request.overrides or request.options.keys() - {"from", "out", "verbose"}:
        raise InputError("from=FILE,FILE joins those reports, so it takes only out.")
    joined = joined_results(paths)
    folder = writable("out", str(request.out / "reports" / joined.study[:100] / joined.scale))
    joined.save(folder / "results.json")
    _draw({folder / "results.json": folder}, request.verbose)
    return 0


def _from_reference(request: Request) -> int:
    """Redraw the reports of the results that turnlab ships."""
    top = request.out / "reports" / "reference"
    folders = reference_folders(request.study, top)
    changes = {"seeds", "max_seeds", "first_seed", "tuned", "accept"} & request.options.keys()
    if request.overrides or changes or request.options.get("scale", "cpu") != "cpu":
        raise InputError("from=reference redraws results as they were measured, so it takes only study and out.")
    from turnlab.report.formats import contents

    pages = {folder.name: page for folder, page in _draw(folders, request.verbose).items()}
    if request.study == "all":
        (top / "README.md").write_text(contents(pages), encoding="utf-8")
    return 0


def _draw(folders: dict[Path, Path], verbose: bool) -> dict[Path, Page]:
    """Write the report of each file of results into its folder, and return the studies' pages by folder."""
    from turnlab.report.formats import show
    from turnlab.report.search import write_search

    pages = draw_studies(folders)
    for path, folder in sorted(folders.items(), key=lambda each: not is_search(each[0])):  # an answer comes last
        if is_search(path):
            write_search(SearchResults.load(path), folder)
        else:
            show(pages[folder], folder, verbose)
    return pages

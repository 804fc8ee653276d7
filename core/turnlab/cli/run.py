"""The verb `run`."""

from pathlib import Path

from turnlab.analysis.same_as import same_as
from turnlab.cli.arguments import parse
from turnlab.errors import InputError
from turnlab.store.files import Damaged
from turnlab.store.results import StudyResults
from turnlab.study.request import STUDY_OPTIONS, Request
from turnlab.study.study import Study, run_on_shared_workers, studies_of


def main(words: list[str]) -> int:
    request = parse(words, *STUDY_OPTIONS, "detach", "same_as")
    earlier = _earlier_results(request)
    studies, refused = studies_of(request, to_run=True)
    if request.study == "all":
        run_on_shared_workers(studies, request)
    statuses = [_run(study, earlier) for study in studies]
    return 2 if refused else max(statuses)


def _earlier_results(request: Request) -> StudyResults | None:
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


def _run(study: Study, earlier: StudyResults | None) -> int:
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
        is_same, said = same_as(StudyResults.load(study.folder / "results.json"), earlier)
        if stored and not study.request.redo:
            said.append(f"{stored} run(s) were in the store already. To train them again, give another out.")
        print(*said, sep="\n")
    return 0 if complete and is_same and not page.refuted else 1

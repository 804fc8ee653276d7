"""The verb `report`."""

from pathlib import Path

from turnlab.cli.arguments import parse
from turnlab.errors import InputError, unknown
from turnlab.log import notify
from turnlab.report.page import Page
from turnlab.store.files import read_json, write_json
from turnlab.store.migration import is_migrated
from turnlab.store.results import SearchResults, without_secrets
from turnlab.study.request import STUDY_OPTIONS, Request, can_write
from turnlab.study.study import studies_of
from turnlab.tools.redraw import draw_studies, is_search, own_folder, reference_folders


def main(words: list[str]) -> int:
    request = parse(words, *STUDY_OPTIONS, "from", "detach")
    source = request.options.get("from", "runs")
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
            "from=reference for our measured results."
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
    if request.overrides or request.options.keys() - {"from", "verbose"}:
        raise InputError("from=FILE redraws the report beside that file, so it takes no other keys.")
    _draw({path: own_folder(path)}, request.verbose)
    if (public := without_secrets(stored := read_json(path))) != stored:
        write_json(path, public, indent=None)
        notify(f"{path} held a secret, which is now hidden there too.")
    return 0


def _from_reference(request: Request) -> int:
    top, options = request.out / "reports" / "reference", request.options
    folders = reference_folders(request.study, top)
    if (
        request.overrides
        or {"seeds", "max_seeds", "tuned", "accept"} & set(options)
        or options.get("scale", "cpu") != "cpu"
    ):
        raise InputError("from=reference redraws results as they were measured, so it takes only study and out.")
    from turnlab.report.formats import contents

    pages = {folder.name: page for folder, page in _draw(folders, request.verbose).items()}
    if request.study == "all":
        (top / "README.md").write_text(contents(pages), encoding="utf-8")
    return 0


def _draw(folders: dict[Path, Path], verbose: bool) -> dict[Path, Page]:
    from turnlab.report.formats import show
    from turnlab.report.search import write_search

    pages = draw_studies(folders)
    for path, folder in sorted(folders.items(), key=lambda each: not is_search(each[0])):  # an answer comes last
        if is_search(path):
            write_search(SearchResults.load(path), folder)
        else:
            show(pages[folder], folder, verbose)
    return pages

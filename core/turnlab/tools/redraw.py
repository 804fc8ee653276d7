"""Draws reports again from a user's results file or the shipped reference results, without a store."""

import gc
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from turnlab.errors import InputError, unknown
from turnlab.launch.machine import cores
from turnlab.report.page import Page
from turnlab.store.results import StudyResults
from turnlab.study.definition import loading

SEARCH_SUFFIX = ".search"  # ends the stem of a search's file among the reference results
REPORT_FILES = ({"results.json", "runs.csv"}, {"search.json", "trials.csv"})  # a study's, and a search's


def is_search(path: Path) -> bool:
    return path.stem == "search" or path.stem.endswith(SEARCH_SUFFIX)


def own_folder(path: Path) -> Path:
    """Return the folder of a results file, and refuse it if a report there could replace unrelated files."""
    if not path.is_file():
        raise InputError(f"from= must name a report's results.json, and there is no file {path}.")
    folder = path.absolute().parent
    beside = {each.name for each in folder.iterdir() if not each.name.startswith(".")}
    if beside - {path.name} and not any(files <= beside and path.name in files for files in REPORT_FILES):
        raise InputError(
            f"from=FILE redraws the report beside that file, which could replace what else is in {folder}. "
            f"Put it in a folder of its own, as {'search' if is_search(path) else 'results'}.json."
        )
    return folder


def reference_folders(name: str, top: Path) -> dict[Path, Path]:
    """Return the reference results files of a study, or of all, each with the folder under `top` for its report."""
    stored = sorted((loading.HOME / "results" / "reference").glob("*.json"))
    studies = {path: path.stem.removesuffix(SEARCH_SUFFIX) for path in stored}
    if name in loading.shipped().keys() - studies.values():
        raise InputError(f"turnlab ships no measured results of {name}. Run the study to get its report.")
    if name != "all" and name not in studies.values():
        raise unknown("reference study", name, dict.fromkeys(studies.values()))
    return {
        path: top / study / "search" if is_search(path) else top / study
        for path, study in studies.items()
        if name in ("all", study)
    }


def joined_results(paths: list[Path]) -> StudyResults:
    """Join the results in these files, or in these reports' folders. Two of one study are told apart by folder."""
    from turnlab.analysis.joining import join

    files = [(path / "results.json" if path.is_dir() else path).resolve() for path in paths]
    if missing := [file for file in files if not file.is_file()]:
        raise InputError(f"from= lists the results.json of reports, and there is no file {missing[0]}.")
    studies = list(map(StudyResults.load, files))
    names = [each.study for each in studies]
    if len(set(names)) < len(names):
        names = [f"{name}-{file.parent.name}" for name, file in zip(names, files, strict=True)]
    names = [re.sub(r"[^\w.-]+", "_", name).lstrip(".") for name in names]  # they name a folder too
    if len(set(names)) < len(names):
        raise InputError("two of these reports have the same study and the same folder's name. Rename one folder.")
    return join(dict(zip(names, studies, strict=True)))


def draw_studies(folders: dict[Path, Path]) -> dict[Path, Page]:
    """Draw the report of each study's results file in its folder, in parallel, and return the pages by folder."""
    from turnlab.report.build import write_report

    studies = {folder: StudyResults.load(path) for path, folder in folders.items() if not is_search(path)}
    if len(studies) < 2:  # a lone report shares out its figures
        return {folder: write_report(results, folder) for folder, results in studies.items()}
    with ProcessPoolExecutor(min(cores(), len(studies)), initializer=gc.freeze) as pool:
        return dict(zip(studies, pool.map(write_report, studies.values(), studies), strict=True))

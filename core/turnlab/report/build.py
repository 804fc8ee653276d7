"""Writes a study's report folder."""

import os
from contextlib import nullcontext
from pathlib import Path

import pandas as pd
from filelock import FileLock

from turnlab.analysis import answer, effects, frames, per_task, predictions
from turnlab.analysis.manifest import Manifest
from turnlab.report import answer_text, figures, formats, maths, rendering, warnings
from turnlab.report.appendix import appendix
from turnlab.report.episodes import Episodes
from turnlab.report.overview import overview
from turnlab.report.page import Page
from turnlab.report.tables import tables
from turnlab.report.view import View
from turnlab.store.results import FIGURES, StudyResults

WRITTEN_EVEN_IF_EMPTY = ("answer", "runs", "curves", "summary", "comparisons", "effects", "warnings")  # CSV files


class Report:
    """A study's data frames, outcomes and warnings, before anything is drawn or written."""

    def __init__(self, results: StudyResults) -> None:
        self.results, self.view, self.outcomes = results, View(results), answer.outcomes(results)
        view, data = self.view, {}  # the data frames, by the names of their CSV files
        data["answer"], data["predictions"] = answer.as_frame(self.outcomes), predictions.predictions(results)
        data["runs"], data["curves"] = frames.runs(results), frames.curves(results)
        data["summary"], data["comparisons"] = frames.summary(results), frames.comparisons(results)
        data["effects"] = effects.effects(results, view.test_sets).rename(columns={"term": "label"})
        data["effects"]["label"] = data["effects"].label.map(view.effect)
        data["tasks"], data["endings"] = per_task.tasks(results), per_task.endings(results)
        data["tag_summary"], data["tag_comparisons"] = per_task.by_tag(results, data["tasks"])
        self.grids, self.across = per_task.grids(results, data["tasks"])
        data["iqm"], data["improvement"] = per_task.across(results, self.grids)

        on_training, primaries = view.is_on_training_tasks, [each.primary for each in self.outcomes]
        data["answer"]["on_training_tasks"] = [on_training(each.metric, each.test_set, each.arms) for each in primaries]
        for frame in (data["summary"], data["runs"]):
            rows = zip(frame.test_set, frame.arm, strict=True)
            frame["on_training_tasks"] = [on_training(view.metric, test_set, [arm]) for test_set, arm in rows]
        self.warnings = warnings.warnings(view, data["predictions"])
        warned = [vars(each) | {"message": maths.converted(each.message)} for each in self.warnings]
        self.data = data | {"warnings": pd.DataFrame(warned, columns=["code", "arm", "run_id", "message"])}

    def page(self) -> Page:
        """Return all that the report shows, apart from its figures."""
        results, view, data = self.results, self.view, self.data
        command = results.sources.get("command", results.command)  # a reader has none of the author's folders
        redraw = {"To redraw this from the results.json beside it": "turnlab report from=results.json"}
        in_full, in_brief = warnings.in_words(view, self.warnings)
        episodes = Episodes(view)
        return Page(
            question=results.question,
            answer=answer_text.in_words(view, self.outcomes, data["predictions"]),
            command=command,
            commands={"To run the study": command} | redraw,
            tables=tables(view, data, self.across, self.outcomes),
            notes=list(warnings.notes(view, data)),
            warnings=list(in_full),
            warning_links={line: episodes.links(merged) for line, merged in in_full.items()},
            warnings_by_code=in_brief,
            name=results.study,
            overview=overview(view),
            episodes=episodes.for_viewer(),
            sources=results.sources,
            refuted=bool((data["predictions"].verdict == predictions.FAILS).any()),
            appendix=appendix(view),
        )


def write_report(results: StudyResults, folder: Path) -> Page:
    report = Report(results)
    folder.mkdir(parents=True, exist_ok=True)
    for name, frame in report.data.items():
        if len(frame) or name in WRITTEN_EVEN_IF_EMPTY:
            formats.write_csv(frame, folder / f"{name}.csv")
        else:
            (folder / f"{name}.csv").unlink(missing_ok=True)
    page = report.page()
    drawings = figures.figures(report.view, report.data, report.grids, report.across)
    page.figures = rendering.replace_all(drawings, FIGURES, folder, report.view.options)
    preferred = (results.report.figure, "sweep", "scores" if results.report.predictions else "curves", "scores")
    page.main_figure = next((name for name in preferred if name in page.figures), None)
    named = {results.report.figure, *results.report.captions} - {None}
    if absent := sorted(map(str, named - {*page.figures, *(table.name for table in page.tables)})):
        page.notes.append(f"report.captions or report.figure names what this report lacks: {', '.join(absent)}.")
    if (tag := results.report.and_by) and len(report.data["tasks"]) and "two_tags" not in page.figures:
        page.notes.append(f"report.and_by has no figure: no task has the tag '{tag}', or it has too many values.")
    formats.publish(page, folder)
    return page


def report_on(manifest: Manifest) -> Page:
    """Write a planned study's report from what the store has."""
    # A driver and a steward may both get here. Nothing can be running in a store that is read-only.
    with FileLock(Path(manifest.root, "report.lock")) if os.access(manifest.root, os.W_OK) else nullcontext():
        manifest.results().save(file := Path(manifest.folder, "results.json"))
        return write_report(StudyResults.load(file), file.parent)  # saving it has hidden the secrets

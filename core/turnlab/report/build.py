"""Writes a study's report folder."""

import os
from contextlib import nullcontext
from pathlib import Path

from filelock import FileLock

from turnlab.analysis import answer, frames, per_task
from turnlab.analysis.manifest import Manifest
from turnlab.report import answer_text, effects, figures, formats, plots, predictions, warnings
from turnlab.report.appendix import appendix
from turnlab.report.notes import notes
from turnlab.report.page import Answer, Page
from turnlab.report.tables import tables
from turnlab.report.view import View
from turnlab.report.web_page import viewer_data
from turnlab.store.results import FIGURES, StudyResults

# The other CSV files are left out when they are empty.
ALWAYS = ("answer", "runs", "curves", "summary", "comparisons", "effects", "warnings")


class Report:
    """All that a study's results come to, short of drawing and writing."""

    def __init__(self, results: StudyResults) -> None:
        self.results, self.view = results, (view := View(results))
        makers = (frames.runs, frames.curves, frames.summary, frames.comparisons)
        self.data = data = {make.__name__: make(results) for make in makers}  # by the name of its CSV file
        data |= {"effects": effects.effects(self.view), "tasks": per_task.tasks(results)}
        data["tag_summary"], data["tag_comparisons"] = per_task.split(results, data["tasks"])
        self.grids, self.across = per_task.grids(results, data["tasks"])
        data["iqm"], data["improvement"] = per_task.across(results, self.grids)
        data["predictions"] = predictions.predictions(results)
        self.outcomes = answer.outcomes(results)
        data["answer"] = answer.as_frame(self.outcomes)
        primaries = [each.primary for each in self.outcomes]
        data["answer"]["on_training_tasks"] = [
            view.repeats(each.metric, each.test_set, each.arms) for each in primaries
        ]
        for frame in (data["summary"], data["runs"]):
            rows = zip(frame.test_set, frame.arm, strict=True)
            frame["on_training_tasks"] = [view.repeats(view.metric, test_set, [arm]) for test_set, arm in rows]
        self.warnings = warnings.warnings(self.view)
        data["warnings"] = warnings.as_frame(self.warnings)

    def page(self) -> Page:
        """Without its figures."""
        results, view, data = self.results, self.view, self.data
        samples = {(run.arm, name): (run.seed, own) for run in results.runs for name, own in run.samples.items()}
        predicted = data["predictions"]
        command = results.sources.get("command", results.command)  # a reader has none of the author's folders
        return Page(
            question=results.question,
            answer=self._answer(),
            command=command,
            commands={
                "To run the study": command,
                "To redraw this from the results.json beside it": "turnlab report from=results.json",
            },
            tables=tables(view, data, self.across, answer_text.table(view, self.outcomes)),
            notes=notes(view, data),
            figures={},
            warnings=warnings.in_words(view, self.warnings),
            warnings_by_kind=warnings.by_kind(view, self.warnings),
            name=results.study,
            rollouts=viewer_data(view),
            sources=results.sources,
            refuted=bool((predicted.verdict == predictions.FAILS).any()),
            appendix=appendix(view),
            episodes={
                f"{view.arm(arm)}; seed {found[0]}{f'; {view.word(name)}' * (len(results.test_sets) > 1)}": found[1]
                for arm in view.arms
                for name in results.test_sets
                if (found := samples.get((arm, name)))
            },
        )

    def _answer(self) -> Answer:
        said = answer_text.in_words(self.view, self.outcomes)
        if len(predicted := self.data["predictions"]):  # such a study asks whether they hold
            only_those = not self.outcomes or self.outcomes[0].primary.default
            said = Answer("") if only_those else said
            said.sentence = f"{predictions.answer(predicted)} {said.sentence}".strip()
        compared = {arm for each in self.outcomes for arm in each.primary.arms}
        if failed := sum(run.status == "failed" and run.arm in compared for run in self.results.runs):
            said.basis.append(f"{failed} run(s) failed. Their seeds are left out, which favours an arm that fails.")
        if failed or any(run.status == "pending" for run in self.results.runs):
            said.sentence = f"Provisional. {said.sentence}"
        return said


def write_report(results: StudyResults, folder: Path) -> Page:
    report = Report(results)
    folder.mkdir(parents=True, exist_ok=True)
    for name, frame in report.data.items():
        if len(frame) or name in ALWAYS:
            formats.write_csv(frame, folder / f"{name}.csv")
        else:
            (folder / f"{name}.csv").unlink(missing_ok=True)
    page = report.page()
    drawings = figures.figures(report.view, report.data, report.grids, report.across)
    page.figures = plots.replace_all(drawings, FIGURES, folder, report.view.options)
    preferred = (results.report.figure, "scores" if results.report.predictions else "curves", "scores")
    page.main_figure = next((name for name in preferred if name in page.figures), None)
    named = {results.report.figure, *results.report.captions} - {None}
    if absent := sorted(map(str, named - {*page.figures, *(table.name for table in page.tables)})):
        page.notes.append(f"report.captions or report.figure names what this report lacks: {', '.join(absent)}.")
    formats.publish(page, folder)
    return page


def report_on(manifest: Manifest) -> Page:
    """Write a planned study's report from what the store has."""
    # A driver and a steward may both get here. Nothing can be running in a store that is read-only.
    with FileLock(Path(manifest.root, "report.lock")) if os.access(manifest.root, os.W_OK) else nullcontext():
        manifest.results().save(file := Path(manifest.folder, "results.json"))
        return write_report(StudyResults.load(file), file.parent)  # the file holds no secret

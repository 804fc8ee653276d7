"""Writes a study's report folder, and prints its tables."""

from dataclasses import replace
from pathlib import Path

from turnlab.analysis import comparisons, effects, figures, formats, frames, plots, tables
from turnlab.store.results import StudyResults


def write_report(results: StudyResults, folder: Path) -> formats.Page:
    folder.mkdir(parents=True, exist_ok=True)
    data = {make.__name__: make(results) for make in (frames.runs, frames.curves, frames.summary, frames.comparisons)}
    drawable = len(results.arms) <= tables.MAX_DRAWN  # interactions grow with the square of the levels
    data["effects"] = effects.effects(results if drawable else replace(results, factors=[]), data["runs"])
    for name, frame in data.items():
        formats.write_csv(frame, folder / f"{name}.csv")

    answer = comparisons.answer(data["comparisons"], results.margin, comparisons.POINTS)
    page = formats.Page(
        question=results.question,
        answer=f"Provisional: {answer}" if any(run.status == "pending" for run in results.runs) else answer,
        command=results.command,
        tables=tables.tables(results, data),
        notes=tables.notes(results),
        figures=plots.replace_all(figures.figures(results, data), figures.NAMES, folder),
    )
    formats.publish(page, folder)
    return page

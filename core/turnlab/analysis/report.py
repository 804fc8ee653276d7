"""Writes a study's report folder, and prints its tables."""

from pathlib import Path

from turnlab.analysis import figures, formats, frames, tables
from turnlab.store.results import StudyResults


def write_report(results: StudyResults, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    data = {make.__name__: make(results) for make in (frames.runs, frames.curves, frames.summary, frames.comparisons)}
    for name, frame in data.items():
        formats.write_csv(frame, folder / f"{name}.csv")

    for stale in (folder / f"{name}.{kind}" for name in ("scores", "curves") for kind in ("png", "pdf")):
        stale.unlink(missing_ok=True)
    drawn = figures.draw(results, data["runs"], data["curves"], folder)

    made, notes = tables.tables(results, data["summary"], data["comparisons"]), tables.notes(results)
    (folder / "table.md").write_text(formats.markdown(results, made, notes), encoding="utf-8")
    (folder / "table.tex").write_text(formats.latex(made), encoding="utf-8")
    (folder / "index.html").write_text(formats.html(results, made, notes, drawn), encoding="utf-8")
    formats.print_tables(results.question, made, notes)
    print(f"Report: {folder / 'index.html'}")

"""Writes a report as Markdown, LaTeX, HTML, CSV and terminal text. Each format escapes the user's text."""

import base64
import csv
import hashlib
import io
import math
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
import pandas as pd
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup, escape
from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from turnlab.analysis.comparisons import without_seeds
from turnlab.log import escaped, printable
from turnlab.report import latex, maths
from turnlab.report.page import Page, Table
from turnlab.store.results import MAX_DRAWN

BRIEF_ROWS, BRIEF_REASONS = 12, 6  # the most that the terminal shows without verbose=true


def publish(page: Page, folder: Path) -> None:
    """Write the page's HTML, Markdown and LaTeX files."""
    texts = {
        "index.html": _web_page(page, folder),
        "table.md": _markdown(page),
        "table.tex": latex.tables(page.tables, page.name),
        "headline.tex": latex.tables(page.tables[:1], page.name),
        "figures.tex": latex.figures(page.figures, page.name),
    }
    if page.appendix:
        texts["hyperparameters.tex"] = latex.tables(page.appendix, f"{page.name}:appendix")
    if by_test_set := [table for table in page.tables if table.name == "test_sets"]:
        texts["test_sets.tex"] = latex.tables(by_test_set, f"{page.name}:test-sets")
    else:
        (folder / "test_sets.tex").unlink(missing_ok=True)
    for name, text in texts.items():
        if name.endswith(".tex"):
            text = latex.comments(page.warnings) + text
        (folder / name).write_text(text, encoding="utf-8", errors="replace")


def show(page: Page, folder: Path, verbose: bool = False, command: str | None = None) -> None:
    """Print the report, which ends in the answer. `command` runs the study, as its user typed it."""
    _print_report(page, verbose, command or page.command)
    print(f"Report: {folder / 'index.html'}")


def as_text(page: Page) -> str:
    _print_report(page, True, page.command, text := io.StringIO())
    return text.getvalue().strip()


def _print_report(page: Page, verbose: bool, command: str, file: io.StringIO | None = None) -> None:
    tables, warnings, reasons = page.tables, page.warnings, page.answer.reasons
    tuning = page.answer.tuning
    if not verbose:
        tables, warnings = [_shortened(tables[0], BRIEF_ROWS)], page.warnings_by_code
        if len(reasons) > BRIEF_REASONS + 1:
            reasons = [*reasons[:BRIEF_REASONS], f"And {len(reasons) - BRIEF_REASONS} more in answer.csv."]
        if len(tuning) > BRIEF_REASONS + 1:  # the last is that on the edges of ranges
            tuning = [*tuning[: BRIEF_REASONS - 1], "The report has more on tuning.", tuning[-1]]
    lines = [*page.notes, *(f"Warning: {each}" for each in warnings), "", page.question, page.answer.sentence]
    lines += [f"- {reason}" for reason in (*reasons, *tuning)]
    next_step = f"{page.answer.next_step} {page.answer.next_command(command)}".strip()
    print_tables("", tables, [*lines, *filter(None, [" ".join(page.answer.basis), next_step])], file)


def _shortened(table: Table, count: int = MAX_DRAWN) -> Table:
    """Cut a long table down to its first rows, and one that counts the rest."""
    rest = len(table.rows) - count
    return replace(table, rows=[*table.rows[:count], [f"and {rest} more"]]) if rest > 1 else table


def print_tables(title: str, tables: list[Table], notes: list[str], file: io.StringIO | None = None) -> None:
    plain: dict[str, Any] = {"force_terminal": False, "force_jupyter": False} if file else {}
    console = Console(file=file, markup=False, highlight=False, emoji=False, color_system=None, **plain)
    if not console.is_terminal:
        console.width = 200

    def shown(text: str) -> str:
        return printable(maths.converted(text))  # before the layout, which may fold a secret over two lines

    if title:
        console.print(f"\n{shown(title)}", soft_wrap=True)
    for table in map(_shortened, tables):
        drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
        for index, name in enumerate(table.header):
            drawn.add_column(shown(name), justify="left" if index < table.text_columns else "right", overflow="fold")
        for row in table.rows:
            drawn.add_row(*map(shown, row))
        console.print(f"\n{shown(table.caption)}", drawn)
    console.print("", *map(shown, notes), sep="\n", soft_wrap=True)


def _escape_markdown(text: str) -> str:
    return maths.converted(
        escaped(" ".join(text.split())),
        words=lambda words: re.sub(r"([\\`*\[\]<>|$&~#]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", words),
        formula=lambda formula: f"${formula.strip()}$".replace("|", r"\|"),
    )


def contents(pages: dict[str, Page]) -> str:
    """Return a Markdown list of reports, from their pages by the names of their folders."""
    blocks = ["# Measured answers", "`turnlab report study=all from=reference` writes this folder."]
    for name, page in pages.items():
        blocks += [f"## [{name}]({name}/table.md)", *map(_escape_markdown, (page.question, page.answer.sentence))]
    return "\n\n".join(blocks) + "\n"


def _markdown(page: Page) -> str:
    text, answer = _escape_markdown, page.answer
    blocks = [f"# {text(page.question)}", f"**{text(answer.sentence)}**"]
    blocks.append("\n".join(f"- {text(reason)}" for reason in (*answer.reasons, *answer.tuning)))
    blocks += [text(" ".join(answer.basis)), text(f"{answer.next_step} {answer.next_command(page.command)}")]
    blocks += [f"**Warning:** {text(each)}" for each in page.warnings]
    for table in page.reading_order():
        rule = ["---" if column < table.text_columns else "---:" for column in range(len(table.header))]
        lines = (f"| {' | '.join(map(text, cells))} |" for cells in [table.header, rule, *table.rows])
        blocks += [text(table.caption), "\n".join(lines)]
    return "\n\n".join(filter(None, [*blocks, *map(text, page.notes)])) + "\n"


def _web_page(page: Page, folder: Path) -> str:
    """Return the report as one HTML file, which needs no other file and no network."""
    images = {name: base64.b64encode((folder / f"{name}.png").read_bytes()).decode() for name in page.figures}
    arms = htmlsafe_json_dumps(page.episodes, separators=(",", ":"))  # as JavaScript, which also reads a NaN
    script = f"const arms = {arms};\n" + Path(__file__).with_name("viewer.js").read_text(encoding="utf-8")
    # The page's content security policy lets this one script run, and no other.
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    files = {"downloads": partial(_downloads, page), "data_files": sorted(path.name for path in folder.glob("*.csv"))}
    return _render("page.html", page=page, images=images, script=Markup(script), script_hash=script_hash, **files)


def _downloads(page: Page, table: Table) -> dict[str, tuple[str, str]]:
    """Return a table as a CSV and a LaTeX file: each one's name, and an address that holds all of its text."""
    number = [*page.tables, *page.appendix].index(table) + 1
    cells = io.StringIO()
    csv.writer(cells).writerows(map(_inert, row) for row in [table.header, *table.rows])
    sheet = "\ufeff" + cells.getvalue()  # the mark tells a spreadsheet that this is UTF-8
    source = latex.comments(page.warnings) + latex.tables([table], f"{page.name}:{number}")
    return {
        kind: (f"table-{number}.{suffix}", "data:text/plain;charset=utf-8," + quote(text, " ,{}", errors="replace"))
        for kind, suffix, text in (("CSV", "csv", sheet), ("LaTeX", "tex", source))
    }


def for_notebook(page: Page) -> str:
    return _render("notebook.html", page=page, tables=map(_shortened, page.reading_order()))


def _render(template: str, **values: Any) -> str:
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    templates.filters["with_maths"] = lambda text: Markup(maths.converted(text, escape, maths.as_html))
    templates.filters["plain"] = maths.converted
    return templates.get_template(template).render(**values)


def _inert(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    cell = maths.converted(cell) if isinstance(cell, str) and maths.OPEN in cell else cell
    risky = isinstance(cell, str) and re.match(r"[=+\-@\t\r]", cell) and not re.fullmatch(r"-?[\d.e+-]+", cell)
    return f"'{cell}" if risky else cell


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    def written(column: pd.Series) -> pd.Series:
        if pd.api.types.is_float_dtype(column):  # several times as fast as pandas' own float_format
            return pd.Series(["" if math.isnan(v) else f"{v:.10g}" for v in column.tolist()], column.index, object)
        return column if pd.api.types.is_numeric_dtype(column) else column.map({v: _inert(v) for v in column.unique()})

    columns = {_inert(name): written(column) for name, column in without_seeds(frame).items()}
    pd.DataFrame(columns).to_csv(path, index=False)

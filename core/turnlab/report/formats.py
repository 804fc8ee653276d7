"""Writes a report as Markdown, LaTeX, HTML, CSV and terminal text. In each, a user's words stay words."""

import io
import math
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Column
from rich.table import Table as RichTable

from turnlab.analysis.comparisons import without_seeds
from turnlab.log import escaped, printable
from turnlab.report import latex, maths, web_page
from turnlab.report.page import Page, Table
from turnlab.store.results import MAX_DRAWN

BRIEF_ROWS, BRIEF_REASONS = 12, 6  # in the terminal, without verbose=true
Item = TypeVar("Item")


def publish(page: Page, folder: Path) -> None:
    texts = {
        "index.html": web_page.render(page, folder),
        "table.md": markdown(page),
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
    """End a command with the answer. `command` is the study's own, as its user typed it."""
    _print_report(page, verbose, command or page.command)
    print(f"Report: {folder / 'index.html'}")


def _print_report(page: Page, verbose: bool, command: str, file: io.StringIO | None = None) -> None:
    tables, warnings, reasons = page.tables, page.warnings, page.answer.reasons
    if not verbose:
        tables = [replace(tables[0], rows=_at_most(tables[0].rows, BRIEF_ROWS, lambda line: [line]))]
        warnings = page.warnings_by_kind
        reasons = _at_most(reasons, BRIEF_REASONS, lambda line: f"{line.capitalize()} in answer.csv.")
    lines = [*page.notes, *(f"Warning: {each}" for each in warnings), "", page.question, page.answer.sentence]
    lines += [f"- {reason}" for reason in reasons]
    lines += filter(
        None, [" ".join(page.answer.basis), f"{page.answer.next_step} {page.answer.next_command(command)}".strip()]
    )
    print_tables("", tables, lines, file)


def _at_most(items: list[Item], count: int, rest: Callable[[str], Item]) -> list[Item]:
    return items if len(items) <= count + 1 else [*items[:count], rest(f"and {len(items) - count} more")]


def _plain_markdown(text: str) -> str:
    return maths.converted(
        escaped(" ".join(text.split())), _escaped_markdown, lambda formula: f"${formula.strip()}$".replace("|", r"\|")
    )


def _escaped_markdown(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|$&~#]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", text)


def contents(pages: dict[str, Page]) -> str:
    """Markdown that lists reports, by their folders."""
    entries = (
        f"## [{name}]({name}/table.md)\n\n{_plain_markdown(page.question)}\n\n{_plain_markdown(page.answer.sentence)}\n"
        for name, page in pages.items()
    )
    return "\n".join(
        ["# Measured answers\n\n`turnlab report study=all from=reference` writes this folder.\n", *entries]
    )


def markdown(page: Page) -> str:
    escape, answer = _plain_markdown, page.answer

    def line(cells: list[str]) -> str:
        return f"| {' | '.join(map(escape, cells))} |"

    blocks = [
        f"# {escape(page.question)}",
        f"**{escape(answer.sentence)}**",
        "\n".join(f"- {escape(reason)}" for reason in answer.reasons),
        escape(" ".join(answer.basis)),
        escape(f"{answer.next_step} {answer.next_command(page.command)}"),
        *(f"**Warning:** {escape(each)}" for each in page.warnings),
    ]
    for table in page.reading_order():
        rule = ["---" if column < table.text_columns else "---:" for column in range(len(table.header))]
        blocks += [escape(table.caption), "\n".join(map(line, [table.header, rule, *table.rows]))]
    return "\n\n".join(filter(None, [*blocks, *map(escape, page.notes)])) + "\n"


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    def inert(cell: Any) -> Any:
        """A leading apostrophe keeps a spreadsheet from running text as a formula."""
        cell = maths.converted(cell) if isinstance(cell, str) and maths.OPEN in cell else cell
        risky = isinstance(cell, str) and re.match(r"[=+\-@\t\r]", cell) and not re.fullmatch(r"-?[\d.e+-]+", cell)
        return f"'{cell}" if risky else cell

    def written(column: pd.Series) -> pd.Series:
        if pd.api.types.is_float_dtype(column):  # several times as fast as pandas' own float_format
            return pd.Series(["" if math.isnan(v) else f"{v:.10g}" for v in column.tolist()], column.index, object)
        return column if pd.api.types.is_numeric_dtype(column) else column.map({v: inert(v) for v in column.unique()})

    pd.DataFrame({inert(name): written(column) for name, column in without_seeds(frame).items()}).to_csv(
        path, index=False
    )


def as_text(page: Page) -> str:
    text = io.StringIO()
    _print_report(page, True, page.command, text)
    return text.getvalue().strip()


def for_notebook(page: Page) -> str:
    return web_page.filled("notebook.html", page=page, most_rows=MAX_DRAWN)


def print_tables(title: str, tables: list[Table], notes: list[str], file: io.StringIO | None = None) -> None:
    plain: dict[str, Any] = {"force_terminal": False, "force_jupyter": False} if file else {}
    console = Console(file=file, markup=False, highlight=False, emoji=False, color_system=None, **plain)
    if not console.is_terminal:
        console.width = 200

    def shown(text: str) -> str:
        return printable(maths.converted(text))  # before the layout, which may fold a secret over two lines

    if title:
        console.print(f"\n{shown(title)}", soft_wrap=True)
    for table in tables:
        columns = [
            Column(shown(name), justify="left" if index < table.text_columns else "right", overflow="fold")
            for index, name in enumerate(table.header)
        ]
        drawn = RichTable(*columns, box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
        for row in _at_most(table.rows, MAX_DRAWN, lambda line: [line]):
            drawn.add_row(*map(shown, row))
        console.print(f"\n{shown(table.caption)}", drawn)
    console.print("", *map(shown, notes), sep="\n", soft_wrap=True)

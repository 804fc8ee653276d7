"""Writes tables as Markdown, LaTeX, HTML, CSV and terminal text. In each, a user's words stay words."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Column
from rich.table import Table as RichTable

from turnlab.analysis.tables import MAX_DRAWN, Table

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, `\\` would read these two as its own argument
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "\n": " ",
}
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{{ page.question }}</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; margin: 2rem 0 } caption { text-align: left } img { max-width: 100% }
th, td { padding: .2rem .7rem; text-align: left; border-bottom: 1px solid #ccc } .number { text-align: right }
</style>
<h1>{{ page.question }}</h1>
<p><strong>{{ page.answer }}</strong></p>
<p><code>{{ page.command }}</code></p>
{% for note in page.notes %}<p>{{ note }}</p>
{% endfor %}{% for figure in page.figures -%}
<p><a href="{{ figure }}.pdf"><img src="{{ figure }}.png" alt="{{ figure }}"></a></p>
{% endfor %}{% for table in page.tables %}<table><caption>{{ table.caption }}</caption>
{% for row in [table.header] + table.rows %}{% set tag = "th" if loop.first else "td" %}<tr>{% for cell in row -%}
<{{ tag }}{% if loop.index > table.text_columns %} class="number"{% endif %}>{{ cell }}</{{ tag }}>{% endfor %}</tr>
{% endfor %}</table>
{% endfor %}</html>
"""


@dataclass
class Page:
    question: str
    answer: str
    command: str
    tables: list[Table]
    notes: list[str]
    figures: list[str]  # by name


def publish(page: Page, folder: Path) -> None:
    (folder / "table.md").write_text(markdown(page), encoding="utf-8")
    (folder / "table.tex").write_text(latex(page.tables), encoding="utf-8")
    (folder / "index.html").write_text(jinja2.Template(_PAGE, autoescape=True).render(page=page), encoding="utf-8")
    print_tables(f"{page.question}\n{page.answer}", page.tables, page.notes)
    print(f"Report: {folder / 'index.html'}")


def _plain_markdown(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|$&~#]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))


def contents(pages: dict[str, Page]) -> str:
    """Markdown that lists reports, by their folders."""
    entries = (
        f"## [{name}]({name}/table.md)\n\n{_plain_markdown(page.question)}\n\n{_plain_markdown(page.answer)}\n"
        for name, page in pages.items()
    )
    return "\n".join(
        ["# Measured answers\n\n`turnlab report study=all from=reference` writes this folder.\n", *entries]
    )


def markdown(page: Page) -> str:
    escape = _plain_markdown

    def line(cells: list[str]) -> str:
        return f"| {' | '.join(map(escape, cells))} |"

    blocks = [f"# {escape(page.question)}", escape(page.answer)]
    for table in page.tables:
        rule = ["---" if column < table.text_columns else "---:" for column in range(len(table.header))]
        blocks += [escape(table.caption), "\n".join(map(line, [table.header, rule, *table.rows]))]
    return "\n\n".join([*blocks, *map(escape, page.notes)]) + "\n"


def latex(tables: list[Table]) -> str:
    def escape(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in text)

    lines = [r"% Needs \usepackage{booktabs}."]
    for table in tables:
        header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in [table.header, *table.rows])
        columns = ("l" * table.text_columns).ljust(len(table.header), "r")
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{escape(table.caption)}}}"]
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        lines += [r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    def inert(cell: Any) -> Any:
        """A leading apostrophe keeps a spreadsheet from running text as a formula."""
        risky = isinstance(cell, str) and re.match(r"[=+\-@\t\r]", cell) and not re.fullmatch(r"-?[\d.e+-]+", cell)
        return f"'{cell}" if risky else cell

    def written(column: pd.Series) -> pd.Series:
        if pd.api.types.is_float_dtype(column):  # several times as fast as pandas' own float_format
            return pd.Series(["" if math.isnan(v) else f"{v:.10g}" for v in column.tolist()], column.index, object)
        return column if pd.api.types.is_numeric_dtype(column) else column.map({v: inert(v) for v in column.unique()})

    pd.DataFrame({inert(name): written(column) for name, column in frame.items()}).to_csv(path, index=False)


def print_tables(title: str, tables: list[Table], notes: list[str]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    console.print(f"\n{title}")
    for table in tables:
        columns = [
            Column(name, justify="left" if index < table.text_columns else "right", overflow="fold")
            for index, name in enumerate(table.header)
        ]
        drawn = RichTable(*columns, box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
        for row in table.rows[:MAX_DRAWN]:
            drawn.add_row(*row)
        if len(table.rows) > MAX_DRAWN:
            drawn.add_row(f"and {len(table.rows) - MAX_DRAWN} more")
        console.print(f"\n{table.caption}", drawn)
    console.print("", *notes, sep="\n")

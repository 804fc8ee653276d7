"""Tables and figures as LaTeX, in plain ASCII where the text allows. The user's text is escaped."""

import re
import unicodedata

from turnlab.report import maths
from turnlab.report.page import Table

ROWS_PER_FLOAT = 40  # a float cannot break across pages
LINE_WIDTH = 105  # in characters, across two columns
MAX_FLOATS = 12  # that LaTeX can hold back before a page must be cleared
MARKS = " The best mean is in bold, and those that paired tests do not tell from it (Holm-adjusted) are underlined."
MARKS += " A test needs two shared seeds."
_SHRUNK = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"  # only where the text is narrower
_SIGNS = {"±": "pm", "×": "times", "†": "dagger", "≤": "leq", "≥": "geq", "→": "rightarrow", "λ": "lambda"}
_COMMANDS = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "<": "textless", ">": "textgreater"}
_COMMANDS |= {"|": "textbar", "ß": "ss", "ø": "o", "Ø": "O", "æ": "ae", "Æ": "AE", "ł": "l", "Ł": "L"}
_WRITTEN = {character: f"\\{character}" for character in "&%$#_{}"}
_WRITTEN |= {sign: f"$\\{name}$" for sign, name in _SIGNS.items()}
_WRITTEN |= {character: f"\\{name}{{}}" for character, name in _COMMANDS.items()}
_WRITTEN |= {"[": "{[}", "*": "{*}"}  # at the start of a row, `\\` would read these two as its argument
_WRITTEN |= {"−": "$-$", "\u2013": "--", "\u2014": "---", "\u2018": "`", "\u2019": "'", "“": "``", "”": "''", '"': "''"}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
_GREEK = re.compile(
    r"GREEK (?:SMALL LETTER (?!OMICRON)(\w+)|CAPITAL LETTER (GAMMA|DELTA|THETA|XI|PI|SIGMA|PHI|PSI|OMEGA))"
)


def _character(character: str) -> str:
    if character in _WRITTEN or (character.isascii() and character.isprintable()):
        return _WRITTEN.get(character, character)
    if not character.isprintable():
        return " "
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    if "Α" <= character <= "ω" and (greek := _GREEK.fullmatch(unicodedata.name(character, ""))):  # noqa: RUF001
        return f"$\\{greek[1].lower() if greek[1] else greek[2].capitalize()}$"
    # pdfLaTeX would stop at it, so it gets the code point; XeLaTeX and LuaLaTeX get the character.
    return f"{{\\ifx\\Umathcode\\undefined (U+{ord(character):04X})\\allowbreak\\else {character}\\fi}}"


def escape(text: str) -> str:
    return maths.converted(text, _escaped)


def _escaped(text: str) -> str:
    quoted = re.sub(r"(?<!\w)'(?=\S)", "`", text)
    return re.sub(r"(?<![\w)-])-(?=\d)", "$-$", "".join(map(_character, unicodedata.normalize("NFC", quoted))))


def _width(cell: str) -> int:
    """Return a cell's width in characters. In a list of the seeds' values, a sign counts double, since it is wide."""
    return len(cell) + (cell.count("+") + cell.count("-") if cell.endswith("]") else 0)


def _columns(table: Table) -> list[str]:
    """Return each column's LaTeX type. Long text wraps in the room that the others leave, but no word is split."""
    kinds = ["l" if index < table.text_columns else "r" for index in range(len(table.header))]
    cells = list(zip(table.header, *table.rows, strict=True))
    full = [min(100, max(map(_width, column))) for column in cells]
    least = [
        min(30, max(len(word) for cell in column for word in cell.split(" "))) if kind == "l" and width > 20 else width
        for kind, width, column in zip(kinds, full, cells, strict=True)
    ]
    spare, wanted = max(0, LINE_WIDTH - sum(least) - 2 * len(cells)), sum(full) - sum(least)
    # Beside the seeds' values, a share of a narrow line would hold no word. So such a table shrinks instead.
    crowded = any(cell.endswith("]") for column in cells[table.text_columns :] for cell in column)
    scale, unit = (6.75, "in") if crowded else (1, r"\linewidth")
    return [
        f"p{{{scale * (low + 1 + spare * (high - low) / wanted) / (LINE_WIDTH + 5):.2f}{unit}}}"
        if low < high and wanted > spare
        else kind
        for kind, low, high in zip(kinds, least, full, strict=True)
    ]


def _row(cells: list[str], columns: list[str]) -> str:
    """Join escaped cells. \\raggedright redefines `\\\\`, so a row whose last one wraps ends in \\tabularnewline."""
    starts = [r"\raggedright " if kind.startswith("p") else "" for kind in columns]
    written = " & ".join(start + cell for start, cell in zip(starts, cells, strict=True))
    return written + (r" \tabularnewline" if starts[-1] else r" \\")


def _label(*parts: object) -> str:
    return rf"\label{{{re.sub(r'[^A-Za-z0-9:.]+', '-', ':'.join(map(str, parts)))}}}"


def tables(made: list[Table], name: str) -> str:
    floats = []
    for number, table in enumerate(made, 1):
        size, columns = ROWS_PER_FLOAT // 4 if table.prose else ROWS_PER_FLOAT, _columns(table)
        cells = [list(map(escape, row)) for row in table.rows]
        for (row, column), is_best in table.marks.items():
            cells[row][column] = rf"\{'textbf' if is_best else 'underline'}{{{cells[row][column]}}}"
        header, *rows = (_row(row, columns) for row in [list(map(escape, table.header)), *cells])
        caption = escape(table.caption) + MARKS * bool(table.marks)
        for start in range(0, len(rows), size):
            end = " Continued.}" if start else "}" + _label("tab", name, number)
            lines = [r"\begin{table*}", r"\centering\footnotesize\setlength{\tabcolsep}{4pt}"]
            lines += [r"\caption{" + caption + end, _SHRUNK + "{%"]
            lines += [rf"\begin{{tabular}}{{{''.join(columns)}}}", r"\toprule", header, r"\midrule"]
            floats.append([*lines, *rows[start : start + size], r"\bottomrule", r"\end{tabular}}", r"\end{table*}"])
    return _file("booktabs,graphicx", floats)


def figures(captions: dict[str, str], study: str) -> str:
    floats = []
    for name, caption in captions.items():
        body = rf"\includegraphics[width=\linewidth]{{{name}.pdf}}", rf"\caption{{{escape(caption)}}}"
        floats.append([r"\begin{figure*}", r"\centering", *body, _label("fig", study, name), r"\end{figure*}"])
    return "% \\graphicspath must name this folder.\n" + _file("graphicx", floats)


def comments(warnings: list[str]) -> str:
    """Write each warning as a LaTeX comment, on one line, since a line break would end the comment."""
    lines = ("".join(each if each.isprintable() else " " for each in maths.converted(warning)) for warning in warnings)
    return "".join(f"% Warning: {line}\n" for line in lines)


def _file(package: str, floats: list[list[str]]) -> str:
    if re.search(r"\\(mathbb|mathfrak|text|boldsymbol|operatorname|[dt]frac|binom)\b", "".join(map("".join, floats))):
        package += ",amsmath,amssymb"
    lines = [rf"% Needs \usepackage{{{package}}}."]
    for number, body in enumerate(floats, 1):
        lines += body if number % MAX_FLOATS else [*body, r"\clearpage"]
    return "\n".join(lines) + "\n"

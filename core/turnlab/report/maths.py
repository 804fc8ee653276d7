"""Maths in labels and captions, where a study asks for it with `report.maths`.

A label is joined with much other text, whose dollar signs must stay text. So its formulas travel between two marks of
Unicode's private use, and each format turns those into its own form.
"""

import base64
import io
import re
from collections.abc import Callable
from functools import cache

OPEN, CLOSE = "\ue000", "\ue001"
_WRITTEN = re.compile(r"\\\$|\$([^$]+)\$")
_MARKED = re.compile(f"{OPEN}([^{OPEN}{CLOSE}]*){CLOSE}")


def marked(text: str) -> str:
    """From what the author wrote, where `\\$` is a dollar sign."""
    return _WRITTEN.sub(lambda found: f"{OPEN}{found[1]}{CLOSE}" if found[1] else "$", text)


def fault(text: str) -> str | None:
    """Why what the author wrote cannot be set."""
    if "$" in _WRITTEN.sub("", text):
        return "a $ is not closed. Write \\$ for a dollar sign"
    formulas = (found[1] for found in _WRITTEN.finditer(text) if found[1])
    return next(filter(None, map(_fault, formulas)), None)


@cache
def _fault(formula: str) -> str | None:
    """Only what Matplotlib can draw is maths. That also keeps commands such as \\input out of the LaTeX files."""
    from matplotlib.mathtext import MathTextParser

    if not formula.isascii() or not formula.isprintable() or re.search(r"(?<!\\)[%#&$]|\^\^", formula):
        return f"${formula}$ may hold only ASCII, with a backslash before any % or #"
    try:
        MathTextParser("path").parse(f"${formula}$")
    except (ValueError, RecursionError) as error:
        return f"${formula}$ is not maths that Matplotlib can draw: {str(error).strip().splitlines()[-1]}"
    return None


def converted(text: str, words: Callable[[str], str] = str, formula: Callable[[str], str] = "${}$".format) -> str:
    """Each formula is checked again, since the marks could also come from a task's text or an edited results.json."""
    parts = _MARKED.split(text)
    return "".join(formula(part) if index % 2 and not _fault(part) else words(part) for index, part in enumerate(parts))


@cache
def as_image(formula: str) -> tuple[str, float]:
    """An SVG file in base64, and the points by which it reaches below the line. A page may load no script for maths."""
    import matplotlib as mpl
    from matplotlib.font_manager import FontProperties
    from matplotlib.mathtext import math_to_image

    with mpl.rc_context({"svg.hashsalt": "", "savefig.transparent": True, "text.parse_math": True}):
        depth = math_to_image(f"${formula}$", svg := io.BytesIO(), FontProperties(size=12), format="svg")
    undated = re.sub(rb"<metadata>.*</metadata>", b"", svg.getvalue(), flags=re.DOTALL)
    return base64.b64encode(undated).decode(), float(depth)

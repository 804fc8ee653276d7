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
    """Replace the dollar signs around each formula with the marks. `\\$` becomes a plain dollar sign."""
    return _WRITTEN.sub(lambda found: f"{OPEN}{found[1]}{CLOSE}" if found[1] else "$", text)


def fault(text: str) -> str | None:
    """Return the reason why a label's maths cannot be typeset, or None if it can."""
    if "$" in _WRITTEN.sub("", text):
        return "a $ is not closed. Write \\$ for a dollar sign"
    formulas = (found[1] for found in _WRITTEN.finditer(text) if found[1])
    return next(filter(None, map(_fault, formulas)), None)


@cache
def _fault(formula: str) -> str | None:
    """Return why Matplotlib cannot draw a formula, or None. This also keeps commands such as \\input out of LaTeX."""
    from matplotlib.mathtext import MathTextParser

    if not formula.isascii() or not formula.isprintable() or re.search(r"(?<!\\)[%#&$]|\^\^", formula):
        return f"${formula}$ may hold only ASCII, with a backslash before any % or #"
    try:
        MathTextParser("path").parse(f"${formula}$")
    except (ValueError, RecursionError) as error:
        return f"${formula}$ is not maths that Matplotlib can draw: {str(error).strip().splitlines()[-1]}"
    return None


def converted(text: str, words: Callable[[str], str] = str, formula: Callable[[str], str] = "${}$".format) -> str:
    """Apply `formula` to each valid marked formula and `words` to the rest. A task's text could hold marks too."""
    parts = _MARKED.split(text)
    return "".join(formula(part) if index % 2 and not _fault(part) else words(part) for index, part in enumerate(parts))


@cache
def as_html(formula: str) -> str:
    """Return a formula as an inline SVG image, since the page may load no script to typeset it."""
    import matplotlib as mpl
    from markupsafe import Markup
    from matplotlib.font_manager import FontProperties
    from matplotlib.mathtext import math_to_image

    with mpl.rc_context({"svg.hashsalt": "", "savefig.transparent": True, "text.parse_math": True}):
        depth = math_to_image(f"${formula}$", svg := io.BytesIO(), FontProperties(size=12), format="svg")
    undated = re.sub(rb"<metadata>.*</metadata>", b"", svg.getvalue(), flags=re.DOTALL)
    tag = Markup('<img src="data:image/svg+xml;base64,{}" alt="{}" style="vertical-align: -{}pt">')
    return tag.format(base64.b64encode(undated).decode(), formula, f"{float(depth):g}")

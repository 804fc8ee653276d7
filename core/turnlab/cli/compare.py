"""The verb `compare`, which reports on the scores of any trainer."""

import math
import re
import shlex
from pathlib import Path

from turnlab.cli.arguments import COMPARE
from turnlab.errors import InputError, unknown
from turnlab.study.request import writable

READING_KEYS = ("arm", "seed", "task", "step", "score", "layout", "last")
CHOICES = {"paired": ("false", "true"), "better": ("higher", "lower"), "layout": ("long", "wide", "transposed")}


def main(words: list[str]) -> int:
    paths, options = [], dict[str, str]()
    for word in words:
        key, equals, value = word.partition("=")
        # Folders are often named like `seed=3`, so a pattern can begin as a key does.
        is_pattern = "{" in value and (key not in COMPARE or any(Path().glob(f"{key}=*")))
        if not equals or is_pattern or (key not in COMPARE and (Path(word).exists() or not key.isidentifier())):
            paths.append(Path(word).expanduser())
        elif key not in COMPARE:
            raise unknown("key", key, COMPARE)
        elif not value or options.setdefault(key, value) != value:
            raise InputError(f"{key}= takes exactly one value. Give it once, and not empty.")
    if not paths:
        raise InputError("say which files to compare, as in: turnlab compare scores.csv")
    for key, choices in CHOICES.items():
        if options.get(key, choices[0]) not in choices:
            raise unknown(key, options[key], choices)
    last = options.get("last", "1")
    if not (re.fullmatch(r"[1-9]\d{0,8}", last) or (last.endswith("%") and 0 < _number(last) <= 1)):
        raise InputError(f"last must be a count of scores, such as 100, or a share, such as 10%, not '{last}'.")
    margin = _option(options, "margin", "a number above 0, in the scores' own unit", above=0)
    at = math.inf if options.get("at") == "end" else _option(options, "at", "a step, or end")
    failed = math.nan if options.get("failed") == "skip" else _option(options, "failed", "a score, or skip")
    folder = writable("out", options.get("out", ".")) / "reports" / "compare"

    from turnlab.logs.scores import read_scores

    scores = read_scores(paths, {key: options[key] for key in READING_KEYS if key in options})

    from turnlab.analysis.comparisons import Rule
    from turnlab.report.compare import Question, write_comparison

    command = shlex.join(["turnlab", "compare", *(word for word in words if not word.startswith("out="))])
    rule = Rule(options.get("paired") == "true", margin, options.get("better", "higher"))
    question = Question(command, options.get("score", "score"), options.get("baseline"), rule, at, failed)
    write_comparison(scores, question, folder)
    return 0


def _option(options: dict[str, str], key: str, expected: str, above: float = -math.inf) -> float | None:
    """Return a key's number, or None if it was not given. `expected` describes a valid value, for the error."""
    if key in options and not above < _number(options[key]) < math.inf:
        raise InputError(f"{key} must be {expected}, not '{options[key]}'.")
    return _number(options[key]) if key in options else None


def _number(text: str) -> float:
    """Read a number or a percentage, and return NaN for any other text."""
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return math.nan

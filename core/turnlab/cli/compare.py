"""The verb `compare`, which reports on the scores of any trainer."""

import math
import re
import shlex
from pathlib import Path

from turnlab.errors import InputError, unknown
from turnlab.study.request import writable

KEYS: dict[str, str] = {
    "arm": "The column that names each run's arm, or a pattern such as '{arm}_{seed}' where each column is a run.",
    "seed": "The column that names each training run within its arm.",
    "task": "The column that names the task; a run's score is its mean over the tasks.",
    "step": "The column or TensorBoard tag that counts the steps of training.",
    "score": "The column, TensorBoard tag or W&B metric that holds the scores.",
    "layout": "A table has one column of scores (long), one for each arm (wide) or one for each run (transposed).",
    "last": "How many of a run's last scores are averaged, as a count or a share such as 10%.",
    "at": "The step at which every run is scored, or end to score each run at its last step.",
    "failed": "The score that a failed run counts as, or skip to leave such runs out.",
    "baseline": "The arm that every other arm is compared with, in place of comparing all pairs.",
    "paired": "With true, runs that share a seed are compared as pairs; the default is Welch's test.",
    "margin": "The largest difference, in the scores' unit, at which two arms count as equivalent.",
    "better": "Whether a higher score (the default) or a lower one is better.",
    "out": "The folder that receives reports/compare/.",
}
READING_KEYS = ("arm", "seed", "task", "step", "score", "layout", "last")
CHOICES = {"paired": ("false", "true"), "better": ("higher", "lower"), "layout": ("long", "wide", "transposed")}


def main(words: list[str]) -> int:
    paths, options = [], dict[str, str]()
    for word in words:
        key, equals, value = word.partition("=")
        # Folders are often named like `seed=3`, so a pattern can begin as a key does.
        is_pattern = "{" in value and (key not in KEYS or any(Path().glob(f"{key}=*")))
        if not equals or is_pattern or (key not in KEYS and (Path(word).exists() or not key.isidentifier())):
            paths.append(Path(word).expanduser())
        elif key not in KEYS:
            raise unknown("key", key, KEYS)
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

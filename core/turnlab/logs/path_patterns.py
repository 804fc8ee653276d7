"""Patterns such as `logs/{arm}/{seed}/progress.csv`, which find files and say which run each belongs to."""

import glob
import re
from pathlib import Path

from turnlab.errors import InputError, unknown

FIELDS = ("arm", "seed", "task")
_WILDCARD = re.compile(r"(\{\w*\}|(?<![^/])\*\*/|\*+)")

Fields = dict[str, str]  # the arm, seed or task that a name gives


def is_pattern(path: Path) -> bool:
    return bool(_WILDCARD.search(str(path))) and not path.exists()


def fields_in(pattern: str) -> set[str]:
    """Return the names that a pattern has in braces, and refuse any that is not an arm, seed or task."""
    names = set(re.findall(r"\{(\w*)\}", pattern))
    for name in names.difference(FIELDS):
        raise InputError(f"{pattern}: {unknown('field', name, FIELDS)} Use * for any other text.")
    return names


def matching_paths(pattern: str) -> dict[Path, Fields]:
    """Return the paths that fit a pattern, each with its fields. Numbers in names are sorted by their value."""
    parts = re.sub(r"[\[?]", r"[\g<0>]", pattern).split("/")  # glob would take these two signs for wildcards
    wildcards = "/".join(part if part == "**" else re.sub(r"(\{\w*\}|\*)+", "*", part) for part in parts)
    names = glob.glob(wildcards, recursive=True)  # noqa: PTH207 (unlike Path.glob, it leaves out hidden files)
    names.sort(key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))
    return {Path(name): fields for name in names if (fields := match(pattern, name)) is not None}


def match(pattern: str, name: str, character: str = "[^/]") -> Fields | None:
    """Return the fields of a name, or None if it does not fit. `character` is what a field or a star may hold.

    A seed is read as a number if it can be, so `{arm}_{seed}` gives `mm_grpo_1` the arm `mm_grpo`.
    """
    for seed in (r"(?<!\d)\d+(?!\d)", None):
        greedy, lazy = (re.fullmatch(_regex(pattern, character, seed, laziness), name) for laziness in ("", "?"))
        if greedy and lazy:
            for field in sorted(fields_in(pattern)):
                if greedy[field] != lazy[field]:
                    raise InputError(
                        f"'{name}' fits '{pattern}' in two ways: its {field} may be '{greedy[field]}' or "
                        f"'{lazy[field]}'. Spell out more of the name in the pattern."
                    )
            return greedy.groupdict()
    return None


def _regex(pattern: str, character: str, seed: str | None, laziness: str) -> str:
    """Translate a pattern to a regular expression. `seed` is the expression for a seed, if it is not just any text."""
    fields, regex = fields_in(pattern), ""
    for piece in _WILDCARD.split(pattern):
        name = piece[1:-1]
        if piece == "**/":
            regex += f"(?:[^/]+/)*{laziness}"
        elif piece.startswith("*"):
            regex += f"{character}*{laziness}"
        elif not (piece.startswith("{") and name in fields):
            regex += re.escape(piece)
        elif f"(?P<{name}>" in regex:
            regex += f"(?P={name})"
        else:
            regex += f"(?P<seed>{seed})" if seed and name == "seed" else f"(?P<{name}>{character}+{laziness})"
    return regex

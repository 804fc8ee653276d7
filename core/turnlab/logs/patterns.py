"""Patterns such as `logs/{arm}/{seed}/progress.csv`: the paths that fit one, and what each says."""

import glob
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from turnlab.errors import InputError, unknown

FIELDS = ("arm", "seed", "task")
_TOKEN = re.compile(r"(\{\w*\}|(?<![^/])\*\*/|\*+)")


def is_pattern(path: Path) -> bool:
    return bool(_TOKEN.search(str(path))) and not path.exists()


@dataclass
class Template:
    text: str
    within: str = "[^/]"  # what a field or a star may hold

    def __post_init__(self) -> None:
        self.pieces = _TOKEN.split(self.text)  # plain text and tokens, by turns
        self.fields = [token[1:-1] for token in self.pieces[1::2] if token.startswith("{")]
        for name in self.fields:
            if name not in FIELDS:
                raise InputError(f"{self.text}: {unknown('field', name, FIELDS)} Use * for any other text.")

    def match(self, name: str) -> dict[str, str] | None:
        """Return each field's value. A seed is a number if it can be, which settles `mm_grpo_1` for `{arm}_{seed}`."""
        for numeric in (True, False):
            longest, shortest = (re.fullmatch(self._regex(numeric, lazy), name) for lazy in ("", "?"))
            if not longest or not shortest:
                continue
            if longest.groupdict() != shortest.groupdict():
                field = next(field for field in self.fields if longest[field] != shortest[field])
                raise InputError(
                    f"'{name}' fits '{self.text}' in two ways: its {field} may be '{longest[field]}' or "
                    f"'{shortest[field]}'. Spell out more of the name in the pattern."
                )
            return longest.groupdict()
        return None

    def _regex(self, numeric: bool, lazy: str) -> str:
        parts, seen = [], set()
        for index, piece in enumerate(self.pieces):
            if index % 2 == 0:
                parts.append(re.escape(piece))
            elif piece == "**/":
                parts.append(f"(?:[^/]+/)*{lazy}")
            elif piece.startswith("*"):
                parts.append(f"{self.within}*{lazy}")
            elif piece in seen:
                parts.append(f"(?P={piece[1:-1]})")
            elif piece == "{seed}" and numeric:
                parts.append(r"(?<!\d)(?P<seed>\d+)(?!\d)")
            else:
                parts.append(f"(?P<{piece[1:-1]}>{self.within}+{lazy})")
            seen.add(piece)
        return "".join(parts)

    def paths(self) -> dict[Path, dict[str, str]]:
        """Return the paths that fit, with their fields. Numbers in names are in their natural order."""
        wild = ""
        for index, piece in enumerate(self.pieces):
            if index % 2 == 0:
                wild += glob.escape(piece)
            elif piece == "**/":
                wild += piece
            elif not wild.endswith("*"):
                wild += "*"
        names = glob.glob(wild, recursive=True)  # noqa: PTH207 (unlike Path.glob, it leaves out hidden files)
        names.sort(key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))
        return {Path(name): fields for name in names if (fields := self.match(name)) is not None}


def suggestion(paths: Sequence[Path]) -> str:
    """Suggest a pattern for these files, from the words in which their paths differ. The user checks it."""
    words = [re.split(r"([/_.=-])", str(path)) for path in paths]
    if len({len(each) for each in words}) == 1:
        pattern = ""
        for choices in zip(*words, strict=True):
            stems = {choice.rstrip("0123456789") for choice in choices}
            if len(set(choices)) == 1:
                pattern += choices[0]
            elif len(stems) == 1:
                pattern += stems.pop() + "{seed}"
            else:
                pattern += "{arm}"
        if pattern.count("{arm}") == 1 and pattern.count("{seed}") <= 1:
            return pattern
    return "logs/{arm}/{seed}" + (f"/{paths[0].name}" if paths[0].is_file() else "")

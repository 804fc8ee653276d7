"""The calls that bring a copy to the gold patch."""

import base64
import difflib
import shlex
from pathlib import Path

from turnlab.envs.swe import trees
from turnlab.envs.swe.tools import written

HUNKS = 3  # in a file, above which one edit spans them all


def next_call(folder: Path, gold: trees.Changes, viewed: set[str], syntax: str) -> str:
    for name, wanted in gold.items():
        path = trees.inside(folder, name)
        if (now := path.read_bytes() if path and path.is_file() else None) == wanted:
            continue
        if wanted is None:
            return written(syntax, "run", command=shlex.join(["rm", "--", name]))
        if not (_is_text(wanted) and _is_text(now or b"")):
            made = f"mkdir -p {shlex.quote(str(Path(name).parent))}; echo {base64.b64encode(wanted).decode()}"
            return written(syntax, "run", command=f"{made} | base64 -d > {shlex.quote(name)}")
        first, old, new = _replacement((now or b"").decode(), wanted.decode())
        if now and name not in viewed:
            return written(syntax, "view", path=name, start=max(first - 2, 1), end=first + old.count("\n") + 2)
        return written(syntax, "edit", path=name, old=old, new=new)
    return written(syntax, "submit")


def _is_text(content: bytes) -> bool:
    return b"\0" not in content and content.decode(errors="ignore").encode() == content


def _replacement(text: str, wanted: str) -> tuple[int, str, str]:
    """The first hunk, with enough lines around it to occur once; and the line where it starts."""
    a, b = text.splitlines(keepends=True), wanted.splitlines(keepends=True)
    hunks = list(difflib.SequenceMatcher(None, a, b, autojunk=False).get_grouped_opcodes(0))
    first, last = hunks[0][0], hunks[-1 if len(hunks) > HUNKS else 0][-1]
    start, stop, middle = first[1], last[2], "".join(b[first[3] : last[4]])
    for margin in range(len(a) + 1):
        before, after = "".join(a[max(start - margin, 0) : start]), "".join(a[stop : stop + margin])
        if (old := before + "".join(a[start:stop]) + after) and text.find(old) == text.rfind(old):
            break
    return max(start - margin, 0) + 1, old, before + middle + after

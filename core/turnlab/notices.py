"""What turnlab tells its user along the way. It goes to standard error, from the command line and from Python alike."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from turnlab import redaction


def escaped(text: str) -> str:
    """Write control characters as escapes, since a terminal would act on them."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda control: ascii(control[0])[1:-1], text)


def printable(text: str) -> str:
    """Return text as a terminal may show it: with no secret and no control character."""
    return escaped(redaction.hidden(text, redaction.known))


class _FilteredStream:
    def __init__(self, stream: TextIO) -> None:
        self.unfiltered = stream

    def write(self, text: str) -> int:
        # The bar of a download redraws itself with writes that begin by moving the cursor.
        move = re.match(r"\r|(\x1b\[A)+$", text)
        start = move.end() if move and self.unfiltered.isatty() else 0
        self.unfiltered.write(text[:start] + printable(text[start:]))
        return len(text)

    def writelines(self, lines: list[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unfiltered, name)


@contextmanager
def filtered_output() -> Iterator[None]:
    """Pass all that this process prints through `printable`, whether it comes from turnlab, a library or the user."""
    stdout, stderr = (cast(TextIO, _FilteredStream(stream)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(stdout), redirect_stderr(stderr):
        yield


def notify(text: str) -> None:
    print(f"turnlab: {printable(text)}", file=sys.stderr, flush=True)


def warn(*lines: str) -> None:
    for line in lines:
        notify(f"warning: {line}")


_of_this_stage: list[dict[str, str]] = []


def flag(code: str, message: str) -> None:
    """From inside a stage: something that puts its result in doubt. It is stored with that, and reaches the report."""
    if (warning := {"code": code, "message": message}) not in _of_this_stage:
        _of_this_stage.append(warning)


def flags_so_far() -> list[dict[str, str]]:
    return list(_of_this_stage)


@contextmanager
def flags_of_a_stage() -> Iterator[list[dict[str, str]]]:
    _of_this_stage.clear()
    yield _of_this_stage

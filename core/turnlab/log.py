"""The one logger, which writes to standard error, and the one type of warning."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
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


class _ToTerminal(logging.Handler):
    """Writes to whatever `sys.stderr` is at the time, since a progress bar or a notebook may replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr, flush=True)


logger = logging.getLogger("turnlab")
logger.addHandler(_ToTerminal())
logger.setLevel(logging.INFO)
logger.propagate = False


def notify(text: str) -> None:
    logger.info("turnlab: %s", text)


def warn(*lines: str) -> None:
    for line in lines:
        logger.warning("turnlab: warning: %s", line)


@dataclass(frozen=True)
class Warning:
    """A reason to doubt a result: a row of warnings.csv."""

    code: str
    message: str
    arm: str | None = None
    run_id: str | None = None
    test_set: str | None = None  # of a score on training tasks; None is validation


_of_this_stage: list[Warning] = []


def warn_in_report(code: str, message: str) -> None:
    """Put a running stage's result in doubt. The warning is stored with the result, and reaches the report."""
    if (warning := Warning(code, message)) not in _of_this_stage:
        _of_this_stage.append(warning)


def warnings_so_far() -> list[Warning]:
    return list(_of_this_stage)


@contextmanager
def warnings_of_a_stage() -> Iterator[list[Warning]]:
    _of_this_stage.clear()
    yield _of_this_stage

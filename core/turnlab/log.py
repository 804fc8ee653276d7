"""The one logger, which writes to standard error, and the one type of warning."""

import logging
import os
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
    """A stream that passes its text through `printable`, and discards it once the reader of a pipe has gone."""

    def __init__(self, stream: TextIO) -> None:
        self.unfiltered = stream

    def write(self, text: str) -> int:
        # The bar of a download redraws itself with writes that begin by moving the cursor.
        move = re.match(r"\r|(\x1b\[A)+$", text)
        start = move.end() if move and self.unfiltered.isatty() else 0
        with self._allowing_closed_pipe():
            self.unfiltered.write(text[:start] + printable(text[start:]))
        return len(text)

    def flush(self) -> None:
        with self._allowing_closed_pipe():
            self.unfiltered.flush()

    @contextmanager
    def _allowing_closed_pipe(self) -> Iterator[None]:
        """Send further output to /dev/null, so that a command piped into `head` still finishes its work."""
        try:
            yield
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.unfiltered.fileno())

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
        stdout.flush()  # otherwise Python flushes at exit, where a closed pipe is an error


class _ToTerminal(logging.Handler):
    """A handler that writes to whatever `sys.stderr` is at the time, since a notebook may replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr, flush=True)


logger = logging.getLogger("turnlab")
logger.addHandler(_ToTerminal())
logger.setLevel(logging.INFO)
logger.propagate = False


def notify(text: str) -> None:
    """Tell the user on standard error what turnlab is doing, or why it stopped."""
    logger.info("turnlab: %s", text)


def warn(*lines: str) -> None:
    """Show each line as a warning on standard error. It is not stored; see `warn_in_report`."""
    for line in lines:
        logger.warning("turnlab: warning: %s", line)


@dataclass(frozen=True)
class Warning:
    """A reason to doubt a result: a row of warnings.csv."""

    code: str
    message: str
    arm: str | None = None
    run_id: str | None = None
    test_set: str | None = None  # the test set whose score includes training tasks; None means validation


_of_this_stage: list[Warning] = []


def warn_in_report(code: str, message: str) -> None:
    """Record a warning with the result of the running stage, so that it appears in the report."""
    if (warning := Warning(code, message)) not in _of_this_stage:
        _of_this_stage.append(warning)


def warnings_so_far() -> list[Warning]:
    """Return the warnings that the running stage has recorded."""
    return list(_of_this_stage)


@contextmanager
def warnings_of_a_stage() -> Iterator[list[Warning]]:
    """Start an empty list of warnings, to which `warn_in_report` adds."""
    _of_this_stage.clear()
    yield _of_this_stage

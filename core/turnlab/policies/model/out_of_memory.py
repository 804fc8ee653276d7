"""Says which setting to lower when memory runs out."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from turnlab.errors import InputError

TORCH_MESSAGES = re.compile(r"out of memory|can't allocate memory|not enough memory|bad_alloc", re.IGNORECASE)


@contextmanager
def short_of_memory(when: str, remedy: str) -> Iterator[None]:
    """Turn an out-of-memory error, on any device, into an error that says when it happened and what to change."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or TORCH_MESSAGES.search(str(error)):
            raise InputError(f"memory ran out {when}. {remedy}.") from error
        raise

"""Says which setting to lower when memory runs out."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from turnlab.errors import InputError

SYMPTOM = re.compile(
    r"out of memory|can't allocate memory|not enough memory|bad_alloc", re.IGNORECASE
)  # CUDA, MPS, CPU


@contextmanager
def short_of_memory(when: str, advice: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or SYMPTOM.search(str(error)):
            raise InputError(f"memory ran out {when}. {advice}.") from error
        raise

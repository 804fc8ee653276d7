"""One event loop for the process, so that a user's semaphore or client outlives a batch."""

import asyncio
import atexit
from collections.abc import Coroutine
from functools import cache
from typing import Any, TypeVar

Result = TypeVar("Result")


@cache
def _runner() -> asyncio.Runner:
    atexit.register((runner := asyncio.Runner()).close)
    return runner


def wait(coroutine: Coroutine[Any, Any, Result]) -> Result:
    try:
        return _runner().run(coroutine)
    except Exception:  # or the failed batch's other tasks would go on during the next one
        _runner().run(_cancel_others())
        raise


async def _cancel_others() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)

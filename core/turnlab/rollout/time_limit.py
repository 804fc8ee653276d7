"""A time limit on an environment's `reset`, `step` and `close`, so that one that hangs cannot stall a study for ever.

A call that awaits is cancelled. One that blocks can only be interrupted by a signal, so the limit holds in turnlab's
worker processes, which call `enforce`, and not under launcher=inline.
"""

import asyncio
import signal
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache

from turnlab.errors import InputError
from turnlab.log import warn_in_report
from turnlab.types import EnvFault

MAX_HANGS_IN_A_ROW = 3  # of calls that block, after which the stage fails
TICK_SECONDS = 0.1


@dataclass
class _Call:
    seconds_left: float
    timeout: asyncio.Timeout
    interrupted: bool = False


_calls: dict[asyncio.Task[object], _Call] = {}  # those in flight, by their episodes' tasks
_enforced, _trying_again, _hung = False, False, 0


class _TimeUp(BaseException):
    """Interrupts a call that blocks. It is no `Exception`, which an environment that retries would swallow."""


@cache
def enforce() -> None:
    """Turn the time limit on for this process."""
    global _enforced
    _enforced = True
    signal.signal(signal.SIGUSR1, _interrupt)  # not SIGALRM, which environments use themselves
    threading.Thread(target=_watch, daemon=True).start()


def _watch() -> None:
    """Stop overdue calls. Time is charged to the call that holds the shared thread, or to all while none does."""
    while True:
        time.sleep(TICK_SECONDS)
        for task, call in _calls.copy().items():
            running = asyncio.current_task(task.get_loop())
            if running in (task, None):
                call.seconds_left -= TICK_SECONDS
            if call.seconds_left < 0 and running is task:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)
            elif call.seconds_left < 0:
                task.get_loop().call_soon_threadsafe(_cancel, call)


def _cancel(call: _Call) -> None:
    with suppress(RuntimeError):  # it has ended meanwhile
        call.timeout.reschedule(0)


def _interrupt(*_: object) -> None:
    task = asyncio.current_task() if _calls else None
    if task in _calls and _calls[task].seconds_left < 0:
        _calls[task].interrupted = True
        raise _TimeUp


@contextmanager
def trying_again() -> Iterator[None]:
    """Mark a block that retries broken episodes. Hangs in a row are expected there, and are not counted."""
    global _trying_again
    _trying_again = True
    try:
        yield
    finally:
        _trying_again = False


@asynccontextmanager
async def time_limit(seconds: float | None, method: str) -> AsyncIterator[None]:
    """Turn a call of an environment's `method` that takes longer than `seconds` into an `EnvFault`."""
    global _hung
    if not seconds or not _enforced or not (task := asyncio.current_task()):
        yield
        return
    call = _Call(seconds + TICK_SECONDS, asyncio.timeout(None))  # the first tick may come at once
    try:
        async with call.timeout:
            _calls[task] = call
            try:
                yield
            finally:
                del _calls[task]
    except (_TimeUp, Exception):
        if not call.interrupted and not call.timeout.expired():
            raise
    # An environment may have caught the interruption, and answered with a loss. That still counts as a timeout.
    if call.interrupted or call.timeout.expired():
        cause = f"{method}() did not return within env.step_timeout={seconds:g} seconds"
        is_closing = method == "close"
        fate = "had ended, and count as usual" if is_closing else "are tried again, and then count as faults"
        warn_in_report("timeout", f"{cause}, in some episodes. They {fate}.")
        _hung += call.interrupted and not _trying_again
        if _hung >= MAX_HANGS_IN_A_ROW:  # each such call holds up all the others, so a whole batch would take hours
            _hung = 0
            raise InputError(f"{cause}, {MAX_HANGS_IN_A_ROW} times in a row. Fix the environment, or raise that limit.")
        if not is_closing:
            raise EnvFault(cause)
    if method not in ("reset", "close"):  # a step, or a tool
        _hung = 0

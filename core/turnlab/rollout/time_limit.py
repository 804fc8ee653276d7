"""A time limit on an environment's `reset`, `step` and `close`, so that one that hangs cannot stall a study for ever.

A call that awaits is cancelled. One that blocks can only be broken into by a signal, so the limit holds in turnlab's
own worker processes, which call `enforce`, and not under launcher=inline.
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

IN_A_ROW = 3  # blocking calls that hang, after which the rest are not waited for
TICK = 0.1  # seconds


@dataclass
class _Call:
    seconds_left: float
    timeout: asyncio.Timeout
    broken_into: bool = False


_calls: dict[asyncio.Task[object], _Call] = {}  # those in flight, by their episodes' tasks
_enforced, _trying_again, _hung = False, False, 0


class _TimeUp(BaseException):
    """Not an Exception, which an environment that retries would swallow."""


@cache
def enforce() -> None:
    global _enforced
    _enforced = True
    signal.signal(signal.SIGUSR1, _break_in)  # not SIGALRM, which environments use for limits of their own
    threading.Thread(target=_watch, daemon=True).start()


def _watch() -> None:
    """Episodes share one thread, so time is charged to the call that has it, or to all while all are waiting."""
    while True:
        time.sleep(TICK)
        for task, call in _calls.copy().items():
            running = asyncio.current_task(task.get_loop())
            if running in (task, None):
                call.seconds_left -= TICK
            if call.seconds_left < 0 and running is task:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)
            elif call.seconds_left < 0:
                task.get_loop().call_soon_threadsafe(_cancel, call)


def _cancel(call: _Call) -> None:
    with suppress(RuntimeError):  # it has ended meanwhile
        call.timeout.reschedule(0)


def _break_in(*_: object) -> None:
    task = asyncio.current_task() if _calls else None
    if task in _calls and _calls[task].seconds_left < 0:
        _calls[task].broken_into = True
        raise _TimeUp


@contextmanager
def trying_again() -> Iterator[None]:
    """Only episodes that broke down are played within this, so hangs in a row say nothing of the others."""
    global _trying_again
    _trying_again = True
    try:
        yield
    finally:
        _trying_again = False


@asynccontextmanager
async def time_limit(seconds: float | None, method: str) -> AsyncIterator[None]:
    global _hung
    if not seconds or not _enforced or not (task := asyncio.current_task()):
        yield
        return
    call = _Call(seconds + TICK, asyncio.timeout(None))  # the first tick may come at once
    try:
        async with call.timeout:
            _calls[task] = call
            try:
                yield
            finally:
                del _calls[task]
    except (_TimeUp, Exception):
        if not call.broken_into and not call.timeout.expired():
            raise
    # An environment may have caught the interruption, and answered with a loss. That is no answer either.
    if call.broken_into or call.timeout.expired():
        cause = f"{method}() did not return within env.step_timeout={seconds:g} seconds"
        is_over = method == "close"
        fate = "had ended, and count as usual" if is_over else "are tried again, and then count as faults"
        warn_in_report("timeout", f"{cause}, in some episodes. They {fate}.")
        _hung += call.broken_into and not _trying_again
        if _hung >= IN_A_ROW:  # each such call holds up all the others, so a whole batch would take hours
            _hung = 0
            raise InputError(f"{cause}, {IN_A_ROW} times in a row.")
        if not is_over:
            raise EnvFault(cause)
    if method not in ("reset", "close"):  # a step, or a tool
        _hung = 0

"""One event loop for the process, so that a user's semaphore or client outlives a batch."""

import asyncio
import atexit
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

Result = TypeVar("Result")
_interrupted = threading.Event()
_notebook_thread = ThreadPoolExecutor(1)  # which starts no thread until it is used


def wait(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine to its end on the process's event loop, and return its result."""
    if not _thread_runs_a_loop():
        return _run(coroutine)
    # A notebook's cell already runs inside an event loop, and a thread can run only one.
    outcome = _notebook_thread.submit(_run, coroutine)
    try:
        return outcome.result()
    except KeyboardInterrupt:
        _interrupted.set()
        _loop().call_soon_threadsafe(_cancel_tasks)
        try:
            outcome.exception()  # waits until the environments are closed
        finally:
            _interrupted.clear()
        raise


async def in_a_thread(call: Callable[[], Result]) -> Result:
    """Run `call` in a new thread. In a pool, a call that hangs would hold up the others and the process's exit."""
    outcome: Future[Result] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(call())
            except StopIteration as error:  # which asyncio refuses to hand on, so that the call would never end
                outcome.set_exception(RuntimeError("a call raised StopIteration").with_traceback(error.__traceback__))
            except BaseException as error:
                outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)


def stop_if_interrupted() -> None:
    """Cancel the calling task after Ctrl-C in a notebook. Code that blocks keeps the loop from doing so itself."""
    if _interrupted.is_set():
        raise asyncio.CancelledError


def _thread_runs_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


@cache
def _loop() -> asyncio.AbstractEventLoop:
    runner = asyncio.Runner()
    atexit.register(runner.close)
    return runner.get_loop()


def _run(coroutine: Coroutine[Any, Any, Result]) -> Result:
    try:
        return _loop().run_until_complete(coroutine)
    except BaseException:  # or the failed batch's other tasks would go on during the next one
        if tasks := _cancel_tasks():
            _loop().run_until_complete(asyncio.gather(*tasks, return_exceptions=True))
        raise


def _cancel_tasks() -> set[asyncio.Task[Any]]:
    tasks = asyncio.all_tasks(_loop())
    for task in tasks:
        task.cancel()
    return tasks

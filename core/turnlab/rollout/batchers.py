"""Ways to batch episodes' calls to the policy: in lockstep, as they arrive, or not at all for a server."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

from turnlab.runtime.stopwatch import Stopwatch
from turnlab.types import Action, Policy, Rollout

QUIET_LOOP_ITERATIONS = 3  # of the event loop with no new request, after which the waiting requests form a batch


class _Request(NamedTuple):
    slot: int
    rollout: Rollout
    answer: asyncio.Future[Action]


class Batcher:
    """Keeps episodes in lockstep: once all that still run are waiting for the policy, it acts for them in one call.

    A batch then holds the same episodes in the same order however long environments take, so a run repeats exactly.
    """

    def __init__(self, policy: Policy, temperature: float, stopwatch: Stopwatch) -> None:
        self.policy, self.temperature, self.stopwatch = policy, temperature, stopwatch
        self._messages: asyncio.Queue[_Request | None] = asyncio.Queue()

    async def act(self, slot: int, current: Rollout) -> Action:
        answer: asyncio.Future[Action] = asyncio.get_running_loop().create_future()
        self._messages.put_nowait(_Request(slot, current, answer))
        return await answer

    def leave(self) -> None:
        """Tell the batcher that an episode has ended."""
        self._messages.put_nowait(None)

    async def serve(self, running: int) -> None:
        """Answer requests in batches until `running` episodes have ended."""
        while running:
            messages = await self._next_messages(running)
            requests = sorted((each for each in messages if each), key=lambda request: request.slot)
            running -= len(messages) - len(requests)
            if requests := [request for request in requests if not request.answer.cancelled()]:
                with self.stopwatch.timing("sampling"):
                    actions = self.policy.act([request.rollout for request in requests], self.temperature)
                for request, action in zip(requests, actions, strict=True):
                    request.answer.set_result(action)

    async def _next_messages(self, running: int) -> list[_Request | None]:
        """Wait until every running episode has either asked for an action or ended."""
        return [await self._messages.get() for _ in range(running)]

    def close(self) -> None:
        pass


class EagerBatcher(Batcher):
    """Acts for whichever episodes are waiting. The others' environments work meanwhile, and make the next batch."""

    async def _next_messages(self, running: int) -> list[_Request | None]:
        messages, quiet = [await self._messages.get()], 0
        while quiet < QUIET_LOOP_ITERATIONS:  # an environment's answer takes a few iterations to reach its episode
            await asyncio.sleep(0)
            quiet = quiet + 1 if self._messages.empty() else 0
            messages += [self._messages.get_nowait() for _ in range(self._messages.qsize())]
        return messages


class ServerCalls(Batcher):
    """Makes each call in a thread, for a server that batches requests itself. A short reply waits for no long one."""

    def __init__(self, policy: Policy, temperature: float, stopwatch: Stopwatch, threads: int) -> None:
        super().__init__(policy, temperature, stopwatch)
        self._threads, self._waiting, self._timing = ThreadPoolExecutor(threads), 0, ExitStack()

    async def act(self, slot: int, current: Rollout) -> Action:
        if not self._waiting:  # the time counts as sampling while any call is open
            self._timing.enter_context(self.stopwatch.timing("sampling"))
        self._waiting += 1
        try:
            return (await asyncio.wrap_future(self._threads.submit(self.policy.act, [current], self.temperature)))[0]
        finally:
            self._waiting -= 1
            if not self._waiting:
                self._timing.close()

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

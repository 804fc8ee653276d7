"""An episode on a site of local files, where the task and the actions so far decide all that the policy sees.

So the browser can always catch up with an episode by replaying its actions. Two savings rest on that. Under
env.remember, a turn that is in the cache does not reach the browser at all. And an episode can start in a tab that
never draws, and move to an ordinary tab at its first call that needs a frame.
"""

import asyncio
from abc import abstractmethod
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from turnlab.envs.browser import LocalConfig, calls
from turnlab.envs.browser.env import BrowserEnv
from turnlab.envs.browser.pool import pool
from turnlab.envs.browser.window import Site, Snapshot, Window
from turnlab.settings import identity
from turnlab.types import Task

MAX_CACHED_TURNS = 30_000  # about 300 MB for MiniWoB
_cache: dict[Hashable, tuple[Any, Snapshot]] = {}  # the least recently used turn is first
_cache_locks = WeakValueDictionary[Hashable, asyncio.Lock]()


class LocalEnv(BrowserEnv):
    config: LocalConfig

    def __init__(self, config: LocalConfig, site: Site) -> None:
        super().__init__(config)
        self.site = site
        self._settings = repr(identity(config) | {"max_steps": None}) if config.remember else None

    @abstractmethod
    def address(self, task: Task) -> str: ...

    async def window_for(self, task: Task) -> Window:
        return await pool().take(self.config.program(), self.site, self.address(task))

    async def load(self, task: Task, can_reset_in_place: bool = True) -> None:
        """Load the task's page, unless the window still has it from an earlier episode."""
        window, url = self.window, self.address(task)
        if window.episodes and (window.loaded != url or self.config.observe != "elements"):
            # Take the pointer off the page. The second event saves the first from waiting for a frame.
            events = [{"type": kind, "x": -1, "y": -1} for kind in ("mouseMoved", "mouseReleased")]
            await window.send("Input.dispatchMouseEvent", *events)
        if window.loaded != url:
            await window.go(url)
            window.loaded = url if can_reset_in_place else None

    async def reset(self, task: Task) -> Any:
        self.task, self._actions = task, list[str]()
        self._turns_in_browser, self._browser_snapshot = 0, self.snapshot
        return await self.step("")  # the first action stands for the reset

    async def step(self, action: str) -> Any:
        if self.site.is_frameless and self._needs_frames(action):
            await self.close()
            self.site, self._turns_in_browser = replace(self.site, is_frameless=False), 0
        self._actions.append(action)
        if not self.config.remember:
            return await self._catch_up()
        key = (self._settings, self.task.id, *self._actions)
        async with _cache_locks.setdefault(key, asyncio.Lock()):  # the episodes of a group get here together
            if key in _cache:
                result, self.snapshot = _cache.pop(key)
            else:
                result = await self._catch_up()
            _cache[key] = result, self.snapshot
        if len(_cache) > MAX_CACHED_TURNS:
            del _cache[next(iter(_cache))]
        return result

    def _needs_frames(self, action: str) -> bool:
        with suppress(calls.Unparseable):
            return any(call.needs_frames for call in calls.parse(action, self.config.syntax))
        return False

    async def _catch_up(self) -> Any:
        """Replay in the browser the actions that it has not yet run, and return the result of the last one."""
        self.snapshot = self._browser_snapshot
        for turn in range(self._turns_in_browser, len(self._actions)):
            self.is_observed = turn == len(self._actions) - 1
            result = await (super().step(self._actions[turn]) if turn else super().reset(self.task))
        self._turns_in_browser, self._browser_snapshot = len(self._actions), self.snapshot
        return result

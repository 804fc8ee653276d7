"""An episode in the browser. A subclass says where it starts and how it is going."""

import asyncio
import io
import itertools
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from functools import cache
from typing import Any, TypeVar

from playwright.async_api import Error

from turnlab.envs.browser import BrowserConfig, calls
from turnlab.envs.browser.calls import Call
from turnlab.envs.browser.pool import pool
from turnlab.envs.browser.tools import Failed, Tools, changes
from turnlab.envs.browser.window import Look, Site, Window
from turnlab.errors import InputError
from turnlab.types import End, EnvFault, Observation, Step, Task, state_name

TURN = 0.5  # seconds of a page's time that pass after each turn; none passes between its calls
PATIENCE = 3  # unparseable turns in a row
HARMLESS = {"click", "hover", "write", "scroll", "wait", "done"}  # after any other, a window is not used again
Result = TypeVar("Result")


@cache
def _blank(size: tuple[int, int]) -> bytes:
    from PIL import Image

    Image.new("RGB", size, "white").save(file := io.BytesIO(), "PNG")
    return file.getvalue()


class BrowserEnv(ABC):
    shows_end = False  # whether the last screen is of use to a judge
    _reads_calls = True

    def __init__(self, config: BrowserConfig, site: Site) -> None:
        self.config, self.site, self.by_element = config, site, config.observe in ("elements", "both")
        own = config.instructions
        self.instructions = calls.instructions(config.syntax, self.by_element) if own is None else own
        self.native_tools = calls.schemas(self.by_element) if config.syntax == "native" else []
        self.window: Window
        self.seen: Look = {}
        self.watched = True  # a turn that no policy will see needs no screenshot
        self._held, self._spoilt = False, False
        self._deadline: asyncio.Timeout
        self._unparseable, self._slips = 0, 0  # turns in a row, and in all

    @abstractmethod
    async def window_for(self, task: Task) -> Window: ...

    @abstractmethod
    async def begin(self, task: Task) -> Look:
        """Set the task up in `window`, which an earlier episode may have used."""

    @abstractmethod
    def outcome(self, answer: str | None) -> dict[str, Any]:
        """The fields of a `Step`, from `seen`. `answer` is given once the policy has called `done`."""

    def actions(self) -> list[str]:
        """A click on each element; or by coordinates under `env.grid`, on each cell."""
        places: list[dict[str, int]] = [{"element": number} for number, *_ in self.seen["elements"]]
        if not self.by_element:
            middles = [round(1000 * (cell + 0.5) / (self.config.grid or 1)) for cell in range(self.config.grid or 0)]
            points = list(itertools.product(middles, repeat=2)) or [each[1:] for each in self.seen["elements"]]
            places = [{"x": x, "y": y} for x, y in points if 0 <= x <= 1000 and 0 <= y <= 1000]
        clicks = [Call("click", place) for place in places]
        return [call.written(self.config.syntax) for call in clicks or [Call("wait", {"seconds": 1})]]

    async def reset(self, task: Task) -> Observation:
        try:
            return await self._guarded(self._reset(task))
        except EnvFault:  # the window may have died while it was idle, which is no loss to this episode
            await self.close()
            return await self._guarded(self._reset(task))

    async def step(self, action: str) -> Step:
        return await self._guarded(self._step(action))

    async def close(self) -> None:
        if self._held:
            self._held = False
            await (pool().discard(self.window) if self._spoilt else pool().give_back(self.window))

    async def _guarded(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Whatever happens to the browser costs this episode, and no more."""
        task = asyncio.ensure_future(work)
        try:
            async with asyncio.timeout(self.config.timeout) as self._deadline:
                while not task.done() and not (self._held and self.window.broken.done()):
                    others: list[asyncio.Future[Any]] = [self.window.broken] if self._held else []
                    await asyncio.wait([task, *others], timeout=None if others else 0.05, return_when="FIRST_COMPLETED")
            if self._held and self.window.broken.done():
                raise EnvFault(self.window.broken.result())
            return task.result()
        except InputError:
            raise
        except Exception as error:
            self._spoilt = True
            if isinstance(error, TimeoutError):
                raise EnvFault(f"the page did not answer within env.timeout={self.config.timeout:g} seconds") from error
            if isinstance(error, Error | OSError) or type(error) is Exception:  # the last is for a dead driver
                cause = str(error).partition("\n")[0]
                raise EnvFault(f"the browser failed: {cause}") from error
            raise
        finally:
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
            task.cancel()

    async def _reset(self, task: Task) -> Observation:
        self.window = await self.window_for(task)
        self._held, self._spoilt, self.window.clipboard = True, False, ""
        self.seen = await self.begin(task) | {"tabs": 1}
        return await self._observation([])

    async def _step(self, action: str) -> Step:
        said, answer, tools = [], None, Tools(self.window)
        try:
            parsed, self._unparseable = calls.parse(action, self.config.syntax), 0
        except calls.Unparseable as error:
            parsed, said, self._unparseable = [], [f"Not understood: {error}."], self._unparseable + 1
            self._slips += 1
        for call in parsed:
            said.append(await self._carry_out(tools, call, TURN if call is parsed[-1] else 0))
            answer = call.arguments.get("answer", "") if call.name == "done" else None
            if answer is not None or self.outcome(None).get("end"):
                break
        outcome = self.outcome(answer)
        if self._unparseable == PATIENCE:
            outcome["end"] = End.UNPARSEABLE
        observation = await self._observation(said, final=bool(outcome.get("end")) and not self.shows_end)
        return Step(observation, **outcome, metrics={"unparseable": self._slips}, points=tuple(tools.points))

    async def _carry_out(self, tools: Tools, call: Call, seconds: float) -> str:
        window, before = self.window, self.seen
        self._spoilt |= call.name not in HARMLESS or call.arguments.get("button", "left") != "left"
        try:
            target, failure = await getattr(tools, call.name)(**call.arguments), None
        except Failed as error:
            target, failure = "", error
        self.seen = await window.look(seconds) | {"tabs": len(window.context.pages)}
        self._spoilt |= self.seen["tabs"] > 1 or self.seen["url"] != before["url"]
        refused, window.refused = window.refused, []
        if failure:
            return f"{call.name} failed: {failure}."
        effects = (
            [f"{refused[0]:.200} cannot be reached"]
            if refused
            else changes(call.name, call.arguments, before, self.seen)
        )
        return f"{call.name} {target}".strip() + (f": {', '.join(effects)}." if effects else ".")

    async def _observation(self, said: list[str], final: bool = False) -> Observation:
        lines, tabs = self.seen["lines"] if self.by_element else [], self.window.context.pages
        if len(tabs) > 1:
            lines = [f"Tab {tabs.index(self.window.page)} of tabs 0 to {len(tabs) - 1}.", *lines]
        images: tuple[bytes, ...] = ()
        if self.config.observe != "elements" and self.watched and not final:
            images = (_blank(self.site.size) if self.config.observe == "blank" else await self.window.screenshot(),)
        # By the page's elements, even where the policy sees only a screenshot, in which a cursor may blink.
        state = state_name(self.seen["url"], self.seen["lines"], self.seen["scroll"], len(tabs))
        results = tuple(said) if self.native_tools else ()
        return Observation("\n".join(lines), images, feedback="\n".join(said), state=state, _results=results)

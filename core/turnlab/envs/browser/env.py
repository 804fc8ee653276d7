"""An episode in the browser. A subclass opens the task's page, and says when the episode is won or lost."""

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
from turnlab.envs.browser.tools import CallFailed, Tools, describe_changes
from turnlab.envs.browser.window import Snapshot, Window
from turnlab.types import End, EnvFault, Observation, Step, Task, state_name

TURN_SECONDS = 0.5  # a page's clock advances by this much after each turn, and not at all between a turn's calls
MAX_UNPARSEABLE_IN_A_ROW = 3
Result = TypeVar("Result")


@cache
def _blank_image(size: tuple[int, int]) -> bytes:
    from PIL import Image

    file = io.BytesIO()
    Image.new("RGB", size, "white").save(file, "PNG")
    return file.getvalue()


class BrowserEnv(ABC):
    has_final_screenshot = True  # a judge may need to see the last screen
    _reads_calls = True  # `step` parses tool calls itself

    def __init__(self, config: BrowserConfig) -> None:
        self.config, self.by_element = config, config.observe in ("elements", "both")
        built_in = calls.instructions(config.syntax, self.by_element)
        self.instructions = built_in if config.instructions is None else config.instructions
        self.native_tools = calls.schemas(self.by_element) if config.syntax == "native" else []
        self.snapshot: Snapshot = {}
        self.is_observed = True  # a turn that no policy will see needs no screenshot
        self._has_window = False

    @abstractmethod
    async def window_for(self, task: Task) -> Window: ...

    @abstractmethod
    async def begin(self, task: Task) -> Snapshot:
        """Set the task up in `self.window`, which an earlier episode may have used, and return the first snapshot."""

    @abstractmethod
    def outcome(self, answer: str | None) -> dict[str, Any]:
        """Return the fields of a `Step` for `self.snapshot`. `answer` is None until the policy calls `done`."""

    def actions(self) -> list[str]:
        """Return a click on each cell of env.grid, or on each element: by number if listed, else at its centre."""
        if self.by_element:
            places = [{"element": number} for number, _, _ in self.snapshot["elements"]]
        elif self.config.grid:
            centres = [round(1000 * (cell + 0.5) / self.config.grid) for cell in range(self.config.grid)]
            places = [{"x": x, "y": y} for x, y in itertools.product(centres, repeat=2)]
        else:
            places = [{"x": x, "y": y} for _, x, y in self.snapshot["elements"] if 0 <= x <= 1000 and 0 <= y <= 1000]
        clicks = [Call("click", place) for place in places]
        return [call.written(self.config.syntax) for call in clicks or [Call("wait", {"seconds": 1})]]

    async def reset(self, task: Task) -> Observation:
        try:
            return await self._guarded(self._reset(task))
        except EnvFault:  # the window may have died while it was idle, which should not cost this episode
            await self.close()
            return await self._guarded(self._reset(task))

    async def step(self, action: str) -> Step:
        return await self._guarded(self._step(action))

    async def close(self) -> None:
        if self._has_window:
            self._has_window = False
            await pool().give_back(self.window)

    async def _guarded(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Run a reset or a step, and turn a crash, a hang or any other failure of the browser into an `EnvFault`."""
        if not self._has_window:
            self._broken = asyncio.Future[str]()
        task: asyncio.Future[Any] = asyncio.ensure_future(work)
        try:
            async with asyncio.timeout(self.config.timeout) as self._deadline:
                await asyncio.wait([task, self._broken], return_when=asyncio.FIRST_COMPLETED)
            if self._broken.done():
                raise EnvFault(self._broken.result())
            return task.result()
        except Exception as error:
            if self._has_window:
                self.window.is_reusable = False
            if isinstance(error, TimeoutError):
                raise EnvFault(f"the page did not answer within env.timeout={self.config.timeout:g} seconds") from error
            if isinstance(error, Error | OSError) or type(error) is Exception:  # a dead driver raises a bare Exception
                cause = str(error).partition("\n")[0]
                raise EnvFault(f"the browser failed: {cause}") from error
            raise
        finally:
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())  # or asyncio would log it
            task.cancel()

    async def _reset(self, task: Task) -> Observation:
        self.window = await self.window_for(task)
        self.window.broken, self.window.clipboard, self._has_window = self._broken, "", True
        self._unparseable, self._unparseable_in_a_row = 0, 0
        self.snapshot = await self.begin(task) | {"tabs": 1}
        return await self._observation([])

    async def _step(self, action: str) -> Step:
        feedback, answer, tools = [], None, Tools(self.window)
        try:
            parsed = calls.parse(action, self.config.syntax)
            self._unparseable_in_a_row = 0
        except calls.Unparseable as error:
            parsed, feedback = [], [f"Not understood: {error}."]
            self._unparseable += 1
            self._unparseable_in_a_row += 1
        for call in parsed:
            feedback.append(await self._run_call(tools, call, TURN_SECONDS if call is parsed[-1] else 0))
            answer = call.arguments.get("answer", "") if call.name == "done" else None
            if answer is not None or self.outcome(None).get("end"):
                break
        outcome = self.outcome(answer)
        if self._unparseable_in_a_row == MAX_UNPARSEABLE_IN_A_ROW:
            outcome["end"] = End.UNPARSEABLE
        observation = await self._observation(feedback, self.has_final_screenshot or not outcome.get("end"))
        metrics: dict[str, float] = {"unparseable": self._unparseable}
        return Step(observation, **outcome, metrics=metrics, points=tuple(tools.points), invalid=not parsed)

    async def _run_call(self, tools: Tools, call: Call, seconds: float) -> str:
        """Run one call, advance the page's clock by `seconds`, and return the call's feedback for the policy."""
        window, before = self.window, self.snapshot
        window.is_reusable &= not call.outlasts_reset
        try:
            target, failure = await getattr(tools, call.name)(**call.arguments) or "", None
        except CallFailed as error:
            target, failure = "", error
        self.snapshot = await window.look(seconds)
        window.is_reusable &= self.snapshot["tabs"] == 1 and self.snapshot["url"] == before["url"]
        refused, window.refused = window.refused, []
        if failure:
            return f"{call.name} failed: {failure}."
        changes = f"{refused[0]:.200} cannot be reached" if refused else describe_changes(call, before, self.snapshot)
        return f"{call.name} {target}".strip() + (f": {changes}." if changes else ".")

    async def _observation(self, feedback: list[str], with_image: bool = True) -> Observation:
        snapshot, window, tabs = self.snapshot, self.window, self.window.context.pages
        lines = snapshot["lines"] if self.by_element else []
        if len(tabs) > 1:
            lines = [f"Tab {tabs.index(window.page)} of tabs 0 to {len(tabs) - 1}.", *lines]
        images: tuple[bytes, ...] = ()
        if self.config.observe != "elements" and self.is_observed and with_image:
            images = (_blank_image(window.site.size) if self.config.observe == "blank" else await window.screenshot(),)
        # Identify the state by the elements even if the policy sees only a screenshot, in which a cursor may blink.
        state = state_name(snapshot["url"], snapshot["lines"], snapshot["scroll"], len(tabs))
        results = tuple(feedback) if self.native_tools else ()
        return Observation("\n".join(lines), images, feedback="\n".join(feedback), state=state, _results=results)

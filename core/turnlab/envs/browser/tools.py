"""Runs the policy's tool calls with real mouse and keyboard events, and describes what each call changed."""

import re
from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

from playwright.async_api import Error

from turnlab.envs.browser.calls import Call
from turnlab.envs.browser.window import Snapshot, Window

MAX_TABS = 8
MAX_KEYS_PER_TURN = 100  # without a limit, a long reply could use up env.timeout
DIRECTIONS = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}
KEYS = {"ctrl": "Control", "cmd": "Control", "meta": "Control", "esc": "Escape", "return": "Enter", "del": "Delete"}
KEYS |= {"pageup": "PageUp", "pagedown": "PageDown"}
KEYS |= {name: f"Arrow{direction.title()}" for direction in DIRECTIONS for name in (direction, f"arrow{direction}")}


class CallFailed(Exception):
    """A call that the page does not allow, such as a click on a missing element. The message is shown to the policy."""


class Target(NamedTuple):
    """The pixel that a call points at, and the element there."""

    x: float
    y: float
    name: str
    listens_for_moves: bool
    is_list: bool


class Tools:
    """The browser's tools for one turn. Each method runs a call, and may return a description of its target."""

    def __init__(self, window: Window) -> None:
        self.window = window
        self.points: list[tuple[int, int]] = []  # where the calls pointed, from 0 to 1000
        self._keys_pressed = 0

    async def _target(
        self, element: int | None = None, x: float | None = None, y: float | None = None, writing: bool = False
    ) -> Target:
        found = await self.window.ask("aim", [x, y] if element is None else element, writing)
        if not found:
            raise CallFailed(f"there is no element {element}")
        target, (width, height) = Target(*found), self.window.site.size
        self.points.append((round(1000 * target.x / width), round(1000 * target.y / height)))
        return target

    async def _left_click(self, target: Target) -> None:
        """Click in one round trip. The pointer is moved there first only if the page listens for moves."""
        event = {"x": target.x, "y": target.y, "button": "left", "clickCount": 1}
        down, up = {"type": "mousePressed", "buttons": 1, "force": 0.5}, {"type": "mouseReleased"}
        move = [{"type": "mouseMoved", "x": target.x, "y": target.y}] if target.listens_for_moves else []
        await self.window.send("Input.dispatchMouseEvent", *move, event | down, event | up)

    async def click(self, button: Any = "left", click_type: str = "single", **place: Any) -> str:
        target, context = await self._target(**place), self.window.context
        tabs, count = len(context.pages), 2 if click_type == "double" else 1
        if button == "left" and count == 1:
            await self._left_click(target)
        else:
            await self.window.page.mouse.click(target.x, target.y, button=button, click_count=count)
        if button == "middle" and target.name.startswith("a ") and len(context.pages) == tabs:
            with suppress(Error):  # a middle click on a link opens a tab, of which the page is told nothing
                await context.wait_for_event("page", timeout=2000)
        return f"on {target.name}"

    async def hover(self, **place: Any) -> str:
        target = await self._target(**place)
        await self.window.page.mouse.move(target.x, target.y)
        return f"on {target.name}"

    async def drag(self, element: int | None = None, to: int | None = None, **points: float) -> str:
        end = await self._target(to, points.get("x2"), points.get("y2"))
        start = await self._target(element, points.get("x1"), points.get("y1"))
        mouse = self.window.page.mouse
        await mouse.move(start.x, start.y)
        await mouse.down()
        await mouse.move(end.x, end.y, steps=5)
        await mouse.up()
        return f"of {start.name}"

    async def write(self, text: str, **place: Any) -> str:
        keyboard = self.window.page.keyboard
        if place and not (target := await self._target(**place, writing=True)).is_list:
            await self._left_click(target)
        state, field = await self.window.ask("ready", text)
        if state in ("no option", "no field"):
            raise CallFailed("the list has no such option" if state == "no option" else "no field has the focus")
        if state == "no key listener" and text and text.isprintable():
            await self.window.send("Input.insertText", {"text": text})
        elif state != "chosen":
            typed = text if self._keys_pressed + len(text) <= MAX_KEYS_PER_TURN else text[-1:]
            self._keys_pressed += len(typed)
            if typed != text:
                await keyboard.insert_text(text[:-1])
            await (keyboard.type(typed) if text else keyboard.press("Delete"))
        return f"on {field}"

    async def press_keys(self, keys: str) -> None:
        window, keyboard = self.window, self.window.page.keyboard
        self._keys_pressed += len(keys.split())
        if self._keys_pressed > MAX_KEYS_PER_TURN:
            raise CallFailed(f"a turn has at most {MAX_KEYS_PER_TURN} keys")
        for chord in keys.split():
            parts = re.split(r"(?<=.)\+(?=.)", chord)
            names = [KEYS.get(key.lower(), key if len(key) == 1 else key.title()) for key in parts]
            shortcut = names[-1].lower() if names[:-1] == ["Control"] else ""
            if shortcut in ("c", "x"):
                window.clipboard = await window.ask("selected")
            if shortcut == "v" or names == ["Shift", "Insert"]:
                await keyboard.insert_text(window.clipboard)
                continue
            try:
                await keyboard.press("+".join(names))
            except Error as error:
                if "Unknown key" not in error.message:
                    raise
                for held in {"Control", "Shift", "Alt"}.intersection(names):
                    await keyboard.up(held)
                raise CallFailed(f"there is no key {chord:.40}") from error
        await window.ask("frame")  # keys may scroll, which takes a frame

    async def scroll(self, direction: str, amount: float = 0.5, **place: Any) -> str:
        await self.hover(**place or {"x": 500, "y": 500})
        (across, down), (width, height) = DIRECTIONS[direction], self.window.site.size
        await self.window.page.mouse.wheel(across * amount * width, down * amount * height)
        await self.window.ask("frame")
        return direction

    async def goto_url(self, url: str) -> None:
        if not self.window.can_reach(url):
            raise CallFailed("that address cannot be reached")
        await self.window.go(url)

    async def go_back(self) -> None:
        if not await self.window.ask("canGoBack"):
            raise CallFailed("there is no earlier page")
        await self.window.go(None)

    async def wait(self, seconds: float) -> None:
        await self.window.ask("pass", 1000 * seconds)

    async def new_tab(self) -> None:
        if len(self.window.context.pages) >= MAX_TABS:
            raise CallFailed(f"{MAX_TABS} tabs are open")
        await self.window.new_tab()

    async def switch_tab(self, index: int) -> None:
        if index >= len(tabs := self.window.context.pages):
            raise CallFailed(f"the tabs are 0 to {len(tabs) - 1}")
        await self.window.show(tabs[index])

    async def close_tab(self) -> None:
        if len(self.window.context.pages) == 1:
            raise CallFailed("it is the only tab")
        await self.window.page.close()

    async def done(self, answer: str = "") -> None:
        """Leave the page as it is. The environment reads the answer from the call."""


def describe_changes(call: Call, before: Snapshot, after: Snapshot) -> str:
    """Describe for the policy what a call changed, or return no text if it only did what was asked."""
    if after["tabs"] > before["tabs"] and call.name != "new_tab":
        return "a new tab opened"
    if after["url"].partition("#")[0] != before["url"].partition("#")[0]:
        return f"now at {after['url']:.200}"
    if call.name == "scroll":
        return "" if after["scroll"] != before["scroll"] else "it is at the edge"
    if call.name == "write":
        value = after.get("value")  # a list's value is all its chosen options
        is_written = call.arguments["text"] in (value if isinstance(value, list) else [value])
        return "" if is_written else f"the field holds {value!r:.200}"
    old, new = _count_elements(before), _count_elements(after)
    counts = {"appeared": (new - old).total(), "vanished": (old - new).total()}
    if old != new or call.name in ("done", "new_tab", "switch_tab", "close_tab"):
        return ", ".join(f"{count} {verb}" for verb, count in counts.items() if count)
    if any(before[part] != after[part] for part in ("lines", "elements", "scroll")):
        return "the page changed"
    return "the focus moved" if before.get("focus") != after.get("focus") else "nothing changed"


def _count_elements(snapshot: Snapshot) -> Counter[str]:
    """Return a Counter of a page's lines. Elements are keyed by number, so a change of text does not count as new."""
    return Counter(line.partition("]")[0] if line[0] == "[" else line for line in snapshot["lines"])

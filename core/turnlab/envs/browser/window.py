"""A window: the tabs of one episode, in a browser context that no other running episode shares."""

import asyncio
import base64
import json
import mimetypes
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from playwright.async_api import Browser, CDPSession, Dialog, Error, Page, Route

from turnlab.types import EnvFault

PAGE_SCRIPT = Path(__file__).with_name("page.js")
Snapshot = dict[str, Any]  # a page's address, elements and other facts, as `look` in page.js returns them


@dataclass(frozen=True)
class Site:
    """What a window shows. Its files are handed to the browser, so no port is opened and nothing else is reached."""

    size: tuple[int, int]
    origin: str = ""
    folders: tuple[Path, ...] = ()
    scripts: tuple[Path, ...] = ()  # these run in every page, before the page's own
    is_frameless: bool = False  # its tab never draws, which saves over half of an episode's time

    def file(self, url: str) -> Path | None:
        """Return the file that an address stands for, or None if it is not within the site's folders."""
        with suppress(ValueError, OSError):  # the text is not an address, or not a path
            parts = urlsplit(url)
            if f"{parts.scheme}://{parts.netloc}" != self.origin:
                return None
            for folder in self.folders:
                path = (folder / unquote(parts.path).lstrip("/")).resolve()
                if path.is_relative_to(folder.resolve()) and path.is_file():
                    return path
        return None


class Window:
    clock_script = PAGE_SCRIPT.with_name("clock.js")

    def __init__(self, site: Site) -> None:
        self.site = site
        self.episodes, self.is_reusable = 0, True
        self.clipboard = ""  # the browser's clipboard is not used, since all episodes would share it
        self.loaded: str | None = None  # the address of its page, if that page can be reset without a reload
        self.refused: list[str] = []  # addresses that a page tried and failed to go to
        self.broken: asyncio.Future[str] = asyncio.Future()  # it gets the cause when the window breaks down
        self._sessions: dict[Page, CDPSession] = {}
        self._popups_requested, self._popups_opened = 0, 0

    async def open(self, browser: Browser, **options: Any) -> None:
        width, height = self.site.size
        self.context = context = await browser.new_context(
            viewport={"width": width, "height": height},
            locale="en-US",
            timezone_id="UTC",
            accept_downloads=False,
            service_workers="block",
            **options,
        )
        context.set_default_timeout(0)  # env.timeout applies instead
        context.on("dialog", self._on_dialog)
        context.on("close", lambda _: self._break("the browser closed"))
        scripts = [path.read_text(encoding="utf-8") for path in (self.clock_script, PAGE_SCRIPT, *self.site.scripts)]
        await asyncio.gather(context.add_init_script("\n".join(scripts)), context.route("**/*", self._serve))
        await self.new_tab()
        if self.site.is_frameless:
            await self._swap_for_frameless_tab()

    async def _swap_for_frameless_tab(self) -> None:
        """Replace the tab with one that never draws. The ordinary tab is needed first, to get the context's id."""
        ordinary, session = self.page, self._sessions[self.page]
        context_id = (await session.send("Target.getTargetInfo"))["targetInfo"]["browserContextId"]
        options = {"url": "about:blank", "browserContextId": context_id, "enableBeginFrameControl": True}
        async with self.context.expect_page() as opened:
            await session.send("Target.createTarget", options)
        await asyncio.gather(self.show(await opened.value), ordinary.close())

    async def new_tab(self) -> None:
        await self.show(await self.context.new_page())

    async def show(self, page: Page) -> None:
        """Make this tab the one that is observed and acted on."""
        if page not in self._sessions:
            page.on("crash", lambda _: self._break("the page crashed"))
            page.on("popup", self._on_popup)
            self._sessions[page] = session = await self.context.new_cdp_session(page)
            session.on("Page.windowOpen", self._on_popup_request)
            await session.send("Page.enable")
        self.page = page

    def can_reach(self, url: str) -> bool:
        path = self.site.file(url)
        return path is not None and path.suffix == ".html"

    async def go(self, url: str | None) -> None:
        """Load an address in the current tab, or go back if the address is None."""
        await (self.page.go_back() if url is None else self.page.goto(url))

    async def send(self, method: str, *events: dict[str, Any]) -> None:
        """Send DevTools commands to the current tab in order, without waiting for one before sending the next."""
        await asyncio.gather(*(self._sessions[self.page].send(method, event) for event in events))

    async def ask(self, function: str, *arguments: Any) -> Any:
        """Call a function of the page's `turnlab` object. DevTools does that twice as fast as Playwright."""
        call = f"window.turnlab?.{function}(...{json.dumps(arguments)})"
        options = {"expression": f"(async () => JSON.stringify(await {call} ?? null))()", "awaitPromise": True}
        answer = await self._sessions[self.page].send("Runtime.evaluate", options)
        if "exceptionDetails" in answer:
            raise EnvFault(f"a script in the page failed: {answer['result'].get('description', '')!s:.300}")
        return json.loads(answer["result"]["value"])

    async def look(self, seconds: float = 0) -> Snapshot:
        """Wait for any page or tab that is loading, advance the page's clock by `seconds`, and return a snapshot."""
        while True:
            if self.page.is_closed():
                await (self.show(self.context.pages[-1]) if self.context.pages else self.new_tab())
            try:
                snapshot = await self.ask("look", 1000 * seconds)
                if snapshot and self._popups_requested <= self._popups_opened:
                    return dict(snapshot, tabs=len(self.context.pages))
                await self._while_loading()
            except Error:  # a new document replaced the one that was asked
                if self.broken.done():
                    raise
            await asyncio.sleep(0.005)

    async def screenshot(self) -> bytes:
        """Return the current tab as a PNG file."""
        answer = await self._sessions[self.page].send("Page.captureScreenshot", {"optimizeForSpeed": True})
        return base64.b64decode(answer["data"])

    async def _while_loading(self) -> None:
        """Cancel the page's wait for a navigation, if the address that it was leaving for has been refused."""
        if self.refused:
            await self.ask("stay")

    async def _serve(self, route: Route) -> None:
        request = route.request
        with suppress(Error):  # the request's page has been closed
            if path := self.site.file(request.url):
                kind = mimetypes.guess_type(path)[0] or "application/octet-stream"
                return await route.fulfill(body=path.read_bytes(), content_type=f"{kind}; charset=utf-8")
            if request.is_navigation_request():
                self.refused.append(request.url)
            await route.fulfill(status=204)  # "No Content" leaves a page where it is

    def _break(self, cause: str) -> None:
        if not self.broken.done():
            self.broken.set_result(cause)

    async def _on_dialog(self, dialog: Dialog) -> None:
        self._break(f"the page opened a dialog: {dialog.message:.200}")

    def _on_popup_request(self, event: dict[str, Any]) -> None:
        self._popups_requested += self.can_reach(event["url"])

    def _on_popup(self, popup: Page) -> None:
        self._popups_opened += 1

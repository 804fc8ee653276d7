"""A process's one Chromium, and the windows that its episodes take turns in."""

import asyncio
import atexit
import os
import secrets
import shutil
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
from playwright.async_api import Browser, Error, Playwright, async_playwright

from turnlab.envs.browser.window import Site, Window
from turnlab.errors import InputError
from turnlab.runtime.event_loop import wait

EPISODES = 300  # in one window, which is then replaced before it has leaked much
IDLE = 32  # windows kept for their pages, where tasks differ: loading one costs more than an episode
PATIENCE = 10  # seconds for a window to close; after that, the browser itself is taken to have hung
GATE = f"gate-{secrets.token_hex(8)}.invalid"  # the one name that resolves, for a proxy; no page can guess it
FLAGS = (
    f"--host-resolver-rules=MAP {GATE} 127.0.0.1, MAP * ~NOTFOUND",  # even for what Playwright cannot intercept
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",  # the headless shell's name for the next
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-gpu",
    "--disable-smooth-scrolling",
    "--disable-partial-raster",  # it leaves traces of earlier frames
)


class Pool:
    def __init__(self) -> None:
        self._idle, self._launching = list[Window](), asyncio.Lock()
        self._program: str | None = None
        self._driver: Playwright | None = None
        self._browser: Browser | None = None
        self._folder = Path(tempfile.gettempdir(), f"turnlab-browser-{os.getpid()}")

    async def take(self, program: str | None, site: Site, url: str) -> Window:
        """One that has this page loaded, if there is one."""
        self._idle = [window for window in self._idle if program == self._program and not window.broken.done()]
        crowded = len(self._idle) >= IDLE
        for fits in (lambda loaded: loaded == url, lambda loaded: crowded or loaded is None):
            if window := next((each for each in self._idle if each.site == site and fits(each.loaded)), None):
                self._idle.remove(window)
                return window
        if crowded:  # with another site's
            await self.discard(self._idle.pop(0))
        return await self.new(program, lambda browser: Window.open(browser, site))

    async def new(self, program: str | None, opened: Callable[[Browser], Awaitable[Window]]) -> Window:
        if program != self._program:
            self._program, self._browser, self._idle = program, None, []
        browser = await self._running()
        try:
            return await opened(browser)
        except Exception:  # it can fail in ways that leave it looking alive, so the next call starts another
            self._browser = None if self._browser is browser else self._browser
            raise

    async def give_back(self, window: Window) -> None:
        window.episodes += 1
        if window.broken.done() or window.episodes >= EPISODES or len(window.context.pages) != 1:
            await self.discard(window)
        else:
            self._idle.append(window)

    async def discard(self, window: Window) -> None:
        try:
            async with asyncio.timeout(PATIENCE):
                await window.context.close()
        except Exception:  # its browser hangs, or its driver has died, which no idle window is told of
            if window.context.browser is self._browser:
                self._kill()

    async def _running(self) -> Browser:
        async with self._launching:
            if self._browser is None or not self._browser.is_connected() or not self.processes():
                await self.close()
                self._browser = await self._launch()
            return self._browser

    async def _launch(self) -> Browser:
        for left in self._folder.parent.glob("turnlab-browser-*"):  # by processes that were killed
            if (pid := left.name.rpartition("-")[2]).isdecimal() and not psutil.pid_exists(int(pid)):
                shutil.rmtree(left, ignore_errors=True)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        usual, os.environ["TMPDIR"] = tempfile.gettempdir(), str(self._folder)  # the driver has no setting for it
        try:
            self._driver = await async_playwright().start()
        finally:
            os.environ["TMPDIR"] = usual
        if not self._program and not Path(self._driver.chromium.executable_path).exists():
            raise InputError(
                "no Chromium was found. Install one, set env.browser, or run `playwright install chromium`."
            )
        try:
            return await self._driver.chromium.launch(executable_path=self._program, args=FLAGS)
        except Error as error:
            raise InputError(f"{self._program or 'Chromium'} did not start: {error.message:.500}") from error

    def processes(self) -> list[psutil.Process]:
        """Chromium's, the first of them first."""
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if f"--user-data-dir={self._folder}/" in " ".join(child.cmdline()):
                    return [child, *child.children(recursive=True)]
        return []

    def _kill(self) -> None:
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        self._browser, self._idle = None, []

    async def close(self) -> None:
        self._kill()
        driver, self._driver = self._driver, None
        if driver:
            with suppress(Exception):
                await asyncio.wait_for(driver.stop(), PATIENCE)
        shutil.rmtree(self._folder, ignore_errors=True)


@cache
def pool() -> Pool:
    """If its process is killed, Chromium sees its pipe close, and exits."""
    shared = Pool()
    atexit.register(lambda: wait(shared.close()))
    return shared

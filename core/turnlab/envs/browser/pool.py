"""The one Chromium of a process, and the idle windows that later episodes reuse."""

import asyncio
import atexit
import os
import secrets
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil
from playwright.async_api import Browser, Error, Playwright, async_playwright

from turnlab.envs.browser.window import Site, Window
from turnlab.errors import InputError
from turnlab.runtime.event_loop import wait

EPISODES_PER_WINDOW = 300  # a window leaks memory, so it is replaced after this many
MAX_IDLE_WINDOWS = 32  # each keeps its page, since loading a page costs more than an episode
CLOSE_SECONDS = 10  # if closing takes longer, the browser is taken to have hung
PROXY_HOST = f"proxy-{secrets.token_hex(8)}.invalid"  # the only name that the browser resolves; no page can guess it
FLAGS = (
    f"--host-resolver-rules=MAP {PROXY_HOST} 127.0.0.1, MAP * ~NOTFOUND",  # stops what Playwright cannot intercept
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",  # the same flag, as the headless shell spells it
    "--disable-gpu",
    "--disable-smooth-scrolling",
    "--disable-partial-raster",  # partial rasters leave traces of earlier frames in screenshots
)


class Pool:
    def __init__(self) -> None:
        self._idle: list[Window] = []
        self._launching = asyncio.Lock()
        self._program: str | None = None
        self._driver: Playwright | None = None
        self._browser: Browser | None = None
        self._folder = Path(tempfile.gettempdir(), f"turnlab-browser-{os.getpid()}")

    async def take(self, program: str | None, site: Site, url: str) -> Window:
        """Return a window on the site, if possible an idle one that already has this page loaded."""
        self._idle = [window for window in self._idle if program == self._program and not window.broken.done()]
        is_full = len(self._idle) >= MAX_IDLE_WINDOWS
        on_site = [window for window in self._idle if window.site == site]
        with_page = [window for window in on_site if window.loaded == url]
        if usable := with_page or [window for window in on_site if is_full or window.loaded is None]:
            self._idle.remove(usable[0])
            return usable[0]
        if is_full:  # all idle windows are on other sites
            await self.discard(self._idle.pop(0))
        return await self.open(program, Window(site))

    async def open(self, program: str | None, window: Window, **options: Any) -> Window:
        """Open a new window with these Playwright options, and start the browser first if it is not running."""
        if program != self._program:
            self._program, self._browser, self._idle = program, None, []
        async with self._launching:
            if self._browser is None or not self._browser.is_connected() or not self.processes():
                await self.close()
                self._browser = await self._launch()
            browser = self._browser
        try:
            await window.open(browser, **options)
        except Exception:  # a browser that has failed may still look alive, so make the next call start another
            if self._browser is browser:
                self._browser = None
            raise
        return window

    async def give_back(self, window: Window) -> None:
        """Return a window to the pool for reuse, or close it if it is broken, overused or may carry state over."""
        window.episodes += 1
        is_worn = window.episodes >= EPISODES_PER_WINDOW or len(window.context.pages) != 1
        if window.is_reusable and not is_worn and not window.broken.done():
            self._idle.append(window)
        else:
            await self.discard(window)

    async def discard(self, window: Window) -> None:
        try:
            await asyncio.wait_for(window.context.close(), CLOSE_SECONDS)
        except Exception:  # the browser hangs, or Playwright's driver has died, which no idle window is told of
            if window.context.browser is self._browser:
                self._kill()

    async def _launch(self) -> Browser:
        for folder in self._folder.parent.glob("turnlab-browser-*"):  # a process that is killed leaves its folder
            pid = folder.name.rpartition("-")[2]
            if pid.isdecimal() and not psutil.pid_exists(int(pid)):
                shutil.rmtree(folder, ignore_errors=True)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        usual_folder = tempfile.gettempdir()
        os.environ["TMPDIR"] = str(self._folder)  # the driver has no setting for where it puts its files
        try:
            self._driver = await async_playwright().start()
        finally:
            os.environ["TMPDIR"] = usual_folder
        if not self._program and not Path(self._driver.chromium.executable_path).exists():
            raise InputError(
                "no Chromium was found. Install one, set env.browser, or run `playwright install chromium`."
            )
        try:
            return await self._driver.chromium.launch(executable_path=self._program, args=FLAGS)
        except Error as error:
            program = self._program or "Playwright's Chromium"
            raise InputError(f"{program} did not start; env.browser can name another. {error.message:.500}") from error

    def processes(self) -> list[psutil.Process]:
        """Return Chromium's main process, followed by its descendants."""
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
                await asyncio.wait_for(driver.stop(), CLOSE_SECONDS)
        shutil.rmtree(self._folder, ignore_errors=True)


@cache
def pool() -> Pool:
    """Return this process's pool. If the process is killed, Chromium sees its pipe close, and exits."""
    shared = Pool()
    atexit.register(lambda: wait(shared.close()))
    return shared

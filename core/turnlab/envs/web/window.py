"""A window on live sites. It keeps to the allowed hosts and to env.rate, and breaks down if the task's site fails."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from playwright.async_api import Browser, Dialog, Error, Request, Response, Route

from turnlab.envs.browser.window import Site, Snapshot, Window
from turnlab.envs.web import WebConfig
from turnlab.envs.web.hosts import Hosts, endpoint_of

LOAD_SECONDS = 10  # a page whose images and scripts take longer is observed as it is
UNAVAILABLE_STATUSES = (429, 502, 503, 504)
_next_load_times: dict[str, float] = {}  # by host, for all the episodes of this process


class LiveWindow(Window):
    clock_script = Path(__file__).with_name("live.js")

    def __init__(self, config: WebConfig, allowed: Hosts, task_hosts: Hosts, on_wait: Callable[[float], None]) -> None:
        """Make a window. A failure of one of `task_hosts` is a fault; any other is only reported to the agent."""
        super().__init__(Site((config.width, config.height)))
        self.config, self.allowed, self.task_hosts, self.on_wait = config, allowed, task_hosts, on_wait
        self.is_reusable = False  # a live site can leave too much state behind
        self.dialogs: list[str] = []
        self.status = 200  # of the latest page load
        self._pending_loads: set[Request] = set()
        self._load_was_aborted, self._waiting_since = False, 0.0

    async def open(self, browser: Browser, **options: Any) -> None:
        await super().open(browser, **options)
        self.context.on("request", self._on_request)
        self.context.on("response", self._on_response)
        self.context.on("requestfailed", self._on_failure)

    def can_reach(self, url: str) -> bool:
        return self.allowed.allows(endpoint_of(url))

    def is_task_site(self, url: str) -> bool:
        return self.task_hosts.allows(endpoint_of(url))

    async def go(self, url: str | None) -> None:
        with suppress(Error):  # `_on_failure` deals with a load that fails
            await (self.page.go_back(wait_until="commit") if url is None else self.page.goto(url, wait_until="commit"))

    async def look(self, seconds: float = 0) -> Snapshot:
        await asyncio.sleep(self.config.pause)
        self._waiting_since = time.monotonic()
        snapshot = await super().look()
        if snapshot["url"].startswith("chrome-error:") and self.refused:
            await self.go(None)
            return await super().look()
        return snapshot

    async def _while_loading(self) -> None:
        """Stop waiting for a page that is overdue, or whose load was aborted."""
        is_overdue = time.monotonic() - self._waiting_since > LOAD_SECONDS
        if not self._pending_loads and (is_overdue or self._load_was_aborted):
            self._load_was_aborted, self._popups_requested = False, self._popups_opened
            if is_overdue:
                await self.send("Page.stopLoading", {})
            await self.ask("stay")
        await asyncio.sleep(0.02)

    async def _serve(self, route: Route) -> None:
        request, endpoint = route.request, endpoint_of(route.request.url)
        with suppress(Error):  # the request's page has been closed
            if not endpoint or not self.allowed.allows(endpoint):
                if _is_page_load(request):
                    self.refused.append(request.url)
                return await (route.fulfill(status=204) if request.is_navigation_request() else route.abort())
            if request.is_navigation_request() and self.config.rate:
                now, host = time.monotonic(), endpoint[0]
                start = max(now, _next_load_times.get(host, now))
                _next_load_times[host] = start + 1 / self.config.rate
                self.on_wait(start - now)
                await asyncio.sleep(start - now)
            await route.continue_()

    async def _on_dialog(self, dialog: Dialog) -> None:
        self.dialogs.append(dialog.message)
        with suppress(Error):
            await dialog.accept()

    def _on_request(self, request: Request) -> None:
        if _is_page_load(request):
            self._pending_loads.add(request)

    def _on_response(self, response: Response) -> None:
        if response.request in self._pending_loads:
            self._pending_loads.remove(response.request)
            self.status, self._waiting_since = response.status, time.monotonic()
            if response.status in UNAVAILABLE_STATUSES and self.is_task_site(response.url):
                self._break(f"{response.url:.200} is unavailable: it answered with status {response.status}")

    def _on_failure(self, request: Request) -> None:
        was_pending = request in self._pending_loads
        self._pending_loads.discard(request)
        if request.failure == "net::ERR_ABORTED":  # it was refused, or was a download, or a later load replaced it
            self._load_was_aborted |= _is_page_load(request)
        elif was_pending and self.is_task_site(request.url):
            self._break(f"{request.url:.200} is unreachable")
        elif was_pending:
            self.refused.append(request.url)


def _is_page_load(request: Request) -> bool:
    """Say whether a request loads a tab's top-level page, as opposed to a frame, an image or a script."""
    try:
        return request.is_navigation_request() and request.frame.parent_frame is None
    except Error:  # the tab is so new that it has no frame yet
        return True

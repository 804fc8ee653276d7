"""Reads a site for a task's checks, once the agent has finished."""

import json
import re
from typing import Any
from urllib.parse import quote, urlsplit

from playwright.async_api import Error

from turnlab.envs.web.hosts import endpoint_of
from turnlab.envs.web.window import LiveWindow
from turnlab.types import EnvFault

MAGENTO_ADMIN = {"username": "admin", "password": "admin1234"}  # WebArena publishes these with its shop
SCRIPT_ERROR = re.compile(r"SyntaxError: .*|TypeError: .* is not a function.*")


class Inspector:
    """The window as the checks use it. Other addresses open in new tabs, so the agent's tab stays as it was left."""

    def __init__(self, window: LiveWindow, addresses: dict[str, str]) -> None:
        self.window, self.addresses = window, addresses
        self.last_tab, self.last_url = window.page, window.page.url

    async def visit(self, url: str) -> None:
        """Open an address for `evaluate` to read. The address "last" stands for the agent's tab."""
        window = self.window
        await (window.show(self.last_tab) if url == "last" else window.new_tab())
        if window.can_reach(url):
            await window.go(url)
            await window.look()
            if window.status >= 500:
                raise EnvFault(f"a check could not read {url:.200}: it answered with status {window.status}")

    async def evaluate(self, script: str) -> str:
        """Return the value of a JavaScript expression as text, which is empty if the element is not there."""
        try:
            value = await self.window.page.evaluate(script)
        except Error as error:
            if match := SCRIPT_ERROR.search(str(error).partition("\n")[0]):
                raise EnvFault(f"a check's script {script!r:.200} cannot run: {match[0]:.200}") from error
            return ""
        return "" if value is None else str(value)

    async def _fetch_json(self, url: str, **request: Any) -> Any:
        if endpoint_of(self.window.page.url) != endpoint_of(url):
            await self.visit(url.removesuffix(url.split("/", 3)[3]))  # a page may fetch only from its own origin
        script = "([url, request]) => fetch(url, request).then((answer) => answer.ok ? answer.json() : answer.status)"
        answer = await self.window.page.evaluate(script, [url, request])
        if isinstance(answer, int):
            raise EnvFault(f"a check could not read {url.partition('?')[0]}: it answered with status {answer}")
        return answer

    async def _ask_magento(self, path: str) -> Any:
        api, headers = f"{self.addresses['SHOPPING']}/rest", {"Content-Type": "application/json"}
        log_in = {"method": "POST", "headers": headers, "body": json.dumps(MAGENTO_ADMIN)}
        token = await self._fetch_json(f"{api}/default/V1/integration/admin/token", **log_in)
        return await self._fetch_json(f"{api}/V1/{path}", headers=headers | {"Authorization": f"Bearer {token}"})

    # WebArena's task files may call the methods below, which `checks.FUNCTIONS` lists. The names are spelled as there.

    async def reddit_get_post_url(self, url: str) -> str:
        parts = urlsplit(url)
        steps = parts.path.split("/")[:4]
        return f"{parts.scheme}://{parts.netloc}{'/'.join(steps)}/" if len(steps) == 4 and steps[1] == "f" else url

    async def gitlab_get_project_memeber_role(self, account: str) -> str:
        names = """[...document.querySelectorAll("td[data-label='Account'] span.gl-avatar-labeled-sublabel")]"""
        row = f"{names}.findIndex((each) => each.outerText.trim() === {json.dumps(f'@{account}')})"
        return await self.evaluate(f"document.querySelectorAll('td.col-max-role span')[{row}].outerText")

    async def shopping_get_latest_order_url(self) -> str:
        criteria = ("[sortOrders][0][field]=created_at", "[sortOrders][0][direction]=DESC", "[pageSize]=1")
        orders = await self._ask_magento("orders?" + "&".join(f"searchCriteria{each}" for each in criteria))
        number = int(orders["items"][0]["increment_id"]) if orders["items"] else 0
        return f"{self.addresses['SHOPPING']}/sales/order/view/order_id/{number}/"

    async def shopping_get_sku_latest_review_author(self, sku: str) -> str:
        reviews = await self._ask_magento(f"products/{quote(sku, safe='')}/reviews")
        return str(reviews[-1]["nickname"]) if reviews else ""

    async def shopping_get_sku_latest_review_rating(self, sku: str) -> str:
        reviews = await self._ask_magento(f"products/{quote(sku, safe='')}/reviews")
        return str(reviews[-1]["ratings"][0]["percent"]) if reviews and reviews[-1]["ratings"] else ""

"""An episode on a live site."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from playwright.async_api import Error

from turnlab.data.files import read_text
from turnlab.envs.browser.env import BrowserEnv
from turnlab.envs.browser.pool import GATE, pool
from turnlab.envs.browser.window import Look, Site, Window
from turnlab.envs.web import WebConfig, checks, sites
from turnlab.envs.web.gate import Gate
from turnlab.envs.web.hosts import Hosts, place
from turnlab.envs.web.tasks import PLACEHOLDER, filled
from turnlab.envs.web.window import LiveWindow, Rules
from turnlab.errors import InputError
from turnlab.types import End, EnvFault, Observation, Step, Task

SHORT = 1000  # characters. A longer page may speak of robots without being a block
MISWRITTEN = re.compile(r"SyntaxError: .*|TypeError: .* is not a function.*")


class WebEnv(BrowserEnv):
    config: WebConfig
    window: LiveWindow
    shows_end = True

    def __init__(self, config: WebConfig) -> None:
        super().__init__(config, Site("", (), (config.width, config.height)))
        self._gate: Gate | None = None
        self._turns, self._answer = 0, ""

    async def reset(self, task: Task) -> Observation:
        site = sites.running(self.config.site())
        site.reset()
        self.addresses = {name: site.filled(address) for name, address in self.config.addresses().items()}
        self.data = filled(task.data, self.addresses)
        self.instructions += "".join(
            f"\n__{name}__ is {self.addresses[name]}" for name in sorted(set(PLACEHOLDER.findall(task.goal)))
        )
        return await super().reset(task)

    async def window_for(self, task: Task) -> Window:
        """A new one each time: a site can leave too much behind."""
        config, own, allowed = self.config, Hosts([]), Hosts([*self.config.hosts.split(), *self.data["hosts"]])
        checked = [target["url"] for target in (self.data["eval"] or {}).get("program_html", [])]
        for url in (*self.data["start"], *self.addresses.values(), *map(str, checked)):
            own.add(url)
            allowed.add(url)
        self._gate = Gate(allowed)
        proxy = {"server": f"socks5://{GATE}:{await self._gate.open()}", "bypass": "<-loopback>"}
        options = {"proxy": proxy, "storage_state": self._log_in()}
        window = await pool().new(config.program(), lambda browser: LiveWindow.open(browser, self.site, **options))
        assert isinstance(window, LiveWindow)
        window.rules = Rules(allowed, own, config.rate, config.pause, self._allow)
        return window

    def _log_in(self) -> Any:
        if not (name := self.data["log_in"]):
            return None
        if not (path := self.config.log_in(name)):
            raise InputError(f"there is no saved log-in at {name}, beside the tasks or under the current folder.")
        with suppress(ValueError):
            if isinstance(state := json.loads(read_text(path)), dict) and state.keys() & {"cookies", "origins"}:
                return state
        raise InputError(f"{path} is not a log-in as Playwright saves it: JSON, with cookies and origins.")

    def _allow(self, seconds: float) -> None:
        """A wait for the rate limit is not the page's slowness."""
        with suppress(RuntimeError):  # no call is under way
            self._deadline.reschedule((self._deadline.when() or 0) + seconds)

    async def begin(self, task: Task) -> Look:
        window = self.window
        for number, url in enumerate(self.data["start"]):
            if number:
                await window.show(await window.context.new_page())
            await window.go(url)
            seen = await window.look()
            if not place(seen["url"]):
                beyond = f"leads to {window.refused[0]:.200}, which is unreachable or not in env.hosts"
                raise EnvFault(f"{url} {beyond if window.refused else 'is not a page'}")
            if window.status >= 400:
                raise EnvFault(f"{url} is blocked or missing: status {window.status}")
        window.refused = []
        await window.show(window.context.pages[0])
        return seen if len(self.data["start"]) == 1 else await window.look()

    def outcome(self, answer: str | None) -> dict[str, Any]:
        self._answer = answer or ""
        return {} if answer is None else {"end": End.SUBMITTED}

    async def _observation(self, said: list[str], final: bool = False) -> Observation:
        facts, url, window = self.seen["facts"], self.seen["url"], self.window
        suspect = self.config.blocked if len(facts["text"]) <= SHORT and window.rules.own.names(place(url)) else None
        if suspect and (found := re.search(suspect, f"{facts['title']}\n{facts['text']}")):
            raise EnvFault(f"{url:.200} is blocked: it says {found[0]!r:.100}")
        said, window.dialogs = said + [f"A dialog was accepted: {text!r:.200}" for text in window.dialogs[:3]], []
        observation = await super()._observation(said, final)
        more = [side for side in ("above", "below") if facts[side]]
        head = f"{url:.500} {facts['title']!r:.200}" + (f" (more {' and '.join(more)})" if more else "")
        return replace(observation, text=f"{head}\n{observation.text}".strip())

    async def _step(self, action: str) -> Step:
        """As in WebArena, the checks are also made when the steps run out, with no answer."""
        step, self._turns = await super()._step(action), self._turns + 1
        submitted = step.end is End.SUBMITTED
        if not self.data["eval"] or not (submitted or (not step.end and self._turns == self.config.max_steps)):
            return step
        score = await checks.score(self.data["eval"], self._answer, _Tabs(self.window, self.addresses))
        if not score.passed:
            return replace(step, end=End.LOST if submitted else None)
        return replace(step, end=End.SUBMITTED if score.claims else End.WON, claims=tuple(score.claims))

    async def close(self) -> None:
        self._spoilt = True
        await super().close()
        if self._gate:
            self._gate.close()


class _Tabs:
    """The window as the checks use it. They look at other addresses in new tabs, so the agent's stays as it was."""

    def __init__(self, window: LiveWindow, addresses: dict[str, str]) -> None:
        self.window, self.addresses, self.last, self.url = window, addresses, window.page, window.page.url

    async def visit(self, url: str | None) -> None:
        window = self.window
        await window.show(self.last if url is None else await window.context.new_page())
        if url and window.reaches(url):
            await window.go(url)
            await window.look()
            if window.status >= 500:
                raise EnvFault(f"{url:.200} failed the checks' visit: status {window.status}")

    async def evaluate(self, script: str) -> str:
        try:
            value = await self.window.page.evaluate(script)
        except Error as error:
            if found := MISWRITTEN.search(str(error).partition("\n")[0]):
                raise EnvFault(f"a check cannot run: {script!r:.200}: {found[0]:.200}") from error
            return ""  # as where the element is not there
        return "" if value is None else str(value)

    async def fetch(self, url: str, **request: Any) -> Any:
        if place(self.window.page.url) != place(url):
            await self.visit(url.removesuffix(url.split("/", 3)[3]))
        script = "([url, request]) => fetch(url, request).then((answer) => answer.ok ? answer.json() : answer.status)"
        if isinstance(answer := await self.window.page.evaluate(script, [url, request]), int):
            raise EnvFault(f"{url.partition('?')[0]} refused the checks: status {answer}")
        return answer

"""An episode on a live site."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from turnlab.data.files import read_text
from turnlab.envs.browser.env import BrowserEnv
from turnlab.envs.browser.pool import PROXY_HOST, pool
from turnlab.envs.browser.window import Snapshot, Window
from turnlab.envs.web import WebConfig, checks, sites
from turnlab.envs.web.hosts import Hosts, Proxy, endpoint_of
from turnlab.envs.web.inspector import Inspector
from turnlab.envs.web.tasks import PLACEHOLDER, with_addresses
from turnlab.envs.web.window import LiveWindow
from turnlab.errors import InputError
from turnlab.types import End, EnvFault, Observation, Step, Task

MAX_BOT_CHECK_LENGTH = 1000  # characters; a longer page may speak of robots without being a bot check


class WebEnv(BrowserEnv):
    config: WebConfig
    window: LiveWindow
    _proxy: Proxy | None = None

    async def reset(self, task: Task) -> Observation:
        site = sites.running(self.config.site_setup())
        site.reset()
        self.addresses = {name: site.with_port(address) for name, address in self.config.addresses().items()}
        self.data, self._turns = with_addresses(task.data, self.addresses), 0
        for name in sorted(set(PLACEHOLDER.findall(task.goal))):
            self.instructions += f"\n__{name}__ is {self.addresses[name]}"
        return await super().reset(task)

    async def window_for(self, task: Task) -> Window:
        checked = [str(page["url"]) for page in (self.data["eval"] or {}).get("program_html", [])]
        urls = [*self.data["start"], *self.addresses.values(), *checked]
        allowed = Hosts([*self.config.hosts.split(), *self.data["hosts"]], urls)
        self._proxy = Proxy(allowed)
        proxy = {"server": f"socks5://{PROXY_HOST}:{await self._proxy.open()}", "bypass": "<-loopback>"}
        window = LiveWindow(self.config, allowed, Hosts(urls=urls), on_wait=self._extend_deadline)
        return await pool().open(self.config.program(), window, proxy=proxy, storage_state=self._saved_log_in())

    def _saved_log_in(self) -> Any:
        if not (name := self.data["log_in"]):
            return None
        if not (path := self.config.log_in_file(name)):
            raise InputError(f"a task needs the saved log-in {name}. Put it beside env.data, or in the current folder.")
        with suppress(ValueError):
            state = json.loads(read_text(path))
            if isinstance(state, dict) and state.keys() & {"cookies", "origins"}:
                return state
        raise InputError(f"{path} is not a log-in as Playwright saves it. It must be JSON, with cookies or origins.")

    def _extend_deadline(self, seconds: float) -> None:
        """Keep a wait for env.rate from counting towards env.timeout."""
        with suppress(RuntimeError):  # no reset or step is under way
            self._deadline.reschedule((self._deadline.when() or 0) + seconds)

    async def begin(self, task: Task) -> Snapshot:
        window = self.window
        for number, url in enumerate(self.data["start"]):
            if number:
                await window.new_tab()
            await window.go(url)
            snapshot = await window.look()
            if not endpoint_of(snapshot["url"]) and window.refused:
                raise EnvFault(f"{url} leads to {window.refused[0]:.200}, which is unreachable or not in env.hosts")
            if not endpoint_of(snapshot["url"]):
                raise EnvFault(f"the task starts at {url}, which is not a web page")
            if window.status >= 400:
                raise EnvFault(f"{url} is blocked or missing: it answered with status {window.status}")
        window.refused = []
        await window.show(window.context.pages[0])
        return snapshot if len(self.data["start"]) == 1 else await window.look()

    def outcome(self, answer: str | None) -> dict[str, Any]:
        self._answer = answer or ""
        return {} if answer is None else {"end": End.SUBMITTED}

    async def _observation(self, feedback: list[str], with_image: bool = True) -> Observation:
        facts, url, window = self.snapshot["facts"], self.snapshot["url"], self.window
        may_be_bot_check = len(facts["text"]) <= MAX_BOT_CHECK_LENGTH and window.is_task_site(url)
        text = f"{facts['title']}\n{facts['text']}"
        if self.config.blocked and may_be_bot_check and (match := re.search(self.config.blocked, text)):
            raise EnvFault(f"{url:.200} is blocked: it says {match[0]!r:.100}, which matches env.blocked")
        dialogs = [f"A dialog was accepted: {message!r:.200}" for message in window.dialogs[:3]]
        window.dialogs.clear()
        observation = await super()._observation(feedback + dialogs, with_image)
        more = [side for side in ("above", "below") if facts[side]]
        heading = f"{url:.500} {facts['title']!r:.200}" + (f" (more {' and '.join(more)})" if more else "")
        return replace(observation, text=f"{heading}\n{observation.text}".strip())

    async def _step(self, action: str) -> Step:
        """Take a step, and run the task's checks at `done`. As in WebArena, they also run when the steps run out."""
        step = await super()._step(action)
        self._turns += 1
        is_submitted = step.end is End.SUBMITTED
        is_out_of_steps = not step.end and self._turns == self.config.max_steps
        if not self.data["eval"] or not (is_submitted or is_out_of_steps):
            return step
        score = await checks.score(self.data["eval"], self._answer, Inspector(self.window, self.addresses))
        if not score.passed:
            return replace(step, end=End.LOST if is_submitted else None)
        return replace(step, end=End.SUBMITTED if score.claims else End.WON, claims=tuple(score.claims))

    async def close(self) -> None:
        await super().close()
        if self._proxy:
            self._proxy.close()

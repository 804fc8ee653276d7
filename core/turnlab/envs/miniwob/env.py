"""An episode of MiniWoB."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from turnlab.data.dom import from_tree
from turnlab.envs.browser import frameless
from turnlab.envs.browser.calls import Call
from turnlab.envs.browser.env import TURN, BrowserEnv
from turnlab.envs.browser.pool import pool
from turnlab.envs.browser.window import Look, Site, Window
from turnlab.envs.miniwob import EXPERTS, OWN, MiniWoBConfig, pages, solved
from turnlab.envs.miniwob.fields import fields_of
from turnlab.types import End, Observation, Step, Task

SCRIPTS = (Path(__file__).with_name("episode.js"), EXPERTS)
OPTIONS = ("grid", "dom", "keystrokes")  # the settings that those read


class MiniWoBEnv(BrowserEnv):
    config: MiniWoBConfig

    def __init__(self, config: MiniWoBConfig) -> None:
        # Only at a frame does a page hear of scrolling or lose a hidden focus. Those with an expert are tested not to
        # depend on that.
        is_unseen = config.observe in ("elements", "blank") and set(config.names()) <= set(solved())
        is_frameless = is_unseen and frameless.is_offered(config.program())
        folders = (pages(), Path(__file__).with_name("pages"))
        super().__init__(config, Site("http://miniwob.test", folders, (160, 210), SCRIPTS, is_frameless))

    async def reset(self, task: Task) -> Observation:
        self._task, self._earlier = task, list[str]()
        return await super().reset(task)

    async def step(self, action: str) -> Step:
        if self.site.is_frameless and not frameless.suffices(action, self.config.syntax):
            await self._replay_with_frames()
        self._earlier.append(action)
        return await super().step(action)

    async def _replay_with_frames(self) -> None:
        """The episode moves to an ordinary tab. These pages repeat exactly, so it is then where it was."""
        await self.close()
        self.site, self._unparseable, self._slips = replace(self.site, is_frameless=False), 0, 0
        await super().reset(self._task)
        for action in self._earlier:
            await super().step(action)

    def address(self, task: Task) -> str:
        name = task.data["name"]
        return f"{self.site.origin}/miniwob/{OWN.get(name, f'{name}.html')}"

    async def window_for(self, task: Task) -> Window:
        return await pool().take(self.config.program(), self.site, self.address(task))

    async def begin(self, task: Task) -> Look:
        """Many pages keep something from one episode to the next. Only those with an expert are tested not to."""
        window, url, self.name = self.window, self.address(task), task.data["name"]
        if window.episodes and (window.loaded != url or self.config.observe != "elements"):
            await window.park()
        if window.loaded != url:
            await window.page.goto(url)
            window.loaded = url if self.name in solved() else None
        self.home = window.page
        options = {"byElement": self.by_element} | {key: getattr(self.config, key) for key in OPTIONS}
        return dict(await window.ask("begin", self.name, task.data["seed"], options, 1000 * TURN))

    async def _observation(self, said: list[str], final: bool = False) -> Observation:
        observation, facts = await super()._observation(said, final), self.seen.get("facts") or {}
        if not (tree := facts.pop("tree", None)):
            return observation
        return replace(observation, dom=from_tree(tree, fields_of(self.name, facts["goal"], facts.get("fields"))))

    def outcome(self, answer: str | None) -> dict[str, Any]:
        facts = self.seen.get("facts")
        if not facts:  # another tab is in front, or the task has been left and is gone
            gone = self.home.is_closed() or self.window.page is self.home
            return {"end": End.LOST if gone or answer is not None else None}
        reward = facts["reward"] if facts["done"] else 0.0
        won = reward >= self.config.winning_reward(self.name) - 1e-9
        end = End.WON if won else End.LOST if facts["done"] or answer is not None else None
        progress = (1.0 if won else facts.get("progress", 0.0)) if self.config.supports("progress") else None
        return {"end": end, "native_reward": float(reward), "progress": progress}

    def expert(self) -> str:
        facts = self.seen.get("facts", {"next": ["switch_tab", {"index": 0}]})
        reasoning = f"{facts['thought']}</think>" if facts.get("thought") else ""
        return reasoning + Call(*facts["next"]).written(self.config.syntax)


async def goal_of(config: MiniWoBConfig, task: Task) -> str:
    env = MiniWoBEnv(MiniWoBConfig(task=config.task, **config.task_means()))
    try:
        await env.reset(task)
        return str(env.seen["facts"]["goal"])
    finally:
        await env.close()

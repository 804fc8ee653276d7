"""An episode of MiniWoB."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from turnlab.data.dom import from_tree
from turnlab.envs.browser.calls import Call
from turnlab.envs.browser.env import TURN_SECONDS
from turnlab.envs.browser.local import LocalEnv
from turnlab.envs.browser.window import Site, Snapshot
from turnlab.envs.miniwob import CUE_TASKS, EXPERTS_SCRIPT, MiniWoBConfig, expert_tasks, goal_fields, package_folder
from turnlab.types import End, Observation, Task

HERE = Path(__file__).parent
INEXACT_TASKS = (  # a raw reward of 1 would take an exact pixel or colour
    *("bisect-angle", "circle-center", "draw-circle", "draw-line", "find-midpoint", "right-angle"),
    *("use-colorwheel", "use-colorwheel-2"),
)


class MiniWoBEnv(LocalEnv):
    config: MiniWoBConfig
    has_final_screenshot = False

    def __init__(self, config: MiniWoBConfig) -> None:
        # Only the headless shell on Linux has tabs that never draw. A page in such a tab is not told of scrolling, and
        # a hidden element keeps the focus. Tests show that the tasks with an expert depend on neither.
        is_offered = sys.platform == "linux" and "headless" in Path(config.program() or "").name
        is_frameless = is_offered and config.observe in ("elements", "blank") and not config.without_expert()
        folders, scripts = (package_folder() / "html", HERE / "pages"), (HERE / "episode.js", EXPERTS_SCRIPT)
        super().__init__(config, Site((160, 210), "http://miniwob.test", folders, scripts, is_frameless))

    def address(self, task: Task) -> str:
        name = task.data["name"]
        return f"{self.site.origin}/miniwob/{CUE_TASKS.get(name, f'{name}.html')}"

    async def begin(self, task: Task) -> Snapshot:
        config, self.name = self.config, task.data["name"]
        # Many pages keep state from one episode to the next. Tests show that those with an expert do not.
        await self.load(task, can_reset_in_place=self.name in expert_tasks())
        self.task_tab = self.window.page
        options = {
            "byElement": self.by_element,
            "grid": config.grid,
            "dom": config.dom,
            "keystrokes": config.keystrokes,
        }
        return dict(await self.window.ask("begin", self.name, task.data["seed"], options, 1000 * TURN_SECONDS))

    async def read_goal(self, task: Task) -> str:
        """Start the task, and return the goal that its page draws from the seed."""
        try:
            await self.reset(task)
            return str(self.snapshot["facts"]["goal"])
        finally:
            await self.close()

    async def _observation(self, feedback: list[str], with_image: bool = True) -> Observation:
        observation, facts = await super()._observation(feedback, with_image), self.snapshot.get("facts") or {}
        if not (tree := facts.pop("tree", None)):
            return observation
        return replace(observation, dom=from_tree(tree, goal_fields(self.name, facts["goal"], facts.get("fields"))))

    def outcome(self, answer: str | None) -> dict[str, Any]:
        facts = self.snapshot.get("facts")
        if not facts:  # either another tab is in front, or the task's tab has left the task for good
            is_gone = self.task_tab.is_closed() or self.window.page is self.task_tab
            return {"end": End.LOST if is_gone or answer is not None else None}
        reward = facts["reward"] if facts["done"] else 0.0
        threshold = self.config.threshold or (0.9 if self.name in INEXACT_TASKS else 1.0)
        won = reward >= threshold - 1e-9
        end = End.WON if won else End.LOST if facts["done"] or answer is not None else None
        progress = (1.0 if won else facts.get("progress", 0.0)) if self.config.supports("progress") else None
        return {"end": end, "native_reward": float(reward), "progress": progress}

    def expert(self) -> str:
        facts = self.snapshot.get("facts", {"next": ["switch_tab", {"index": 0}]})
        reasoning = f"{facts['thought']}</think>" if facts.get("thought") else ""
        return reasoning + Call(*facts["next"]).written(self.config.syntax)

"""The settings of the browser that all web environments share. This file does not import Playwright."""

import shutil
from dataclasses import dataclass
from typing import Any

from turnlab.envs.base import EnvConfig
from turnlab.errors import InputError
from turnlab.settings import setting

PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome", "google-chrome-stable")


def chromium_on_path() -> str | None:
    return next(filter(None, map(shutil.which, PROGRAMS)), None)


@dataclass
class BrowserConfig(EnvConfig):
    observe: str = setting(
        "elements",
        "What the policy sees of a page: a list of its elements, a screenshot, both, or as a control a blank image.",
        choices=("elements", "screenshot", "both", "blank"),
    )
    syntax: str = setting(
        "json",
        "How the policy writes a tool call: as JSON, as a short line such as `click 3`, or in its model's own form.",
        choices=("json", "short", "native"),
    )
    instructions: str | None = setting(None, "The system prompt's text on the tools; null uses the built-in text.")
    grid: int | None = setting(
        None,
        "Scripted policies click the centres of a grid of this many cells a side; null is no grid.",
        min=2,
        max=100,
    )
    pages: int = setting(16, "The most episodes that are open in the browser at once.", min=1)
    timeout: float = setting(30.0, "The seconds that a reset or a turn may take.", above=0, identity=False)
    browser: str | None = setting(
        None, "The Chromium to run; null takes one from the PATH, or else Playwright's.", identity=False
    )

    def program(self) -> str | None:
        """Return the path of the Chromium to run, or None for the one that Playwright installs."""
        if self.browser is None:
            return chromium_on_path()
        if not (path := shutil.which(self.browser)):
            raise InputError(f"env.browser: {self.browser} is not a program. Give the name or path of a Chromium.")
        return path

    def task_resources(self) -> dict[str, Any]:
        return {"browser": self.browser, "timeout": self.timeout}

    def at_once(self) -> int:
        return self.pages

    def supports(self, ability: str) -> bool:
        if ability == "tools":
            return self.syntax == "native"
        return ability == "actions" or (ability == "images" and self.observe != "elements")


@dataclass
class LocalConfig(BrowserConfig):
    """The settings of a site that is read from local files and runs on a virtual clock, as MiniWoB and the shop do."""

    remember: bool = setting(
        False, "Answer from a cache when a task gets the same calls again, which changes no score.", identity=False
    )

"""The browser that web environments share. Their settings are here, and import no Playwright."""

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
    observe: str = setting("elements", choices=("elements", "screenshot", "both", "blank"))
    syntax: str = setting("json", choices=("json", "short", "native"))
    instructions: str | None = None
    grid: int | None = setting(None, min=2, max=100)
    pages: int = setting(16, min=1)
    timeout: float = setting(30.0, above=0, identity=False)
    browser: str | None = setting(None, identity=False)

    def program(self) -> str | None:
        """None stands for Playwright's own."""
        if self.browser is None:
            return chromium_on_path()
        if not (found := shutil.which(self.browser)):
            raise InputError(f"env.browser: {self.browser} is not a program.")
        return found

    def task_means(self) -> dict[str, Any]:
        return {"browser": self.browser, "timeout": self.timeout}

    def at_once(self) -> int:
        return self.pages

    def supports(self, ability: str) -> bool:
        if ability == "tools":
            return self.syntax == "native"
        return ability == "actions" or (ability == "images" and self.observe != "elements")

"""An episode in the shop, and its expert."""

from pathlib import Path
from typing import Any

from turnlab.envs.browser.calls import Call
from turnlab.envs.browser.env import TURN_SECONDS
from turnlab.envs.browser.local import LocalEnv
from turnlab.envs.browser.window import Site, Snapshot
from turnlab.envs.shop import CHOICES, ShopConfig
from turnlab.types import End, Task, rng_for

HERE = Path(__file__).parent
SITE = Site((320, 240), "http://shop.test", (HERE / "site",), (HERE / "episode.js",))
LOADS_WITH_MISHAPS = 200  # later page loads of an episode always succeed


class ShopEnv(LocalEnv):
    config: ShopConfig

    def address(self, task: Task) -> str:
        return f"{SITE.origin}/index.html"

    async def begin(self, task: Task) -> Snapshot:
        await self.load(task)
        chances = {"popup": self.config.popups, "slow": self.config.slow_loads, "failed": self.config.failed_loads}
        chances[""] = 1 - sum(chances.values())
        rng, data = rng_for("shop", "mishaps", task.data["seed"]), task.data
        mishaps = rng.choices(list(chances), list(chances.values()), k=LOADS_WITH_MISHAPS)
        return dict(await self.window.ask("begin", data["stock"], mishaps, data["wanted"], 1000 * TURN_SECONDS))

    def _constraints_met(self, line: dict[str, str]) -> int:
        return sum(line.get(part) == value for part, value in self.snapshot["facts"]["goal"].items())

    def outcome(self, answer: str | None) -> dict[str, Any]:
        """Return the end and the progress: a point for each constraint that a one-item cart meets, and 1 for a win."""
        if not (facts := self.snapshot.get("facts")):  # another tab is in front, or this one has left the shop
            return {"end": None if answer is None else End.LOST, "progress": 0.0}
        count = len(facts["goal"])
        met = self._constraints_met(facts["cart"][0]) if len(facts["cart"]) == 1 else 0
        won = facts["page"] == "ordered" and met == count
        end = End.WON if won else End.LOST if facts["page"] == "ordered" or answer is not None else None
        return {"end": end, "progress": (met + won) / (count + 1)}

    def _use(self, control: str, text: str | None = None) -> str:
        """Return the call that clicks a control, or that writes the text into it."""
        where = self.snapshot["facts"]["controls"][control]
        place = {name: where[name] for name in (("element",) if self.by_element else ("x", "y"))}
        call = Call("click", place) if text is None else Call("write", place | {"text": text})
        return call.written(self.config.syntax)

    def expert(self) -> str:
        if not (facts := self.snapshot.get("facts")):
            return Call("switch_tab", {"index": 0}).written(self.config.syntax)
        wanted, controls, cart = facts["goal"], facts["controls"], facts["cart"]
        if "close" in controls or "retry" in controls:
            return self._use("close" if "close" in controls else "retry")
        if facts["page"] == "loading":
            return Call("wait", {"seconds": 1}).written(self.config.syntax)
        if facts["page"] == "cart":
            return self._use("order" if len(cart) == 1 and self._constraints_met(cart[0]) == len(wanted) else "empty")
        if facts["page"] == "product":
            colour, kind = facts["product"]
            if (colour, kind) != (wanted.get("colour", colour), wanted["kind"]):
                return self._use("back")
            fields, last = {part: wanted.get(part, facts[part]) for part in ("size", "quantity")}, "add"
        else:
            fields = {"search": wanted["kind"], "colour": wanted.get("colour", "any")}
            last = next((name for name in controls if name not in fields), "")
        unset = [(part, text) for part, text in fields.items() if facts[part] != text]
        return self._use(*unset[0]) if unset else self._use(last)

    def actions(self) -> list[str]:
        """Return a call for each button, for each option of a list, and for each kind of product to search for."""
        controls = self.snapshot.get("facts", {}).get("controls", {})
        texts = {name: CHOICES["kind"] if name == "search" else each.get("options") for name, each in controls.items()}
        return [self._use(name, text) for name in controls for text in texts[name] or [None]] or super().actions()

"""An expert that knows only what a player has been shown, and so must look for things."""

import re
from collections.abc import Container, Iterable
from typing import TYPE_CHECKING

from turnlab.envs.alfworld import planner

if TYPE_CHECKING:
    from turnlab.envs.alfworld.env import Position

WITH_DOORS = ("cabinet", "drawer", "fridge", "microwave", "safe")  # a few have none, but a player cannot know which


class Searcher:
    """It plans with the objects that it has seen. Until those are enough, it looks in the next likely place."""

    def __init__(self) -> None:
        self.seen: set[str] = set()  # receptacles whose contents it has been told, by name

    def notice(self, command: str, reply: str) -> None:
        found = re.fullmatch(r"(?:go to|open|examine) (.+)", command)
        if found and "you see" in reply.lower():
            self.seen.add(found[1])

    def command(self, position: "Position") -> str:
        game = position.game
        facts = [fact for fact in game.now(position.changes) if not fact[0].startswith("not_")]
        known = {fact[1] for fact in facts if fact[0] == "inreceptacle" and game.names[fact[2]] in self.seen}
        known |= {fact[2] for fact in facts if fact[0] == "holds"}
        visible = [fact for fact in facts if fact[0] != "inreceptacle" or game.names[fact[2]] in self.seen]
        visible = [fact for fact in visible if fact[0] != "objecttype" or fact[1] in known]
        if known and (plan := planner.plan(game.logic.domain, game.goal, visible, game.types)):
            return game.command(plan[0])
        for name in self._places(position, facts):
            for command in (f"open {name}", f"go to {name}", f"examine {name}"):
                if command in position.moves:
                    return command
        return "look"

    def _places(self, position: "Position", facts: list[planner.Fact]) -> list[str]:
        """Those not yet seen."""
        game = position.game
        wanted = planner.types_in(game.goal)
        kinds = {game.names[fact[1]]: fact[2] for fact in facts if fact[0] == "receptacletype"}
        fitting = {fact[1] for fact in facts if fact[0] == "cancontain" and fact[2] in wanted}
        likely = {name for name, kind in kinds.items() if kind in fitting}
        return [name for name in search_order(kinds, likely) if name not in self.seen]


def search_order(places: Iterable[str], likely: Container[str]) -> list[str]:
    """First those that can hold what the goal names, and of these the kinds with no door; drawer 2 before drawer 10."""

    def rank(name: str) -> tuple[bool, bool, str, int]:
        kind, _, number = name.rpartition(" ")
        return name not in likely, kind in WITH_DOORS, kind, int(number)

    return sorted(places, key=rank)

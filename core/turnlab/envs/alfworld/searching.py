"""An expert that knows only what a player has been shown, and so must look for things."""

import re
from typing import TYPE_CHECKING

from turnlab.envs.alfworld import planner

if TYPE_CHECKING:
    from turnlab.envs.alfworld.env import Position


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
        """Those not yet seen. First come the kinds that can hold what the goal names, and of these the open ones."""
        game = position.game
        wanted = planner.types_in(game.goal)
        likely = {fact[1] for fact in facts if fact[0] == "cancontain" and fact[2] in wanted}
        shut = {fact[1] for fact in facts if fact[0] == "openable"}
        ranked = sorted(
            (kind not in likely, receptacle in shut, *_in_order(game.names[receptacle]))
            for _, receptacle, kind in (fact for fact in facts if fact[0] == "receptacletype")
        )
        return [name for *_, name in ranked if name not in self.seen]


def _in_order(name: str) -> tuple[str, int, str]:
    """So that drawer 2 comes before drawer 10."""
    kind, _, number = name.rpartition(" ")
    return kind, int(number), name

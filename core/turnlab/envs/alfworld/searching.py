"""An expert that knows only what a player has been shown, and so must look for things."""

from collections.abc import Container, Iterable
from typing import TYPE_CHECKING

from turnlab.envs.alfworld import planner

if TYPE_CHECKING:
    from turnlab.envs.alfworld.env import Position

WITH_DOORS = ("cabinet", "drawer", "fridge", "microwave", "safe")  # a few have none, but a player cannot know which


def searching_command(position: "Position", seen: set[str]) -> str:
    """Plan with the objects in the receptacles that have been `seen`. If those are too few, look in the next one."""
    game, facts = position.game, position.true_facts
    visible = [fact for fact in facts if fact[0] != "inreceptacle" or game.names[fact[2]] in seen]
    known = {fact[1] for fact in visible if fact[0] == "inreceptacle"}
    known |= {fact[2] for fact in facts if fact[0] == "holds"}
    visible = [fact for fact in visible if fact[0] != "objecttype" or fact[1] in known]
    if known and (plan := planner.plan(game.logic.domain, game.goal, visible, game.types)):
        return game.command(plan[0])

    kinds = {game.names[fact[1]]: fact[2] for fact in facts if fact[0] == "receptacletype"}
    fitting = {fact[1] for fact in facts if fact[0] == "cancontain" and fact[2] in planner.types_in(game.goal)}
    likely = {name for name, kind in kinds.items() if kind in fitting}
    for name in search_order((name for name in kinds if name not in seen), likely):
        for command in (f"open {name}", f"go to {name}", f"examine {name}"):
            if command in position.moves:
                return command
    return "look"


def search_order(places: Iterable[str], likely: Container[str]) -> list[str]:
    """Sort receptacles for a search: the `likely` ones first, then kinds with no door, then by name and number."""

    def rank(name: str) -> tuple[bool, bool, str, int]:
        kind, _, number = name.rpartition(" ")
        return name not in likely, kind in WITH_DOORS, kind, int(number)

    return sorted(places, key=rank)

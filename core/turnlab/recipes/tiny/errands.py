"""Errands in ALFWorld's rooms and words: find an object, and put it somewhere. `tiny_errands` is pre-trained on them.

A new model needs thousands of different games before it copies the goal's object instead of recalling each game.
Real ones are few, and take a second each to ground. So this takes only the rooms of the training games, deals their
objects out anew, and draws a new goal. The games' rules are simplified, and no goal is of another task type.
"""

import json
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from turnlab.data.files import read_text
from turnlab.envs.alfworld import FETCH, GAME, ALFWorldConfig
from turnlab.errors import InputError
from turnlab.types import End, Observation, Step, Task, rng_for

GOALS = ("put a {} in {}.", "put some {} on {}.")
# No errand needs these. Random steps use them, so that a warm start on other task types meets familiar commands.
APPLIANCES = {"sinkbasin": "clean", "microwave": "heat", "fridge": "cool"}
CURRENT_GRAMMAR = 0.25  # the share of errands that say "move X to Y", and not the older "put X in/on Y"
LOCATIONS = 40  # the older grammar says "You arrive at loc 12", with a number that tells the policy nothing


@dataclass
class Room:
    contents: dict[str, list[str]]  # for each place, the objects in it
    shut: list[str]  # the places with a door
    fits: dict[str, list[str]]  # for each object that can be picked up, the places that can hold it


@cache
def rooms(data: str | None) -> list[Room]:
    config = ALFWorldConfig(data=data, train_split="valid_train")
    config.resolve()
    if lack := config.missing_dependency():
        raise InputError(f"errands need ALFWorld: {lack}")
    if not (games := config.listed()["train"]):
        raise InputError(f"errands need the rooms of {config.data}/valid_train, which has no usable game. {FETCH}")
    return [_room(Path(config.data or "", name, GAME)) for name, _ in games]


def _room(game: Path) -> Room:
    from turnlab.envs.alfworld.games import readable

    start = json.loads(read_text(game))["pddl_problem"].lower().partition("(:init")[2].partition("(:goal")[0]
    facts = [fact.split() for fact in re.findall(r"\(([^()]+)\)", start)]
    names = readable({entity for fact in facts for entity in fact[1:]})

    def table(predicate: str) -> list[list[str]]:
        return [[names[entity] for entity in fact[1:]] for fact in facts if fact[0] == predicate]

    types = dict(table("objecttype") + table("receptacletype"))
    places, fits = _as_listed([place for place, _ in table("receptacleatlocation")]), table("cancontain")
    contents = {place: [thing for thing, holder in table("inreceptacle") if holder == place] for place in places}
    holders = {
        thing: [place for place in places if [types[place], types[thing]] in fits] for (thing,) in table("pickupable")
    }
    return Room(contents, [place for (place,) in table("openable")], holders)


def _kind(name: str) -> str:
    return name.rpartition(" ")[0]


def _as_listed(names: list[str]) -> list[str]:
    """Sort names as ALFWorld lists them: by kind, and then from the highest number down."""
    return sorted(set(names), key=lambda name: (_kind(name), -int(name.split()[-1])))


def _listing(names: list[str]) -> str:
    items = [f"a {name}" for name in _as_listed(names)] or ["nothing"]
    return items[0] if len(items) == 1 else ", ".join([*items[:-1], f"and {items[-1]}"])


@dataclass
class Errands:
    data: str | None = None  # as for env=alfworld
    max_steps: int = 40

    instructions = "Reply with one game command."

    def make_task(self, seed: int) -> Task:
        rng = rng_for(seed, "errand")
        room = rng.choice(rooms(self.data))
        movable = {thing: places for thing, places in room.fits.items() if places}
        contents = {place: [each for each in held if each not in movable] for place, held in room.contents.items()}
        for thing, places in movable.items():  # crowded places stay the likelier ones
            crowds = [0.2 + len(room.contents[place]) for place in places]
            contents[rng.choices(places, crowds)[0]].append(thing)
        done = {(_kind(thing), _kind(place)) for place, things in contents.items() for thing in things}
        errands = [(thing, place) for thing, places in movable.items() for place in places]
        thing, place = rng.choice([pair for pair in errands if tuple(map(_kind, pair)) not in done])
        data: dict[str, Any] = {"contents": contents, "shut": room.shut, "likely": movable[thing]}
        data |= {"thing": _kind(thing), "target": _kind(place), "current_grammar": rng.random() < CURRENT_GRAMMAR}
        return Task(str(seed), "Your task is to: " + rng.choice(GOALS).format(_kind(thing), _kind(place)), data)

    def reset(self, task: Task) -> Observation:
        self.task, self.rng = task.data, rng_for(0, task.id)
        self.contents = {place: list(things) for place, things in task.data["contents"].items()}
        self.closed, self.seen = set(task.data["shut"]), set[str]()
        self.here = self.held = ""
        places = _listing(list(self.contents))
        return Observation(f"You are in the middle of a room. Looking quickly around you, you see {places}.")

    def step(self, action: str) -> Step:
        here, held = self.here, self.held
        if (place := action.removeprefix("go to ")) in self.contents:
            self.here = place
            spot = place if self.task["current_grammar"] else f"loc {self.rng.randrange(LOCATIONS)}"
            text = f"You arrive at {spot}. {self._look()}"
        elif action not in self._handling():
            text = "Nothing happens."
        elif action.startswith("open"):
            self.closed.remove(here)
            text = f"You open the {here}. {self._look()}"
        elif action.startswith("take"):
            self.held = action.removeprefix("take ").partition(" from")[0]
            self.contents[here].remove(self.held)
            text = f"You pick up the {self.held} from the {here}."
        elif action == self._put():
            self.contents[here].append(held)
            self.held = ""
            verb, _, rest = action.partition(" ")
            text = f"You {verb} the {rest.removesuffix(here)}the {here}."
            if (_kind(held), _kind(here)) == (self.task["thing"], self.task["target"]):
                return Step(Observation(text), end=End.WON)
        else:
            text = f"You {action.split()[0]} the {held} using the {here}."
        return Step(Observation(text))

    def _look(self) -> str:
        if self.here in self.closed:
            return f"The {self.here} is closed."
        self.seen.add(self.here)
        where = f"The {self.here} is open. In it" if self.here in self.task["shut"] else f"On the {self.here}"
        return f"{where}, you see {_listing(self.contents[self.here])}."

    def _put(self) -> str:
        held, here = self.held, self.here
        return f"move {held} to {here}" if self.task["current_grammar"] else f"put {held} in/on {here}"

    def _handling(self) -> list[str]:
        """Return the commands that work at the current place, other than going elsewhere."""
        verb = APPLIANCES.get(_kind(self.here))
        treating = [f"{verb} {self.held} with {self.here}"] if verb and self.held else []
        if self.here in self.closed:
            return [f"open {self.here}", *treating]
        if self.held:
            return [self._put(), *treating]
        return [f"take {thing} from {self.here}" for thing in self.contents.get(self.here, [])]

    def actions(self) -> list[str]:
        """Sample a few commands, so that "go to" does not dominate. One is invalid, to show how to recover."""
        place, other = self.rng.choices(list(self.contents), k=2)
        slips = [f"go to {_kind(other)} {sum(_kind(each) == _kind(other) for each in self.contents) + 1}"]
        if self.here:
            slips.append(f"take {self.task['thing']} 9 from {self.here}")  # hardly any room has nine of a kind
        handling = self._handling()
        return [f"go to {place}", self.rng.choice(slips), *self.rng.sample(handling, min(2, len(handling)))]

    def expert(self) -> str:
        """Return the expert's next command. It searches in the same order as `env.expert=searching`."""
        from turnlab.envs.alfworld.searching import search_order

        wanted = self.task["thing"]
        if self.here in self.closed and (not self.held or _kind(self.here) == self.task["target"]):
            return f"open {self.here}"
        if _kind(self.held) == wanted:
            target = next(place for place in _as_listed(list(self.contents)) if _kind(place) == self.task["target"])
            return self._put() if _kind(self.here) == self.task["target"] else f"go to {target}"
        if self.held:
            return f"open {self.here}" if self.here in self.closed else self._put()
        for place in sorted(self.seen, key=lambda place: (place != self.here, place)):
            for thing in _as_listed(self.contents[place]):
                if _kind(thing) == wanted:
                    return f"take {thing} from {place}" if place == self.here else f"go to {place}"
        order = search_order(self.contents, self.task["likely"])
        return f"go to {next(place for place in order if place not in self.seen)}"

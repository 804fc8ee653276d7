"""TextWorld's logic engine with a short text of our own. It needs no compiler, and takes exact commands only."""

from __future__ import annotations

import copy
from functools import cached_property, lru_cache

from textworld.generator.game import GameProgression
from textworld.logic import Action

from turnlab.envs.textworld import games, quest
from turnlab.types import Observation, Step, Task

DIRECTIONS = ("north", "south", "east", "west")


class _Position:
    """A point in a game. Its successors are kept, so episodes of one task share the engine's work."""

    def __init__(self, tracker: GameProgression, names: dict[str, str]) -> None:
        self.tracker, self.names = tracker, names
        self._successors: dict[str, _Position] = {}

    @cached_property
    def commands(self) -> dict[str, Action]:
        return {action.format_command(self.names): action for action in self.tracker.valid_actions}

    @cached_property
    def plan(self) -> list[str]:
        return [action.format_command(self.names) for action in self.tracker.winning_policy or ()]

    def after(self, command: str) -> _Position:
        action = self.commands[command]
        if not action.added and not action.removed:
            return self
        if command not in self._successors:
            tracker = copy.copy(self.tracker)  # its own copy() works out the valid actions again, for nothing
            tracker.state = tracker.state.copy()
            tracker.quest_progressions = [progression.copy() for progression in tracker.quest_progressions]
            tracker.update(action)
            self._successors[command] = _Position(tracker, self.names)
        return self._successors[command]

    @cached_property
    def _facts(self) -> list[tuple[str, ...]]:
        return sorted((fact.name, *fact.names) for fact in self.tracker.state.facts)

    def _subjects(self, relation: str, place: str) -> list[str]:
        return [fact[1] for fact in self._facts if fact[0] == relation and fact[2] == place and fact[1] != "P"]

    def _listing(self, label: str, things: list[str]) -> str:
        return f" {label}: {', '.join(sorted(self.names[thing] for thing in things))}." if things else ""

    def room(self) -> str:
        here = next(fact[2] for fact in self._facts if fact[:2] == ("at", "P"))
        things = self._subjects("at", here)
        for thing in list(things):
            things += self._subjects("on", thing) + (self._subjects("in", thing) if self._is_open(thing) else [])
        things += [fact[2] for fact in self._facts if fact[:2] == ("link", here)]
        exits = ", ".join(direction for direction in DIRECTIONS if self._subjects(f"{direction}_of", here))
        return f"In the {self.names[here]}.{self._listing('Here', things)}" + (f" Exits: {exits}." if exits else "")

    def _is_open(self, thing: str) -> bool:
        return ("open", thing) in self._facts

    def inventory(self) -> str:
        return self._listing("Carrying", self._subjects("in", "I"))

    def reply(self, action: Action) -> str:
        """What the player is told when `action` has led here."""
        verb = action.name.partition("/")[0]
        if verb in ("go", "look"):
            return self.room()
        if verb == "inventory":
            return self.inventory().strip() or "Nothing."
        if action.name == "open/c":
            (opened,) = action.added
            return "Done." + self._listing("Inside", self._subjects("in", opened.names[0]))
        return "Nothing." if verb == "examine" else "Done."


class _ById:
    """Lets a task, whose data is not hashable, be the key of a cache."""

    def __init__(self, task: Task) -> None:
        self.task = task

    def __hash__(self) -> int:
        return hash(self.task.id)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ById) and other.task == self.task


@lru_cache(maxsize=128)
def _opening(key: _ById) -> _Position:
    game = games.load(key.task)
    return _Position(GameProgression(game), {name: info.name for name, info in game.infos.items()})


class LogicEnv:
    instructions = "Reply with one game command."

    def reset(self, task: Task) -> Observation:
        self._position = _opening(_ById(task))
        self._steps_at_start = len(self._position.plan)
        return Observation(self._position.room() + self._position.inventory())

    def step(self, action: str) -> Step:
        before, typed = self._position, " ".join(action.lower().split())
        command = next((command for command in before.commands if command.lower() == typed), None)
        now = self._position = before.after(command) if command else before
        return quest.report(
            now.reply(before.commands[command]) if command else "Impossible.",
            won=now.tracker.completed,
            lost=now.tracker.failed,
            steps_left=len(now.plan),
            steps_at_start=self._steps_at_start,
        )

    def expert(self) -> str:
        return self._position.plan[0]

    def actions(self) -> list[str]:
        return sorted(self._position.commands)

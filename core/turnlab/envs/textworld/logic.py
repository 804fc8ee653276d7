"""TextWorld's logic engine with a short text of our own. It needs no compiler, and takes exact commands only."""

from textworld.logic import Action

from turnlab.envs.textworld.games import quest_step
from turnlab.envs.textworld.positions import opening
from turnlab.types import Observation, Step, Task

DIRECTIONS = ("north", "south", "east", "west")
PLAYER, INVENTORY = "P", "I"  # as TextWorld's facts name them


class LogicEnv:
    instructions = "Reply with one game command."

    def reset(self, task: Task) -> Observation:
        self._position = opening(task.goal, **task.data)
        self._steps_at_start = len(self._position.plan)
        return Observation(self._room() + self._inventory(), state=self._position.name)

    def step(self, action: str) -> Step:
        words, text = action.lower().split(), "Impossible."
        commands = self._position.commands(words[0]) if words else {}
        if move := next((move for command, move in commands.items() if command.lower() == " ".join(words)), None):
            self._position = self._position.after(move)
            text = self._reply(move)
        now = self._position
        seen = Observation(text, state=now.name)
        left, at_start = len(now.plan), self._steps_at_start
        return quest_step(seen, won=now.won, lost=now.lost, steps_left=left, steps_at_start=at_start, invalid=not move)

    def expert(self) -> str:
        return self._position.plan[0]

    def actions(self) -> list[str]:
        return sorted(self._position.commands())

    def _reply(self, move: Action) -> str:
        """Return what the player is told after a valid move."""
        verb = move.name.partition("/")[0]
        if verb in ("go", "look"):
            return self._room()
        if verb == "inventory":
            return self._inventory().strip() or "Nothing."
        if move.name == "open/c":
            (opened,) = move.added
            return "Done." + self._listing("Inside", self._things("in", opened.names[0]))
        return "Nothing." if verb == "examine" else "Done."

    def _room(self) -> str:
        facts = self._position.facts
        here = next(fact[2] for fact in facts if fact[:2] == ("at", PLAYER))
        things = self._things("at", here)
        for thing in list(things):
            things += self._things("on", thing) + (self._things("in", thing) if ("open", thing) in facts else [])
        things += [fact[2] for fact in facts if fact[:2] == ("link", here)]  # doors
        exits = ", ".join(direction for direction in DIRECTIONS if self._things(f"{direction}_of", here))
        text = f"In the {self._position.names[here]}.{self._listing('Here', things)}"
        return f"{text} Exits: {exits}." if exits else text

    def _inventory(self) -> str:
        return self._listing("Carrying", self._things("in", INVENTORY))

    def _things(self, relation: str, place: str) -> list[str]:
        """Return the ids of the things that have this relation to a place, such as those "on" a table."""
        facts = self._position.facts
        return [fact[1] for fact in facts if fact[0] == relation and fact[2] == place and fact[1] != PLAYER]

    def _listing(self, label: str, things: list[str]) -> str:
        return f" {label}: {', '.join(sorted(self._position.names[thing] for thing in things))}." if things else ""

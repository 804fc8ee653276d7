"""The compiled game on a Z-machine. An observation is the room's name, the game's reply and the inventory."""

import hashlib
import os
import re
import tempfile
from pathlib import Path

import textworld
from textworld.generator import compile_game

from turnlab.envs.textworld import games
from turnlab.types import Observation, Step, Task, state_name

# A policy gets one move in the game. It may not chain moves, or reach the interpreter, which reads and writes files.
PLAIN_COMMAND = re.compile(r"[A-Za-z0-9 '-]{1,150}")
NOT_A_MOVE = re.compile(
    r"\bthen\b|^(save|restore|restart|quit|q|undo|oops|o|script|noscript|unscript|transcript|verify|version"
    r"|tw-\S*|restrict|enable|disable)\b",
    re.IGNORECASE,
)
REFUSAL = "I didn't understand that sentence."


def _compiled(task: Task) -> Path:
    """Return a task's story file in the user's cache folder, compiling it on first use."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "turnlab"
    home = Path(os.environ.get("TURNLAB_CACHE") or default) / "zmachine"
    story = home / f"{hashlib.sha256((task.goal + task.data['game']).encode()).hexdigest()[:24]}.z8"
    if not story.exists():
        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home) as scratch:
            options = textworld.GameOptions()
            options.path = str(Path(scratch) / story.name)
            built = Path(compile_game(games.load(task.goal, **task.data), options))
            built.with_suffix(".json").replace(story.with_suffix(".json"))
            built.replace(story)  # last, since it marks both files as complete
    return story


class ZMachineEnv:
    _game: textworld.Environment | None = None

    def __init__(self, hints: bool = True) -> None:
        self.instructions = "You are playing a text adventure. Reply with one command and nothing else."
        if hints:
            self.instructions += (
                " The commands are: look, inventory, go DIRECTION, examine X, open X, close X, take X, take X from Y, "
                "drop X, put X on Y, insert X into Y, lock X with Y, unlock X with Y, eat X."
            )

    def reset(self, task: Task) -> Observation:
        wanted = textworld.EnvInfos(
            facts=True, description=True, inventory=True, policy_commands=True, admissible_commands=True
        )
        self._game = textworld.start(str(_compiled(task)), wanted)
        self._state = self._game.reset()
        self._steps_at_start = len(self._state["policy_commands"])
        return self._observe(self._state["description"])

    def step(self, action: str) -> Step:
        assert self._game is not None
        command, reply = " ".join(action.split()).removesuffix("."), REFUSAL
        facts, listed = set(self._state["facts"]), command.lower() in map(str.lower, self.actions())
        if PLAIN_COMMAND.fullmatch(command) and not NOT_A_MOVE.search(command):
            self._state, _, _ = self._game.step(command)
            reply = self._state.feedback
        return games.quest_step(
            self._observe(reply),
            won=self._state["won"],
            lost=self._state["lost"],
            steps_left=len(self._state["policy_commands"]),
            steps_at_start=self._steps_at_start,
            invalid=not listed and set(self._state["facts"]) == facts,  # the parser takes synonyms too
        )

    def _observe(self, reply: str) -> Observation:
        room = re.search(r"-= (.*?) =-", self._state["description"])
        reply = re.sub(r"-= .*? =-", "", reply.partition("\n>")[0])  # the prompt and status line follow "\n>"
        parts = (f"You are in the {room[1]}." if room else "", reply, self._state["inventory"])
        text = "\n".join(" ".join(part.split()) for part in parts if part.strip())
        return Observation(text, state=state_name(sorted(map(str, self._state["facts"]))))

    def expert(self) -> str:
        return str(self._state["policy_commands"][0])

    def actions(self) -> list[str]:
        return list(self._state["admissible_commands"])

    def close(self) -> None:
        if self._game is not None:
            self._game.close()

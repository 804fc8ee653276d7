"""Environments behind OpenEnv's own server, run by the Python that .ci/openenv builds. It prints its port."""

import importlib
import itertools
import random
import socket
import sys
import tempfile
import time
from pathlib import Path

import openenv
import uvicorn
from fastapi import FastAPI
from fastmcp import FastMCP
from openenv.core.env_server.http_server import create_fastapi_app
from openenv.core.env_server.interfaces import Environment
from openenv.core.env_server.mcp_environment import MCPEnvironment
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation
from openenv.core.env_server.types import Action, Observation, State


class Base(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    @property
    def state(self):
        return State()


class Guess(Action):
    guess: str


class Hint(Observation):
    hint: str


class Guessing(Base):
    """Its hints are noisy, so that a shared generator would show."""

    def reset(self, seed=None, highest=9):
        self.rng = random.Random(seed)
        self.number = self.rng.randint(1, highest)
        return Hint(hint=f"Guess a number up to {highest}. Game {self.rng.randrange(1000)}.")

    def step(self, action):
        if action.guess == "raise":
            raise ValueError("illegal move")
        time.sleep(2 * (action.guess == "sleep"))
        if action.guess == str(self.number):
            return Hint(hint="Yes.", done=True, reward=1.0, metadata={"won": True})
        over = action.guess == "quit"
        return Hint(hint=f"No. {self.rng.randrange(1000)}", done=over, reward=0.25 * over, metadata={"won": False})


class Unseeded(Guessing):
    games = itertools.count()

    def reset(self):
        return Hint(hint=f"{super().reset().hint} Table {next(self.games)}.")


class Fragile(Guessing):
    def reset(self, seed=None):
        if seed == 3:
            raise ValueError("no such game")
        return super().reset(seed)


class Walk(Base):
    """Each step costs 0.1, but the third reaches the goal and earns 1."""

    def reset(self, seed=None):
        self.at = 0
        return Hint(hint="Walk.")

    def step(self, action):
        self.at += 1
        won = self.at == 3
        return Hint(hint="On.", done=won or action.guess == "quit", reward=1.0 if won else -0.1, metadata={"won": won})


class Move(Action):
    """Move on the line."""

    steps: int
    backwards: bool = False


class Place(Observation):
    at: int
    goal: int


class Line(Base):
    def reset(self, seed=None):
        self.at, self.goal = 0, random.Random(seed).randint(1, 9)
        return Place(at=self.at, goal=self.goal)

    def step(self, action):
        self.at += -action.steps if action.backwards else action.steps
        return Place(at=self.at, goal=self.goal, done=self.at == self.goal, reward=float(self.at == self.goal))


class Adder(MCPEnvironment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self):
        mcp = FastMCP("adder")

        @mcp.tool
        def add(a: int, b: int) -> int:
            """Add two numbers."""
            return a + b

        super().__init__(mcp)

    def reset(self, seed=None, **_):
        return Observation(metadata={"message": "Add something."})

    def _step_impl(self, action, **_):
        return Observation()

    @property
    def state(self):
        return State()


def echo():
    """The environment that `openenv init` writes."""
    template, folder = Path(openenv.__file__).parent / "cli/templates/openenv_env", Path(tempfile.mkdtemp(dir="."))
    for name, source in (("models", "models.py"), ("echo", "server/__ENV_NAME___environment.py")):
        text = (template / source).read_text().replace("__ENV_CLASS_NAME__", "Echo").replace("..models", "models")
        (folder / f"{name}.py").write_text(text.replace("__ENV_TITLE_NAME__", "Echo"))
    sys.path.insert(0, str(folder))
    module = importlib.import_module("echo")
    return module.EchoEnvironment, module.EchoAction, module.EchoObservation


app = FastAPI()
for name, parts, places in [
    ("echo", echo(), 4),
    ("guess", (Guessing, Guess, Hint), 3),
    ("single", (Guessing, Guess, Hint), None),
    ("slow", (Guessing, Guess, Hint), 4),
    ("unseeded", (Unseeded, Guess, Hint), 4),
    ("fragile", (Fragile, Guess, Hint), 4),
    ("walk", (Walk, Guess, Hint), 4),
    ("line", (Line, Move, Place), 4),
    ("mcp", (Adder, CallToolAction, CallToolObservation), 4),
]:
    app.mount(f"/{name}", create_fastapi_app(*parts, max_concurrent_envs=places))
listening = socket.create_server(("127.0.0.1", 0))
print(listening.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listening])

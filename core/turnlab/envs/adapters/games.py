"""What the adapters share: tasks that are seeds, and the config and episode of a game from a library."""

import inspect
import json
import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import yaml

from turnlab.envs.base import ForeignConfig
from turnlab.errors import InputError, unknown
from turnlab.plugins import usercode
from turnlab.settings import setting
from turnlab.types import EnvFault, Observation, Step, Task, state_name


def parse_options(written: Sequence[str]) -> dict[str, Any]:
    """Turn the NAME=VALUE entries of `env.options` into keyword arguments."""
    options: dict[str, Any] = {}
    for option in written:
        name, equals, value = (part.strip() for part in str(option).partition("="))
        if not equals or not name.isidentifier():
            raise InputError(f"env.options must be a list such as [size=5,num_holes=6], and has {option!r}.")
        if name in options:
            raise InputError(f"env.options sets {name} twice. Keep one value.")
        try:
            options[name] = yaml.safe_load(value)
        except yaml.YAMLError as error:
            raise InputError(f"env.options: the value of {name} is not YAML. Put it in quotes.") from error
    return options


def seeded_task(name: str, seed: int, goal: str, start: Any) -> Task:
    """Make a task from a seed's starting state. Only its id has the seed, so tasks that start alike count as one."""
    return Task(f"{name}/{seed}", goal, {"start": state_name(json.dumps(_as_json(start), sort_keys=True))})


def seed_of(task: Task) -> int:
    return int(task.id.rpartition("/")[2])


def _as_json(value: Any, depth: int = 6) -> Any:
    """Convert a game's state to JSON data that is the same in every process."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, bool | int | float | str | None):
        return value
    if not depth:
        return None
    if isinstance(value, dict):
        return {str(key): _as_json(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        items = [_as_json(item, depth - 1) for item in value]
        return sorted(items, key=repr) if isinstance(value, set) else items
    return _as_json(getattr(value, "__dict__", None), depth - 1)


def lines(*texts: str) -> str:
    """Join the texts that are not empty with line breaks."""
    return "\n".join(filter(None, texts))


@contextmanager
def faults_of(game: str) -> Iterator[None]:
    """Turn a game's errors into faults. The user cannot mend its bugs, so they cost an episode and not the run."""
    try:
        yield
    except (InputError, EnvFault):
        raise
    except Exception as error:
        raise EnvFault(f"{game} raised {type(error).__name__}: {error}") from error


class GlobalGenerators:
    """Give one episode its own state of the global generators of `random` and NumPy, inside a `with` block.

    Games seed those generators and draw from them, so concurrent episodes would take each other's numbers.
    """

    def __init__(self, seed: int) -> None:
        import numpy

        self._python = random.Random(seed).getstate()
        self._numpy = numpy.random.RandomState(seed % 2**32).get_state()

    def _swap(self, *exception: object) -> None:
        import numpy

        outside = random.getstate(), numpy.random.get_state()
        random.setstate(self._python)
        numpy.random.set_state(self._numpy)
        self._python, self._numpy = outside

    __enter__ = __exit__ = _swap


class Game(ABC):
    """Play one episode of a game of TextArena or GEM, with its own state of the global generators."""

    game: Any  # the library's object
    goal: str

    def __init__(self, config: Any) -> None:
        self.config = config

    @property
    def instructions(self) -> str:
        return str(self.config.instructions)

    @abstractmethod
    def begin(self, seed: int) -> Observation:
        """Make and reset the library's game, set `game` and `goal`, and return the first observation."""

    @abstractmethod
    def starting_state(self) -> Any:
        """Return the state, just after `begin`, that distinguishes this game's start from that of other seeds."""

    @abstractmethod
    def move(self, action: str) -> Step:
        """Give an action to the library's game, and report what followed."""

    def start(self, seed: int) -> Observation:
        self.generators = GlobalGenerators(seed)
        with self.generators, faults_of(self.config.task):
            return self.begin(seed)

    def reset(self, task: Task) -> Observation:
        return self.start(seed_of(task))

    def step(self, action: str) -> Step:
        with self.generators, faults_of(self.config.task):
            return self.move(action)


@dataclass
class GameConfig(ForeignConfig):
    """The settings of a game from a library that has a registry of games."""

    steps_if_unlimited = 100  # the default of `max_steps` for a game that has no fixed limit itself
    _task_fields = ("task", "options")

    task: str = setting("", "The game's id, or module:id if importing that module registers it. It is required.")
    options: list[str] = setting([], "Arguments of the game, each as NAME=VALUE.")
    instructions: str = setting("", "Text that is added to the system message.")

    @abstractmethod
    def registry(self) -> dict[str, Any]:
        """Return the library's games by id, each with an `entry_point` and its `kwargs`."""

    @abstractmethod
    def open(self) -> Game: ...

    def make_task(self, seed: int) -> Task:
        env = self.open()
        try:
            env.start(seed)
        except EnvFault:  # some games fail on a few seeds; this task's episodes are then faults, which name the cause
            return seeded_task(self.task, seed, "", seed)
        return seeded_task(self.task, seed, env.goal, env.starting_state())

    def started_game(self) -> Any:
        """Start a game to check the settings, and return the library's object."""
        env = self.open()
        try:
            env.start(0)
        except EnvFault as fault:  # as when it lacks a word list or a second player
            cause = " ".join(str(fault).replace("*", "").split())[:350]
            raise InputError(f"the game in env.task cannot start: {cause}") from fault
        return env.game

    def game_id(self) -> str:
        """Return the id of `task` in the library's registry, after importing any module that it names."""
        if not self.task:
            raise InputError(f"env={self.name} needs env.task: a game's id. docs/textworld.md has examples.")
        games = self.registry()
        if self.task in games:
            return self.task
        module, _, name = self.task.partition(":")
        if name and not any(known.startswith(f"{module}:") for known in games):  # GEM's ids have a colon too
            # Each stage imports the module afresh, and the library refuses to register a game twice.
            earlier = dict(games)
            if name in games:
                games.clear()
            try:
                usercode.import_module(module)
            finally:
                games.update(earlier | games)
            if name in games:
                return name
        raise unknown("env.task", self.task, games)

    def game_class(self) -> Any:
        entry = self.registry()[self.game_id()].entry_point
        return resolve_name(entry) if isinstance(entry, str) else entry

    def checked_options(self) -> dict[str, Any]:
        """Return the options as keyword arguments. Unknown ones are refused here, since some games ignore them."""
        if options := parse_options(self.options):
            parameters = inspect.signature(self.game_class()).parameters.values()
            names = [parameter.name for parameter in parameters if parameter.kind is not parameter.VAR_KEYWORD]
            for name in options.keys() - set(names):
                raise unknown(f"option of {self.task}", name, names)
        return options

"""What libraries of games have in common: options, global generators, and tasks that are seeds."""

import inspect
import json
import random
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import yaml

from turnlab.envs.base import ForeignConfig
from turnlab.errors import InputError, unknown
from turnlab.plugins import usercode
from turnlab.types import EnvFault, Task, state_name


def options_in(written: Sequence[str]) -> dict[str, Any]:
    """From `env.options`, in which each is NAME=VALUE."""
    options: dict[str, Any] = {}
    for option in written:
        name, equals, value = (part.strip() for part in str(option).partition("="))
        if not equals or not name.isidentifier():
            raise InputError(f"env.options is a list such as [size=5,num_holes=6], and has {option!r}.")
        if name in options:
            raise InputError(f"env.options sets {name} twice.")
        try:
            options[name] = yaml.safe_load(value)
        except yaml.YAMLError as error:
            raise InputError(f"env.options: the value of {name} is not YAML. Put it in quotes.") from error
    return options


def seeded_task(name: str, seed: int, goal: str, start: Any) -> Task:
    """The seed is in the id alone, so that two tasks which start alike are seen to be one."""
    return Task(f"{name}/{seed}", goal, {"start": state_name(json.dumps(_plain(start), sort_keys=True))})


def seed_of(task: Task) -> int:
    return int(task.id.rpartition("/")[2])


def _plain(value: Any, depth: int = 6) -> Any:
    """A game's state as JSON data, which is the same in every process."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, bool | int | float | str | None):
        return value
    if depth and isinstance(value, dict):
        return {str(key): _plain(each, depth - 1) for key, each in value.items()}
    if depth and isinstance(value, list | tuple | set):
        items = [_plain(each, depth - 1) for each in value]
        return sorted(items, key=repr) if isinstance(value, set) else items
    return _plain(getattr(value, "__dict__", None), depth - 1) if depth else None


class OwnChance:
    """One episode's state of the global generators of `random` and NumPy.

    Games seed those and draw from them, so episodes that are played side by side would take each other's numbers.
    """

    def __init__(self, seed: int) -> None:
        import numpy

        self._python = random.Random(seed).getstate()
        self._numpy = numpy.random.RandomState(seed % 2**32).get_state()

    @contextmanager
    def in_place(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        import numpy

        python, of_numpy = random.getstate(), numpy.random.get_state()
        random.setstate(self._python)
        numpy.random.set_state(self._numpy)
        self._python, self._numpy = python, of_numpy


@contextmanager
def faults_of(game: str) -> Iterator[None]:
    """A game's bug is not the user's to mend, so it costs an episode and not the run."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise EnvFault(f"{game} raised {type(error).__name__}: {error}") from error


def _register_again(module: str, games: dict[str, Any]) -> None:
    """Import a module whose games are registered already. Each stage imports it afresh, which the library refuses."""
    earlier = dict(games)
    games.clear()
    try:
        usercode.import_module(module)
    finally:
        games.update(earlier | games)


@dataclass
class GameConfig(ForeignConfig):
    task: str = ""  # its id, or `module:id` where importing that module registers it
    options: list[str] = field(default_factory=list)
    instructions: str = ""

    @abstractmethod
    def registry(self) -> dict[str, Any]:
        """The library's games by id, each with an `entry_point` and its `kwargs`."""

    def game_id(self) -> str:
        """GEM's own ids have a colon too, so a module is looked for only where there is no such game."""
        games, (module, _, name) = self.registry(), self.task.partition(":")
        if self.task in games:
            return self.task
        if name and not any(each.startswith(f"{module}:") for each in games):
            _register_again(module, games) if name in games else usercode.import_module(module)
            if name in games:
                return name
        raise unknown("env.task", self.task, games)

    def checked_options(self) -> dict[str, Any]:
        """Some games take any keyword, and pass over those that they do not know."""
        if options := options_in(self.options):
            known = inspect.signature(self.game_class()).parameters.values()
            names = [each.name for each in known if each.kind is not each.VAR_KEYWORD]
            for name in options.keys() - set(names):
                raise unknown(f"option of {self.task}", name, names)
        return options

    def game_class(self) -> Callable[..., Any]:
        from pkgutil import resolve_name

        entry = self.registry()[self.game_id()].entry_point
        game: Callable[..., Any] = resolve_name(entry) if isinstance(entry, str) else entry
        return game

    def task_settings(self) -> dict[str, Any]:
        return {"name": self.name, "task": self.task, "options": self.options}

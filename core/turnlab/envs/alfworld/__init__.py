"""ALFWorld's household tasks, from its official game files."""

import hashlib
import importlib.util
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from turnlab.data.files import DataPath, read_text
from turnlab.envs.base import SPLITS, ListedConfig
from turnlab.errors import InputError, needs_extra, unknown
from turnlab.settings import setting
from turnlab.types import Env, Task

TYPES = {  # in the order of ALFWorld's numbers, each with its name there
    "place": "pick_and_place_simple",
    "examine": "look_at_obj_in_light",
    "clean": "pick_clean_then_place_in_recep",
    "heat": "pick_heat_then_place_in_recep",
    "cool": "pick_cool_then_place_in_recep",
    "place_two": "pick_two_obj_and_place",
}
FOLDERS = ("train", "valid_train", "valid_seen", "valid_unseen")
GAME, METADATA = "game.tw-pddl", "traj_data.json"
RELEASE = "json_2.1.1"  # the folder that holds `FOLDERS` in the download
FETCH = (
    "Fetch them with: pip install alfworld && alfworld-download --data-dir FOLDER. Then set env.data or ALFWORLD_DATA."
)


@dataclass
class ALFWorldConfig(ListedConfig):
    packages = ("textworld",)
    _task_fields = ("task", "train_split", "test_split")
    _how_to_train = "Set env.train_split to a folder of games other than env.test_split."

    name: str = "alfworld"
    split: str | None = setting(None, choices=tuple(dict.fromkeys([*SPLITS, *FOLDERS])), identity=False)
    # Settings that only choose games stay out of a run's id. The tasks are in that id, and each holds its game.
    data: str | None = setting(None, "The games' folder; null is $ALFWORLD_DATA or ~/.cache/alfworld.", identity=False)
    task: str = setting("all", "The types of task, joined by +, such as heat+cool.", identity=False)
    train_split: str | None = setting(
        None, "The folder of training games; null is train, or else valid_train.", choices=FOLDERS, identity=False
    )
    expert: str = setting(
        "planner", "Whether the expert knows where objects are, or must search.", choices=("planner", "searching")
    )
    test_split: str = setting("valid_seen", "The folder of test games.", choices=FOLDERS, identity=False)

    def resolve(self) -> None:
        self.max_steps = self.max_steps or 24
        self.task = _normalised_types(self.task)
        if self.split in FOLDERS[1:]:
            self.test_split, self.split = str(self.split), "test"
        top = Path(self.data or os.environ.get("ALFWORLD_DATA") or "~/.cache/alfworld").expanduser().resolve()
        if not any((top / folder).is_dir() for folder in FOLDERS):
            if top.name in FOLDERS:
                raise InputError(f"env.data must be the folder above {top.name}. Give env.test_split={top.name} too.")
            top = top / RELEASE if (top / RELEASE).is_dir() else top
        self.data = str(top)
        self.train_split = self.train_split or next((name for name in FOLDERS[:2] if (top / name).is_dir()), None)
        if not self.missing_data() and not self.listed()["test"]:
            raise InputError(f"{self.data}/{self.test_split} has no usable game of env.task={self.task}. {FETCH}")

    def missing_data(self) -> str | None:
        for folder in filter(None, (self.test_split, self.train_split)):
            if not Path(self.data or "", folder).is_dir():
                return f"there are no games in {Path(self.data or '', folder)}. {FETCH}"
        return None

    def missing_dependency(self, seeds: Iterable[int] = ()) -> str | None:
        if not importlib.util.find_spec("fast_downward"):
            return f"it {needs_extra('alfworld')}"
        return self.missing_data()

    def listed(self) -> Mapping[str, Sequence[tuple[str, str]]]:
        """Return each game's folder and type, by split. Types are interleaved, so the first games are an even mix."""
        top = Path(self.data or "")
        test = usable(top, self.test_split)
        train = usable(top, self.train_split) if self.train_split and self.train_split != self.test_split else []
        by_type = [
            {"test": [game for game in test if game[1] == kind]}
            | self.divided([game for game in train if game[1] == kind])
            for kind in (TYPES if self.task == "all" else self.task.split("+"))
        ]
        rounds = {split: zip_longest(*(splits[split] for splits in by_type)) for split in by_type[0]}
        return {split: list(filter(None, chain(*rounds[split]))) for split in rounds}

    def task_settings(self) -> dict[str, Any]:
        return super().task_settings() | {"data": DataPath(str(self.data), _hash_games)}

    def make_task(self, seed: int) -> Task:
        if missing := self.missing_dependency():
            raise InputError(f"env=alfworld cannot start: {missing}")
        from turnlab.envs.alfworld.games import as_task

        name, kind = self.numbered(seed)
        return as_task(Path(self.data or "", name, GAME), name, kind)

    def open(self) -> Env:
        from turnlab.envs.alfworld.env import ALFWorldEnv

        return ALFWorldEnv(self.expert == "searching")

    def supports(self, ability: str) -> bool:
        return ability in ("expert", "actions", "progress")


def _normalised_types(task: str) -> str:
    """Write `env.task` with our short names, in ALFWorld's order. It may use ALFWorld's numbers or long names."""
    if "all" in task.split("+"):
        return "all"
    short_names = {str(alias): name for number, name in enumerate(TYPES, 1) for alias in (number, name, TYPES[name])}
    for alias in set(task.split("+")) - short_names.keys():
        raise unknown("env.task", alias, ["all", *TYPES])
    asked = {short_names[alias] for alias in task.split("+")}
    return "all" if len(asked) == len(TYPES) else "+".join(name for name in TYPES if name in asked)


@cache
def _hash_games(data: str) -> str:
    """Hash only the usable games. The download also holds models and scenes, which no task reads."""
    top = Path(data)
    games = [name for folder in FOLDERS for name, _ in usable(top, folder)]
    return hashlib.sha256(repr([(name, DataPath(top / name / GAME).digest()) for name in games]).encode()).hexdigest()


@cache
def usable(top: Path, folder: str) -> list[tuple[str, str]]:
    """Return the folder and type of each game that ALFWorld's loader would keep, in a fixed shuffled order."""
    found, short_names = [], {long: short for short, long in TYPES.items()}
    for metadata in (top / folder).rglob(METADATA):
        name, game = metadata.parent.relative_to(top).as_posix(), metadata.with_name(GAME)
        if "movable" in name or "Sliced" in name or not game.is_file():
            continue
        kind = short_names.get(str(_read(metadata).get("task_type")))
        if kind and _read(game).get("solvable"):
            found.append((name, kind))
    return sorted(found, key=lambda game: hashlib.sha256(game[0].encode()).digest())


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path)))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). {FETCH}") from error


def forget_games() -> None:
    """Clear the caches of game files, so that the next command sees any edit."""
    _hash_games.cache_clear()
    usable.cache_clear()

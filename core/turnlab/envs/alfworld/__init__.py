"""ALFWorld's household tasks, from its official game files."""

import hashlib
import importlib.util
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest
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
GAME, ABOUT = "game.tw-pddl", "traj_data.json"
FETCH = (
    "Fetch them with: pip install alfworld && alfworld-download --data-dir FOLDER. Then set env.data or ALFWORLD_DATA."
)


@dataclass
class ALFWorldConfig(ListedConfig):
    packages = ("textworld",)

    name: str = "alfworld"
    split: str | None = setting(None, choices=tuple(dict.fromkeys([*SPLITS, *FOLDERS])), identity=False)
    data: str | None = setting(None, identity=False)  # a task holds its whole game, and tasks go into ids
    task: str = setting("all", identity=False)  # types, joined by +
    train_split: str | None = setting(None, choices=FOLDERS, identity=False)
    expert: str = setting("planner", choices=("planner", "searching"))
    test_split: str = setting("valid_seen", choices=FOLDERS, identity=False)

    def resolve(self) -> None:
        self.max_steps = self.max_steps or 24
        names = {str(key): name for n, name in enumerate(TYPES, 1) for key in (n, name, TYPES[name])}
        asked = list(TYPES) if "all" in self.task.split("+") else self.task.split("+")
        for name in set(asked) - names.keys():
            raise unknown("env.task", name, ["all", *TYPES])
        kinds = [name for name in TYPES if name in map(names.get, asked)]
        self.task = "all" if len(kinds) == len(TYPES) else "+".join(kinds)
        if self.split in FOLDERS[1:]:
            self.test_split, self.split = str(self.split), "test"
        top = Path(self.data or os.environ.get("ALFWORLD_DATA") or "~/.cache/alfworld").expanduser().resolve()
        if top.name in FOLDERS and not any((top / folder).is_dir() for folder in FOLDERS):
            raise InputError(f"env.data is the folder above {top.name}. Choose that with env.test_split={top.name}.")
        places = (top, top / "json_2.1.1", top / "alfworld" / "json_2.1.1")
        self.data = str(next((each for each in places if any((each / name).is_dir() for name in FOLDERS)), top))
        present = (folder for folder in FOLDERS[:2] if Path(self.data, folder).is_dir())
        self.train_split = self.train_split or next(present, None)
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
        """The types take turns, so that the first games of a split are an even mix."""
        folder = Path(self.data or "")
        by_type = [
            {
                "test": [game for game in usable(folder, self.test_split) if game[1] == kind],
                **self.divided([game for game in usable(folder, self._trained_on()) if game[1] == kind]),
            }
            for kind in (TYPES if self.task == "all" else self.task.split("+"))
        ]
        return {
            split: [game for turn in zip_longest(*(own[split] for own in by_type)) for game in turn if game]
            for split in by_type[0]
        }

    def _trained_on(self) -> str | None:
        return None if self.train_split == self.test_split else self.train_split

    def seeds(self, split: str, count: int, skip: int = 0, key: str | None = None) -> Sequence[int]:
        if count and split != "test" and not self._trained_on() and not self.missing_data():
            raise InputError(f"training needs games other than those of {self.test_split}: see env.train_split.")
        return super().seeds(split, count, skip, key)

    def task_settings(self) -> dict[str, Any]:
        names = ("name", "task", "train_split", "test_split")
        return {name: getattr(self, name) for name in names} | {"data": _Games(self.data)}

    def make_task(self, seed: int) -> Task:
        if lack := self.missing_dependency():
            raise InputError(f"env=alfworld cannot start: {lack}")
        from turnlab.envs.alfworld.games import as_task

        name, kind = self.numbered(seed)
        return as_task(Path(self.data or "", name, GAME), name, kind)

    def open(self) -> Env:
        from turnlab.envs.alfworld.env import ALFWorldEnv

        return ALFWorldEnv(self.expert == "searching")

    def supports(self, ability: str) -> bool:
        return ability in ("expert", "actions", "progress")


class _Games(DataPath):
    def digest(self) -> str:
        return _digest(Path(self))


@cache
def _digest(top: Path) -> str:
    """The download also holds models and scenes, which no task reads."""
    games = [name for folder in FOLDERS for name, _ in usable(top, folder)]
    return hashlib.sha256(repr([(name, DataPath(top / name / GAME).digest()) for name in games]).encode()).hexdigest()


@cache
def usable(top: Path, folder: str | None) -> list[tuple[str, str]]:
    """The games that ALFWorld's own loader keeps, each as its folder and type; shuffled once and for all."""
    found, kinds = [], {long: short for short, long in TYPES.items()}
    for about in (top / folder).rglob(ABOUT) if folder else ():
        name, game = about.parent.relative_to(top).as_posix(), about.with_name(GAME)
        if "movable" in name or "Sliced" in name or not game.is_file():
            continue
        if (kind := kinds.get(str(_read(about).get("task_type")))) and _read(game).get("solvable"):
            found.append((name, kind))
    return sorted(found, key=lambda game: hashlib.sha256(game[0].encode()).digest())


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path)))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). {FETCH}") from error


def forget_games() -> None:
    _digest.cache_clear()
    usable.cache_clear()

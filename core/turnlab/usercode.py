"""Imports the user's own code from `module:name`, and knows which of their files that takes."""

import ast
import importlib.util
import json
import re
import sys
import sysconfig
import traceback
from collections.abc import Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from turnlab import dependencies
from turnlab.settings import InputError, unknown

REFERENCE = re.compile(r"([A-Za-z_]\w*)(?:\.\w+)*:[\w./-]+")
COPIES = Path(__file__).resolve().parent.parent / "user"  # there only in a snapshot
ORIGINS = "origins.json"  # among the copies: the folder that each came from

found: dict[str, Path] = {}  # the user's modules that have been asked for, and the folder of each
_added_to_path: list[str] = []


def is_reference(value: object) -> bool:
    return isinstance(value, str) and bool(REFERENCE.fullmatch(value))


def load(reference: str, folder: Path | None = None) -> Any:
    name, _, attribute = reference.partition(":")
    module = import_module(name, folder)
    if not hasattr(module, attribute):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == name]
        raise InputError(f"in {getattr(module, '__file__', name)}: {unknown('name', attribute, own)}")
    return getattr(module, attribute)


def import_module(name: str, folder: Path | None = None) -> ModuleType:
    """From the installed packages, or else from `folder` or the current one."""
    top = name.partition(".")[0]
    if top == "__main__":
        raise InputError(
            "code in a notebook or in the running script cannot be stored with the runs. Save it in a file, such as "
            "mine.py, and name it as mine:Name."
        )
    dependencies.watch()
    if not _use_copies() and top not in (*found, "turnlab"):  # in a clone, ours would pass for the user's
        for place in (folder, Path.cwd()):
            if place and has(top, place) and str(place.resolve()) not in sys.path:
                sys.path.append(str(place.resolve()))  # last, so that no file hides a library
                _added_to_path.append(sys.path[-1])
        if home := _home(top):
            found[top] = home
    try:
        module = importlib.import_module(name)
        dependencies.reload_unwatched(name)
        return module
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name and f"{name}.".startswith(f"{error.name}."):
            near = [path.stem for place in (folder, Path.cwd()) if place for path in place.glob("*.py")]
            hint = "It is looked for beside the study file and in the current folder, and is named without .py."
            raise InputError(f"{unknown('module', name, near)} {hint}") from error
        raise InputError(f"importing {name} failed: {located(error)}") from error


def forget() -> None:
    """So that the user's modules are looked for and imported afresh."""
    for top, folder in found.items():
        for path in sources(top, folder):
            sys.modules.pop(path.removesuffix(".py").removesuffix("/__init__").replace("/", "."), None)
    dependencies.forget()
    sys.path[:] = [place for place in sys.path if place not in _added_to_path]
    _added_to_path.clear()
    found.clear()
    sources.cache_clear()
    importlib.invalidate_caches()


def located(error: BaseException) -> str:
    """The error, and the last line of the user's own code that led to it."""
    homes = tuple(map(str, (COPIES, *found.values())))
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename.startswith(homes)
        and not re.search(r"/(site-packages|core/turnlab|turnlab/\w+)/", frame.filename)
    ]
    where = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"


def _home(top: str) -> Path | None:
    """The folder that Python imports this from, unless it is a library's."""
    try:
        spec = importlib.util.find_spec(top)
    except ValueError:  # a module that was made without a file
        return None
    places = (spec.submodule_search_locations or [str(spec.origin)] * spec.has_location) if spec else []
    home = next((Path(place).resolve().parent for place in places), None)
    standard = home and home.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
    return None if not home or standard or {"site-packages", "dist-packages"} & set(home.parts) else home


def has(name: str, folder: Path) -> bool:
    return bool(_files(name.partition(".")[0], folder))


def _files(top: str, folder: Path) -> list[Path]:
    if (folder / f"{top}.py").is_file():
        return [folder / f"{top}.py"]
    inside = (folder / top).rglob("*.py") if (folder / top).is_dir() else []
    return sorted(path for path in inside if all(part.isidentifier() for part in path.relative_to(folder).parent.parts))


@cache
def sources(top: str, folder: Path) -> dict[str, bytes]:
    """By relative path: a module's code, and that of all it imports from the same folder."""
    code: dict[str, bytes] = {}
    names = [top]
    for name in names:
        for path in _files(name, folder):
            code[path.relative_to(folder).as_posix()] = text = path.read_bytes()
            names += sorted(other for other in imported(text) - {*names, "turnlab"} if _home(other) == folder)
    return code


def imported(text: bytes) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError):  # Python will say so, if that file is ever imported
        return set()
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level]
    return {name.partition(".")[0] for name in names}


@cache
def _use_copies() -> bool:
    if not (COPIES / ORIGINS).exists():
        return False
    sys.meta_path.insert(0, _Copies(json.loads((COPIES / ORIGINS).read_text())))
    return True


class _Copies:
    """Runs the copies with `__file__` naming the originals, so that they find the data files beside those."""

    def __init__(self, origins: dict[str, str]) -> None:
        self.origins = origins

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        home = self.origins.get(name.partition(".")[0])
        spec = PathFinder.find_spec(name, path or [str(COPIES)]) if home else None
        if home and spec and spec.origin and Path(spec.origin).is_relative_to(COPIES):
            assert isinstance(spec.loader, SourceFileLoader)  # which keeps the path of the copy
            spec.origin = str(home / Path(spec.origin).relative_to(COPIES))
            original = SourceFileLoader(name, spec.origin)
            spec.loader.get_resource_reader = original.get_resource_reader  # type: ignore[method-assign]
        return spec

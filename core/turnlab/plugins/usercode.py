"""Imports the user's own code from `module:name`, afresh for each command and each stage."""

import ast
import importlib.util
import json
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from turnlab.errors import InputError, unknown

REFERENCE = re.compile(r"([A-Za-z_]\w*)(?:\.\w+)*:[\w./-]+")
PACKAGE = Path(__file__).resolve().parents[1]
COPIES = "user"  # the folder of a snapshot that holds the user's modules
ORIGINS = "origins.json"  # among the copies: the folder that each came from
IMPORT_PATH = "TURNLAB_IMPORT_PATH"  # gives a job the command's sys.path
# These are never the user's code, even where they are installed from a clone.
LIBRARIES = ("torch", "transformers", "trl", "tokenizers", "textworld", "numpy", "peft")
NOT_THE_USERS = {*LIBRARIES, "accelerate", "datasets", "vllm", "turnlab", "__main__", "__mp_main__"}
_INSTALLED = re.compile(r"/((site|dist)-packages|__pycache__)(/|$)")


@dataclass
class _Scope:
    """The imports of one command, or of one stage."""

    older: set[str] = field(default_factory=set)  # the modules that were imported before it began
    hidden: dict[str, ModuleType] = field(default_factory=dict)  # older ones, which it imports afresh
    named: set[str] = field(default_factory=set)  # the modules that settings have named
    loaded: set[str] = field(default_factory=set)  # those of them from which a class or function was taken

    def hide(self, names: Sequence[str]) -> None:
        self.hidden |= {name: sys.modules.pop(name) for name in names}
        self.older -= set(names)


found: dict[str, Path] = {}  # the folder of each of the user's top-level modules that the command has named
_scopes = [_Scope()]


@contextmanager
def fresh_modules(is_stage: bool) -> Iterator[None]:
    """Import the user's modules afresh within this block, and put the earlier ones back after it."""
    scope, path, folders = _Scope(set(sys.modules)), list(sys.path), dict(found)
    if len(_scopes) > 1:  # an inline stage must not see what its command has imported
        scope.hide(list(modules()))
    if not is_stage:
        found.clear()
        sources.cache_clear()
    _scopes.append(scope)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        for name in modules():
            del sys.modules[name]
        sys.modules.update(_scopes.pop().hidden)
        sys.path[:] = path
        found.clear()
        found.update(folders)


def is_reference(value: object) -> bool:
    return isinstance(value, str) and bool(REFERENCE.fullmatch(value))


def load(reference: str, folder: Path | None = None) -> Any:
    name, _, attribute = reference.partition(":")
    _scopes[-1].loaded.add(name)
    module = import_module(name, folder)
    if not hasattr(module, attribute):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == name]
        raise InputError(f"in {getattr(module, '__file__', name)}: {unknown('name', attribute, own)}")
    return getattr(module, attribute)


def import_module(name: str, folder: Path | None = None) -> ModuleType:
    """Import a module from the installed packages, or else from `folder` or the current one."""
    top, scope = name.partition(".")[0], _scopes[-1]
    if top == "__main__":
        raise InputError(
            "code in a notebook or in the running script cannot be stored with the runs. Save it in a file, such as "
            "mine.py, and name it as mine:Name."
        )
    if name not in scope.named:
        scope.named.add(name)
        # These go last, so that no file hides a library.
        places = [str(place.resolve()) for place in (folder, Path.cwd()) if place and has(top, place)]
        places = [*os.environ.get(IMPORT_PATH, "").split(os.pathsep), *places]
        sys.path += [place for place in dict.fromkeys(places) if place and place not in sys.path]
        scope.hide(_imported_earlier(name))
        if home := _copied_from().get(top) or _home(top):
            found.setdefault(top, Path(home))
    try:
        return importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name and f"{name}.".startswith(f"{error.name}."):
            near = [path.stem for place in (folder, Path.cwd()) if place for path in place.glob("*.py")]
            hint = "It is looked for beside the study file and in the current folder, and is named without .py."
            raise InputError(f"{unknown('module', name, near)} {hint}") from error
        raise InputError(f"importing {name} failed: {located(error)}") from error


def _imported_earlier(name: str) -> list[str]:
    """List the user's modules that this one needs and that a notebook has imported already, perhaps before an edit."""
    tops, stale = [name.partition(".")[0]], []
    for top in tops:
        for older in [each for each in _scopes[-1].older if each.partition(".")[0] == top]:
            if source := source_of(older):
                stale.append(older)
                tops += sorted(imported(source.read_bytes()) - set(tops)) if source.is_file() else []
    return stale


def named() -> set[str]:
    """Return the top-level modules and packages that this command or stage has named."""
    return {name.partition(".")[0] for name in _scopes[-1].named}


def modules() -> dict[str, Path]:
    """Return the user's modules that this command or stage has imported, each with the file that it ran."""
    new = sys.modules.copy().keys() - _scopes[-1].older
    return {name: source for name in new if (source := source_of(name))}


def source_of(name: str) -> Path | None:
    """Return a module's file if it is the user's code, or None. An installed module counts if a setting names it."""
    facts = getattr(sys.modules.get(name), "__dict__", {})  # some libraries' modules work when asked for an attribute
    path = getattr(facts.get("__loader__"), "path", None)
    if not isinstance(path, str) or name.partition(".")[0] in NOT_THE_USERS:
        return None
    return Path(path).absolute() if name in _scopes[-1].loaded or is_users(path) else None


def is_users(path: str) -> bool:
    """Say whether a file can be the user's own, and belongs neither to Python, a library, turnlab nor the system."""
    return not _INSTALLED.search(path) and not f"{path}/".startswith(("<", *_others_folders()))


@cache
def _others_folders() -> tuple[str, ...]:
    folders = [
        sysconfig.get_path("stdlib"),
        str(
            Path(sysconfig.get_path("stdlib")).with_name(f"python{sys.version_info.major}{sys.version_info.minor}.zip")
        ),
        str(Path(__file__).parents[1]),
        "/proc",
        "/sys",
        "/dev",
        "/etc",
        "/usr/share",
    ]
    folders += [str(Path("~/.cache").expanduser()), os.environ.get("XDG_CACHE_HOME", "")]
    folders += [f"{os.environ['HF_HOME']}/{part}" for part in ("hub", "datasets", "modules") if "HF_HOME" in os.environ]
    # `pip install --target` puts libraries anywhere, even beside the user's code, and lists their files.
    for place in (Path(each).absolute() for each in sys.path if not _INSTALLED.search(each)):
        records = "".join(record.read_text(encoding="utf-8") for record in place.glob("*.dist-info/RECORD"))
        folders += [str(place / top) for top in set(re.findall(r"^\w[^/,]*", records, re.MULTILINE))]
    return tuple(f"{form}/" for folder in folders if folder for form in (folder, Path(folder).resolve()))


def located(error: BaseException) -> str:
    """Describe an error, with the last line of the user's own code that led to it."""
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
    where = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{where}"


def _home(top: str) -> Path | None:
    """Return the folder that Python imports a top-level module from, unless it is a library's."""
    try:
        spec = None if top in NOT_THE_USERS else importlib.util.find_spec(top)
    except ValueError:  # a module that was made without a file
        return None
    places = (spec.submodule_search_locations or [str(spec.origin)] * spec.has_location) if spec else []
    return next((Path(place).resolve().parent for place in places if is_users(str(Path(place).resolve()))), None)


def has(name: str, folder: Path) -> bool:
    return bool(_files(name.partition(".")[0], folder))


def _files(top: str, folder: Path) -> list[Path]:
    if (folder / f"{top}.py").is_file():
        return [folder / f"{top}.py"]
    inside = (folder / top).rglob("*.py") if (folder / top).is_dir() else []
    return sorted(path for path in inside if all(part.isidentifier() for part in path.relative_to(folder).parent.parts))


@cache
def sources(top: str, folder: Path) -> dict[str, bytes]:
    """Return a module's code, and that of all it imports from the same folder, as the command first found them."""
    return read_sources(top, folder, lambda other: _home(other) == folder)


def read_sources(top: str, folder: Path, is_beside: Callable[[str], bool]) -> dict[str, bytes]:
    """Read a module's files, by their paths in the folder, and follow its imports of the modules beside it."""
    code: dict[str, bytes] = {}
    names = [top]
    for name in names:
        for path in _files(name, folder):
            code[path.relative_to(folder).as_posix()] = text = path.read_bytes()
            names += sorted(filter(is_beside, imported(text) - set(names)))
    return code


@cache
def imported(text: bytes) -> set[str]:
    """Return the top-level modules that some code's `import` statements name."""
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError):  # Python will say so, if that file is ever imported
        return set()
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level]
    return {name.partition(".")[0] for name in names}


@cache
def _copied_from() -> dict[str, str]:
    """Make a job import the snapshot's copies of the user's modules, and return each module's original folder."""
    if not (path := PACKAGE.with_name(COPIES) / ORIGINS).exists():
        return {}
    sys.meta_path.insert(0, _CopyFinder())
    return dict(json.loads(path.read_text()))


class _CopyFinder:
    """An import finder for the snapshot's copies. `__file__` names the original, so data files beside it are found."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        home, copies = _copied_from().get(name.partition(".")[0]), PACKAGE.with_name(COPIES)
        spec = PathFinder.find_spec(name, path or [str(copies)]) if home else None
        if home and spec and spec.origin and Path(spec.origin).is_relative_to(copies):
            assert isinstance(spec.loader, SourceFileLoader)  # which keeps the path of the copy
            spec.origin = str(home / Path(spec.origin).relative_to(copies))
            original = SourceFileLoader(name, spec.origin)
            spec.loader.get_resource_reader = original.get_resource_reader  # type: ignore[method-assign]
        return spec

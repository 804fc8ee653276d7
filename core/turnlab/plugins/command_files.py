"""Finds the scripts and files that a study's `command` depends on."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from turnlab.plugins import usercode
from turnlab.plugins.dependencies import Dependency

HOME = "<command>"  # in `usercode.found`: the folder that the program runs in, from which its files' paths start


def named_files(words: Sequence[str], folder: Path) -> list[Path]:
    """List the files that a command names: as a word, after a `=`, in a line for a shell, or after `-m`."""
    parts = [part for word in words for part in re.split(r"""[\s;&|,='"\[\]]+""", word)]
    names = [*words, *(word.partition("=")[2] for word in words), *parts]
    modules = [word.replace(".", "/") for flag, word in itertools.pairwise(parts) if flag == "-m"]
    names += [f"{module}{ending}" for module in modules for ending in (".py", "/__main__.py")]
    paths = (Path(os.path.normpath(folder / name)) for name in names)
    found = {path for path in paths if os.path.isfile(path)}  # noqa: PTH113 (a word may be too long for a path)
    return sorted(path for path in found if usercode.is_users(str(path)) and not _is_installed_program(path))


def _is_installed_program(path: Path) -> bool:
    """Say whether a file is one of the system's programs or a Python environment's, such as .venv/bin/torchrun."""
    return str(path.parent) in ("/bin", "/usr/bin") or (path.parent.name == "bin" and any(path.parent.glob("python*")))


def dependencies(words: Sequence[str], inputs: Sequence[str], folder: Path) -> list[Dependency]:
    """List the files that a command names, the modules that those import from beside them, and its `inputs`."""
    paths = {*named_files(words, folder), *(folder / name for name in inputs)}
    paths |= {module for path in paths if path.suffix == ".py" for module in _imported_by(path, folder)}
    return [as_dependency(path, folder) for path in sorted(paths)]


def as_dependency(path: Path, folder: Path) -> Dependency:
    name = os.path.relpath(path, folder) if path.is_relative_to(folder) else str(path)
    if path.is_dir():
        return Dependency("folder", name, HOME)
    return Dependency("module" if path.suffix == ".py" else "file", name, HOME)


def _imported_by(script: Path, folder: Path) -> Iterator[Path]:
    """Yield the files of the modules that a script can import from its own folder, or from the command's."""
    tops = set(usercode.imported(script.read_bytes()))
    if script.is_relative_to(folder) and script.with_name("__init__.py").exists():  # its imports may be relative
        tops.add(script.relative_to(folder).parts[0])
    for place, top in itertools.product({script.parent, folder}, tops):
        yield from map(place.joinpath, usercode.read_sources(top, place, partial(usercode.has, folder=place)))

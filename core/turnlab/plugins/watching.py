"""Finds out what a running stage depends on: the user's modules, and all that those read.

Python's audit hook reports each file that is opened, each folder that is listed and each module that is run. They
count if the user's code is on the call stack. What a child process or a C library opens is not seen.
"""

import glob
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from itertools import takewhile
from pathlib import Path
from types import FrameType
from typing import Any

from turnlab.data.files import file_digest
from turnlab.plugins import dependencies, usercode
from turnlab.plugins.dependencies import ABSENT, Dependency

SEARCHES = {"pathlib.Path.glob", "pathlib.Path.rglob", "glob.glob/2", "os.walk"}
EVENTS = {"open", "exec", "sqlite3.connect", "os.rename", "os.listdir", "os.scandir", *SEARCHES}
MOST_VERSIONS = 2  # of an input during one stage. A file with more is a child process's output, and was not edited.


class Watch:
    """Collects what the user's code reads during one stage."""

    def __init__(self, out: Path, covered: Iterable[Path]) -> None:
        """Start a watch that ignores `covered`, the files and folders whose contents are already in the stage's id."""
        self.out = out.resolve()
        self.covered = [form for path in covered for form in (_absolute(path), path.resolve())]
        self.variables, self.variables_read = dependencies.command_variables(), set[str]()
        self.code: dict[Path, bytes] = {}  # as it was when it ran
        self.read: dict[Path, list[str]] = defaultdict(list)  # the versions of each file, in order
        self.written: set[Path] = set()  # a log or a cache is output, even if it is read back
        self.writable: set[Path] = set()  # opened for reading and writing, as a database is: output if it changes
        self.searched: set[tuple[Path, str]] = set()  # folders, each with a pattern
        self.listed: set[Path] = set()  # folders that were listed with no pattern
        self.looked_into: set[Path] = set()  # those of them that the user's code listed itself, and not a library
        self.tools: set[tuple[str, str]] = set()  # by module and function
        self.packages: set[str] = set()

    def versions(self) -> dict[Dependency, str]:
        """Return all that the stage has depended on so far, with the version that it first saw."""
        sources = {name: self._code_of(path) for name, path in usercode.modules().items()}
        found = {self._in_module("module", name): dependencies.code_version(code) for name, code in sources.items()}
        for module, function in (tool for tool in self.tools if tool[0] in sources):
            found[self._in_module("tool", module, function)] = dependencies.docstring_version(sources[module], function)
        for path in self.code.keys() - usercode.modules().values():  # as by runpy
            if self._is_input(path):
                found[Dependency("module", *self._place(path))] = dependencies.code_version(self.code[path])

        files = [path for path in list(self.read) if self._is_input(path)]
        found |= {Dependency("file", *self._place(path)): self.read[path][0] for path in files}
        # Code that lists a folder and reads its .json files would also read one that is added.
        listings = self.searched | {(path.parent, f"*{path.suffix}") for path in files if path.parent in self.listed}
        # Any name in a listed folder may matter, unless the code reads files there and none in its subfolders.
        nested = {folder for path in files for folder in path.parent.parents}
        flat = {path.parent for path in files} - nested
        listings |= {(folder, "*") for folder in self.looked_into - flat}
        for folder, pattern in listings:
            if self._is_input(folder) and not (self.written and self.written.intersection(folder.glob(pattern))):
                version = dependencies.listing_version(folder, pattern, self.out)
                found[Dependency("listing", *self._place(folder), pattern)] = version

        found |= {Dependency("variable", name): self.variables.get(name, ABSENT) for name in self.variables_read.copy()}
        libraries = usercode.named().union(*map(usercode.imported, sources.values())) - sources.keys()
        for name in self.packages.union(*map(_packages_with, libraries & sys.modules.keys())):
            if installed := dependencies.package_version(name):
                found[Dependency("package", name)] = installed
        return found

    def note_outputs(self) -> None:
        """Note the files that the code both read and wrote, since other stages may only have read them."""
        for path in self.read.keys() & self.written:
            if version := file_digest(path):
                note = dependencies.output_note(self.out, Dependency("file", *self._place(path)))
                note.parent.mkdir(exist_ok=True)
                note.write_text(version)

    def _code_of(self, path: Path) -> bytes:
        if path not in self.code:
            self.code[path] = path.read_bytes() if path.is_file() else b""
        return self.code[path]

    def _in_module(self, kind: Any, module: str, function: str = "") -> Dependency:
        original = _absolute(str(sys.modules[module].__file__))
        return Dependency(kind, *self._place(original), f"{module}:{function}" if function else module)

    def _place(self, path: Path) -> tuple[str, str]:
        """Return a file's path relative to a user module's folder, and that module, so that a project can be moved."""
        for top in sorted(usercode.named() & usercode.found.keys()):
            if path.is_relative_to(usercode.found[top]):
                return path.relative_to(usercode.found[top]).as_posix(), top
        return os.path.relpath(path, self.out), ""

    def _is_input(self, path: Path) -> bool:
        versions = self.read.get(path, [""])
        is_changed = path in self.writable and versions[0] != (file_digest(path) or ABSENT)
        is_output = path in self.written or is_changed or len(versions) > MOST_VERSIONS
        is_temporary = versions[0] != ABSENT and not path.exists()
        return not (is_output or is_temporary or any(map(path.is_relative_to, self.covered)))

    def note(self, event: str, path: Path, arguments: tuple[Any, ...], caller: FrameType) -> None:
        module, flags = str(caller.f_globals.get("__name__")), arguments[2] if event == "open" else 0
        if event == "exec":
            self._code_of(path)
        elif event in SEARCHES:
            self.searched.add(_search_of(event, path, arguments))
        elif module.startswith(("importlib._", "_frozen_importlib", "linecache", "tokenize")):
            pass  # an import or a traceback reads code, which counts by what it does and not by its bytes
        elif event in ("os.listdir", "os.scandir"):
            if caller.f_code.co_name == "iterdir" or not module.startswith(("glob", "os", "pathlib")):
                self.listed.add(path)
            if caller.f_code.co_name == "iterdir" or _is_users(caller):
                self.looked_into.add(path)
        elif event == "os.rename" or flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND):
            self.written.add(path)
        elif not path.is_dir():
            if (version := file_digest(path) or ABSENT) not in self.read[path][: MOST_VERSIONS + 1]:
                self.read[path].append(version)
            if event == "sqlite3.connect" or flags & os.O_RDWR:
                self.writable.add(path)


_watch: Watch | None = None
_thread = threading.local()  # `busy` while the hook works, since hashing a file opens it


@contextmanager
def watching(watch: Watch, has_user_code: bool) -> Iterator[None]:
    """Record reads in `watch` during this block. Audit hooks are permanent, so they are added only for user code."""
    global _watch
    if has_user_code:
        _add_hooks()
    _watch = watch
    try:
        yield
    finally:
        _watch = None
        watch.note_outputs()


def versions_so_far() -> dict[Dependency, str]:
    return _watch.versions() if _watch else {}


def note_packages(names: Iterable[str]) -> None:
    if _watch:
        _watch.packages.update(names)


def note_tool(function: Callable[..., Any]) -> None:
    if _watch:
        _watch.tools.add((getattr(function, "__module__", ""), getattr(function, "__name__", "")))


@cache
def _add_hooks() -> None:
    usercode.is_users("")  # which reads the environment, and so must not first be called from a hook
    sys.addaudithook(_hook)
    # Reading a variable raises no audit event.
    environment: Any = type(os.environ)
    get_item, keys = environment.__getitem__, environment.keys

    def noting_item(self: Any, name: str) -> Any:
        caller: Any = sys._getframe(1)
        while (
            caller.f_code.co_name in ("get", "getenv", "__contains__", "expandvars")
            and not _is_users(caller)
            and caller.f_back
        ):
            caller = caller.f_back
        is_copying = getattr(_thread, "copying", None) == (id(caller), caller.f_lasti)  # as in dict(os.environ)
        if _watch and isinstance(name, str) and _is_users(caller) and not is_copying:
            _watch.variables_read.add(name)
        return get_item(self, name)

    def noting_keys(self: Any) -> Any:
        _thread.copying = id(sys._getframe(1)), sys._getframe(1).f_lasti
        return keys(self)

    environment.__getitem__, environment.keys = noting_item, noting_keys


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in EVENTS or not (watch := _watch) or getattr(_thread, "busy", False):
        return
    name = getattr(arguments[0], "co_filename", None) if event == "exec" else arguments[event == "os.rename"]
    if event == "glob.glob/2" and isinstance(name, str):
        name = Path(arguments[2] or "", name)
    if isinstance(name := "." if name is None else name, str | bytes | os.PathLike):
        _thread.busy = True
        try:
            with suppress(OSError, ValueError):  # a bad name: the call that is being reported will say so
                name, caller = os.fsdecode(name), sys._getframe(1)
                if (
                    usercode.is_users(name)
                    and usercode.is_users(str(path := _absolute(name)))
                    and _for_the_user(caller)
                ):
                    watch.note(event, path, arguments, caller)
        finally:
            _thread.busy = False


def _for_the_user(frame: FrameType | None) -> bool:
    """Say whether a call is made for the user's code. User code that merely called turnlab does not count."""
    is_under_user_code = is_under_turnlab = False
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith("turnlab."):
            if is_under_user_code or frame.f_code is usercode.import_module.__code__:
                return True
            is_under_turnlab = True
        is_under_user_code |= _is_users(frame)
        frame = frame.f_back
    # A thread pool may run a library's function for the user, with none of their code on its stack.
    return not is_under_turnlab and threading.current_thread() is not threading.main_thread()


def _is_users(frame: FrameType) -> bool:
    return bool(usercode.source_of(str(frame.f_globals.get("__name__"))))


def _search_of(event: str, path: Path, arguments: tuple[Any, ...]) -> tuple[Path, str]:
    if event == "glob.glob/2":
        folder = Path(*takewhile(lambda part: not glob.has_magic(part), path.parts[:-1]))
        return folder, path.relative_to(folder).as_posix()
    return path, "**/*" if event == "os.walk" else "**/" * event.endswith("rglob") + str(arguments[1])


def _absolute(name: str | Path) -> Path:
    """Make a path absolute without following links, so that pointing one elsewhere changes the file of that name."""
    return Path(os.path.normpath(Path(name).absolute()))


@cache
def _packages_with(top: str) -> list[str]:
    """Name the installed packages that provide a module. Python's own and the numerical libraries do not count."""
    if top in sys.stdlib_module_names or top in usercode.NOT_THE_USERS:
        return []
    return [top] if dependencies.package_version(top) else metadata.packages_distributions().get(top, [])

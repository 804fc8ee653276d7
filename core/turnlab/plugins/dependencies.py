"""What a stage depends on besides its settings, and which version of each such thing there is now."""

import ast
import hashlib
import json
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Literal, NamedTuple

from turnlab.data.files import DataPath, file_digest
from turnlab.plugins import usercode
from turnlab.redaction import is_secret

ABSENT = "absent"  # the version of a file or variable that was looked for in vain
COMMAND_VARIABLES = "TURNLAB_VARIABLES"  # gives a job the versions of the command's environment variables
# These differ from one shell or job to the next, and say where code runs rather than what it does.
_OF_THE_SESSION = re.compile(
    r"PATH|PYTHON\w*|LD_\w+|HOME|USER|PWD|TMPDIR|TERM|DISPLAY|HOSTNAME|(SLURM|SSH|XDG|CUDA|TURNLAB)_\w+"
    r"|(LOCAL_)?RANK|WORLD_SIZE|\w+_NUM_THREADS|\w+_(proxy|PROXY)"
)


class Dependency(NamedTuple):
    kind: Literal["module", "tool", "file", "folder", "listing", "variable", "package", "turnlab"]
    name: str  # a path, or the name of the variable or package
    home: str = ""  # the user's module from whose folder the path starts. Without one, it starts from `out`.
    detail: str = ""  # a module's name; a tool's, as module:function; or a listing's pattern

    def __str__(self) -> str:
        """Describe the dependency in words, for a message."""
        words = {
            "tool": f"the docstring of {self.detail}",
            "listing": f"the list of {os.path.normpath(Path(self.name, self.detail))}",
            "variable": f"the environment variable {self.name}",
            "package": f"the version of {self.name}",
            "turnlab": f"turnlab's own {self.name}",
        }
        return words.get(self.kind, self.name)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]


@cache
def code_version(source: bytes) -> str:
    """Hash code without its comments and layout; and without its docstrings, unless it reads them."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # as for a compiled module
        return hashlib.sha256(source).hexdigest()[:12]
    if not re.search(r"\b(__doc__|getdoc|get_json_schema)\b", ast.unparse(tree)):
        for node in ast.walk(tree):
            if isinstance(body := getattr(node, "body", None), list):
                body[:] = [each for each in body if not _does_nothing(each)]
    return digest(ast.unparse(tree))


def _does_nothing(node: ast.AST) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def docstring_version(source: bytes, function: str) -> str:
    """Hash the docstring of a tool, which the model is shown."""
    try:
        nodes = [node for node in ast.walk(ast.parse(source)) if getattr(node, "name", None) == function]
    except (SyntaxError, ValueError):
        return ABSENT
    return digest(repr([ast.get_docstring(n) for n in nodes if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)]))


def listing_version(folder: Path, pattern: str, out: Path) -> str:
    """Hash the names that match a pattern, other than hidden files and what turnlab writes."""
    ours = (out / "results", out / "reports")
    paths = (path for path in folder.glob(pattern) if not any(map(path.is_relative_to, ours)))
    names = (path.relative_to(folder).as_posix() for path in paths)
    return digest(repr(sorted(name for name in names if not re.search(r"(^|/)(\.|__pycache__)", name))))


def output_note(out: Path, file: Dependency) -> Path:
    """Return the path of the note that records the version of `file` which the user's own code last wrote."""
    return out / "results" / "runs" / "outputs" / digest(repr(tuple(file)))


def command_variables() -> dict[str, str]:
    """Return the versions of the command's environment variables. A job's set-up may have changed its own."""
    if COMMAND_VARIABLES in os.environ:
        return dict(json.loads(os.environ[COMMAND_VARIABLES]))
    # A secret counts as unset, so that a new API key redoes nothing.
    inputs = (item for item in os.environ.items() if not _OF_THE_SESSION.fullmatch(item[0]) and not is_secret(*item))
    return {name: digest(value) for name, value in inputs}


@cache
def package_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


@dataclass
class Present:
    """The current version of each module, file, variable and package that a stage may depend on."""

    out: Path
    package: Path = usercode.PACKAGE  # turnlab, as that stage would run it
    copies: Mapping[str, bytes] = field(default_factory=dict)  # the user's modules in its snapshot, by path
    edits: Collection[Dependency] = ()  # turnlab's own files that have uncommitted edits
    _versions: dict[Dependency, str | None] = field(default_factory=dict)

    def version(self, dependency: Dependency) -> str | None:
        """Return a dependency's current version, or None if unknown, as in a store copied to another machine."""
        if dependency not in self._versions:
            self._versions[dependency] = self._look_up(dependency)
        return self._versions[dependency]

    def is_output(self, dependency: Dependency) -> bool:
        """Say whether a file, such as a cache, was last written by the user's code, and so does not count as edited."""
        note = output_note(self.out, dependency)
        return note.exists() and note.read_text() == self.version(dependency)

    def path_of(self, dependency: Dependency) -> Path | None:
        start = usercode.found.get(dependency.home) if dependency.home else self.out.resolve()
        return start and Path(os.path.normpath(start / dependency.name))

    def _look_up(self, dependency: Dependency) -> str | None:
        kind, name, _, detail = dependency
        if kind == "variable":
            return command_variables().get(name, ABSENT)
        if kind == "package":
            return package_version(name)
        path = self.package / name if kind == "turnlab" else self.path_of(dependency)
        if kind in ("module", "tool", "turnlab"):
            module, _, function = detail.partition(":")
            if (source := self._source(module, path)) is not None:
                return docstring_version(source, function) if kind == "tool" else code_version(source)
        if not path or not (dependency.home or path.parent.exists()):
            return None
        if kind == "folder":
            return DataPath(path).digest()[:12]
        return listing_version(path, detail, self.out.resolve()) if kind == "listing" else file_digest(path) or ABSENT

    def _source(self, module: str, path: Path | None) -> bytes | None:
        """Read a module where Python now finds it, which may be another folder than the stage found it in."""
        for name in (f"{module.replace('.', '/')}{ending}" for ending in (".py", "/__init__.py")):
            if name in self.copies:
                return self.copies[name]
        path = usercode.source_of(module) or path
        return path.read_bytes() if path and path.is_file() else None

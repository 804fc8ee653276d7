"""Copies of a repository, and the changes between them. An agent writes in these, so no link is followed out of one."""

import filecmp
import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

Changes = dict[str, bytes | None]  # by path: its contents, or None where it is gone
LEFT_OUT = (".git", ".hg", "__pycache__", ".pytest_cache", ".venv", ".tox")  # history and bytecode may hold the fix
scratch = partial(tempfile.TemporaryDirectory, prefix="turnlab-", ignore_cleanup_errors=True)


class Broken(Exception):
    """An instance cannot be set up."""


def inside(root: Path, name: str) -> Path | None:
    """Resolve a path under `root`, or return None if it or a symbolic link leads outside.

    `view` and `edit` run outside the sandbox, and rely on this. No process survives between steps, so none can swap a
    link after the check.
    """
    with suppress(OSError, RuntimeError, ValueError):  # a loop of links, or a NUL
        if (path := (root / name).resolve()).is_relative_to(root.resolve()):
            return path
    return None


def read(root: Path, name: str) -> bytes | None:
    """Return the contents of a file under `root`, or None if there is no such file."""
    path = inside(root, name)
    return path.read_bytes() if path and path.is_file() else None


def copy(source: Path, target: Path) -> Path:
    return shutil.copytree(source, target, symlinks=True, ignore=shutil.ignore_patterns(*LEFT_OUT), dirs_exist_ok=True)


@contextmanager
def changed_copy(base: Path, changes: Changes) -> Iterator[Path]:
    """Make a temporary copy of a folder, with some changes."""
    with scratch() as parent:
        folder = copy(base, Path(parent, "copy"))
        apply(changes, folder)
        yield folder


def git(folder: Path, *words: str, given: bytes = b"", **more: str) -> bytes:
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    variables["GIT_CEILING_DIRECTORIES"] = str(folder.resolve().parent)
    result = subprocess.run(["git", *words], cwd=folder, input=given, capture_output=True, env=variables | more)
    if result.returncode:
        raise Broken(f"git: {result.stderr.decode(errors='replace').strip()}")
    return result.stdout


def export(source: Path, commit: str, target: Path) -> None:
    """Copy a commit's files, or the folder's if none is given, to `target`. `git archive` could leave some out."""
    if not commit:
        shutil.copytree(source, target, symlinks=True, ignore=partial(_not_source, source), dirs_exist_ok=True)
        return
    with scratch() as empty:
        for words in (("read-tree", commit), ("checkout-index", "--all", f"--prefix={target.absolute()}/")):
            git(source, f"--work-tree={empty}", *words, GIT_INDEX_FILE=f"{empty}/index")


def _not_source(top: Path, folder: str | Path, names: list[str]) -> set[str]:
    """Return the names in a folder that are not source code. A build or a virtual environment may hold the fix."""
    unwanted = (*LEFT_OUT, ".env", *(("build", "dist") if Path(folder) == top else ()))
    return {name for name in names if name in unwanted or Path(folder, name, "pyvenv.cfg").exists()}


def sources(top: Path) -> Iterator[Path]:
    """Yield the files that `export` copies from a folder."""
    for parent, folders, names in os.walk(top):
        unwanted = _not_source(top, parent, folders + names)
        folders[:] = set(folders) - unwanted
        yield from filter(Path.is_file, (Path(parent, name) for name in set(names) - unwanted))


def files(root: Path) -> set[str]:
    """Return the relative paths of the readable files under `root`, without links and special files."""
    found = set()
    for parent, folders, names in os.walk(root):
        folders[:] = set(folders) - set(LEFT_OUT)
        for path in (Path(parent, name) for name in names):
            with suppress(OSError):
                if stat.S_ISREG(path.lstat().st_mode) and os.access(path, os.R_OK):
                    found.add(path.relative_to(root).as_posix())
    return found


def changes(base: Path, other: Path, wanted: Callable[[str], bool] = bool) -> Changes:
    """Return the changes that turn `base` into `other`, in the paths that are `wanted`."""
    before, after = files(base), files(other)
    filecmp.clear_cache()
    differing = {name for name in before & after if not filecmp.cmp(base / name, other / name)}
    names = filter(wanted, sorted(differing | (before ^ after)))
    return {name: (other / name).read_bytes() if name in after else None for name in names}


def effect_of(patch: str, base: Path) -> Changes:
    """Return the changes that a patch would make to a folder."""
    if not patch.strip():
        return {}
    with scratch(dir=base.parent) as folder:  # git writes new files, so hard links to the old ones will do
        shutil.copytree(base, folder, symlinks=True, copy_function=os.link, dirs_exist_ok=True)
        git(Path(folder), "apply", "--whitespace=nowarn", given=(patch.removesuffix("\n") + "\n").encode())
        return changes(base, Path(folder))


def apply(changes: Changes, root: Path) -> None:
    """Make changes under `root`, deletions first. A file is skipped if a folder or another file is in its way."""
    for name, content in sorted(changes.items(), key=lambda change: change[1] is not None):
        with suppress(FileExistsError, IsADirectoryError, NotADirectoryError):
            path = inside(root, name)
            if path and content is None:
                path.unlink(missing_ok=True)
            elif path and content is not None:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)

"""Copies of a repository, and the changes between them. An agent writes in these, so no link is followed out of one."""

import filecmp
import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

Changes = dict[str, bytes | None]  # by path: its contents, or None where it is gone
LEFT_OUT = (".git", ".hg", "__pycache__", ".pytest_cache", ".venv", ".tox")  # history and bytecode may hold the fix


class Broken(Exception):
    """An instance cannot be set up."""


def inside(root: Path, name: str) -> Path | None:
    with suppress(OSError, RuntimeError, ValueError):  # a loop of links, or a NUL
        if (path := (root / name).resolve()).is_relative_to(root.resolve()):
            return path
    return None


def copy(source: Path, target: Path) -> Path:
    return shutil.copytree(source, target, symlinks=True, ignore=shutil.ignore_patterns(*LEFT_OUT), dirs_exist_ok=True)


def git(folder: Path, *words: str, given: bytes = b"", **more: str) -> bytes:
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    variables["GIT_CEILING_DIRECTORIES"] = str(folder.resolve().parent)
    ran = subprocess.run(["git", *words], cwd=folder, input=given, capture_output=True, env=variables | more)
    if ran.returncode:
        raise Broken(f"git: {ran.stderr.decode(errors='replace').strip()}")
    return ran.stdout


def export(source: Path, commit: str, target: Path) -> None:
    """A commit's files, or with none the folder's. `git archive` would leave out what attributes tell it to."""
    if not commit:
        shutil.copytree(source, target, symlinks=True, ignore=partial(_not_source, source), dirs_exist_ok=True)
        return
    with tempfile.TemporaryDirectory() as scratch:
        for words in (("read-tree", commit), ("checkout-index", "--all", f"--prefix={target.absolute()}/")):
            git(source, f"--work-tree={scratch}", *words, GIT_INDEX_FILE=f"{scratch}/index")


def _not_source(top: Path, folder: str | Path, names: list[str]) -> set[str]:
    """A build or a virtual environment may hold the fix."""
    unwanted = (*LEFT_OUT, ".env", *(("build", "dist") if Path(folder) == top else ()))
    return {name for name in names if name in unwanted or Path(folder, name, "pyvenv.cfg").exists()}


def sources(top: Path) -> Iterator[str]:
    """The files that `export` takes from a folder."""
    for parent, folders, names in os.walk(top):
        unwanted = _not_source(top, parent, folders + names)
        folders[:] = set(folders) - unwanted
        paths = (Path(parent, name) for name in set(names) - unwanted)
        yield from (path.relative_to(top).as_posix() for path in paths if path.is_file())


def files(root: Path) -> set[str]:
    """The regular ones."""
    found = set()
    for parent, folders, names in os.walk(root):
        folders[:] = set(folders) - set(LEFT_OUT)
        for path in (Path(parent, name) for name in names):
            with suppress(OSError):
                if stat.S_ISREG(path.lstat().st_mode) and os.access(path, os.R_OK):
                    found.add(path.relative_to(root).as_posix())
    return found


def changed(base: Path, other: Path) -> dict[str, bool]:
    """The paths that differ, each with whether `other` has it."""
    before, after = files(base), files(other)
    filecmp.clear_cache()
    differing = {name for name in before & after if not filecmp.cmp(base / name, other / name)}
    return {name: name in after for name in sorted(differing | (before ^ after))}


def effect_of(patch: str, base: Path) -> Changes:
    if not patch.strip():
        return {}
    with tempfile.TemporaryDirectory(dir=base.parent) as scratch:  # git writes new files, so links to the old will do
        shutil.copytree(base, scratch, symlinks=True, copy_function=os.link, dirs_exist_ok=True)
        git(Path(scratch), "apply", "--whitespace=nowarn", given=(patch.removesuffix("\n") + "\n").encode())
        return {
            name: Path(scratch, name).read_bytes() if there else None
            for name, there in changed(base, Path(scratch)).items()
        }


def apply(changes: Changes, root: Path) -> None:
    """Passes over a file that a folder is in the way of."""
    for name, content in sorted(changes.items(), key=lambda change: change[1] is not None):
        with suppress(FileExistsError, IsADirectoryError, NotADirectoryError):
            if (path := inside(root, name)) and content is None:
                path.unlink(missing_ok=True)
            elif path and content is not None:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)

"""Copies of turnlab's code and the user's, inside the store. Jobs run these, so no edit reaches a queued job."""

import json
import platform
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from turnlab.data.files import file_digest
from turnlab.errors import InputError
from turnlab.plugins import usercode
from turnlab.plugins.dependencies import Dependency, Present, code_version, digest, package_version
from turnlab.plugins.usercode import PACKAGE
from turnlab.store import BEHAVIOUR
from turnlab.store.files import read_json, write_json
from turnlab.store.origin import Origin

# No edit to these parts of turnlab changes what a stage computes.
NOT_RESULTS = ("analysis", "api.py", "cli", "launch", "logs", "report", "stats", "store", "study", "tools")
CODE = (".py", ".js", ".html")  # the rest is the shipped models, whose contents go into ids
DESCRIPTION = "snapshot.json"


@dataclass(frozen=True)
class Snapshot:
    name: str  # hashes every file
    source: str  # hashes the code that results depend on
    commit: str | None
    edits: dict[str, str] = field(default_factory=dict)  # as `own_edits`


def _files(package: Path) -> list[Path]:
    found = (path.relative_to(package) for path in package.rglob("*") if path.is_file())
    return sorted(path for path in found if not {"__pycache__", "_bundled"} & set(path.parts))


def _affects_results(path: Path) -> bool:
    return path.suffix in CODE and path.parts[0] not in NOT_RESULTS


def _hashes(package: Path) -> tuple[str, str]:
    """Return a hash of all the package's files, and one of those that results depend on."""
    files = {path: (path.as_posix(), file_digest(package / path)) for path in _files(package)}
    return digest(repr(list(files.values()))), digest(repr([files[path] for path in files if _affects_results(path)]))


def _git(*words: str) -> bytes:
    if not (PACKAGE.parent.parent / ".git").exists() or not shutil.which("git"):
        return b""
    return subprocess.run(["git", "--no-optional-locks", "-C", str(PACKAGE), *words], capture_output=True).stdout


@cache
def _uncommitted() -> list[str]:
    return _git("diff", "HEAD", "--name-only", "--relative", "--diff-filter=M").decode().splitlines()


@cache
def own_edits() -> dict[str, str]:
    """Return the versions of turnlab's files that have been edited in a clone, and not committed.

    They count as the user's code. Once they are committed, it is for `BEHAVIOUR` to say whether results change.
    """
    if PACKAGE.with_name(DESCRIPTION).exists():
        return current().edits
    edited = [name for name in _uncommitted() if _affects_results(Path(name))]
    versions = {name: code_version((PACKAGE / name).read_bytes()) for name in edited}
    return {name: now for name, now in versions.items() if now != code_version(_git("show", f"HEAD:./{name}"))}


@cache
def _package() -> Snapshot:
    if (description := PACKAGE.with_name(DESCRIPTION)).exists():
        return Snapshot(**read_json(description))
    commit = _git("rev-parse", "HEAD").decode().strip() + "+edits" * bool(_uncommitted())
    return Snapshot(*_hashes(PACKAGE), commit or None, own_edits())


def current() -> Snapshot:
    """Describe the code that this process runs."""
    if PACKAGE.with_name(DESCRIPTION).exists() or not usercode.found:
        return _package()
    return replace(_package(), name=digest(repr([_package().name, sorted(usercode.found.items()), _users_code()])))


def _users_code() -> dict[str, bytes]:
    modules = sorted(usercode.found.items())
    return {name: code for top, folder in modules for name, code in usercode.sources(top, folder).items()}


def present(out: Path, snapshot: Path | None = None) -> Present:
    """Return the current versions of code and files, as a stage would see them in this process or in a snapshot."""
    if not (folder := snapshot or (PACKAGE.parent if PACKAGE.with_name(DESCRIPTION).exists() else None)):
        return Present(out, PACKAGE, _users_code(), as_dependencies(own_edits()))
    copies = folder / usercode.COPIES
    code = {path.relative_to(copies).as_posix(): path.read_bytes() for path in copies.rglob("*.py")}
    return Present(out, folder / PACKAGE.name, code, as_dependencies(read_json(folder / DESCRIPTION).get("edits", {})))


def as_dependencies(edits: dict[str, str]) -> dict[Dependency, str]:
    return {Dependency("turnlab", name): version for name, version in edits.items()}


def take(root: Path) -> Path:
    """Copy the current code into the store, unless it is there. Return the folder to put on Python's path."""
    folder = root / "code" / current().name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
            copy = Path(scratch) / "copy"
            for name in _files(PACKAGE):  # copytree would hide a full disk in a list of files
                (copy / PACKAGE.name / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(PACKAGE / name, copy / PACKAGE.name / name)
            if _hashes(copy / PACKAGE.name)[0] != _package().name:
                raise InputError("turnlab's code changed while this command began. Run it again.")
            _copy_modules(copy / usercode.COPIES)
            write_json(copy / DESCRIPTION, vars(current()))
            try:
                copy.rename(folder)
            except OSError:
                if not folder.exists():  # or else another command was first
                    raise
    return folder


def _copy_modules(into: Path) -> None:
    origins = {}
    for top, folder in usercode.found.items():
        for name, code in usercode.sources(top, folder).items():
            (into / name).parent.mkdir(parents=True, exist_ok=True)
            (into / name).write_bytes(code)
            origins[name.partition("/")[0].removesuffix(".py")] = str(folder)
    if origins:
        (into / usercode.ORIGINS).write_text(json.dumps(origins))


def provenance(origin: Origin) -> dict[str, Any]:
    """Describe the process that ran a stage, for the appendix of a report."""
    torch = sys.modules.get("torch")
    gpu = torch.cuda.get_device_name() if torch and torch.cuda.is_initialized() else None
    libraries = {name: version for name in usercode.LIBRARIES if (version := package_version(name))}
    modules = {each.detail: valid for each, valid in sorted(origin.versions.items()) if each.kind == "module"}
    return {
        "snapshot": current().name,
        "source": current().source,
        "behaviour": BEHAVIOUR,
        "modules": {name: min(valid, default="") for name, valid in modules.items() if name},
        "commit": current().commit,
        "packages": {"python": platform.python_version(), **libraries},
        "hardware": {"cpu": _cpu(), "gpu": gpu, "threads": torch.get_num_threads() if torch else None},
    }


@cache
def _cpu() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.processor()} ({platform.machine()})"


def require_unedited() -> None:
    """Stop a process that has outlived an edit to turnlab, since it would go on running the code that it began with."""
    if _hashes(PACKAGE)[0] != _package().name:
        raise InputError(
            "turnlab's own code has changed since this Python began. Restart it, or the notebook's kernel."
        )

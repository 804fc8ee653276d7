"""Lists the user's files that a study depends on, and gives each its place in a bundle."""

import json
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import yaml

from turnlab.data.files import DataPath, read_text
from turnlab.errors import InputError
from turnlab.plugins import usercode
from turnlab.study.privacy import named_paths
from turnlab.study.study import Study


class BundleFiles:
    """The files of a study, and their places. They keep their layout, so that the user's code finds them as it did.

    The project's `top` is the current folder if the study file is in it, and otherwise the study file's folder. Files
    that were found through the current folder or Python's path are placed as if that folder were the top.
    """

    def __init__(self, study: Study) -> None:
        self.study_file, self._words = study.file.path, shlex.split(study.command)
        self._text = read_text(self.study_file)
        self._scalars = [token for token in yaml.scan(self._text) if isinstance(token, yaml.ScalarToken)]
        read, tuned = _files_read(study), [_absolute(study.file.tuned)] if study.file.tuned else []
        data = [path for named in named_paths(study.design) for path in DataPath(named).files()]
        self.files = sorted({*read, *tuned, *data} - {self.study_file})
        self.code = {path for path in read if path.suffix in (".py", ".sh")} | set(tuned)

        cwd = [] if Path.cwd() in Path.home().parents else [Path.cwd()]  # never all of / or /home
        self.top = cwd[0] if cwd and self.study_file.is_relative_to(cwd[0]) else self.study_file.parent
        self.study_place = PurePosixPath(self.study_file.relative_to(self.top))
        on_path = dict.fromkeys(_absolute(entry) for entry in (*map(str, usercode.found.values()), *sys.path) if entry)
        self._import_roots = [folder for folder in on_path if any(_can_import(folder, path) for path in read)]
        self._places = dict.fromkeys([self.top, *self._import_roots, *cwd], PurePosixPath())  # tried in this order
        self._place_outside_files()
        taken: dict[PurePosixPath, Path] = {}
        for path in (self.study_file, *self.files):
            place = self.place(path)
            if place and taken.setdefault(place, path).resolve() != path.resolve():
                raise InputError(f"{taken[place]} and {path} would both be {place} in the bundle. Rename one.")

    def _as_paths(self, value: str) -> list[Path]:
        """Return the paths that a setting's value could mean, from the study file's folder and the current one."""
        folders = (self.study_file.parent, Path.cwd()) if value and "\0" not in value else ()
        return [_absolute(value, folder) for folder in folders]

    def _place_outside_files(self) -> None:
        """Place the files outside the project that settings name: where a link to them is, or else at the top."""
        overrides = [word.partition("=")[2] for word in self._words]
        for value in [*(token.value for token in self._scalars), *overrides, *",".join(overrides).split(",")]:
            for path in self._as_paths(value):
                target = Path(os.path.realpath(path))
                is_outside = not self.place(target) and target not in self.top.parents
                if is_outside and any(file.is_relative_to(target) for file in self.files):
                    self._places[target] = self.place(path) or PurePosixPath(target.name)

    def place(self, path: Path) -> PurePosixPath | None:
        """Return a file's path in the bundle, or None if it is outside the project and no setting names it."""
        folder = next((folder for folder in self._places if path.is_relative_to(folder)), None)
        return self._places[folder] / path.relative_to(folder) if folder else None

    def python_path(self) -> list[str]:
        """List the folders, such as src, that the bundle's command needs in PYTHONPATH."""
        inside = (folder for folder in self._import_roots if folder.is_relative_to(self.top))
        return [str(self.place(folder)) for folder in inside if folder not in (self.top, self.study_file.parent)]

    def _portable(self, value: str) -> str:
        """Return a setting's value, or its place in the bundle if it is a full path or leaves the project by `..`."""
        paths = self._as_paths(value) if value.startswith(("/", "~")) or ".." in value.split("/") else []
        for path in (form for each in paths for form in (each, each.resolve())):
            if self.place(path) and any(file.is_relative_to(path) for file in self.files):
                return str(self.place(path))
        return value

    def study_text(self) -> str:
        """Return the study file as it was written, except that its paths lead to the bundle's copies."""
        text = self._text
        for token in reversed(self._scalars):
            assert token.start_mark and token.end_mark  # a scanned token always knows where it stands
            value, start, end = self._portable(token.value), token.start_mark.index, token.end_mark.index
            if value != token.value:
                text = text[:start] + json.dumps(value, ensure_ascii=False) + text[end:]
        return text

    def command(self) -> Iterator[str]:
        """Yield the words of the command that runs the study from the bundle's top folder."""
        for key, equals, value in (word.partition("=") for word in self._words):
            parts = [value] if self._portable(value) != value else value.split(",")  # a comma may be part of a path
            yield f"study={self.study_place}" if key == "study" else key + equals + ",".join(map(self._portable, parts))


def _files_read(study: Study) -> list[Path]:
    """List the user's modules that a study's stages ran, and the files that those read."""
    used = {each for origin in study.manifest.origins().values() for each in origin.versions}
    found = (study.present.path_of(each) for each in used if each.kind in ("module", "file", "folder"))
    paths = {path for top in found if top for path in DataPath(top).files() if usercode.is_users(str(path))}
    paths |= {folder / name for top, folder in usercode.found.items() for name in usercode.sources(top, folder)}
    return sorted(path for path in paths if path.is_file())


def _absolute(name: str | Path, folder: Path | None = None) -> Path:
    return Path(os.path.normpath((folder or Path.cwd()) / os.path.expanduser(name)))  # noqa: PTH111 (it never raises)


def _can_import(folder: Path, path: Path) -> bool:
    """Say whether Python could import the file if the folder were on its path."""
    parts = path.with_suffix("").relative_to(folder).parts if path.is_relative_to(folder) else [""]
    return path.suffix == ".py" and all(map(str.isidentifier, parts))

"""The user's files that a study rests on, and where each goes when the study is moved to someone else's machine."""

import json
import os
import shlex
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

import yaml

from turnlab.data.files import DataPath, read_text
from turnlab.errors import InputError
from turnlab.plugins import usercode
from turnlab.plugins.dependencies import Present
from turnlab.store.origin import Origin
from turnlab.study.arms import Design
from turnlab.study.definition.loading import StudyFile
from turnlab.study.privacy import named_paths


def _absolute(name: str | Path, folder: Path | None = None) -> Path:
    return Path(os.path.normpath((folder or Path.cwd()) / os.path.expanduser(name)))  # noqa: PTH111 (it never raises)


class Belongings:
    """Files keep their places relative to each other, so that the user's code finds them as it did.

    The top is the current folder if the study is in it, and else the study's. Whatever was found through another
    folder, the current one or one on Python's path, goes to the top too, which is then all of those.
    """

    def __init__(self, file: StudyFile, design: Design, command: str, read: list[Path]) -> None:
        self.file, self._words = file, shlex.split(command)
        self._text = read_text(file.path)
        self._scalars = [token for token in yaml.scan(self._text) if isinstance(token, yaml.ScalarToken)]
        tuned = [_absolute(file.tuned)] if file.tuned else []
        self.named = named_paths(design)
        data = (path for named in self.named for path in DataPath(named).files())
        self.files = sorted({*read, *tuned, *data} - {file.path})

        cwd = [] if Path.cwd() in Path.home().parents else [Path.cwd()]  # never all of / or /home
        self.top = next((folder for folder in cwd if file.path.is_relative_to(folder)), file.path.parent)
        self.study_place = PurePosixPath(file.path.relative_to(self.top))
        self._importing = _import_folders(read)
        self._places = dict.fromkeys([self.top, *self._importing, *cwd], PurePosixPath())  # the first that fits counts
        self._place_outsiders()
        self._require_distinct()
        self.code = {path for path in read if path.suffix == ".py"} | set(tuned)

    def _meanings(self, value: str) -> list[Path]:
        return [_absolute(value, folder) for folder in (self.file.path.parent, Path.cwd())]

    def _place_outsiders(self) -> None:
        """Put what a setting reaches through a link where the link is, and what else lies outside at the top."""
        overrides = [word.partition("=")[2] for word in self._words]
        values = [*(token.value for token in self._scalars), *overrides, *",".join(overrides).split(",")]
        for path in (path for value in values if value and "\0" not in value for path in self._meanings(value)):
            target = Path(os.path.realpath(path))
            is_outside = not self.place(target) and target not in self.top.parents
            if is_outside and any(file.is_relative_to(target) for file in self.files):
                self._places[target] = self.place(path) or PurePosixPath(target.name)

    def _require_distinct(self) -> None:
        seen: dict[PurePosixPath, Path] = {}
        for path in (self.file.path, *self.files):
            if (place := self.place(path)) and seen.setdefault(place, path).resolve() != path.resolve():
                raise InputError(f"{seen[place]} and {path} would both be {place} in the bundle. Rename one.")

    def place(self, path: Path) -> PurePosixPath | None:
        """None for a file that the user's code reached by a path of its own, outside the project."""
        homes = (home for home in self._places if path.is_relative_to(home))
        return next((self._places[home] / path.relative_to(home) for home in homes), None)

    def python_path(self) -> list[str]:
        """The folders, such as src, that turnlab would not look in by itself."""
        inside = (folder for folder in self._importing if folder.is_relative_to(self.top))
        return [str(self.place(folder)) for folder in inside if folder not in (self.top, self.file.path.parent)]

    def portable(self, value: str) -> str:
        """A setting's value. A path that leads to these files from outside the project becomes their place."""
        if not _leaves_the_project(value) or "\0" in value:
            return value
        for path in (form for each in self._meanings(value) for form in (each, each.resolve())):
            if any(file.is_relative_to(path) for file in self.files) and (place := self.place(path)):
                return str(place)
        return value

    def study_text(self) -> str:
        """As it was written, comments and all, but for such paths."""
        text = self._text
        for token in reversed(self._scalars):
            if (value := self.portable(token.value)) != token.value:
                start, end = token.start_mark.index, token.end_mark.index
                text = text[:start] + json.dumps(value, ensure_ascii=False) + text[end:]
        return text

    def command(self) -> Iterator[str]:
        """Its words, for the top folder."""
        for key, equals, value in (word.partition("=") for word in self._words):
            parts = [self.portable(value)] if self.portable(value) != value else map(self.portable, value.split(","))
            yield f"study={self.study_place}" if key == "study" else key + equals + ",".join(parts)


def files_read(origins: Iterable[Origin], present: Present) -> list[Path]:
    """List the user's modules that a study's stages ran, and the files that those read."""
    used = {each for origin in origins for each in origin.versions if each.kind in ("module", "file")}
    paths = {path for each in used if (path := present.path_of(each)) and usercode.is_users(str(path))}
    paths |= {folder / name for top, folder in usercode.found.items() for name in usercode.sources(top, folder)}
    return sorted(path for path in paths if path.is_file())


def _leaves_the_project(value: str) -> bool:
    return value.startswith(("/", "~")) or ".." in value.split("/")


def _import_folders(read: list[Path]) -> list[Path]:
    on_path = (_absolute(entry) for entry in (*map(str, usercode.found.values()), *sys.path) if entry)
    return [folder for folder in dict.fromkeys(on_path) if any(_imports(folder, path) for path in read)]


def _imports(folder: Path, path: Path) -> bool:
    """Whether Python could find that file through this folder."""
    parts = path.with_suffix("").relative_to(folder).parts if path.is_relative_to(folder) else [""]
    return path.suffix == ".py" and all(map(str.isidentifier, parts))

"""Keeps a study's secrets, and the paths of its author's folders, out of what is passed on."""

import bisect
import itertools
import re
import shlex
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path, PurePath
from typing import Any

import yaml

from turnlab import redaction
from turnlab.config.command import CommandRun
from turnlab.config.keys import PATHS, canonical
from turnlab.config.run import RunConfig
from turnlab.data.files import read_text
from turnlab.envs.mix import parts_of
from turnlab.policies.config import POLICIES
from turnlab.redaction import Secrets, hidden, secrets_in, settings_in_text
from turnlab.study.arms import Design
from turnlab.study.definition.loading import HOME, StudyFile

_DATA_ROOTS = ("home", "Users", "root", "tmp", "scratch", "mnt", "gpfs", "lustre", "nfs", "work", "var/folders")
# A name and a string in code: an assignment, an argument, a dict's entry, a comparison or getenv's default.
_LITERAL = re.compile(
    r"""\b(\w+)(?:["']\]?)?(?: *:[\w |]+=| *(?:[=!]?=|:)|(?<=[A-Z]["']),) *[rb]?(?=(["'])(?!\2)(.+?)\2)"""
)


def settings_of(design: Design) -> list[tuple[str, Any]]:
    """List each distinct key and value in a study's arms and test sets, for values that are text, integers or lists."""
    configs: dict[int, RunConfig] = {id(c): c for arm in design.arms for c in (arm.config, *arm.test_sets.values())}
    settings: dict[tuple[str, str], Any] = {}
    for config in configs.values():
        if isinstance(config, CommandRun):  # a word may be `--token=...`, or follow one such as `--token`
            flags = ((flag.lstrip("-"), word) for flag, word in itertools.pairwise(config.words) if flag[:1] == "-")
            named = [*config.settings.items(), *flags, *(word.lstrip("-").partition("=")[::2] for word in config.words)]
            settings |= {(f"command.{name}", value): value for name, value in named}
            continue
        # The keys of a mixture's parts, and of sft.envs, are listed as those of an environment alone.
        envs = [config.env, *(config.demonstration_envs() if config.sft.envs else ())]
        for name, section in [
            *vars(config).items(),
            *(("env", part) for env in envs for part in parts_of(env).values()),
        ]:
            for field, value in vars(section).items():
                is_listed = (name, field) == ("sft", "envs")
                if isinstance(value, str | int | list) and field in section.__dataclass_fields__ and not is_listed:
                    settings[f"{name}.{field}", str(value)] = value
    return [(canonical(key), value) for (key, _), value in settings.items()]


def secrets_of(design: Design) -> Secrets:
    """Return the secrets among a study's settings, and keep them out of the terminal from now on."""
    secrets = secrets_in([{key: value} for key, value in settings_of(design)])
    redaction.known.update(secrets)
    return secrets


def named_paths(design: Design) -> list[Path]:
    """List the data and models on this machine that a study's settings name."""
    names = (value for key, value in settings_of(design) if key in PATHS and value and value not in POLICIES)
    return sorted({path for name in names if (path := Path(name).expanduser().resolve()).exists()})


def for_a_report(file: StudyFile, design: Design, command: str) -> dict[str, Any]:
    """Return `StudyResults.sources`: how a reader, who has none of its author's folders, can run the study."""
    paths, text = LocalPaths([file.path.parent, Path.cwd()]), read_text(file.path)
    is_shipped = file.path.parent in (HOME / "studies", HOME / "ablations")
    is_private = not is_shipped and bool(secrets_in([yaml.safe_load(text), settings_in_text(text)]))
    words = [paths.shortened(word) for word in shlex.split(command)]
    words[1] = f"study={file.path.stem if is_shipped else file.path.name}"
    files = [*named_paths(design), *([file.tuned] if file.tuned else []), *([file.path] if is_private else [])]
    return {
        "command": shlex.join(words),
        "name": file.path.name,
        "text": None if is_shipped or is_private else paths.shortened_in_study(text, design),
        "files": [path.name for path in files if not path.resolve().is_relative_to(HOME / "studies")],
    }


def secret_line(text: str, name: str, secrets: Secrets) -> int | None:
    """Return the number of the first line with one of `secrets`, or with what looks like a secret; or else None."""

    def has_secret(part: str) -> bool:
        settings = settings_in_text(part)
        if name.endswith(".py"):  # in code, what has no quotes is no value
            strings = [{"": string} for _, string in re.findall(r"""(["'])(.*?)\1""", part)]
            named = [{key: value} for key, _, value in _LITERAL.findall(part)]
            settings = [*named, *strings, *settings_in_text("\n".join(re.findall("#.*", part)))]
        return bool(secrets_in(settings)) or hidden(part, secrets) != part or any(_api_keys(part))

    if not has_secret(text):
        return None
    lines = text.split("\n")  # a secret may span lines, so find the fewest first lines that hold one
    return bisect.bisect_left(range(len(lines)), True, key=lambda count: has_secret("\n".join(lines[:count])))


def _api_keys(text: str) -> Iterator[str]:
    """Yield the API keys whose form detect-secrets knows. Its other scans could send a key to its vendor to verify."""
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
    from detect_secrets.plugins.base import RegexBasedDetector

    detectors: Collection[Any] = get_mapping_from_secret_type_to_class().values()
    for detector in detectors:
        if issubclass(detector, RegexBasedDetector) and not detector.__name__.startswith(("IPPublic", "BasicAuth")):
            yield from detector().analyze_string(text)


class LocalPaths:
    """Finds and shortens paths under the user's home and other folders, such as those of the study and its results."""

    def __init__(self, folders: Iterable[Path]) -> None:
        private = {form for folder in (Path.home(), *folders) for form in (folder.absolute(), folder.resolve())}
        private -= {Path("/"), Path(tempfile.gettempdir())}
        private |= {Path(sys.prefix), HOME} - {Path("/usr"), Path("/usr/local")}
        written = [re.escape(str(folder)) for folder in private]
        self._users_path = _paths_under(written)
        self._personal_path = _paths_under([*written, r"/(?:home|Users)/\w[\w.-]*(?=/)"])
        self._any_path = _paths_under([*written, *(f"/{root}" for root in _DATA_ROOTS)])

    def first_line(self, text: str) -> int | None:
        """Return the first line with a path in any user's folders. A path such as /tmp is not private."""
        return text.count("\n", 0, found.start()) + 1 if (found := self._personal_path.search(text)) else None

    def shortened(self, text: str) -> str:
        """Cut each path in the user's folders to its last part. Other paths may be part of a task."""
        return self._users_path.sub(_last_part, text)

    def shortened_in_study(self, text: str, design: Design) -> str:
        """Shorten a study file's paths, even those in comments and other scales, which may be of any machine."""
        in_use = [str(value) for key, value in settings_of(design) if key not in PATHS]

        def cut(path: re.Match[str]) -> str:
            return path[0] if any(path[0] in value for value in in_use) else _last_part(path)

        return self._any_path.sub(cut, self.shortened(text))


def _last_part(path: re.Match[str]) -> str:
    return PurePath(path["rest"] or "").name or "FOLDER"


def _paths_under(folders: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern for the paths under these folders, including those that lead there by way of `..`."""
    tops = "|".join(sorted(folders, key=len, reverse=True))
    return re.compile(
        rf"(?:(?<=file://)|(?<![\w/+.]))(?:\.\.(?:/\.\.)*)?(?:{tops})(?P<rest>/[^\s'\"`,;:)\]}}]*)?(?![\w-])"
    )

"""What a user asks for, on the command line or from Python: options, overrides and the launcher, all checked."""

import hashlib
import math
import os
import re
import shlex
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from turnlab.config.keys import PATHS, Settings, canonical, import_named, outside_mixture, require, study_keys
from turnlab.config.seeds import run_seeds, seed_cap
from turnlab.errors import InputError, unknown
from turnlab.launch.config import LAUNCHER_KEYS, LauncherConfig, launcher_config
from turnlab.launch.drivers import under_way
from turnlab.launch.schedule import KEEP, Workspace
from turnlab.log import notify
from turnlab.plugins.dependencies import digest
from turnlab.redaction import hidden, secrets_in, settings_in_words
from turnlab.store import FORMAT, migration, snapshots
from turnlab.store.files import replacing
from turnlab.store.jobs import Job, stage_ids
from turnlab.study.arms import Overrides
from turnlab.study.definition.loading import AUTO, HOME, StudyFile, shipped
from turnlab.study.options import COMMON

FREE_TEXT = ("env.task_seeds", "env.start", "env.reset", "env.stop", "env.blocked", "judge.hide")  # commas are no sweep
CHOICES = {"keep": KEEP, "redo": ("none", "stale"), "accept": ("memory",)}
CHOICES |= dict.fromkeys(("detach", "prompt", "verbose", "yes"), ("false", "true"))
OWNER = ".store"  # in a scratch folder: the path of the store that uses it


@dataclass
class Request:
    given: dict[str, str]  # every key, with its value as text
    options: dict[str, str]  # the verb's own keys, and those that all verbs have
    overrides: Overrides  # the settings of runs, and levels of factors
    out: Path
    launcher: LauncherConfig
    own_keys: list[str]  # the options and launcher keys that the verb takes

    @classmethod
    def of(cls, pairs: Iterable[tuple[str, str]], *options: str) -> "Request":
        """Sort keys and values into a request. `options` are the verb's own keys; most others are overrides."""
        given: dict[str, str] = {}
        for key, value in pairs:
            if not value and not key.endswith(".instructions"):
                raise InputError(f"{key} has an empty value. Write it as key=value, or leave it out.")
            if outside_mixture(key) in (*PATHS, "tuned") and value.startswith("studies/") and not Path(value).exists():
                value = str(HOME / value) if (HOME / value).exists() else value  # an installed turnlab has its own copy
            if given.setdefault(canonical(key), value) != value:
                raise InputError(f"{key} is given twice. To sweep it, write {key}=a,b.")

        launcher = {key: _value(text) for key, text in given.items() if key.partition(".")[0] == "launcher"}
        own = {key: given[key] for key in (*options, *COMMON) if key in given}
        for key in CHOICES.keys() & own.keys():
            if own[key] not in CHOICES[key]:
                raise unknown(key, own[key], CHOICES[key])
        request = cls(
            given=given,
            options=own,
            overrides={key: values_in(key, text) for key, text in given.items() if key not in (*launcher, *own)},
            out=Path(own.get("out", ".")).expanduser().absolute(),
            launcher=launcher_config(launcher),
            own_keys=[*options, *COMMON, *LAUNCHER_KEYS, "launcher.profile"],
        )
        request.number("max_hours")  # which refuses a bad value
        if not nearest_existing(request.out).is_dir():
            raise InputError(f"out: {nearest_existing(request.out)} is not a folder that can be written to.")
        import_named(request.overrides, Path(own["study"]).expanduser().parent if "study" in own else None)
        if own.get("detach") == "true" and request.launcher.name != "slurm":
            raise InputError("detach=true needs launcher=slurm.")
        return request

    def words(self, without: Collection[str]) -> list[str]:
        """Return the request as `key=value` words, leaving out the keys in `without`."""
        return [f"{key}={value}" for key, value in self.given.items() if key not in without]

    def written(self) -> list[str]:
        """Return the overrides as sorted `key=value` words, which name a variant of a study."""
        return sorted(f"{key}={','.join(v or 'null' for v in values)}" for key, values in self.overrides.items())

    @property
    def study(self) -> str:
        if "study" not in self.options:
            require(self.overrides, [*study_keys(), *self.own_keys])
            raise InputError(f"say which study: study=FILE.yaml, or one of {', '.join(shipped())}.")
        return self.options["study"]

    def seeds(self, file: StudyFile) -> tuple[list[int], bool]:
        """Return all the seeds that the study may use, and whether seeds=auto adds them in batches."""
        options = self.options
        auto = options["seeds"] == AUTO if "seeds" in options else file.auto
        if auto:
            if options.get("detach") == "true":
                raise InputError("seeds=auto needs its driver to keep running and add seeds, so drop detach=true.")
            if not re.fullmatch(r"[0-9]{1,8}", first := options.get("first_seed", "0")):
                raise InputError(f"first_seed takes a whole number from 0 to 99999999, not {first!r}.")
            return list(range(int(first), int(first) + seed_cap(options.get("max_seeds", file.max_seeds)))), True
        if given := sorted({"max_seeds", "first_seed"} & options.keys()):
            raise InputError(f"{given[0]} needs seeds=auto.")
        return run_seeds(options["seeds"]) if "seeds" in options else file.seeds, False

    @property
    def store(self) -> Path:
        return self.out / "results" / "runs"

    def owns(self, scratch: Path) -> bool:
        """Say whether this store may write to and delete from a scratch folder. A copy of the project may not."""
        owner = Path((scratch / OWNER).read_text()) if (scratch / OWNER).is_file() else self.store
        return not owner.exists() or owner.resolve() == self.store.resolve()

    @property
    def redo(self) -> bool:
        return self.options.get("redo") == "stale"

    @property
    def scratch(self) -> Path | None:
        """Return this store's scratch folder, if any. Stores never share one, since their stages' ids may clash."""
        if not (given := self.options.get("scratch") or os.environ.get("TURNLAB_SCRATCH")):
            return None
        folder = Path(given).expanduser().absolute()
        return folder if self.owns(folder) else folder / digest(str(self.store.resolve()))

    def accepts(self, code: str) -> bool:
        return self.options.get("accept") == code

    @property
    def verbose(self) -> bool:
        """Say whether to print a line for every stage. A verb without the key `verbose` always does."""
        return self.options.get("verbose") == "true" or "verbose" not in self.own_keys

    @property
    def keep(self) -> str:
        return self.options.get("keep", "final")

    def pinned(self) -> Settings:
        """Return the one value of each override, for a verb that cannot sweep."""
        if swept := [key for key, values in self.overrides.items() if len(values) > 1]:
            raise InputError(f"this verb takes one value for each key, and {swept[0]} has several. Use a study.")
        return {key: values[0] for key, values in self.overrides.items()}

    def number(self, key: str, whole: bool = False) -> float | None:
        """Return an option as a number above 0, or None if it was not given."""
        if key not in self.options:
            return None
        try:
            value = (int if whole else float)(self.options[key])
        except ValueError:
            value = math.nan
        if not 0 < value < math.inf:
            kind = "whole number" if whole else "number"
            raise InputError(f"{key} must be a {kind} above 0, not '{self.options[key]}'.")
        return value

    def store_lock(self) -> FileLock:
        return FileLock(self.store / "store.lock")

    def open_store(self) -> None:
        """Make the store, or migrate it, before anything is written there."""
        writable("out", str(self.store)).mkdir(parents=True, exist_ok=True)
        if migration.is_migrated(self.store):
            return
        with self.store_lock():
            if migration.is_migrated(self.store):
                return
            stages = [Job(self.store / name) for name in stage_ids(self.store)]
            if stages and (under_way(self.store, on_other_hosts=False) or any(job.running for job in stages)):
                raise InputError(
                    f"an earlier turnlab is still running in {self.store}, which has to be migrated first. Wait for "
                    "it to end, or stop it with `turnlab cancel study=...`."
                )
            if stages:
                notify(f"migrating {self.store} to format {FORMAT}. Its results stay as they are.")
            migration.migrate(self.store)

    def workspace(self) -> Workspace:
        """Open the store, and take the snapshot of this command's code."""
        if self.scratch:
            writable("scratch", str(self.scratch))  # first, so that a refusal leaves nothing behind
        self.open_store()
        if scratch := self.scratch:  # which may depend on the new store's name
            writable("scratch", str(scratch)).mkdir(parents=True, exist_ok=True)
            with replacing(scratch / OWNER) as new:
                new.write_text(str(self.store.resolve()))
        with self.store_lock():  # which `clean` holds
            code = snapshots.take(self.store)
        return Workspace(self.store, code, scratch, self.keep, self.number("max_hours"))

    def command_for(self, verb: str, without: Collection[str] = ()) -> str:
        """Write the command line that gives another verb these keys."""
        dropped = ("redo", "from", "same_as", "detach", "detect", "keep", "max_hours", "verbose", *without)
        keys = (word for word in self.words(dropped) if not word.startswith("launcher"))
        return shlex.join(["turnlab", verb, *keys])


def writable(key: str, text: str) -> Path:
    """Return the absolute path of a folder that `key` names, or refuse one that cannot be written to."""
    path = Path(text).expanduser().absolute()
    if not can_write(path):
        raise InputError(f"{key}: {nearest_existing(path)} is not a folder that can be written to.")
    return path


def can_write(folder: Path) -> bool:
    nearest = nearest_existing(folder)
    return nearest.is_dir() and os.access(nearest, os.W_OK)


def nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if each.exists())


def _value(text: str) -> str | None:
    return None if text == "null" else text


def values_in(key: str, text: str) -> list[str | None]:
    """Split a key's text into the values of a sweep. Commas in a list, free text or a file's name do not split."""
    is_free_text = outside_mixture(key) in FREE_TEXT or key.endswith(".instructions")
    is_one_value = text.startswith("[") or is_free_text or (outside_mixture(key) in PATHS and Path(text).exists())
    parts = [text] if is_one_value else [part.strip() for part in text.split(",")]
    if not all(parts) and not is_free_text:
        raise InputError(f"{key}={text} has an empty value. Remove the spare comma.")
    return [_value(part) for part in parts]


def tag(changes: list[str]) -> str:
    """Return the suffix of a folder's name for a study with these changes: a readable part, and a hash."""
    if not changes:
        return ""
    public = hidden(changes, secrets_in(settings_in_words(changes)))
    short = " ".join(re.sub(r"(?<=[=,])[^,]*/(?=[^,/])", "", change) for change in public)  # a path by its last part
    readable = re.sub(r"[^A-Za-z0-9.]+", "_", short).strip("_")[:40]
    return f"-{readable}-{hashlib.sha256(repr(changes).encode()).hexdigest()[:6]}"

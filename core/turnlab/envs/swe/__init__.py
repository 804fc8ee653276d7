"""Software-engineering tasks in the format of SWE-bench and SWE-Gym, worked on in a sandbox."""

import hashlib
import importlib.util
import os
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from turnlab.data.files import DataPath
from turnlab.data.tables import Unavailable, path_or_hub_name
from turnlab.envs.base import ListedConfig
from turnlab.envs.swe.instances import LEVELS, Instance, Instances, read_instances
from turnlab.envs.swe.sandbox import Sandbox, apptainer, missing_bubblewrap
from turnlab.errors import InputError, needs_extra, unknown
from turnlab.settings import setting
from turnlab.types import Env, Task


class Images(DataPath):
    """A folder of container images. Ids take in the size and the start of each, which holds its date and UUID."""

    used: list[Path]

    @classmethod
    def of(cls, folder: str, used: list[Path | None]) -> "Images":
        images = cls(folder)
        images.used = [image for image in used if image]
        return images

    def digest(self) -> str:
        digest = hashlib.sha256()
        for image in self.used:
            digest.update(image.name.encode())
            path = image / ".singularity.d" / "labels.json" if image.is_dir() else image
            with suppress(FileNotFoundError), path.open("rb") as file:
                digest.update(b"%d %b" % (path.stat().st_size, file.read(2**16)))
        return digest.hexdigest()


@dataclass
class SWEConfig(ListedConfig):
    name: str = "swe"
    data: str | None = None
    train_data: str | None = None
    test_tasks: int | None = setting(None, min=1)  # drawn from `data`, whose others are then for training
    task: str | None = None  # repositories, joined by +
    solution: str | None = setting(None, choices=LEVELS)
    verification: str | None = setting(None, choices=LEVELS)
    images: str | None = None
    repos: str | None = setting(None, identity=False)
    python: str | None = setting(None, identity=False)
    timeout: float = setting(60.0, above=0)
    test_timeout: float = setting(900.0, above=0)
    memory: float = setting(4.0, min=0.05)
    disk: float = setting(1.0, min=0.001)
    max_output: int = setting(4000, min=100)
    install: str | None = None  # a command that is run before the tests
    syntax: str = setting("json", choices=("json", "native"))
    copies: int = setting(16, min=1, identity=False)

    def resolve(self) -> None:
        if not self.data:
            raise InputError("env=swe needs instances, as env.data=FILE or a data set's name. See docs/swe.md.")
        if self.train_data and self.test_tasks:
            raise InputError("env.test_tasks divides env.data, so it cannot go with env.train_data.")
        self.max_steps = self.max_steps or 40
        self.data, self.train_data = (
            name and Instances(path_or_hub_name(name)) for name in (self.data, self.train_data)
        )
        self.images, self.repos = (name and str(_absolute(name)) for name in (self.images, self.repos))
        self.python = self.python and self.interpreter()
        if self.missing_data():
            return
        every = self._every()
        self.images = self.images and Images.of(self.images, [self.image_of(instance) for instance in every])
        for repo in set(self.task.split("+") if self.task else ()) - (known := {i.tags()["repo"] for i in every}):
            raise unknown("env.task", repo, sorted(known))
        if len({instance.id for instance in every}) < len(every):
            raise InputError("env.train_data holds a test instance. Take it out.")
        if (self.test_tasks or 0) > len(self._of_repos(self.data)):
            raise InputError(f"env.test_tasks is {self.test_tasks}, of {len(self._of_repos(self.data))} instances.")
        if not self.listed()["test"]:
            raise InputError("no test instance is of this env.task, env.solution and env.verification.")

    def _every(self) -> list[Instance]:
        return [each for name in (self.data, self.train_data) if name for each in read_instances(name)]

    def _of_repos(self, name: str | None) -> list[Instance]:
        instances = read_instances(name) if name else ()
        return [each for each in instances if not self.task or Path(each.repo).name in self.task.split("+")]

    def instance(self, name: str) -> Instance:
        return next(each for each in self._every() if each.id == name)

    def listed(self) -> Mapping[str, Sequence[Instance]]:
        """Levels are picked after the split, so that no choice of them moves an instance across it."""
        test, train = self._of_repos(self.data), self._of_repos(self.train_data)
        if self.test_tasks:
            test = sorted(test, key=_drawn)
            test, train = test[: self.test_tasks], test[self.test_tasks :]
        wanted = {name: level for name in ("solution", "verification") if (level := getattr(self, name))}.items()
        splits = {"test": test, **self.divided(sorted(train, key=_drawn))}
        return {split: [i for i in own if not wanted or wanted <= i.tags().items()] for split, own in splits.items()}

    def seeds(self, split: str, count: int, skip: int = 0, key: str | None = None) -> Sequence[int]:
        if count and split != "test" and not (self.train_data or self.test_tasks):
            raise InputError(
                f"env.data holds test tasks only. Give those of the {split} split as env.train_data=FILE, or keep only "
                "N for the test with env.test_tasks=N."
            )
        return super().seeds(split, count, skip, key)

    def task_settings(self) -> dict[str, Any]:
        names = ("name", "data", "train_data", "test_tasks", "task", "solution", "verification")
        return {name: getattr(self, name) for name in names}

    def make_task(self, seed: int) -> Task:
        instance = self.numbered(seed)
        return Task(instance.id, instance.problem, {}, instance.tags())  # no patch goes into the store

    def image_of(self, instance: Instance) -> Path | None:
        found = (Path(self.images or "", instance.id + suffix) for suffix in (".sif", ""))
        return next((path for path in found if path.exists()), None) if self.images else None

    def source_of(self, instance: Instance) -> Path | None:
        data = self.train_data if self.train_data and instance in read_instances(self.train_data) else self.data
        if self.repos and instance.base_commit and (clone := Path(self.repos, instance.repo)).is_dir():
            return clone.resolve()
        return instance.source(data or "")

    def sandbox_for(self, instance: Instance) -> Sandbox:
        named = (Path(name) for name in (self.data, self.train_data, self.repos, self.images) if name)
        hidden = tuple(path.resolve() for path in named if path.exists())
        return Sandbox(self.interpreter(), self.memory, self.disk, self.image_of(instance), hidden)

    def missing_data(self) -> str | None:
        try:
            self._every()
        except Unavailable as error:
            return str(error)
        return None

    def missing_dependency(self, seeds: Iterable[int] = ()) -> str | None:
        if lack := self.missing_data():
            return lack
        listed = dict(enumerate((each for own in self.listed().values() for each in own), 1))
        return self.lacks_for([listed[seed] for seed in sorted(seeds) if seed in listed])

    def lacks_for(self, instances: Sequence[Instance]) -> str | None:
        sources = {each: self.source_of(each) for each in instances if not self.image_of(each)}
        if absent := [f"\n- {each.id}, of {each.repo}" for each, source in sources.items() if not source]:
            return (
                "these have neither an image in env.images, nor their code in env.repos or beside env.data. "
                f"docs/swe.md says how to fetch either.{''.join(absent)}"
            )
        if not shutil.which("git"):
            return "patches need git."
        if len(sources) < len(instances) and not apptainer():
            return "there is no sandbox for env.images: install Apptainer."
        above = {
            folder for name in (self.data, self.train_data) if name for folder in (Path(name), *Path(name).parents)
        }
        for source in above & {source for each, source in sources.items() if not each.base_commit}:
            return f"the instances are inside {source}, where the agent would read them. Move them out."
        if sources and not self.python and not importlib.util.find_spec("pytest"):
            return f"it {needs_extra('swe')} Or name a Python that has pytest, in env.python."
        return missing_bubblewrap(self.interpreter(), os.environ.get("PATH")) if sources else None

    def interpreter(self) -> str:
        python = str(Path(self.python or sys.executable).expanduser())
        return str(_absolute(shutil.which(python) or python))

    def open(self) -> Env:
        from turnlab.envs.swe.env import SWEEnv

        return SWEEnv(self)

    def at_once(self) -> int:
        return self.copies

    def shutdown(self) -> None:
        from turnlab.envs.swe.env import forget

        forget()

    def supports(self, ability: str) -> bool:
        if ability == "tools":
            return self.syntax == "native"
        return ability in ("expert", "actions", "progress", "native_reward")


def _absolute(name: str) -> Path:
    return Path(name).expanduser().absolute()


def _drawn(instance: Instance) -> bytes:
    return hashlib.sha256(instance.id.encode()).digest()

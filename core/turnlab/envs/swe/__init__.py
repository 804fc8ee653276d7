"""Software-engineering tasks in the format of SWE-bench and SWE-Gym, worked on in a sandbox."""

import hashlib
import importlib.util
import os
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from turnlab.data.files import DataPath
from turnlab.envs.base import TableConfig
from turnlab.envs.swe.instances import LEVELS, Instance, hash_instances, read_instances
from turnlab.envs.swe.sandbox import Sandbox, apptainer, missing_bubblewrap
from turnlab.errors import InputError, needs_extra, unknown
from turnlab.settings import setting
from turnlab.types import Env, Task


@dataclass
class SWEConfig(TableConfig):
    _task_fields = ("data", "train_data", "test_tasks", "task", "solution", "verification")

    name: str = "swe"
    task: str | None = setting(None, "Use only these repositories, joined by +; null uses all.")
    solution: str | None = setting(
        None,
        "Use only patches of up to 8 changed lines (easy), 9 to 31 (medium) or more; null uses all.",
        choices=LEVELS,
    )
    verification: str | None = setting(
        None, "Use only instances with up to 17 tests (easy), 18 to 53 (medium) or more; null uses all.", choices=LEVELS
    )
    images: str | None = setting(None, "A folder of Apptainer images, INSTANCE_ID.sif; null uses bubblewrap.")
    repos: str | None = setting(None, "A folder of clones, OWNER/NAME; null looks beside env.data.", identity=False)
    python: str | None = setting(None, "The Python that runs under bubblewrap; null is turnlab's.", identity=False)
    timeout: float = setting(60.0, "Seconds that one of the agent's commands may take.", above=0)
    test_timeout: float = setting(900.0, "Seconds that the tests may take when a patch is graded.", above=0)
    memory: float = setting(4.0, "GB of memory that a command's processes may use together.", min=0.05)
    disk: float = setting(1.0, "GB by which a file, or the agent's copy of the repository, may grow.", min=0.001)
    max_output: int = setting(4000, "The most characters in an observation. A longer one loses its middle.", min=100)
    install: str | None = setting(None, "A shell command that runs before the tests, such as a build; null runs none.")
    syntax: str = setting("json", "Whether tools are called in JSON or the model's form.", choices=("json", "native"))
    copies: int = setting(16, "The most episodes at once, each with a copy of its repository.", min=1, identity=False)

    def resolve(self) -> None:
        self.resolve_tables(hash_instances)
        self.max_steps = self.max_steps or 40
        self.images = self.images and str(_absolute(self.images))
        self.repos = self.repos and str(_absolute(self.repos))
        self.python = self.python and self.interpreter()
        if self.missing_data():
            return
        instances = self.instances()
        if self.images:
            self.images = DataPath(self.images, partial(_hash_images, [instance.id for instance in instances]))
        repos = {Path(instance.repo).name for instance in instances}
        for repo in set(self.task.split("+") if self.task else ()) - repos:
            raise unknown("env.task", repo, sorted(repos))
        if len({instance.id for instance in instances}) < len(instances):
            raise InputError("env.train_data holds a test instance, which is in env.data too. Remove it from one.")
        available = len(self._chosen_repos(self.data))
        if (self.test_tasks or 0) > available:
            raise InputError(f"env.test_tasks is {self.test_tasks}, and env.data has {available} instances. Lower it.")
        if not self.listed()["test"]:
            raise InputError("no test instance matches env.task, env.solution and env.verification. Unset one of them.")

    def instances(self) -> list[Instance]:
        """Return all instances of `data` and `train_data`."""
        return [instance for table in self.tables() for instance in read_instances(table)]

    def _chosen_repos(self, table: str | None) -> list[Instance]:
        """Return a table's instances whose repository `task` allows."""
        instances = read_instances(table) if table else ()
        return [each for each in instances if not self.task or Path(each.repo).name in self.task.split("+")]

    def listed(self) -> Mapping[str, Sequence[Instance]]:
        test, train = self._chosen_repos(self.data), self._chosen_repos(self.train_data)
        if self.test_tasks:
            test = _shuffled(test)
            test, train = test[: self.test_tasks], test[self.test_tasks :]
        splits = {"test": test, **self.divided(_shuffled(train))}
        # Filter by difficulty after splitting, so that the filter never moves an instance to another split.
        for tag, level in (("solution", self.solution), ("verification", self.verification)):
            if level:
                splits = {name: [each for each in split if each.tags()[tag] == level] for name, split in splits.items()}
        return splits

    def make_task(self, seed: int) -> Task:
        instance = self.numbered(seed)
        return Task(instance.id, instance.problem, {}, instance.tags())  # no patch goes into the store

    def source_of(self, instance: Instance) -> Path | None:
        """Return the folder that holds an instance's code: a clone in `repos`, or a folder beside its table."""
        clone = Path(self.repos or "", instance.repo)
        if self.repos and instance.base_commit and clone.is_dir():
            return clone.resolve()
        return next(instance.source(table) for table in self.tables() if instance in read_instances(table))

    def sandbox_for(self, instance: Instance) -> Sandbox:
        named = (Path(name) for name in (*self.tables(), self.repos, self.images) if name)
        hidden = tuple(path.resolve() for path in named if path.exists())
        return Sandbox(self.interpreter(), self.memory, self.disk, _image(self.images, instance.id), hidden)

    def missing_dependency(self, seeds: Iterable[int] = ()) -> str | None:
        return self.missing_data() or self.missing_for(self.entries_of(seeds))

    def missing_for(self, instances: Sequence[Instance]) -> str | None:
        """Return a message if this machine lacks the code, or a safe sandbox, for these instances."""
        sources = {each: self.source_of(each) for each in instances if not _image(self.images, each.id)}
        if absent := [f"\n- {each.id}, of {each.repo}" for each, source in sources.items() if not source]:
            return (
                "these instances have neither an image in env.images, nor their code in env.repos or beside env.data. "
                f"docs/tools.md says how to fetch either.{''.join(absent)}"
            )
        if not shutil.which("git"):
            return "patches are applied with git, which is not on the PATH. Install it."
        if len(sources) < len(instances) and not apptainer():
            return "there is no sandbox for env.images. Install Apptainer."
        for source in {source for each, source in sources.items() if source and not each.base_commit}:
            if any(Path(table).is_relative_to(source) for table in self.tables()):
                return f"the instances are inside {source}, where the agent would read them. Move them out."
        if sources and not self.python and not importlib.util.find_spec("pytest"):
            return f"it {needs_extra('swe')} Or name a Python that has pytest, in env.python."
        return missing_bubblewrap(self.interpreter(), os.environ.get("PATH")) if sources else None

    def interpreter(self) -> str:
        """Return the absolute path of the Python that runs under bubblewrap."""
        python = str(Path(self.python or sys.executable).expanduser())
        return str(_absolute(shutil.which(python) or python))

    def open(self) -> Env:
        from turnlab.envs.swe.env import SWEEnv

        return SWEEnv(self)

    def at_once(self) -> int:
        return self.copies

    def shutdown(self) -> None:
        from turnlab.envs.swe.grading import forget_graders

        forget_graders()

    def supports(self, ability: str) -> bool:
        if ability == "tools":
            return self.syntax == "native"
        return ability in ("expert", "actions", "progress", "native_reward")


def _absolute(name: str) -> Path:
    return Path(name).expanduser().absolute()


def _shuffled(instances: list[Instance]) -> list[Instance]:
    return sorted(instances, key=lambda instance: hashlib.sha256(instance.id.encode()).digest())


def _image(folder: str | None, instance_id: str) -> Path | None:
    """Return an instance's container image in the folder of images, if it has one."""
    candidates = [Path(folder, f"{instance_id}.sif"), Path(folder, instance_id)] if folder else []
    return next(filter(Path.exists, candidates), None)


def _hash_images(instance_ids: list[str], folder: str) -> str:
    """Hash the instances' container images by their size and first bytes, which hold an image's date and UUID."""
    digest = hashlib.sha256()
    for image in filter(None, (_image(folder, instance_id) for instance_id in instance_ids)):
        digest.update(image.name.encode())
        path = image / ".singularity.d" / "labels.json" if image.is_dir() else image
        with suppress(FileNotFoundError), path.open("rb") as file:
            digest.update(b"%d %b" % (path.stat().st_size, file.read(2**16)))
    return digest.hexdigest()

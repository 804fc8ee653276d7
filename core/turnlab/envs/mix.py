"""A weighted mixture of environments, each of which keeps its own settings, instructions and step limit.

A mixture runs no episode and makes no task itself. Each of its tasks is a part's own, labelled with the part's name,
and `as_alone` takes that label off again before the part sees the task.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from fractions import Fraction
from typing import Any

from turnlab.envs.base import COUNTS, SPLITS, EnvConfig
from turnlab.errors import InputError
from turnlab.settings import setting
from turnlab.types import Env, Task

PART = "part"  # the tag that names a task's part
PART_KEY = re.compile(r"env\.parts\.([\w-]+)(?:\.(\w+))?")  # the part's name, and any setting but its `name`
OF_THE_WHOLE = ("split", "task_seeds", "max_faults", "max_cut_off")  # the settings that no part may set
OF_ANY_PART = ("images", "tools", "submissions", "queue")  # a mixture has these abilities if one part does
OF_TRAINED_PARTS = ("progress", "native_reward")  # only rewards need these


@dataclass
class Part:
    env: EnvConfig
    weight: float = field(default=1.0, compare=False)  # mixtures that differ only in weights have the same tasks
    inherited: frozenset[str] = frozenset()  # the keys of the whole mixture that it takes, such as env.max_steps
    counts: dict[str, int] = field(default_factory=dict)  # its defaults for those keys of `COUNTS` that were not given


@dataclass
class MixConfig(EnvConfig):
    """Train on several environments at once, and score each of them."""

    name: str = "mix"
    parts: dict[str, Any] = setting(
        {},
        "The parts by name, each with an environment's `name` and settings, and a `weight`: 1 by default, or 0 for a "
        "part that is only scored. One is set as env.parts.NAME.weight=3.",
    )

    def resolve(self) -> None:
        for name, part in self.parts.items():
            with blaming(name):
                part.env.resolve()
        self.max_steps = max(part.env.max_steps for part in self.parts.values())

    def take_default_counts(self, usual: Mapping[str, int]) -> None:
        """Give each part the number of tasks that it would have alone, for these keys with their usual defaults."""
        for part in self.parts.values():
            own = part.env.default_counts()
            part.counts = {key: own.get(key, count) for key, count in usual.items()}

    def default_counts(self) -> dict[str, int]:
        counts = [part.counts for part in self.parts.values()]
        return {key: max(each[key] for each in counts) for key in counts[0]}

    def weights(self) -> dict[str, float]:
        """Return the weight of each part that is trained on."""
        return {name: part.weight for name, part in self.parts.items() if part.weight}

    def only(self, name: str) -> "MixConfig":
        """Return a mixture of this one part, for a stage that then depends on no other."""
        return replace(self, parts={name: self.parts[name]}, max_steps=self.parts[name].env.max_steps)

    def seeds(self, split: str, count: int, skip: int = 0, key: str | None = None) -> Sequence[int]:
        """Return the seeds of `count` tasks of each part, or of all that it has. Demonstrations go by weight."""
        seeds, key = list[int](), key or COUNTS[split]
        skipped, ends = (
            apportioned(self.weights(), total) if split == "demos" else {} for total in (skip, skip + count)
        )
        sizes = {name: size_of(part.env, split) for name, part in self.parts.items()}
        for name, part in self.parts.items():
            if split == "demos":
                first, end = skipped.get(name, 0), ends.get(name, 0)
            elif split == "train" and not part.weight:
                continue
            else:
                first, end = skip, skip + min(count, part.counts.get(key, count))
                is_lacking = split in ("train", "test") and not sizes[name]
                if end <= max(sizes.values()) and not is_lacking:  # otherwise, the part refuses the count
                    end = max(first, min(end, sizes[name]))
            with blaming(name):
                seeds += self._joined(name, part.env.seeds(split, end - first, first, key))
        return seeds

    def _joined(self, name: str, seeds: Iterable[int]) -> list[int]:
        """Turn a part's seeds into the mixture's, which also say what part they are of. `by_part` is the inverse."""
        number = list(self.parts).index(name)
        return [seed * len(self.parts) + number for seed in seeds]

    def splits(self) -> Mapping[str, Sequence[int]]:
        own = {name: part.env.splits() for name, part in self.parts.items()}
        return {split: [s for name in own for s in self._joined(name, own[name].get(split, ()))] for split in SPLITS}

    def splits_of(self, seeds: Sequence[int]) -> list[str]:
        return list(dict.fromkeys(split for _, env, own in by_part(self, seeds) for split in env.splits_of(own)))

    def make_task(self, seed: int) -> Task:
        raise NotImplementedError("a part makes its own tasks; see `by_part` and `labelled`")

    def open(self) -> Env:
        raise NotImplementedError("a part runs its own episodes; see `as_alone`")

    def task_settings(self) -> dict[str, Any]:
        return {"name": self.name} | {f"parts.{name}": part.env.name for name, part in self.parts.items()}

    def _needing(self, ability: str) -> dict[str, EnvConfig]:
        return {name: part.env for name, part in self.parts.items() if part.weight or ability not in OF_TRAINED_PARTS}

    def supports(self, ability: str) -> bool:
        has = [env.supports(ability) for env in self._needing(ability).values()]
        return any(has) if ability in OF_ANY_PART else all(has) and ability in ("expert", "actions", *OF_TRAINED_PARTS)

    def require(self, ability: str) -> None:
        if ability in ("varied", "reworded"):
            raise InputError("a curriculum would not keep to a mixture's weights. Set algo.curriculum=false.")
        for name, env in self._needing(ability).items():
            with blaming(name):
                env.require(ability)

    def require_ready(self, judged: bool, reworded: bool, processes: int) -> None:
        for name, part in self.parts.items():
            with blaming(name):
                part.env.require_ready(judged, reworded, processes)

    def missing_dependency(self, seeds: Iterable[int] = ()) -> str | None:
        """Return what the first part lacks for these seeds, which are the parts' own, as their stages list them."""
        seeds = list(seeds)
        lacks = ((name, part.env.missing_dependency(seeds)) for name, part in self.parts.items())
        return next((f"in env.parts.{name}: {missing}" for name, missing in lacks if missing), None)

    def shutdown(self) -> None:
        with ExitStack() as stack:  # which goes on after one of them fails
            for part in self.parts.values():
                stack.callback(part.env.shutdown)

    def at_once(self) -> int:
        return min(env.at_once() for env in parts_of(self).values())


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Name the part in any error about the user's input."""
    try:
        yield
    except InputError as error:
        raise InputError(f"in env.parts.{name}: {error}") from error


def parts_of(env: EnvConfig) -> dict[str, EnvConfig]:
    """Return a mixture's environments by their parts' names. Any other environment is one part with no name."""
    return {name: part.env for name, part in env.parts.items()} if isinstance(env, MixConfig) else {"": env}


def by_part(env: EnvConfig, seeds: Sequence[int]) -> Iterator[tuple[str, EnvConfig, Sequence[int]]]:
    """Yield the name and the environment of each part, with its own seeds for those of `seeds` that are its tasks."""
    parts = parts_of(env)
    for number, (name, part) in enumerate(parts.items()):
        yield name, part, [seed // len(parts) for seed in seeds if seed % len(parts) == number] if name else seeds


def size_of(env: EnvConfig, split: str) -> int:
    """Return how many tasks an environment can give for a split. Pretraining falls back on the training tasks."""
    splits = env.splits()
    return len(splits.get("train" if split == "pretrain" and split not in splits else split, ()))


def trains_on(env: EnvConfig, other: EnvConfig, seeds: Sequence[int]) -> bool:
    """Say whether a task that `other` makes from `seeds` is a training task of `env`. Either may be a mixture."""
    trained = [env.parts[name].env for name in env.weights()] if isinstance(env, MixConfig) else [env]
    return any(each.trains_on(part, own) for each in trained for _, part, own in by_part(other, seeds))


def labelled(task: Task, part: str) -> Task:
    """Return a part's task as the mixture has it. Its id starts with the part's name, as two parts may share ids."""
    if PART in task.tags:
        raise InputError(f"the tasks of env.parts.{part} have a tag '{PART}', which a mixture needs. Rename that tag.")
    return replace(task, id=f"{part}/{task.id}", tags=task.tags | {PART: part})


def as_alone(env: EnvConfig, task: Task) -> tuple[EnvConfig, Task]:
    """Return the environment that runs a task, and the task as that environment made it."""
    if not isinstance(env, MixConfig):
        return env, task
    tags = dict(task.tags)
    name = tags.pop(PART)
    return env.parts[name].env, replace(task, id=task.id.removeprefix(f"{name}/"), tags=tags)


def next_part(weights: Mapping[str, float], counts: Mapping[str, int]) -> str:
    """Return the part that is furthest behind its share, by Webster's method. A tie goes to the first."""
    return min(weights, key=lambda name: (2 * counts[name] + 1) / Fraction(str(weights[name])))


def apportioned(weights: Mapping[str, float], total: int) -> dict[str, int]:
    """Divide a total among the parts in proportion to their weights. A larger total gives no part less."""
    counts = dict.fromkeys(weights, 0)
    for _ in range(total):
        counts[next_part(weights, counts)] += 1
    return counts


def flat_settings(env: EnvConfig) -> dict[str, Any]:
    """Return an environment's settings by name. Those of a mixture's parts have names such as `parts.NAME.weight`."""
    if not isinstance(env, MixConfig):
        return asdict(env)
    settings = asdict(replace(env, parts={}))
    del settings["parts"]
    for name, part in env.parts.items():
        own = asdict(part.env) | {"weight": part.weight}
        settings |= {f"parts.{name}.{key}": value for key, value in own.items() if key not in OF_THE_WHOLE}
    return settings


def of_part(settings: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Return one part's entries of `flat_settings`, by their names in that part."""
    prefix = f"parts.{name}."
    return {key.removeprefix(prefix): value for key, value in settings.items() if key.startswith(prefix)}


def changed(env: EnvConfig, changes: Mapping[str, Any]) -> EnvConfig:
    """Return a copy of an environment with some of its `flat_settings` changed."""
    if not isinstance(env, MixConfig):
        return replace(env, **changes)
    parts = {name: replace(part, env=replace(part.env, **of_part(changes, name))) for name, part in env.parts.items()}
    return replace(env, parts=parts, **{key: value for key, value in changes.items() if "." not in key})


def shortened(env: EnvConfig, steps: int) -> EnvConfig:
    """Return a copy of an environment in which no episode has more than `steps` steps."""
    limits = {name: min(steps, part.max_steps or steps) for name, part in parts_of(env).items()}
    return changed(env, {f"parts.{name}.max_steps" if name else "max_steps": limits[name] for name in limits})

"""Parses seeds as users write them: those of runs, and those of the tasks to evaluate on."""

import re
from typing import Any

from turnlab.config.run import RunConfig
from turnlab.envs.base import COUNTS
from turnlab.errors import InputError

MAX_RUNS = 100_000


def parse_seeds(key: str, value: Any) -> list[int]:
    """Return the seeds in a list, or in text such as `[3,4,5]` or `1-100,200`."""
    parts = value if isinstance(value, list) else str(value).removeprefix("[").removesuffix("]").split(",")
    seeds: list[int] = []
    for part in parts:
        span = re.fullmatch(r"\s*(\d{1,9})(?:-(\d{1,9}))?\s*", str(part))
        if not span or not 0 <= int(span[2] or span[1]) - int(span[1]) < MAX_RUNS:
            raise InputError(f"{key} takes whole numbers from 0, such as [3,4,5] or [1-100], not {value!r}.")
        seeds += range(int(span[1]), int(span[2] or span[1]) + 1)
    if not seeds or len(set(seeds)) < len(seeds):
        raise InputError(f"{key} must name at least one seed, and each once: {value!r}.")
    return seeds


def played_seeds(config: RunConfig, split: str, count: int) -> list[int]:
    """Return the task seeds that `env.task_seeds` or `env.split` names, or else the first `count` of `split`."""
    env = config.env
    if env.task_seeds is None:
        return list(env.seeds(env.split or split, count, key=COUNTS[split]))
    seeds, span = parse_seeds("env.task_seeds", env.task_seeds), env.splits().get(env.split or "", ())
    if env.split and not all(seed in span for seed in seeds):
        extent = f", which has the seeds {span[0]} to {span[-1]}" if span else ""
        raise InputError(f"env.task_seeds lie outside env.split={env.split}{extent}.")
    return seeds


def run_seeds(value: Any) -> list[int]:
    """Return the seeds of runs, from a count such as 5 or a list such as [3,4,5]."""
    if isinstance(value, list) or str(value).startswith("["):
        return parse_seeds("seeds", value)
    if not str(value).isdecimal() or not 1 <= int(value) <= MAX_RUNS:
        raise InputError(
            f"seeds takes a count from 1 to {MAX_RUNS} or a list such as [3,4,5], or in a study `auto`; not {value!r}."
        )
    return list(range(int(value)))


def seed_cap(value: Any) -> int:
    """Check `max_seeds`, and return it as a number."""
    if not str(value).isdecimal() or not 2 <= int(value) <= 1000:
        raise InputError(f"max_seeds takes a count from 2 to 1000, not {value!r}.")
    return int(value)

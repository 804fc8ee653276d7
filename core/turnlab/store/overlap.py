"""Finds test tasks that a run was also trained on. Splits keep seeds apart, but two seeds may give one task."""

import hashlib
import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from turnlab.store.files import Damaged, read_lines
from turnlab.store.jobs import Job
from turnlab.store.results import Flag


def fingerprint_of(task: dict[str, Any]) -> str:
    """Of what an environment is set up from.

    The id is left out, since it often only repeats the seed; and so is a data set's row, which may hold an id too.
    """
    data = task["data"]
    data = data | {"_row": None} if isinstance(data, dict) and "_row" in data else data
    return hashlib.sha256(json.dumps([task["goal"], data], sort_keys=True).encode()).hexdigest()[:12]


class Overlap:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._checked: set[tuple[str, str]] = set()
        self._fingerprints = cache(self._fingerprints_once)

    def flags(self, arm: str, test_set: str, stages: Sequence[str], evaluation: str) -> list[Flag]:
        """From the stages of one of the arm's runs. Its seeds have the same tasks, so only the first is looked at."""
        if (arm, test_set) in self._checked:
            return []
        self._checked.add((arm, test_set))
        learners = [Job(self.root / stage) for stage in stages if stage.startswith(("rl-", "sft-"))]
        players = learners + [demos for job in learners for demos in _parents(job, "demos")]
        trained = {each for job in players for each in self._tasks_of(job)}
        tested = self._tasks_of(Job(self.root / evaluation))
        shared, distinct = sum(each in trained for each in tested), len(set(tested))
        if not shared:
            return []
        message = f"{shared} of the {len(tested)} tasks of the test set '{test_set}' have the goal and data of a "
        message += "training task, so its score is partly one of memory."
        if distinct == 1 < len(tested):
            message += " They are all alike; if the environment sets them up from the id, put the seed in `data` too."
        elif distinct < len(tested):
            message += f" Only {distinct} of them differ from each other."
        return [Flag("task_overlap", f"{message} Make more distinct tasks, or keep the splits apart.", arm)]

    def _tasks_of(self, job: Job) -> list[str]:
        return [each for tasks in _parents(job, "tasks") for each in self._fingerprints(tasks)]

    def _fingerprints_once(self, tasks: Job) -> list[str]:
        """They are kept with the stage's result, which outlives a purge. The first release did not keep them."""
        if "fingerprints" in (result := tasks.result()):
            return list(result["fingerprints"].split())
        return [fingerprint_of(task) for task in read_lines(tasks.output)] if tasks.output.exists() else []


def _parents(job: Job, role: str) -> list[Job]:
    if not (job.path / "job.json").exists():
        raise Damaged(f"{job.path / 'job.json'} is missing. Remove its folder, and it will be made again.")
    return job.parents(role)

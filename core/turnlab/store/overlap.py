"""Keeps training apart from the tasks that a run is scored on. Splits keep seeds apart, but two may give one task."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from turnlab.data.demonstrations import read_chats
from turnlab.store.files import Damaged, read_json, read_lines
from turnlab.store.jobs import SKIPPED, SPEC, Job
from turnlab.store.spec import HELD_OUT
from turnlab.types import Chat


def fingerprint_of(task: dict[str, Any]) -> str:
    """Hash what an environment is set up from.

    The id is left out, since it often only repeats the seed; and so is a data set's row, which may hold an id too.
    """
    data = task["data"]
    data = data | {"_row": None} if isinstance(data, dict) and "_row" in data else data
    return hashlib.sha256(json.dumps([task["goal"], data], sort_keys=True).encode()).hexdigest()[:12]


def is_too_many(repeats: int, tasks: int) -> bool:
    """Say whether over half of a set's tasks are repeats, so that dropping them would leave a different set."""
    return repeats > tasks / 2


class Overlap:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.fingerprints = cache(self._fingerprints_once)
        self._chats = cache(read_chats)
        self._part = cache(lambda tasks: tasks.result().get("part", ""))

    def tasks_of(self, job: Job, role: str = "tasks") -> list[str]:
        """Return the fingerprints of a stage's tasks, in order."""
        return [each for tasks in _parents(job, role) for each in self.fingerprints(tasks)]

    def by_part(self, jobs: Sequence[Job], role: str = "tasks") -> dict[str, list[str]]:
        """Return the fingerprints of some stages' tasks by their part of a mixture, which is "" outside of one."""
        parts = defaultdict[str, list[str]](list)
        for tasks in (tasks for job in jobs for tasks in _parents(job, role)):
            parts[self._part(tasks)] += self.fingerprints(tasks)
        return parts

    def to_skip(self, learner: Job, held_out: Collection[str] | None = None) -> set[str]:
        """Return the tasks that a warm start or RL must not learn from: none of a part that would keep too few."""
        scored, kept = set(self.tasks_of(learner, HELD_OUT) if held_out is None else held_out), set[str]()
        for part, offered in self.by_part([learner, *_parents(learner, "demos")]).items():
            if is_too_many(sum(each in scored for each in offered), len(offered)):
                kept |= set(offered) if part else scored
        return scored - kept

    def skipped_others(self, learner: Job, held_out: Collection[str]) -> bool:
        """Say whether a stored stage skipped different training tasks from those that `held_out` would make it skip."""
        return not (skipped_by(learner) ^ self.to_skip(learner, held_out)).isdisjoint(self._offered(learner))

    def dropped_others(self, learner: Job, held_out: Sequence[Job]) -> bool:
        """Say whether a warm start dropped other conversations of sft.data than those that ask these tasks."""
        if learner.kind != "sft" or "data" not in (spec := learner.spec()).args:
            return False
        if set(earlier := learner.parents(HELD_OUT)) == set(held_out):
            return False
        then, now = (questions_of(job for job in jobs if job.output.exists()) for jobs in (earlier, held_out))
        differing, data = then ^ now, Path(spec.config["sft"]["data"])
        return bool(differing) and (not data.exists() or any(asks(chat, differing) for chat in self._chats(data)))

    def learners(self, stages: Sequence[str]) -> list[Job]:
        return [Job(self.root / stage) for stage in stages if stage.startswith(("rl-", "sft-"))]

    def learnt_by(self, stages: Sequence[str]) -> set[str]:
        """Return the tasks that these stages of one run trained on, or were shown demonstrations of."""
        return {each for job in self.learners(stages) for each in set(self._offered(job)) - skipped_by(job)}

    def _offered(self, learner: Job) -> list[str]:
        return [each for job in (learner, *_parents(learner, "demos")) for each in self.tasks_of(job)]

    def _fingerprints_once(self, tasks: Job) -> list[str]:
        """Read the fingerprints from the stage's result, which outlives a purge, or else work them out."""
        if "fingerprints" in (result := tasks.result()):
            return list(result["fingerprints"].split())
        return [fingerprint_of(task) for task in read_lines(tasks.output)] if tasks.output.exists() else []


def skipped_by(learner: Job) -> set[str]:
    path = learner.path / SKIPPED
    return set(read_json(path)["fingerprints"].split()) if path.exists() else set()


def questions_of(stages: Iterable[Job]) -> set[tuple[str, ...]]:
    """Return the words of each question of a data set among these stages' tasks."""
    tasks = (task for job in stages for task in read_lines(job.output))
    return {tuple(task["goal"].split()) for task in tasks if "_row" in task["data"]}


def asks(chat: Chat, questions: Collection[tuple[str, ...]]) -> bool:
    return any(tuple(each["content"].split()) in questions for each in chat if each["role"] == "user")


def places_among(tasks: Sequence[str], others: Collection[str]) -> set[int]:
    return {place for place, each in enumerate(tasks) if each in others}


def _parents(job: Job, role: str) -> list[Job]:
    if not (job.path / SPEC).exists():
        raise Damaged(f"{job.path / SPEC} is missing. Remove its folder, and it will be made again.")
    return job.parents(role)

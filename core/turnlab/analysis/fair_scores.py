"""Decides which test tasks a report leaves out, for all arms alike: those trained on, and those that cannot start."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from turnlab.store.episodes import EpisodeReader, LeftOut
from turnlab.store.jobs import Job
from turnlab.store.overlap import Overlap, is_too_many, places_among
from turnlab.store.results import Flag

if TYPE_CHECKING:
    from turnlab.analysis.manifest import PlannedRun

ON_TRAINING_TASKS = "task_overlap"  # the code of the warning that goes with that title
VALIDATION = "the validation set"


def named(test_set: str | None) -> str:
    return VALIDATION if test_set is None else f"the test set '{test_set}'"


def is_on_training_tasks(flags: Iterable[Flag], test_set: str | None) -> bool:
    """Say whether a test set's scores, or for None those of validation, take in tasks that were trained on."""
    return any(flag.code == ON_TRAINING_TASKS and f"{named(test_set)} " in flag.message for flag in flags)


class FairScores:
    """It is shown every scored run, and then knows what to leave out of each."""

    def __init__(self, overlap: Overlap, reader: EpisodeReader) -> None:
        self.overlap, self.reader = overlap, reader
        self._left_out = defaultdict[tuple[str, int], LeftOut](LeftOut)  # by test set and seed
        self._seen = defaultdict[str | None, set[int]](set)  # by test set, in any run; validation's are under None
        self._tasks: dict[str | None, list[str]] = {}  # by test set: those of the arm that has the fewest
        self._arms = defaultdict[str | None, dict[str, None]](dict)  # by test set: those that were trained on some
        self._faults: list[tuple[PlannedRun, str, str]] = []  # with the test set, and a cause

    def note_overlap(self, run: PlannedRun, stages: list[str]) -> None:
        if not (learnt := self.overlap.learnt_by(stages)):
            return
        root = self.overlap.root
        sets: dict[str | None, list[str]] = {None: self.overlap.tasks_of(Job(root / run.rl), "validation")}
        sets |= {name: self.overlap.tasks_of(Job(root / after)) for name, (_, after) in run.tests.items()}
        for name, tasks in sets.items():
            if seen := places_among(tasks, learnt):
                self._seen[name] |= seen
                self._arms[name][run.arm] = None
                self._tasks[name] = min(tasks, self._tasks.get(name, tasks), key=len)

    def note_faults(self, run: PlannedRun, test_set: str, evaluation: Job) -> None:
        if cause := self.reader.note_faults(evaluation, self._left_out[test_set, run.seed]):
            self._faults.append((run, test_set, cause))

    def left_out(self, test_set: str, seed: int) -> LeftOut:
        found = self._left_out[test_set, seed]
        found.seen = set() if self._keeps_training_tasks(test_set) else self._seen[test_set]
        return found

    def _keeps_training_tasks(self, test_set: str | None) -> bool:
        """A validation curve cannot be worked out again, and a test set is no use without most of its tasks."""
        return test_set is None or is_too_many(len(self._seen[test_set]), len(self._tasks.get(test_set, ())))

    def flags(self) -> list[Flag]:
        found = []
        for name, tasks in self._tasks.items():
            message = f"{len(self._seen[name])} of the {len(tasks)} tasks of {named(name)} repeat a training task"
            if not self._keeps_training_tasks(name):
                found.append(Flag("left_out", f"{message}, and are left out for every arm."))
                continue
            message += ", so its score is one on training tasks. Make more distinct tasks."
            if len(set(tasks)) == 1 < len(tasks):
                message += " They are all alike; if the environment sets them up from the id, put the seed in `data`."
            found += [Flag(ON_TRAINING_TASKS, message, arm) for arm in self._arms[name]]
        for run, name, cause in self._faults:
            left_out = self._left_out[name, run.seed]
            message = (
                f"episodes of {named(name)} broke down. In this seed, {len(left_out.unstarted)} task(s) could not "
                f"start and are left out for every arm; {len(left_out.broken - left_out.unstarted)} broke down later, "
                f"and count as not won. One cause: {cause}"
            )
            found.append(Flag("faults", message, run.arm, run.rl))
        return found

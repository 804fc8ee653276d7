"""Decides which test tasks a report leaves out, for all arms alike: those trained on, and those that cannot start."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from turnlab.analysis.episodes import EpisodeReader, LeftOut
from turnlab.log import Warning
from turnlab.store.jobs import Job
from turnlab.store.overlap import Overlap, is_too_many, places_among

if TYPE_CHECKING:
    from turnlab.analysis.manifest import PlannedRun

ON_TRAINING_TASKS = "task_overlap"  # the code of the warning that a score includes training tasks
LEFT_OUT = "left_out"  # and that of the warning that it was taken without them
# A test set's name, or None for validation; the fingerprints of its tasks, or of one part's; and that part's name.
Tasks = tuple[str | None, tuple[str, ...], str]


def _describe(test_set: str | None, part: str = "") -> str:
    whole = "the validation set" if test_set is None else f"the test set '{test_set}'"
    return f"the part '{part}' in {whole}" if part else whole


def on_training_tasks(warnings: Iterable[Warning]) -> dict[str | None, set[str | None]]:
    """Return, by test set and under None for validation, the arms whose scores include tasks that they trained on."""
    arms = defaultdict[str | None, set[str | None]](set)
    for warning in warnings:
        if warning.code == ON_TRAINING_TASKS:
            arms[warning.test_set].add(warning.arm)
    return dict(arms)


class FairScores:
    """Collects the overlaps and faults of every scored run, and then says what to leave out of each."""

    def __init__(self, overlap: Overlap, reader: EpisodeReader) -> None:
        self.overlap, self.reader = overlap, reader
        self._left_out = defaultdict[tuple[str, int], LeftOut](LeftOut)  # by test set and seed
        self._tasks: dict[tuple[str, str | None], list[Tasks]] = {}  # by arm and test set
        self._seen = defaultdict[Tasks, set[int]](set)  # the indices of the tasks that any run was trained on
        self._arms = defaultdict[Tasks, dict[str, None]](dict)  # the arms that were trained on some of them
        self._faults: list[tuple[PlannedRun, str, str]] = []  # with the test set, and a cause
        self._out_of_date: list[PlannedRun] = []

    def add_overlap(self, run: PlannedRun, stages: list[str]) -> None:
        """Record which of a run's validation and test tasks its stages trained on."""
        root, learnt = self.overlap.root, self.overlap.learnt_by(stages)
        sets: dict[str | None, dict[str, list[str]]] = {None: self.overlap.by_part([Job(root / run.rl)], "validation")}
        sets |= {name: self.overlap.by_part([Job(root / after)]) for name, (_, after) in run.tests.items()}
        for name, parts in sets.items():
            self._tasks[run.arm, name] = [(name, tuple(fingerprints), part) for part, fingerprints in parts.items()]
            for tasks in self._tasks[run.arm, name]:
                if seen := places_among(tasks[1], learnt):
                    self._seen[tasks] |= seen
                    self._arms[tasks][run.arm] = None
        held_out = [each for parts in sets.values() for fingerprints in parts.values() for each in fingerprints]
        task_stages = Job(root / run.rl).parents("validation")
        task_stages += [each for _, after in run.tests.values() for each in Job(root / after).parents("tasks")]
        if any(
            self.overlap.skipped_others(learner, held_out) or self.overlap.dropped_others(learner, task_stages)
            for learner in self.overlap.learners(stages)
        ):
            self._out_of_date.append(run)

    def add_faults(self, run: PlannedRun, test_set: str, evaluation: Job) -> None:
        if cause := self.reader.add_faults(evaluation, self._left_out[test_set, run.seed]):
            self._faults.append((run, test_set, cause))

    def left_out(self, arm: str, test_set: str, seed: int) -> LeftOut:
        """Return the tasks that a run is not scored on. Arms with the same test tasks leave out the same."""
        seen, first = set[int](), 0
        for tasks in self._tasks.get((arm, test_set), ()):
            seen |= set() if self._are_kept(tasks) else {first + index for index in self._seen[tasks]}
            first += len(tasks[1])
        return replace(self._left_out[test_set, seed], seen=seen)

    def _are_kept(self, tasks: Tasks) -> bool:
        """Say whether tasks that were trained on are still scored: in validation, or if they are most of a test set."""
        return tasks[0] is None or is_too_many(len(self._seen[tasks]), len(tasks[1]))

    def warnings(self) -> list[Warning]:
        found = []
        for tasks, arms in self._arms.items():
            name, fingerprints, part = tasks
            seen, count = len(self._seen[tasks]), len(fingerprints)
            message = f"{seen} of the {count} tasks of {_describe(name, part)} repeat a training task"
            if not self._are_kept(tasks):
                message += ", and are left out for every arm that has them."
                found.append(Warning(LEFT_OUT, message, test_set=name))
                continue
            message += ", so its score is one on training tasks. Make more distinct tasks."
            if len(set(fingerprints)) == 1 < len(fingerprints):
                message += " They are all alike; if the environment sets them up from the id, put the seed in `data`."
            found += [Warning(ON_TRAINING_TASKS, message, arm, test_set=name) for arm in arms]
        message = "the run was trained with other tasks held out than the study has now. redo=stale trains it again."
        found += [Warning("other_held_out", message, run.arm, run.rl) for run in self._out_of_date]
        for run, name, cause in self._faults:
            left_out = self._left_out[name, run.seed]
            message = (
                f"episodes of {_describe(name)} broke down. In this seed, {len(left_out.unstarted)} task(s) could not "
                f"start and are left out for every arm; {len(left_out.broken - left_out.unstarted)} broke down later, "
                f"and count as not won. One cause: {cause}"
            )
            found.append(Warning("faults", message, run.arm, run.rl))
        return found

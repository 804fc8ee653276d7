"""A study on SLURM, as a folder that any process can move forward.

`advance` looks at the store and the queue, notes the jobs that have ended, and submits what is ready. The driver
calls it while attached, and so does each job as it ends. In case none is left to, a small steward job always waits on
the others: it advances too, and at last writes the report. So the study needs no driver, and no sacct.
"""

from __future__ import annotations

import dataclasses
import os
import shutil
import signal
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from turnlab.analysis.manifest import Manifest
from turnlab.errors import InputError
from turnlab.launch import sbatch
from turnlab.launch.config import LauncherConfig
from turnlab.launch.execute import SRUN, execute_with_log
from turnlab.launch.resources import needs_of
from turnlab.launch.schedule import Schedule, Workspace
from turnlab.stages.graph import Stage
from turnlab.store.files import read_json, write_json
from turnlab.store.jobs import STOP
from turnlab.store.spec import Spec

SHARDS_TO_A_JOB = 10  # task sets and demonstrations take seconds each


@dataclass
class SubmissionState:
    jobs: dict[str, list[str]] = field(
        default_factory=dict
    )  # the stages of each SLURM job that has not been seen to end
    steward: str | None = None
    waits_for: str | None = None  # the job whose end starts the steward
    driver: str | None = None  # of a search, where that is a job too
    setbacks: dict[str, list[int]] = field(default_factory=dict)  # by stage: jobs lost in a row; its last checkpoint
    abandoned: list[str] = field(default_factory=list)
    cancelled: bool = False


class Submission:
    def __init__(self, folder: Path) -> None:
        self.folder, self.logs = folder, folder / "slurm"

    @contextmanager
    def _locked(self) -> Iterator[SubmissionState]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / "slurm.lock"):
            state = self.state()
            try:
                yield state
            finally:
                self._save(state)

    def _save(self, state: SubmissionState) -> None:
        write_json(self.folder / "slurm.json", dataclasses.asdict(state))

    def state(self) -> SubmissionState:
        return (
            SubmissionState(**read_json(self.folder / "slurm.json"))
            if (self.folder / "slurm.json").exists()
            else SubmissionState()
        )

    def describe(self, schedule: Schedule, config: LauncherConfig, retry: Collection[str], first: bool) -> None:
        """Record which stages are to run, and how. Those in `retry` get a fresh start if they failed before."""
        workspace = {key: str(v) if isinstance(v, Path) else v for key, v in vars(schedule.workspace).items()}
        stages = [vars(stage) | {"spec": vars(stage.spec)} for stage in schedule.stages.values()]
        order = {"workspace": workspace, "launcher": vars(config), "stages": stages, "wanted": sorted(schedule.wanted)}
        with self._locked() as state:
            if retry:
                self._reap(state, schedule, config)  # so that an old job's end is not held against this command
            for stage in retry:
                schedule.workspace.job(stage).forget_failure()
                state.setbacks.pop(stage, None)
            state.abandoned = [stage for stage in state.abandoned if stage not in retry]
            state.cancelled &= not first  # only a new command undoes `cancel`
            write_json(self.folder / "order.json", order, indent=None)

    def order(self) -> tuple[Schedule, LauncherConfig]:
        order = read_json(self.folder / "order.json")
        paths = {key: Path(path) for key in ("root", "code", "scratch") if (path := order["workspace"][key])}
        schedule = Schedule(Workspace(**order["workspace"] | paths))
        schedule.add((Stage(**stage | {"spec": Spec(**stage["spec"])}) for stage in order["stages"]), order["wanted"])
        return schedule, LauncherConfig(**order["launcher"])

    def code_in_use(self) -> Path | None:
        """Return the code snapshot that the study's queued and running jobs have, or None if there are none."""
        is_ordered = self.is_under_way() and (self.folder / "order.json").exists()
        return Path(read_json(self.folder / "order.json")["workspace"]["code"]) if is_ordered else None

    def is_under_way(self) -> bool:
        state = self.state()
        jobs = list(filter(None, [*state.jobs, state.steward]))
        return bool(jobs and shutil.which("squeue")) and any(map(sbatch.alive, map(sbatch.states().get, jobs)))

    def advance(self) -> set[str]:
        """Record the jobs that have ended, and submit the stages that are ready. Return those that may still finish."""
        with self._locked() as state:
            queue = sbatch.states()  # before the store is read: a job that has ended has written all that it will
            schedule, config = self.order()
            self._reap(state, schedule, config, queue)
            schedule.tidy(schedule.stages)
            queued = {stage for stages in state.jobs.values() for stage in stages}
            for stage in list(schedule.waiting):
                if stage in state.abandoned or schedule.workspace.job(stage).failure():
                    schedule.abandon(stage)
            for stage in queued:
                schedule.waiting.pop(stage, None)
            if state.cancelled:
                return set()
            if state.steward == sbatch.own_job() or queue.get(state.steward or "") != "PENDING":
                state.steward = None
            self._submit_ready(state, schedule, config)
            held_back = schedule.over_budget and not state.jobs
            return set() if held_back else {*schedule.waiting, *(s for stages in state.jobs.values() for s in stages)}

    def _reap(
        self, state: SubmissionState, schedule: Schedule, config: LauncherConfig, queue: dict[str, str] | None = None
    ) -> None:
        """Forget the jobs that have ended. What one left unfinished is tried again, or fails with the reason."""
        queue = sbatch.states() if queue is None else queue
        for name in [name for name in state.jobs if not sbatch.alive(queue.get(name))]:
            stages, log = state.jobs.pop(name), sbatch.log_of(self.logs, name)
            for litter in self.logs.glob(f"{name}_*.pkl"):
                litter.unlink(missing_ok=True)
            left = [schedule.workspace.job(stage) for stage in stages if stage in schedule.unfinished]
            left = [job for job in left if not job.available]
            ending = queue.get(name) or _ending_in(log)
            if ending == "CANCELLED":
                for job in left:
                    job.fail(job.failure() or f"SLURM job {name} was cancelled.")
            elif schedule.over_budget:
                continue
            elif lost := next((job for job in left if not self._stopped(job.path.name, schedule)), None):
                saved = lost.last_saved()
                count, saved_before = state.setbacks.get(lost.path.name, [0, 0])
                count = 0 if saved != saved_before else count + 1  # a run that gets somewhere may take many jobs
                state.setbacks[lost.path.name] = [count, saved]
                # It had a whole job to itself and left nothing to resume from, so the next job would end the same way.
                is_too_long = ending == "TIMEOUT" and not saved and lost.path.name == stages[0]
                if is_too_long or count > config.retries:
                    advice = {"TIMEOUT": "Raise launcher.time. ", "OUT_OF_MEMORY": "Raise launcher.memory_gb. "}
                    advice["FAILED"] = "If its processes were killed for memory, raise launcher.memory_gb. "
                    lost.fail(
                        f"SLURM job {name} ended as {ending}, and {count} job(s) in a row saved no progress. "
                        f"{advice.get(ending, '')}SLURM's log: {log}"
                    )

    def _stopped(self, stage: str, schedule: Schedule) -> bool:
        """Say whether a stage failed by itself, or never ran because a parent failed."""
        parents = [parent for parent in schedule.stages[stage].parents if parent in schedule.unfinished]
        return bool(schedule.workspace.job(stage).failure()) or any(
            self._stopped(parent, schedule) for parent in parents
        )

    def _submit_ready(self, state: SubmissionState, schedule: Schedule, config: LauncherConfig) -> None:
        others = [name for name in state.jobs if name != sbatch.own_job()]
        batches = _batches(schedule, config.pack)[: max(0, config.array_limit - len(others))]
        variables = config.variables() | schedule.workspace.job_variables()
        terms: dict[str, Any] = {"folder": self.logs, "config": config, "variables": variables}
        name, size = f"turnlab-{self.folder.parent.name}-{self.folder.name}", sbatch.max_array_size()
        try:
            if not state.steward and (batches or state.jobs):  # first, so that a limit on jobs leaves it a place
                (state.steward,) = sbatch.submit(steward, [str(self.folder)], name=name, hold=True, **terms)
                state.waits_for = None
                self._save(state)
            while batches:
                needs = needs_of(batches[0][0].spec)  # an array's jobs are all of one size
                array = [batch for batch in batches[:size] if needs_of(batch[0].spec) == needs]  # they are together
                for stage in (stage for batch in array for stage in batch):
                    schedule.start(stage)
                    schedule.waiting[stage.id] = stage  # until sbatch has taken it
                stages = [[stage.id for stage in batch] for batch in array]
                try:
                    arguments = [(str(self.folder), batch) for batch in stages]
                    names = sbatch.submit(work, arguments, name=name, needs=needs, **terms)
                except sbatch.NoRoom:
                    if not (size := len(stages) // 2):
                        raise
                    continue
                state.jobs.update(zip(names, stages, strict=True))
                self._save(state)
                del batches[: len(stages)]
        except sbatch.NoRoom:
            pass  # the next advance carries on
        except InputError:
            if state.steward and not state.jobs:
                sbatch.cancel([state.steward])
                state.steward = None
            raise
        self._wake_steward(state, bool(batches))

    def _wake_steward(self, state: SubmissionState, more: bool) -> None:
        """Have the steward job start when the oldest job ends, or in a minute if the queue had no room for any."""
        oldest = next(iter(state.jobs), "")
        if state.steward and oldest != state.waits_for:
            with suppress(sbatch.Unreachable):  # it may have just started, and will then see to its successor
                sbatch.release_after(state.steward, [oldest] if oldest else [], 60 if more and not oldest else 0)
                state.waits_for = oldest

    def abandon(self, stage: str) -> None:
        with self._locked() as state:
            state.abandoned.append(stage)
            job = self.order()[0].workspace.job(stage)
            if job.path.exists() and not job.done:
                (job.path / STOP).touch()

    def cancel(self) -> int:
        """Cancel this study's jobs, and no others. Return how many there were."""
        with self._locked() as state:
            queue = sbatch.states()
            jobs = [name for name in state.jobs if sbatch.alive(queue.get(name))]
            state.cancelled = True
            helpers = [name for name in (state.driver, state.steward) if name and sbatch.alive(queue.get(name))]
            sbatch.cancel(helpers + jobs)
            state.jobs, state.steward = {}, None
            return len(jobs)

    def note_driver(self, job: str) -> None:
        with self._locked() as state:
            state.driver = job

    def dismiss_steward(self) -> None:
        """Cancel the steward job, once an attached command has seen the study end and will write the report."""
        with self._locked() as state:
            if state.steward and sbatch.alive(sbatch.states().get(state.steward)):
                sbatch.cancel([state.steward])
            state.steward = None


def _ending_in(log: Path) -> str:
    """Return the final state of a job that SLURM has forgotten, from its log. A job with no log was cancelled."""
    if not log.exists():
        return "CANCELLED"
    notices = [line for line in log.read_text(errors="replace").splitlines() if " CANCELLED AT " in line]
    if not notices:
        return "FAILED"
    return "TIMEOUT" if "TIME LIMIT" in notices[-1] else "PREEMPTED" if "DUE TO" in notices[-1] else "CANCELLED"


def _batches(schedule: Schedule, pack: int) -> list[list[Stage]]:
    """Group ready stages into SLURM jobs. A single-process training stage shares its job with its evaluations."""
    chains = defaultdict(list)  # by their needs, and by how many share a job
    for stage in schedule.ready():
        children = [schedule.waiting[child] for child in schedule.children[stage.id] if child in schedule.waiting]
        after = [c for c in children if c.kind == "eval" and schedule.unfinished.intersection(c.parents) == {stage.id}]
        needs, size = needs_of(stage.spec), SHARDS_TO_A_JOB if stage.kind in ("tasks", "demos") else pack
        followed = stage.kind in ("sft", "rl") and needs.processes == 1
        chains[needs, size].append([stage, *after] if followed else [stage])
    return [
        [stage for chain in alike[start : start + size] for stage in chain]
        for (_, size), alike in sorted(chains.items())
        for start in range(0, len(alike), size)
    ]


def _obey_slurm() -> None:
    """Let SIGTERM end the job at once, which submitit prevents. Its checkpoints are on disk already."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def work(argument: tuple[str, list[str]]) -> None:
    """Run the stages of one SLURM job. After a requeue the job starts here again, and finds its checkpoint."""
    _obey_slurm()
    os.environ[SRUN] = "1"
    submission, output = Submission(Path(argument[0])), os.dup(1)
    schedule, _ = submission.order()
    for name in argument[1]:
        stage = schedule.stages.get(name)
        due = stage and name in schedule.unfinished and schedule.unfinished.isdisjoint(stage.parents)
        if stage and due and not schedule.over_budget and not execute_with_log(schedule.workspace.job(name)):
            schedule.finished(stage)
    os.dup2(output, 1)
    os.dup2(output, 2)
    with suppress(sbatch.Unreachable):
        submission.advance()


def steward(folder: str) -> None:
    _obey_slurm()
    submission = Submission(Path(folder))
    while True:
        with suppress(sbatch.Unreachable):
            if not (left := submission.advance()) or submission.state().steward:
                break
        time.sleep(10)  # no room for a successor yet, or no answer
    if not left and not submission.state().cancelled and (submission.folder / "manifest.json").exists():
        from turnlab.report.build import report_on

        report_on(Manifest.load(submission.folder / "manifest.json"))

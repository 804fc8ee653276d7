"""A study's search: runs its trials from this process, or leaves that to a SLURM job."""

import math
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from turnlab.errors import InputError
from turnlab.launch import sbatch
from turnlab.launch.submission import Submission
from turnlab.log import notify
from turnlab.store.jobs import Job
from turnlab.store.origin import outdated
from turnlab.store.results import SearchResults
from turnlab.study.definition.loading import StudyFile
from turnlab.study.launching import check_launcher, open_launcher, take_on
from turnlab.study.request import Request, tag
from turnlab.study.study import load_file, present_for
from turnlab.study.versions import Version


def search_notes(request: Request, file: StudyFile) -> Path:
    return request.store / "studies" / file.name / f"search-{file.scale}{tag(request.written())}"


class Tuning:
    def __init__(self, request: Request) -> None:
        self.request, self.file = request, load_file(request)
        if "max_hours" in request.options:
            raise InputError("max_hours does not apply to a search, whose budget is its trials.")
        from turnlab.study.search.journal import Journal
        from turnlab.study.search.problem import Problem

        self.notes = search_notes(request, self.file)
        self.folder = request.out / "reports" / self.file.name / "search"
        self.present = present_for(self.file, request.out)
        self.problem = Problem(self.file, request.overrides, download=True)
        # This fetches the model, while there is a network.
        graphs = [self.problem.stages(arm, {}, "")[0] for arm in self.problem.arms]
        self.typical_stages = [stage for graph in graphs for stage in graph.stages.values()]
        self.journal = Journal(self.notes / "journal.log", self.problem, request.store, self.present)

    def to_accept(self) -> list[Version]:
        return [version for arm in self.problem.arms for version in self.journal.to_accept(arm)]

    def _settle(self) -> tuple[int, dict[str, str], list[str]]:
        """Check for stale trials, and return the trials per arm, each arm's Optuna study, and messages to show."""
        if not (trials := self.request.number("trials", whole=True)):
            raise InputError("say how many trials each arm gets, as in trials=20.")
        check_launcher(self.request, self.typical_stages)
        accept = self.request.command_for("accept", without=["parallel"])
        return int(trials), *self.journal.choose(int(trials), self.request.redo, accept)

    def run(self) -> SearchResults:
        from turnlab.study.search.trials import Driver

        request, parallel = self.request, self.request.number("parallel", whole=True)
        trials, names, said = self._settle()
        request.open_store()
        self.notes.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.notes / "search.lock").acquire(timeout=0)
        except Timeout as error:
            raise InputError(f"this search is already running. `cancel study={self.file.name}` stops it.") from error
        for line in said:
            notify(line)
        with lock, open_launcher(request, self.notes, self.typical_stages) as launcher:
            # Run one trial more than fills the launcher, so that slots stay busy when some seeds finish early.
            runs_in_trial = len(self.problem.search.seeds) * min(map(len, self.problem.members.values()))
            filling = math.ceil(launcher.capacity / runs_in_trial) + 1
            driver = Driver(self.journal, names, lambda stages: take_on(launcher, stages, request, self.notes))
            driver.run(launcher, trials, int(parallel or filling))
            results = driver.results()
        runs = (Job(request.store / run) for trial in results.trials for run in trial["runs"])
        if changed := outdated({run.path.name: origin for run in runs if (origin := run.origin())}, request.out):
            raise InputError(
                f"{next(iter(changed.values()))} changed while the search ran, so its trials cannot be compared. "
                "Run the command again."
            )
        results.save(self.folder / "search.json")
        return results

    def detach(self) -> tuple[str, Path]:
        """Submit the search's driver as a SLURM job, which runs the same command. Return the job's id and its log."""
        request, submission = self.request, Submission(self.notes)
        self._settle()
        workspace = request.workspace()
        if (driver := submission.state().driver) and sbatch.alive(sbatch.states().get(driver)):
            raise InputError(f"this search is already running, as SLURM job {driver}.")
        command = [sys.executable, "-c", "import sys, turnlab.cli; sys.exit(turnlab.cli.main())"]
        command += ["search", f"study={self.file.path}", *request.words(without=("study", "detach"))]
        (job,) = sbatch.submit(
            partial(subprocess.check_call, cwd=Path.cwd()),
            [command],
            name=f"turnlab-{self.file.name}-search",
            folder=submission.logs,
            config=request.launcher,
            variables=replace(workspace, scratch=None).job_variables() | request.launcher.variables(),
            time=request.launcher.driver_time,
        )
        submission.note_driver(job)
        return job, sbatch.log_of(submission.logs, job)

"""Reads the results of a planned study's runs from the store."""

from __future__ import annotations

import itertools
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from turnlab.analysis.episodes import PAGE_BYTES, EpisodeReader, training_excerpts
from turnlab.analysis.fair_scores import FairScores
from turnlab.analysis.preregistration import Register
from turnlab.analysis.run_warnings import run_warnings
from turnlab.errors import InputError
from turnlab.log import Warning
from turnlab.logs.command_log import reading_of, stored_run
from turnlab.store.files import Damaged, read_json, read_lines, write_json
from turnlab.store.jobs import REASONING, Job
from turnlab.store.metrics import is_of_test_tasks
from turnlab.store.origin import Origin, outdated
from turnlab.store.overlap import Overlap
from turnlab.store.results import MAX_DRAWN, SCORED, Presentation, RunResult, StudyResults, curves_of, short

STAGES_PER_SEED = ("sft-", "rl-", "merge-", "eval-", "command-")  # the stages that a further seed would add


@dataclass
class PlannedRun:
    """The ids of the stages that train and test one arm with one seed."""

    arm: str
    seed: int
    rl: str  # the stage that trains, or else the first that scores
    tests: dict[str, tuple[str, str]]  # by test set: the evaluations before and after RL

    @classmethod
    def of_one_stage(cls, arm: str, seed: int, stages: dict[str, str]) -> PlannedRun:
        """Make a run with a single stage for each test set: a command, or the evaluation of an untrained policy."""
        return cls(arm, seed, next(iter(stages.values())), {name: (stage, stage) for name, stage in stages.items()})

    @property
    def kind(self) -> str:
        return self.rl.partition("-")[0]

    def stages(self, parents: dict[str, list[str]]) -> list[str]:
        """List every stage that the run depends on, parents first."""

        def lineage(stage: str) -> list[str]:
            return [*(earlier for parent in parents[stage] for earlier in lineage(parent)), stage]

        return list(dict.fromkeys(stage for pair in self.tests.values() for last in pair for stage in lineage(last)))

    def placed(self, folders: Mapping[str, str]) -> PlannedRun:
        """Return the run with each stage's key replaced by the name of its folder."""
        tests = {name: (folders[before], folders[after]) for name, (before, after) in self.tests.items()}
        return PlannedRun(self.arm, self.seed, folders[self.rl], tests)

    def failed(self, cause: str) -> RunResult:
        metric = "score" if self.kind == "command" else "success"
        no_scores = {name: dict.fromkeys((f"{metric}_start", metric)) for name in self.tests}
        return RunResult(self.rl, self.arm, self.seed, "failed", cause, None, None, None, no_scores, {})


Runs = list[tuple[PlannedRun, RunResult]]


@dataclass
class Manifest:
    """All that it takes to report on a study from the store, without its file."""

    header: dict[str, Any]  # the fields of `StudyResults` that the plan decides
    runs: list[PlannedRun]
    parents: dict[str, list[str]]  # of every stage
    root: str
    folder: str  # of the report
    lacking: list[str] = field(default_factory=list)  # the corrections to turnlab that its stages were made without

    def save(self, path: Path) -> None:
        write_json(path, vars(self) | {"runs": [vars(run) for run in self.runs]}, indent=None)

    @classmethod
    def load(cls, path: Path) -> Manifest:
        data = read_json(path)
        data["runs"] = [PlannedRun(**run) for run in data["runs"]]
        return cls(**data)

    def job(self, stage: str) -> Job:
        return Job(Path(self.root, stage))

    def read(self, run: PlannedRun, warnings: list[Warning] | None = None) -> RunResult:
        """Return a run's status, success and curves. A damaged file of metrics is named in `warnings`."""
        rows = []
        with _warn_if_damaged([] if warnings is None else warnings, run, "The run has no curve, and so no AUC."):
            rows = self.job(run.rl).whole_metrics() if run.kind == "rl" else []
        try:
            return self._result_of_command(run) if run.kind == "command" else self._result_of(run, rows)
        except InputError as error:  # a damaged file, or a log that lacks the score
            return run.failed(str(error))

    def _result_of_command(self, run: PlannedRun) -> RunResult:
        job, found = self.job(run.rl), run.failed("")
        if not job.done:
            return replace(found, status="failed" if job.failure() else "pending", cause=job.failure())
        score, rows = stored_run(job, reading_of(self.header["program"]))
        found.scores["test"] = {"score_start": None if rows[0]["update"] else rows[0]["score"], "score": score}
        found.curve = {name: [row[name] for row in rows] for name in rows[0]}
        steps, seconds = round(rows[-1]["update"]), short(job.result()["seconds"])
        return replace(found, status="done", cause=None, episodes=steps, seconds=seconds)

    def _result_of(self, run: PlannedRun, rows: list[dict[str, Any]]) -> RunResult:
        rl, cause = self.job(run.rl).result(), None
        if rl and all(self.job(stage).done for pair in run.tests.values() for stage in pair):
            status = "diverged" if rl.get("diverged") else "done"
        else:
            cause = next(filter(None, (self.job(stage).failure() for stage in run.stages(self.parents))), None)
            status = "failed" if cause else "pending"
        episodes, seconds = (rl.get("episodes"), short(rl.get("seconds"))) if run.kind == "rl" else (0, 0)
        weights = rl.get("weights_sha256")
        found = RunResult(run.rl, run.arm, run.seed, status, cause, episodes, seconds, weights, {}, curves_of(rows))
        found.workflows = rl.get("workflows", [])
        for name, stages in run.tests.items():
            before, after = (self.job(stage).result() for stage in stages)
            found.scores[name] = {"success_start": before.get("success"), "success": after.get("success")}
            found.evaluations[name] = list(stages)
            if rl and (update := after.get("update")) is not None:
                found.scored[name] = {"update": update, "weights_sha256": rl.get("kept", {}).get(str(update), weights)}
        return found

    def _finished(self) -> dict[str, dict[str, Any]]:
        """Return the result of each stage that has one."""
        results = {}
        for stage in self.parents:
            with suppress(Damaged):  # the runs that need it report the damage
                if result := self.job(stage).result():
                    results[stage] = result
        return results

    def origins(self) -> dict[str, Origin]:
        """Return what each finished stage was made with."""
        origins = {}
        for stage in self.parents:
            with suppress(Damaged):
                if self.job(stage).done and (origin := self.job(stage).origin()):
                    origins[stage] = origin
        return origins

    def results(self) -> StudyResults:
        """Collect all that the study's report is made from."""
        report, warnings = Presentation(**self.header["report"]), list[Warning]()
        finished, origins = self._finished(), self.origins()
        changes, runs = outdated(origins, Path(self.root).parent.parent), []
        advice = " If the program itself writes that file, move it under {out}." if "program" in self.header else ""
        for planned in self.runs:
            changed = [changes[stage] for stage in planned.stages(self.parents) if stage in changes] if changes else []
            cause = changed and f"{changed[0]} changed while the study ran. Run the command again.{advice}"
            runs.append((planned, planned.failed(cause) if cause else self.read(planned, warnings)))

        primary = Register(self).read() if "primary" in self.header else None
        metrics = [report.metric, *(each.metric for each in primary or [])]
        further = [metric for metric in metrics if is_of_test_tasks(metric) and metric != "success"]
        reader = EpisodeReader(further, PAGE_BYTES / max(1, sum(len(run.tests) for run in self.runs)))
        by_task = bool(len(self.header["arms"]) <= MAX_DRAWN or report.by or reader.metrics)
        done = [(planned, run) for planned, run in runs if run.status in SCORED]
        if "program" not in self.header:  # which has no episodes
            warnings += self._score_tasks(done, reader, finished, by_task)
        warnings += self._add_details(done, finished)
        if "program" not in self.header:
            warnings += self._add_rollouts(runs, {each.run_id for each in warnings})
        warnings += [Warning("lacks_correction", message) for message in self.lacking]

        header: dict[str, Any] = self.header | {"report": report, "primary": primary}
        header["warnings"] = [*dict.fromkeys(warnings), *(Warning("settings", each) for each in header["warnings"])]
        if sources := header.get("sources"):
            used = {each for origin in origins.values() for each in origin.versions}
            files = {Path(each.name).name for each in used if each.kind in ("module", "file", "folder")}
            header["sources"] = sources | {"files": sorted({*sources["files"], *files})}
        order = {arm: index for index, arm in enumerate(header["arms"])}
        provenance = [_without_paths(finished[run.rl]) for run in self.runs if run.rl in finished]
        return StudyResults(
            **header,
            runs=sorted((run for _, run in runs), key=lambda run: order[run.arm]),
            provenance=list({json.dumps(each): each for each in provenance}.values()),
            hours=sum(result.get("seconds", 0) for result in finished.values()) / 3600,
            task_lists=reader.task_lists,
        )

    def lone_result(self) -> tuple[RunResult, list[Warning]]:
        """Return the one finished run of `train`, scored as a study would score it, and the warnings on its scores."""
        (planned,) = self.runs
        run = self.read(planned)
        return run, self._score_tasks([(planned, run)], EpisodeReader([]), self._finished(), by_task=True)

    def _score_tasks(
        self, scored: Runs, reader: EpisodeReader, finished: dict[str, dict[str, Any]], by_task: bool
    ) -> list[Warning]:
        """Score runs without the tasks that are left out, and return the warnings. `by_task` adds each task's score."""
        fair, warnings = FairScores(Overlap(Path(self.root)), reader), list[Warning]()
        is_small, first_seeds = len({run.arm for _, run in scored}) <= MAX_DRAWN, dict[str, int]()
        for planned, _ in scored:
            if first_seeds.setdefault(planned.arm, planned.seed) == planned.seed or is_small:
                with _warn_if_damaged(warnings, planned, "The run's tasks could not be checked for an overlap."):
                    fair.add_overlap(planned, planned.stages(self.parents))
            for name, stages in planned.tests.items():
                for stage in stages:
                    if finished[stage].get("faults", is_small):  # some results of format 1 have no count of faults
                        with suppress(Damaged):  # the damage is reported when the scores are read, below
                            fair.add_faults(planned, name, self.job(stage))
        warnings += fair.warnings()
        for planned, run in scored:
            for name, (before, after) in planned.tests.items():
                with _warn_if_damaged(warnings, planned, "The run's success counts, but not its single tasks."):
                    if (left_out := fair.left_out(run.arm, name, run.seed)) or by_task:
                        reader.add(run, name, self.job(before), self.job(after), left_out)
        return warnings

    def _add_details(self, scored: Runs, finished: dict[str, dict[str, Any]]) -> list[Warning]:
        """Fill in each run's total time and its reasoning, and return the warnings that its stages raised."""
        sharers, warnings = Counter(stage for run in self.runs for stage in run.stages(self.parents)), []
        for planned, run in scored:
            seconds = []
            for stage in planned.stages(self.parents):
                result = finished.get(stage, {})
                for each in result.get("warnings", []):
                    warnings.append(Warning(each["code"], each["message"], run.arm, run.run_id))
                if stage.startswith(STAGES_PER_SEED):
                    seconds.append(result.get("seconds", 0) / sharers[stage])
            run.total_seconds = short(sum(seconds))
            with _warn_if_damaged(warnings, planned, "The run's reasoning is left out."):
                if (path := self.job(run.run_id).path / REASONING).exists():
                    run.reasoning = read_lines(path)
        return warnings

    def _add_rollouts(self, runs: Runs, warned: set[str | None]) -> list[Warning]:
        """Give training episodes to the first seeds' runs, and to later runs with a warning. Return any warnings."""
        arms, warnings = self.header["arms"], list[Warning]()
        first = len(arms) * (MAX_DRAWN // len(arms))
        later = (
            (planned, run)
            for planned, run in runs[first:]
            if run.run_id in warned or run_warnings(run, arms[run.arm]["config"])
        )
        shown = [*runs[:first], *itertools.islice(later, MAX_DRAWN)]
        for planned, run in shown:
            with _warn_if_damaged(warnings, planned, "The run's training episodes are left out."):
                run.rollouts = training_excerpts(self.job(run.run_id), PAGE_BYTES / len(shown))
        return warnings


@contextmanager
def _warn_if_damaged(warnings: list[Warning], run: PlannedRun, consequence: str) -> Iterator[None]:
    try:
        yield
    except Damaged as error:
        warnings.append(Warning("damaged", f"{error} {consequence}", run.arm, run.rl))


def _without_paths(result: dict[str, Any]) -> dict[str, Any]:
    """Return a stage's provenance without the paths of the user's files, since a report is passed around."""
    return {name: value for name, value in result.get("provenance", {}).items() if name not in ("files", "copied")}

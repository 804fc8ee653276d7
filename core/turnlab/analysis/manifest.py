"""A planned study without its file: reads back what the store has of its runs, and reports on them."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from turnlab.analysis.fair_scores import FairScores
from turnlab.analysis.preregistration import Register
from turnlab.log import Warning
from turnlab.store.episodes import EpisodeReader
from turnlab.store.excerpts import PAGE_BYTES, excerpts
from turnlab.store.files import Damaged, read_json, read_lines, write_json
from turnlab.store.jobs import REASONING, Job
from turnlab.store.metrics import is_of_test_tasks
from turnlab.store.origin import Origin, outdated
from turnlab.store.overlap import Overlap
from turnlab.store.results import MAX_DRAWN, SCORED, Presentation, RunResult, StudyResults, read_run, short

OF_ONE_SEED = ("sft-", "rl-", "merge-", "eval-")  # the stages that a further seed would add


@dataclass
class PlannedRun:
    arm: str
    seed: int
    rl: str
    tests: dict[str, tuple[str, str]]  # by test set: the evaluations before and after RL

    def stages(self, parents: dict[str, list[str]]) -> list[str]:
        """All that the run rests on, parents first."""

        def lineage(stage: str) -> list[str]:
            return [*(earlier for parent in parents[stage] for earlier in lineage(parent)), stage]

        return list(dict.fromkeys(stage for pair in self.tests.values() for last in pair for stage in lineage(last)))

    def placed(self, folders: Mapping[str, str]) -> PlannedRun:
        """Name its stages by their folders, which are given for each key."""
        tests = {name: (folders[before], folders[after]) for name, (before, after) in self.tests.items()}
        return PlannedRun(self.arm, self.seed, folders[self.rl], tests)

    def failed(self, cause: str) -> RunResult:
        no_scores = {name: dict.fromkeys(("success_start", "success")) for name in self.tests}
        return RunResult(self.rl, self.arm, self.seed, "failed", cause, None, None, None, no_scores, {})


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
        """A damaged file costs only what was in it, and is named in `warnings`."""
        warnings = [] if warnings is None else warnings
        rl, rows = self.job(run.rl), []
        tests = {name: (self.job(before), self.job(after)) for name, (before, after) in run.tests.items()}
        with _naming_damage(warnings, run, "The run has no curve, and is left out of the AUC."):
            rows = rl.whole_metrics()
        try:
            return read_run(run.arm, run.seed, rl, rows, tests, lambda: map(self.job, run.stages(self.parents)))
        except Damaged as error:
            return run.failed(str(error))

    def finished(self) -> dict[str, dict[str, Any]]:
        """The result of each stage that has one."""
        results = {}
        for stage in self.parents:
            with suppress(Damaged):  # the runs that need it say so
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
        report, warnings, finished = Presentation(**self.header["report"]), list[Warning](), self.finished()
        runs, origins = [self.read(run, warnings) for run in self.runs], self.origins()
        for place, planned in enumerate(
            self.runs if (changes := outdated(origins, Path(self.root).parent.parent)) else []
        ):
            if changed := next((changes[each] for each in planned.stages(self.parents) if each in changes), None):
                runs[place] = planned.failed(f"{changed} changed while the study ran. Run the command again.")
        primary = Register(self).read() if "primary" in self.header else None
        metrics = [report.metric, *(each.metric for each in primary or [])]
        reader = EpisodeReader([metric for metric in metrics if is_of_test_tasks(metric) and metric != "success"])
        by_task = len(self.header["arms"]) <= MAX_DRAWN or report.by or reader.wanted
        users = Counter(stage for run in self.runs for stage in run.stages(self.parents))
        scored = [(planned, run) for planned, run in zip(self.runs, runs, strict=True) if run.status in SCORED]
        fair = self._fair_scores([planned for planned, _ in scored], reader, finished, warnings)
        for planned, run in scored:
            stages = planned.stages(self.parents)
            own = (stage for stage in stages if stage.startswith(OF_ONE_SEED))
            run.total_seconds = short(sum(finished.get(stage, {}).get("seconds", 0) / users[stage] for stage in own))
            for stage in stages:
                stored = finished.get(stage, {}).get("warnings", [])
                warnings += [Warning(each["code"], each["message"], run.arm, run.run_id) for each in stored]
            with _naming_damage(warnings, planned, "The run's reasoning is left out."):
                if (path := self.job(run.run_id).path / REASONING).exists():
                    run.reasoning = read_lines(path)
            for name, (before, after) in planned.tests.items():
                with _naming_damage(warnings, planned, "The run's success counts, but not its single tasks."):
                    if (left_out := fair.left_out(run.arm, name, run.seed)) or by_task:
                        reader.add(run, name, self.job(before), self.job(after), left_out)
        self._add_rollouts(runs, warnings)
        order = {arm: index for index, arm in enumerate(self.header["arms"])}
        runs.sort(key=lambda run: order[run.arm])
        warnings += [Warning("lacks_correction", message) for message in self.lacking]
        made_by = (result.get("provenance", {}) for stage, result in finished.items() if stage.startswith("rl-"))
        header: dict[str, Any] = self.header | {"report": report, "primary": primary}
        header["warnings"] = [
            *dict.fromkeys(warnings),
            *(Warning("settings", each) for each in self.header["warnings"]),
        ]
        if sources := self.header.get("sources"):
            used = {each for origin in origins.values() for each in origin.versions}
            read = {Path(each.name).name for each in used if each.kind in ("module", "file")}
            header["sources"] = sources | {"files": sorted({*sources["files"], *read})}
        return StudyResults(
            **header,
            runs=runs,
            provenance=list({json.dumps(origin): origin for origin in map(_shareable, made_by)}.values()),
            hours=sum(result.get("seconds", 0) for result in finished.values()) / 3600,
            task_lists=reader.task_lists,
        )

    def lone_result(self) -> tuple[RunResult, list[Warning]]:
        """Return the one finished run of `train`, scored as a study would score it, and what its scores leave out."""
        (planned,), reader, warnings = self.runs, EpisodeReader([]), list[Warning]()
        run, fair = self.read(planned), self._fair_scores(self.runs, reader, self.finished(), warnings)
        for name, (before, after) in planned.tests.items():
            reader.add(run, name, self.job(before), self.job(after), fair.left_out(run.arm, name, run.seed))
        return run, warnings

    def _fair_scores(
        self,
        scored: list[PlannedRun],
        reader: EpisodeReader,
        finished: dict[str, dict[str, Any]],
        warnings: list[Warning],
    ) -> FairScores:
        fair, is_small = FairScores(Overlap(Path(self.root)), reader), len({run.arm for run in scored}) <= MAX_DRAWN
        first_seeds: dict[str, int] = {}
        for run in scored:
            if first_seeds.setdefault(run.arm, run.seed) == run.seed or is_small:
                with _naming_damage(warnings, run, "Its tasks could not be checked for an overlap."):
                    fair.note_overlap(run, run.stages(self.parents))
            for name, stage in ((name, stage) for name, pair in run.tests.items() for stage in pair):
                if finished[stage].get("faults", is_small):  # format 1 has results that do not count them
                    with suppress(Damaged):  # which is named when its scores are read
                        fair.note_faults(run, name, self.job(stage))
        warnings += fair.warnings()
        return fair

    def _add_rollouts(self, runs: list[RunResult], warnings: list[Warning]) -> None:
        """Of failed and unfinished runs too, which are those that most need reading. The earlier seeds come first."""
        arms = len(self.header["arms"])
        shown = list(zip(self.runs, runs, strict=True))[: arms * (MAX_DRAWN // arms)]
        for planned, run in shown:
            with _naming_damage(warnings, planned, "The run's training episodes are left out."):
                run.rollouts = excerpts(self.job(run.run_id), PAGE_BYTES / len(shown))


@contextmanager
def _naming_damage(warnings: list[Warning], run: PlannedRun, cost: str) -> Iterator[None]:
    try:
        yield
    except Damaged as error:
        warnings.append(Warning("damaged", f"{error} {cost}", run.arm, run.rl))


def _shareable(provenance: dict[str, Any]) -> dict[str, Any]:
    """A report is passed around, and the paths of the user's files need not be."""
    return {name: value for name, value in provenance.items() if name not in ("files", "copied")}

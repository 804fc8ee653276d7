"""Joins a study's arms and seeds to their stages, and reads back what the store has of them."""

from __future__ import annotations

import dataclasses
import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from turnlab.policies import UNTRAINABLE
from turnlab.settings import InputError
from turnlab.store import snapshots
from turnlab.store.episodes import EpisodeReader
from turnlab.store.files import read_json, write_json
from turnlab.store.jobs import Job
from turnlab.store.metrics import LOGGED
from turnlab.store.results import MAX_DRAWN, SCORED, Presentation, RunResult, StudyResults, read_run
from turnlab.study import advice
from turnlab.study.arms import Arm, Design
from turnlab.study.entries import label
from turnlab.study.files import StudyFile
from turnlab.study.graph import Graph
from turnlab.study.keys import Settings, played_seeds
from turnlab.training.config import RunConfig
from turnlab.userfiles import DataPath


@dataclass
class Run:
    arm: str
    seed: int
    rl: str
    tests: dict[str, tuple[str, str]]  # by test set: the evaluations before and after RL

    def stages(self, parents: dict[str, list[str]]) -> list[str]:
        """All that the run rests on, parents first."""

        def lineage(stage: str) -> list[str]:
            return [*(earlier for parent in parents[stage] for earlier in lineage(parent)), stage]

        return list(dict.fromkeys(stage for pair in self.tests.values() for last in pair for stage in lineage(last)))


def add_run(graph: Graph, arm: Arm, seed: int) -> Run:
    if (policy := arm.config.policy.name) in UNTRAINABLE:
        raise InputError(f"policy={policy} cannot be trained. `eval` and `demos` take it.")
    tasks = {name: _held_out(config) for name, config in arm.test_sets.items()}
    for name, config in arm.test_sets.items():
        if arm.config.env.trains_on(config.env, tasks[name]):
            raise InputError(f"the test set '{name}' holds training tasks of {arm.name}.")
    graph.arm, title = arm.name, f"{arm.name}, seed {seed}"
    start = graph.warm_start(arm.config, seed)
    before = {
        name: graph.evaluation(config, seed, start, tasks[name], f"{name} before RL, seed {seed}")
        for name, config in arm.test_sets.items()
    }
    rl = graph.rl(arm.config, seed, start, title)
    tests = {
        name: (before[name], graph.evaluation(config, seed, graph.trained(rl), tasks[name], f"{name} after {title}"))
        for name, config in arm.test_sets.items()
    }
    return Run(arm.name, seed, rl, tests)


def _held_out(config: RunConfig) -> list[int]:
    seeds = played_seeds(config, "test", config.eval.tasks)
    if trained_on := [split for split in config.env.splits_of(seeds) if split not in ("test", "validation")]:
        raise InputError(
            f"env.split and env.task_seeds choose the tasks that a run is scored on, and these are in the "
            f"{trained_on[0]} split. Use test or validation."
        )
    return seeds


@dataclass
class Manifest:
    """All that it takes to report on a study from the store, without its file."""

    header: dict[str, Any]  # the fields of `StudyResults` that the plan decides
    runs: list[Run]
    parents: dict[str, list[str]]  # of every stage
    root: str
    folder: str  # of the report

    def save(self, path: Path) -> None:
        write_json(path, vars(self) | {"runs": [vars(run) for run in self.runs]}, indent=None)

    @classmethod
    def load(cls, path: Path) -> Manifest:
        data = read_json(path)
        data["runs"] = [Run(**run) for run in data["runs"]]
        return cls(**data)

    def job(self, stage: str) -> Job:
        return Job(Path(self.root, stage))

    def read(self, run: Run) -> RunResult:
        tests = {name: (self.job(before), self.job(after)) for name, (before, after) in run.tests.items()}
        return read_run(run.arm, run.seed, self.job(run.rl), tests, lambda: map(self.job, run.stages(self.parents)))

    def origins(self) -> tuple[list[dict[str, Any]], dict[str, dict[str, Any]], float]:
        """Of finished stages: each distinct provenance; by stage, those of other code than this; and their hours."""
        distinct, other, seconds = {}, {}, 0.0
        for stage in self.parents:
            if result := self.job(stage).result():
                origin = result.get("provenance", {})
                seconds += result.get("seconds", 0)
                if stage.startswith("rl-"):
                    distinct[json.dumps(origin)] = origin
                if not snapshots.current().made(origin):
                    other[stage] = {name: origin.get(name) for name in ("snapshot", "source", "commit")}
        return list(distinct.values()), other, seconds / 3600

    def results(self) -> StudyResults:
        report, runs = Presentation(**self.header["report"]), [self.read(run) for run in self.runs]
        reader = EpisodeReader(report.metric)
        if len(self.header["arms"]) <= MAX_DRAWN or report.by or report.metric not in ("success", *LOGGED):
            for planned, run in zip(self.runs, runs, strict=True):
                for name, stages in planned.tests.items() if run.status in SCORED else []:
                    reader.add(run, name, *map(self.job, stages))
        order = {arm: index for index, arm in enumerate(self.header["arms"])}
        runs.sort(key=lambda run: order[run.arm])
        provenance, other, hours = self.origins()
        header: dict[str, Any] = self.header | {
            "warnings": self.header["warnings"] + other_code(other),
            "report": report,
        }
        return StudyResults(**header, runs=runs, provenance=provenance, hours=hours, task_lists=reader.task_lists)

    def report(self) -> None:
        from turnlab.analysis.formats import show
        from turnlab.analysis.report import write_report

        with FileLock(Path(self.root, "report.lock")):  # a driver and a steward may both get here
            results = self.results()
            results.save(Path(self.folder, "results.json"))
            show(write_report(results, Path(self.folder)), Path(self.folder))


def other_code(stages: dict[str, dict[str, Any]]) -> list[str]:
    counts = Counter((origin["snapshot"], origin["commit"]) for origin in stages.values())
    return [
        f"{count} stage(s) come from other code than today's: snapshot {snapshot or 'unknown'}"
        f"{f', commit {commit[:12]}' if commit else ''}. redo=stale runs them again"
        f"{f', and code={snapshot} runs new stages on that code' if snapshot else ''}."
        for (snapshot, commit), count in counts.items()
    ]


class Plan:
    def __init__(self, study: StudyFile, design: Design, seeds: list[int], download: bool) -> None:
        self.study, self.design, self.seeds, self.graph = study, design, seeds, Graph(download)
        self.runs = []
        for seed in seeds:
            self.graph.later_seed = seed != seeds[0]
            self.runs += [add_run(self.graph, arm, seed) for arm in design.arms]

    def warnings(self) -> list[str]:
        arms = defaultdict(list)
        for run in self.runs[: len(self.design.arms)]:
            arms[run.rl, *run.tests.values()].append(run.arm)
        twins = [f"These arms are the same runs: {'; '.join(names)}." for names in arms.values() if len(names) > 1]
        advised = dict.fromkeys(line for arm in self.design.arms for line in advice.warnings(arm.config))
        return [*self.design.warnings, *twins, *advised]

    def manifest(self, root: Path, folder: Path, command: str, **more: Any) -> Manifest:
        arms, sets = self.design.arms, self.study.test_sets
        header = {
            "study": self.study.name,
            "scale": self.study.scale,
            "question": self.study.question,
            "command": command,
            "factors": self.design.factors,
            "arms": {arm.name: {"levels": arm.levels, "config": _settings(arm.config)} for arm in arms},
            "comparisons": self.design.comparisons,
            "test_sets": {
                name: _in_words([arm.test_sets[name] for arm in arms], sets[name])
                + (f" ({name})" if len(sets) > 1 else "")
                for name in sets
            },
            "warnings": self.warnings(),
            "margin": self.study.margin,
            "threshold": self.study.threshold,
            "report": vars(self.design.report),
            **more,
        }
        return Manifest(header, self.runs, self.graph.parents(), str(root), str(folder))


def _settings(config: RunConfig) -> dict[str, object]:
    return {
        section: values
        for section, values in dataclasses.asdict(config).items()
        if section not in ("pretrain", "endpoint") and (section not in ("judge", "writer") or values["name"])
    }


def _in_words(configs: list[RunConfig], own: Settings) -> str:
    def one(config: RunConfig) -> str:
        seeds, temperature = _held_out(config), config.eval.temperature
        given = ((key, value) for key, value in config.env.task_settings().items() if value is not None)
        named = ((key, Path(value).name if isinstance(value, DataPath) else value) for key, value in given)
        tasks = " ".join(str(value) if key in ("name", "task") else f"{key}={value}" for key, value in named)
        decoding = f"temperature {temperature:g}" if temperature else "greedy"
        decoding += f", {config.eval.attempts} attempts each" * (config.eval.attempts > 1)
        decoding += ", model-labelled where a judge decides" * config.env.offers("submissions")
        return f"{len(seeds)} {' and '.join(config.env.splits_of(seeds)) or 'unseen'} tasks of {tasks}, {decoding}"

    told = {"env", "env.split", "env.task_seeds", *(f"env.{name}" for name in configs[0].env.task_settings())}
    rest = [f"{key}={label(value)}" for key, value in own.items() if key not in told and not key.startswith("eval.")]
    return ", ".join(["; or ".join(dict.fromkeys(map(one, configs))), *rest])

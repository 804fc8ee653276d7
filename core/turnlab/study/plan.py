"""Joins a study's arms and seeds to their stages, and reads back what the store has of them."""

import dataclasses
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from turnlab.policies import SCRIPTED_NOISE
from turnlab.settings import InputError
from turnlab.store.jobs import Job
from turnlab.store.results import RunResult, StudyResults, read_run
from turnlab.study.arms import Arm, Design
from turnlab.study.files import StudyFile
from turnlab.study.keys import played_seeds, splits_of
from turnlab.study.stages import Graph
from turnlab.training.config import RunConfig


@dataclass
class Run:
    arm: str
    seed: int
    rl: str
    tests: dict[str, tuple[str, str]]  # by test set: the evaluations before and after RL

    def read(self, graph: Graph, root: Path) -> RunResult:
        tests = {name: (Job(root / before), Job(root / after)) for name, (before, after) in self.tests.items()}
        stages = graph.lineage([stage for pair in self.tests.values() for stage in pair])
        return read_run(self.arm, self.seed, Job(root / self.rl), tests, [Job(root / stage) for stage in stages])


def add_run(graph: Graph, arm: Arm, seed: int) -> Run:
    if (policy := arm.config.policy.name) in SCRIPTED_NOISE:
        raise InputError(f"policy={policy} cannot be trained. `eval` and `demos` take it.")
    tasks = {name: _held_out(config) for name, config in arm.test_sets.items()}
    label = f"{arm.name}, seed {seed}"
    start = graph.warm_start(arm.config, seed)
    before = {
        name: graph.evaluation(config, seed, start, tasks[name], f"{name} before RL, seed {seed}")
        for name, config in arm.test_sets.items()
    }
    rl = graph.rl(arm.config, seed, start, label)
    tests = {
        name: (before[name], graph.evaluation(config, seed, [rl], tasks[name], f"{name} after {label}"))
        for name, config in arm.test_sets.items()
    }
    return Run(arm.name, seed, rl, tests)


def _held_out(config: RunConfig) -> list[int]:
    seeds = played_seeds(config, "test", config.eval.tasks)
    if trained_on := [split for split in splits_of(seeds) if split not in ("test", "validation")]:
        raise InputError(
            f"env.split and env.task_seeds choose the tasks that a run is scored on, and these are in the "
            f"{trained_on[0]} split. Use test or validation."
        )
    return seeds


class Plan:
    def __init__(self, study: StudyFile, design: Design, seeds: list[int], download: bool) -> None:
        self.study, self.design, self.graph = study, design, Graph(download)
        # Every arm's first seed comes before any second one.
        self.runs = [add_run(self.graph, arm, seed) for seed in seeds for arm in design.arms]

    def warnings(self) -> list[str]:
        arms = defaultdict(list)
        for run in self.runs[: len(self.design.arms)]:
            arms[run.rl, *run.tests.values()].append(run.arm)
        twins = [f"These arms are the same runs: {'; '.join(names)}." for names in arms.values() if len(names) > 1]
        return self.design.warnings + twins

    def results(self, root: Path, command: str) -> StudyResults:
        arms, sets = self.design.arms, self.study.test_sets
        order = {arm.name: index for index, arm in enumerate(arms)}
        return StudyResults(
            study=self.study.name,
            scale=self.study.scale,
            question=self.study.question,
            command=command,
            factors=self.design.factors,
            arms={arm.name: {"levels": arm.levels, "config": _settings(arm.config)} for arm in arms},
            comparisons=self.design.comparisons,
            test_sets={
                name: _in_words([arm.test_sets[name] for arm in arms]) + (f" ({name})" if len(sets) > 1 else "")
                for name in sets
            },
            warnings=self.warnings(),
            runs=[run.read(self.graph, root) for run in sorted(self.runs, key=lambda run: order[run.arm])],
        )


def _settings(config: RunConfig) -> dict[str, object]:
    return {section: values for section, values in dataclasses.asdict(config).items() if section != "pretrain"}


def _in_words(configs: list[RunConfig]) -> str:
    def one(config: RunConfig) -> str:
        seeds, temperature = _held_out(config), config.eval.temperature
        tasks = " ".join(map(str, config.env.task_settings().values()))
        decoding = f"temperature {temperature:g}" if temperature else "greedy"
        return f"{len(seeds)} {' and '.join(splits_of(seeds)) or 'unseen'} tasks of {tasks}, {decoding}"

    return "; or ".join(dict.fromkeys(map(one, configs)))

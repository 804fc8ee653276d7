"""Joins a study's arms and seeds to their stages."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from turnlab.analysis.manifest import Manifest, PlannedRun
from turnlab.config.command import CommandRun
from turnlab.config.keys import Settings
from turnlab.config.run import RunConfig
from turnlab.config.seeds import played_seeds
from turnlab.data.files import DataPath
from turnlab.envs import EnvConfig
from turnlab.envs.mix import trains_on
from turnlab.errors import InputError
from turnlab.logs.command_log import reading_of
from turnlab.redaction import hidden
from turnlab.stages.command import add_command
from turnlab.stages.graph import Graph
from turnlab.stages.judge import add_test
from turnlab.stages.rl import add_rl, final_policy
from turnlab.stages.sft import add_warm_start
from turnlab.stages.tasks import add_tasks
from turnlab.study import preflight
from turnlab.study.arms import Arm, Design
from turnlab.study.definition.entries import label
from turnlab.study.definition.loading import StudyFile
from turnlab.study.privacy import secrets_of
from turnlab.types import NOVICE


def add_run(graph: Graph, arm: Arm, seed: int) -> PlannedRun:
    graph.arm, title = arm.name, f"{arm.name}, seed {seed}"
    if isinstance(arm.config, CommandRun):
        return PlannedRun.of_one_stage(arm.name, seed, {"test": add_command(graph, arm.config, seed, title)})
    tasks = {name: _held_out(config) for name, config in arm.test_sets.items()}
    if not arm.config.trains:
        sets = arm.test_sets.items()
        scored = {name: add_test(graph, config, seed, [], tasks[name], f"{name} of {title}") for name, config in sets}
        return PlannedRun.of_one_stage(arm.name, seed, scored)
    for name, config in arm.test_sets.items():
        if config.eval.weights == "best" and "validation" in config.env.splits_of(tasks[name]):
            raise InputError(
                f"the test set '{name}' has validation tasks, on which eval.weights=best chooses the weights, so its "
                "scores would be too high. Score those weights on test tasks."
            )
        if trains_on(arm.config.env, config.env, tasks[name]):
            raise InputError(
                f"the test set '{name}' holds training tasks of {arm.name}. Remove them from the training or test file."
            )
    scored_on: list[tuple[EnvConfig, Sequence[int]]] = [
        (arm.test_sets[name].env, seeds) for name, seeds in tasks.items()
    ]
    scored_on.append((arm.config.env, arm.config.env.seeds("validation", arm.config.train.validation_tasks)))
    graph.held_out = list(dict.fromkeys(stage for each in scored_on for stage in add_tasks(graph, *each)))
    start = add_warm_start(graph, arm.config, seed)
    before = {
        name: add_test(graph, config, seed, start, tasks[name], f"{name} before RL, seed {seed}")
        for name, config in arm.test_sets.items()
    }
    rl = add_rl(graph, arm.config, seed, start, title)
    tests = {
        name: (
            before[name],
            add_test(graph, config, seed, final_policy(graph, rl), tasks[name], f"{name} after {title}"),
        )
        for name, config in arm.test_sets.items()
    }
    return PlannedRun(arm.name, seed, rl, tests)


def _held_out(config: RunConfig) -> list[int]:
    seeds = played_seeds(config, "test", config.eval.tasks)
    if trained_on := [split for split in config.env.splits_of(seeds) if split not in ("test", "validation")]:
        raise InputError(
            f"env.split and env.task_seeds choose the tasks that a run is scored on, and these are in the "
            f"{trained_on[0]} split. Use test or validation."
        )
    return seeds


class Plan:
    def __init__(
        self,
        study: StudyFile,
        design: Design,
        seeds: list[int],
        download: bool,
        counts: Mapping[str, int] | None = None,
        measures_memory: bool = False,
    ) -> None:
        """Plan each arm's runs. An arm in `counts` gets only that many of the first seeds."""
        self.study, self.design, self.seeds = study, design, seeds
        self.secrets = secrets_of(design)
        self.graph = Graph(download, measures_memory)
        self.graph.asked = 0  # a study's endpoint is known by its address and model, as a judge's is
        self.runs: list[PlannedRun] = []
        for index, seed in enumerate(seeds):
            self.graph.later_seed = index > 0
            arms = [arm for arm in design.arms if not counts or index < counts[arm.name]]
            self.runs += [add_run(self.graph, arm, seed) for arm in arms]
        for run in self.runs:  # for TensorBoard and W&B. Neither is in a stage's id.
            spec = self.graph.stages[run.rl].spec
            spec.study, spec.arm = study.name, spec.arm or hidden(run.arm, self.secrets)

    def place(self, folders: Mapping[str, str]) -> None:
        """Replace each stage's key with the name of its folder in the store. `folders` maps keys to those names."""
        self.graph.place(folders)
        self.runs = [run.placed(folders) for run in self.runs]

    def warnings(self) -> list[str]:
        arms = defaultdict(list)
        for run in self.runs[: len(self.design.arms)]:
            arms[run.rl, *run.tests.values()].append(run.arm)
        twins = [f"These arms are the same runs: {'; '.join(names)}." for names in arms.values() if len(names) > 1]
        advised = dict.fromkeys(
            line for arm in self.design.arms for line in preflight.warnings(arm.config, arm.config.trains)
        )
        return [*self.design.warnings, *twins, *self._unlike_novices(), *advised]

    def _unlike_novices(self) -> list[str]:
        """Return a warning if compared arms start from different novice models, as their environments differ."""
        configs = {arm.name: arm.config for arm in self.design.arms if arm.config.policy.name == NOVICE}
        for a, b in ((configs[a], configs[b]) for a, b in self.design.comparisons if a in configs and b in configs):
            if a.env != b.env and a.aimless_envs() != b.aimless_envs():
                return [
                    "Compared arms start from different novices, since each played its arm's own environment. To "
                    "share one, set every env key that differs between them in each entry of novice.envs."
                ]
        return []

    def manifest(self, root: Path, folder: Path, command: str, **more: Any) -> Manifest:
        arms = self.design.arms
        sets = {name: self.study.test_sets[name] for name in arms[0].test_sets}
        header = {
            "study": self.study.name,
            "scale": self.study.scale,
            "question": self.study.question,
            "command": command,
            "factors": self.design.factors,
            "arms": {arm.name: {"levels": arm.levels, "config": _settings(arm.config)} for arm in arms},
            "comparisons": self.design.comparisons,
            "primary": [vars(each) for each in self.design.primary],
            "test_sets": {
                name: _in_words([arm.test_sets[name] for arm in arms], sets[name])
                + (f" ({name})" if len(sets) > 1 else "")
                for name in sets
            },
            "warnings": self.warnings(),
            "margin": self.study.margin,
            "threshold": self.study.threshold,
            "report": vars(self.design.report),
            "secrets": self.secrets,
            **more,
        }
        if program := self.study.command:
            header["program"] = reading_of(vars(program)) | {"better": program.better}
            header["test_sets"] = {
                "test": "each run's last " + (f"{program.last} of scores" if program.last else "score")
            }
        return Manifest(header, self.runs, self.graph.parents(), str(root), str(folder))


def _settings(config: RunConfig) -> dict[str, object]:
    sections = config.sections()
    if isinstance(config, CommandRun):
        return dict(sections)
    if not config.trains:
        scored = {name: sections[name] for name in ("env", "eval")} | {"policy": {"name": config.policy.name}}
        asked = {name: sections[name] for name in ("policy", "context")} | {
            "endpoint": {"model": config.endpoint.model}
        }
        return dict(scored | (asked if config.policy.name == "endpoint" else {}))
    sections["algo"] |= dict.fromkeys(config.algo.unread_keys())  # so that no appendix lists them
    novice = sections.pop("novice")
    if config.plays_aimlessly:
        sections["novice"] = novice if config.policy.name == NOVICE else {"envs": novice["envs"]}
    return {
        section: values
        for section, values in sections.items()
        if section not in ("pretrain", "endpoint") and (section not in ("judge", "writer") or values["name"])
    }


def _in_words(configs: list[RunConfig], own: Settings) -> str:
    def one(config: RunConfig) -> str:
        seeds, temperature = _held_out(config), config.eval.temperature
        given = ((key, value) for key, value in config.env.task_settings().items() if value not in (None, []))
        named = ((key, Path(value).name if isinstance(value, DataPath) else value) for key, value in given)
        tasks = " ".join(str(value) if key in ("name", "task") else f"{key}={value}" for key, value in named)
        decoding = f"temperature {temperature:g}" if temperature else "greedy"
        for name, value in config.eval.truncation.given().items() if temperature else ():
            decoding += f", {name.replace('_', '-')} {value:g}"
        decoding += f", {config.eval.attempts} attempts each" * (config.eval.attempts > 1)
        decoding += ", model-labelled where a judge decides" * config.env.supports("submissions")
        decoding += {"last": "", "best": ", with the weights that were best on validation"}.get(
            config.eval.weights, f", with the weights of update {config.eval.weights}"
        )
        return f"{len(seeds)} {' and '.join(config.env.splits_of(seeds)) or 'unseen'} tasks of {tasks}, {decoding}"

    told = {"env", "env.split", "env.task_seeds", *(f"env.{name}" for name in configs[0].env.task_settings())}
    rest = [f"{key}={label(value)}" for key, value in own.items() if key not in told and not key.startswith("eval.")]
    return ", ".join(["; or ".join(dict.fromkeys(map(one, configs))), *rest])

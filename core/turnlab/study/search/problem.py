"""What a search tunes: its arms, and the stages behind any choice of their settings."""

import dataclasses
import hashlib
import itertools
from collections.abc import Iterable
from typing import Any

import optuna

from turnlab.config.resolving import resolve
from turnlab.config.run import RunConfig
from turnlab.config.unused import unread
from turnlab.errors import InputError
from turnlab.stages.graph import Graph
from turnlab.stages.rl import add_rl
from turnlab.stages.sft import add_warm_start
from turnlab.stages.tasks import add_tasks
from turnlab.study.arms import Overrides, expand, home_levels
from turnlab.study.cache import (
    resolve_as_format_1,
)
from turnlab.study.definition.entries import label
from turnlab.study.definition.loading import StudyFile
from turnlab.study.definition.report import Report
from turnlab.study.privacy import secrets_of


class Problem:
    """The arms to tune, and the stages behind any choice of settings."""

    def __init__(self, study: StudyFile, overrides: Overrides, download: bool) -> None:
        if study.search is None:
            raise InputError(f"the study {study.name} has no `search` entry at scale {study.scale}.")
        self.search, self.download = study.search, download
        self.former_arms: set[str] = set()  # those that keep to the defaults that an earlier turnlab had
        if shared := sorted(set(self.search.seeds) & set(study.seeds)):
            raise InputError(f"search.seeds must not be among the seeds that the study reports: {shared}.")
        for key, values in overrides.items():
            if key in self.search.space or (len(values) > 1 and key not in self.search.per):
                raise InputError(
                    f"{key} cannot be {'set: it is searched' if len(values) == 1 else 'swept in a search'}."
                )
        self.study = dataclasses.replace(
            study, arms={}, exclude=[], baseline=None, test_sets={"test": {}}, tuned=None, report=Report(), primary=[]
        )
        at = home_levels(study, study.factors) | {factor: label(level) for factor, level in self.search.at.items()}
        self.fixed: Overrides = {factor: [level] for factor, level in at.items() if factor not in self.search.space}
        self.fixed |= overrides
        levels = [map(label, overrides.get(factor) or study.factors[factor]) for factor in self.search.per]
        cells = [dict(zip(self.search.per, cell, strict=True)) for cell in itertools.product(*levels)]
        self.arms = {", ".join(f"{key}={level}" for key, level in cell.items()) or "all": cell for cell in cells}

        self.keys = {arm: self._applicable(arm) for arm in self.arms}
        for arm, keys in self.keys.items():  # every bound and choice is checked before anything runs
            for key in keys:
                for value in self.search.space[key].values:
                    self.config(arm, {key: value})

    def _applicable(self, arm: str) -> list[str]:
        config = self.config(arm, {})
        if not config.train.validation_tasks or not config.train.updates:
            raise InputError("a search scores validation curves, so it needs train.validation_tasks and train.updates.")
        if not (keys := [key for key in self.search.space if not unread({key: None}, config)]):
            raise InputError(f"no key of search.space applies to {arm}.")
        return keys

    def config(self, arm: str, settings: dict[str, Any]) -> RunConfig:
        chosen = {key: [value] for key, value in (self.arms[arm] | settings).items()}
        study = dataclasses.replace(
            self.study,
            factors={
                factor: levels for factor, levels in self.study.factors.items() if factor not in self.search.space
            },
        )
        design = expand(
            study, self.fixed | chosen, 1, None, resolve_as_format_1 if arm in self.former_arms else resolve
        )
        secrets_of(design)  # for the terminal and search.json
        return design.arms[0].config

    def suggest(self, arm: str, trial: optuna.Trial) -> dict[str, Any]:
        """Draw a trial's settings. Asked again for the same trial, Optuna gives the same ones."""
        chosen: dict[str, Any] = {}
        for key in self.keys[arm]:
            dimension, known = self.search.space[key], self.arms[arm] | chosen
            if all(name in known and label(known[name]) in map(label, among) for name, among in dimension.when.items()):
                if dimension.kind == "choice":
                    chosen[key] = trial.suggest_categorical(key, dimension.values)
                elif dimension.kind == "int":
                    chosen[key] = trial.suggest_int(key, *dimension.values)
                else:
                    chosen[key] = trial.suggest_float(key, *dimension.values, log=dimension.kind == "log")
        return chosen

    def stages(self, arm: str, settings: dict[str, Any], name: str) -> tuple[Graph, list[str]]:
        graph, config = Graph(self.download), self.config(arm, settings)
        graph.held_out = add_tasks(graph, config.env, config.env.seeds("validation", config.train.validation_tasks))
        runs = [
            add_rl(graph, config, seed, add_warm_start(graph, config, seed), f"{name}, seed {seed}")
            for seed in self.search.seeds
        ]
        return graph, runs

    def journal_name(self, arm: str, runs: Iterable[str]) -> str:
        """Name an arm's Optuna study. Trials on other settings, seeds or ranges are not comparable, and get another."""
        facts = repr((list(runs), self.search.space, self.search.score))
        return f"{arm} ({hashlib.sha256(facts.encode()).hexdigest()[:8]})"

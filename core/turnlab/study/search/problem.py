"""What a search tunes: its arms, and the stages behind any choice of their settings."""

import dataclasses
import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from turnlab.analysis.primaries import ARM
from turnlab.config.command import CommandRun
from turnlab.config.keys import Settings, layered
from turnlab.config.resolving import resolve
from turnlab.config.run import RunConfig
from turnlab.config.unused import unread
from turnlab.errors import InputError
from turnlab.log import warn
from turnlab.logs.command_log import reading_of
from turnlab.stages.command import add_command
from turnlab.stages.graph import Graph
from turnlab.stages.rl import add_rl
from turnlab.stages.sft import add_warm_start
from turnlab.stages.tasks import add_tasks
from turnlab.study.arms import Arm, Overrides, Resolver, expand
from turnlab.study.cache import resolve_as_format_1
from turnlab.study.definition.entries import label
from turnlab.study.definition.loading import StudyFile
from turnlab.study.definition.report import Report
from turnlab.study.definition.tuned import setup_of
from turnlab.study.privacy import secrets_of
from turnlab.study.search.strategy import Strategy

EDGE = 0.1  # the share of a range, at each end, that counts as its edge


class Problem:
    """The arms to tune, and the stages behind any choice of settings.

    An arm of the search is a level of each factor in `per`. Its members are the study's arms that share its trials.
    """

    def __init__(self, study: StudyFile, overrides: Overrides, download: bool) -> None:
        if study.search is None:
            raise InputError(f"the study {study.name} has no `search` entry at scale {study.scale}.")
        self.search, self.download = study.search, download
        self.former_arms: set[str] = set()  # those that keep to the defaults that an earlier turnlab had
        if shared := sorted(set(self.search.seeds) & set(study.seeds)):
            raise InputError(f"search.seeds must not be among the seeds that the study reports: {shared}.")
        for key, values in overrides.items():
            if key in self.search.space or (len(values) > 1 and key not in study.factors):
                raise InputError(
                    f"{key} cannot be {'set: it is searched' if len(values) == 1 else 'swept in a search'}."
                )
        factors = {factor: levels for factor, levels in study.factors.items() if factor not in self.search.space}
        self.study = dataclasses.replace(
            study, factors=factors, test_sets={"test": {}}, tuned=None, report=Report(), primary=[]
        )
        if study.command:  # a placeholder needs no value in `base` if every trial gives it one
            given = {key: each.values[0] for key, each in self.search.space.items() if not each.when}
            self.study.base = given | study.base
        if isinstance(study.baseline, dict):
            self.study.baseline = {key: level for key, level in study.baseline.items() if key in factors} or None

        self.arms: dict[str, dict[str, str]] = {}  # the levels of each
        self.members: dict[str, list[Arm]] = {}
        self.untuned: list[dict[str, str]] = []  # the levels of the study's arms that have nothing to tune
        for member in self._arms_of_study(overrides):
            if not self._keys(member):
                self.untuned.append(member.cell)
                continue
            if not member.config.train.validation_tasks:
                raise InputError("a search scores validation curves, so it needs train.validation_tasks.")
            levels = {key: member.cell[key] for key in (ARM, *self.search.per) if key in member.cell}
            arm = ", ".join(level if key == ARM else f"{key}={level}" for key, level in levels.items()) or "all"
            self.arms[arm] = levels
            self.members.setdefault(arm, []).append(member)
        if not self.arms:
            raise InputError(
                "no key of search.space applies to any arm. An arm needs train.updates above 0, "
                "and a searched key that it reads and does not set itself."
            )

        self.strategies = {}
        for arm, members in self.members.items():
            keys = [key for key in self.search.space if any(key in self._keys(member) for member in members)]
            known = layered(study.base, *members[0].layers) | self.arms[arm]
            self.strategies[arm] = Strategy(self.search, keys, known, study.seeds)
            for key in keys:  # every bound and choice is checked before anything runs
                for value in self.search.space[key].values:
                    self.configs(arm, {key: value})
        for key in (key for key, dimension in self.search.space.items() if dimension.when):
            if not any(key in settings for each in self.strategies.values() for settings in each.candidates(1)):
                warn(f"{key} is never tuned, since its `when` holds in no arm that reads it.")

    def _arms_of_study(self, overrides: Overrides) -> list[Arm]:
        """List the study's arms that trials train: the extra arms, and the cells of the grid that `at` leaves."""
        designs = [expand(self.study, overrides, 1)]
        at: Overrides = {key: [label(level)] for key, level in self.search.at.items() if key in self.study.factors}
        if at:
            designs.append(expand(dataclasses.replace(self.study, arms={}, exclude=[]), at | overrides, 1))
        for design in designs:
            secrets_of(design)  # for the terminal and search.json
        grid = [arm for arm in designs[-1].arms if ARM not in arm.cell]
        return grid + [arm for arm in designs[0].arms if ARM in arm.cell]

    def _keys(self, member: Arm) -> list[str]:
        """List the searched keys that an arm reads, and does not set itself."""
        free = {key: None for key in self.search.space if not any(key in layer for layer in member.layers)}
        if self.study.command:
            return list(free)
        trains = member.config.trains and member.config.train.updates
        return [key for key in free if key not in unread(free, member.config)] if trains else []

    def configs(self, arm: str, settings: Settings) -> list[RunConfig]:
        """Return each member's config under these settings, which are layered as a study layers tuned ones."""
        resolver: Resolver = resolve_as_format_1 if arm in self.former_arms else resolve
        resolver = self.study.command.resolve if self.study.command else resolver
        return [resolver(layered(self.study.base, settings, *member.layers)) for member in self.members[arm]]

    def stages(
        self, arm: str, settings: Settings, name: str, seeds: Sequence[int] | None = None
    ) -> tuple[Graph, list[str]]:
        """Return a trial's stages, and its runs: every seed of the first member, then of the second, and so on."""
        graph, runs = Graph(self.download), []
        for member, config in zip(self.members[arm], self.configs(arm, settings), strict=True):
            for seed in seeds or self.search.seeds:
                title = f"{member.name}, {name}, seed {seed}"
                if isinstance(config, CommandRun):
                    runs.append(add_command(graph, config, seed, title))
                    continue
                validation = config.env.seeds("validation", config.train.validation_tasks)
                graph.held_out = add_tasks(graph, config.env, validation)
                runs.append(add_rl(graph, config, seed, add_warm_start(graph, config, seed), title))
        return graph, runs

    def scored_on(self, arm: str) -> list[dict[str, Any]]:
        """Describe each member by its levels, and by a hash of the settings that its trials had in common."""
        study, space = self.study, self.search.space
        return [{"levels": each.cell, "setup": setup_of(study, each.layers, space)} for each in self.members[arm]]

    def edges(self, arm: str, best: Settings, tried: Sequence[Settings]) -> dict[str, str]:
        """Return `low` or `high` for each key whose best value is at that edge of a range that could be wider.

        A value is at the edge if it is in the outer tenth of the range, or if no trial went beyond it.
        """
        found = {}
        for key, value in best.items():
            dimension = self.search.space[key]
            places = {dimension.position(settings[key]) for settings in tried if key in settings}
            if not dimension.is_ordered or (dimension.kind == "choice" and len(dimension.values) < 3):
                continue
            for side, sign, end in (("low", -1, min), ("high", 1, max)):
                place, bound = dimension.position(value), end(dimension.values)
                if sign * (place - 0.5) >= 0.5 - EDGE or (len(places) > 2 and place == end(places)):
                    step = (
                        1
                        if all(isinstance(each, int) for each in (value, *dimension.values))
                        else abs(bound) / 1000 or 1e-9
                    )
                    with suppress(InputError):  # the range ends where the setting does, as lam does at 1
                        self.configs(arm, {key: bound + sign * step})
                        found[key] = side
        return found

    def journal_name(self, arm: str, runs: Iterable[str]) -> str:
        """Name an arm's Optuna study. Trials on other settings, seeds or ranges are not comparable, and get another."""
        facts = repr((list(runs), self.search.space, self.search.score)) + str(self.search.seed or "")
        facts += repr((reading_of(vars(command)), command.better)) if (command := self.study.command) else ""
        return f"{arm} ({hashlib.sha256(facts.encode()).hexdigest()[:8]})"

"""The graph of stages behind a run: task sets → demonstrations → warm start → RL → evaluations.

A stage's key hashes those of its settings that are not at their defaults, its parents' keys, and the contents of base
weights and data. So a new setting changes no key. It never hashes a study's name, the launcher or a path, so whatever
two runs have in common is done once. `study.cache` finds the folder that holds a key's result for today's code.
"""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from typing import Any, TypeVar

from turnlab.config.run import RunConfig
from turnlab.data.files import DataPath, sha256
from turnlab.errors import InputError
from turnlab.plugins.usercode import is_reference
from turnlab.policies.config import SCRIPTED_NOISE, AuxModelConfig, PolicyConfig
from turnlab.policies.model.weights import SHIPPED, can_see, locate, model_files
from turnlab.recipes.wge import NETWORKS, network_in
from turnlab.settings import defaults_of, identity
from turnlab.store.spec import HELD_OUT, Arguments, Spec

Value = TypeVar("Value")


@dataclass(frozen=True)
class Stage:
    id: str  # its key, until the graph has been placed in a store; then the name of its folder
    spec: Spec
    label: str
    size: float  # a guess at its seconds, which the launcher corrects as stages of its kind finish
    arm: str = ""  # the first that needs it
    later_seed: bool = False

    @property
    def kind(self) -> str:
        return self.spec.kind

    @property
    def parents(self) -> list[str]:
        return [parent for parents in self.spec.parents.values() for parent in parents]


@dataclass(frozen=True, eq=False)
class Section:
    """The settings of one section that a stage reads."""

    config: Any  # a config, or a dictionary of just those of its fields that the stage reads
    stored: dict[str, Any]  # all of them, for job.json
    values: dict[str, Any]  # those that can change a result, with a hash of its contents in place of a file's name
    defaults: dict[str, Any]  # those of them that are at their defaults, and so are no part of the key

    @classmethod
    def of(cls, config: Any, defaults: dict[str, Any]) -> Section:
        stored, values = (config, config) if isinstance(config, dict) else (asdict(config), identity(config))
        values = {name: value.digest() if isinstance(value, DataPath) else value for name, value in values.items()}
        usual = {name: value for name, value in values.items() if value == defaults.get(name, ...)}
        # A name is the default of the class that it picks.
        usual = {name: value for name, value in usual.items() if name != "name" and not is_reference(value)}
        return cls(config, stored, values, usual)

    @cached_property
    def hashed(self) -> dict[str, Any]:
        return {name: value for name, value in self.values.items() if name not in self.defaults}


def _digest(facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def policy_with(policy: PolicyConfig, *names: str) -> PolicyConfig:
    """Return a policy config with only the settings that a stage reads, and defaults for the rest."""
    return policy_config(
        **{name: getattr(policy, name) for name in ("dtype", "device", "vision", "image_tiles", *names)}
    )


policy_config = cache(PolicyConfig)  # one object for equal settings, whose forms are then worked out once


class Graph:
    """Stages in an order that can be run. Each kind's `add_...` function adds what is missing, and returns ids."""

    def __init__(self, download: bool = True, measures_memory: bool = False) -> None:
        """Start an empty graph. With `measures_memory`, as in a pilot, RL stages' keys include policy.batch_tokens."""
        self.stages: dict[str, Stage] = {}
        self.sections: dict[str, dict[str, Section]] = {}  # by key
        self.arm, self.later_seed = "", False  # what the stages being added are for
        self.held_out: list[str] = []  # the stages with that arm's validation and test tasks
        self.asked = time.time_ns()  # keeps an endpoint's answers from being cached, as its weights may change
        self._download, self._measures_memory = download, measures_memory
        self._known: dict[Hashable, Any] = {}
        self._held: list[object] = []

    def add(
        self, kind: str, configs: dict[str, Any], args: Arguments, label: str, size: float, **parents: list[str]
    ) -> str:
        """Add a stage, unless it is there, and return its key. `configs` are by section."""
        sections = {name: self._section(config) for name, config in configs.items()}
        hashed = {name: section.hashed for name, section in sections.items() if section.hashed}
        if self._measures_memory and kind == "rl":
            hashed["pilot"] = {"batch_tokens": configs["policy"].batch_tokens}
        parents = {role: keys for role, keys in parents.items() if keys}
        facts = [{name: value for name, value in args.items() if not name.endswith("_folder")}, parents]
        if (key := f"{kind}-{_digest([kind, hashed, *facts])}") in self.stages:
            return key
        spec = Spec(kind, {name: section.stored for name, section in sections.items()}, args, parents)
        if kind in ("sft", "rl") and self.held_out and (parents.keys() & {"tasks", "demos"} or "data" in args):
            # Held-out tasks are not in the key, so that a new test set retrains only what would skip other tasks.
            spec.parents = parents | {HELD_OUT: self.held_out}
        # A longer run can carry on from a shorter one, unless the rate decays towards the end, which makes their
        # first updates differ too; or the shorter one has not played the batch after its last.
        if "algo" in configs and configs["algo"].lr_schedule == "constant" and not configs["train"].max_staleness:
            spec.families = [_digest([hashed | {"train": hashed.get("train", {}) | {"updates": 0}}, *facts])]
        self.stages[key], self.sections[key] = Stage(key, spec, label, size, self.arm, self.later_seed), sections
        return key

    def spread(self, stage: str, processes: int) -> None:
        """Shard a stage over that many processes. Its batches and gradients stay the same, and so does its key."""
        spec = self.stages[stage].spec
        spec.processes = max(spec.processes, processes)

    def _section(self, config: Any) -> Section:
        if isinstance(config, Section):
            return config
        if isinstance(config, dict):
            return Section.of(config, {})
        return self.once_for(config, lambda: Section.of(config, defaults_of(config)))

    def place(self, folders: Mapping[str, str]) -> None:
        """Replace each stage's key with the name of its folder in the store. `folders` maps keys to those names."""

        def placed(stage: Stage) -> Stage:
            parents = {role: [folders[key] for key in keys] for role, keys in stage.spec.parents.items()}
            return replace(stage, id=folders[stage.id], spec=replace(stage.spec, parents=parents))

        if any(key != folder for key, folder in folders.items()):
            self.stages = {folders[key]: placed(stage) for key, stage in self.stages.items()}

    def once(self, key: Hashable, work_out: Callable[[], Value]) -> Value:
        """Work a value out once for each key, since thousands of runs share a few configs, task sets and files."""
        if key not in self._known:
            self._known[key] = work_out()
        value: Value = self._known[key]
        return value

    def once_for(self, config: object, work_out: Callable[[], Value]) -> Value:
        if id(config) not in self._known:
            self._held.append(config)  # so that no other object gets its `id`
        return self.once(id(config), work_out)

    def parents(self) -> dict[str, list[str]]:
        return {name: stage.parents for name, stage in self.stages.items()}

    def is_adapter(self, stage: str) -> bool:
        spec = self.stages[stage].spec
        return bool(spec.config["policy"]["lora_rank"] if spec.kind == "rl" else spec.args.get("adapter"))

    def policy_args(self, config: RunConfig, model: list[str]) -> Arguments:
        """Return the arguments that name the base model, which are none if an earlier stage provides the weights."""
        name = config.policy.name
        if model and not self.is_adapter(model[0]):
            return {}
        if name == "endpoint":
            return {"asked": self.asked}
        if name in NETWORKS:
            return {"network": name}
        if name in SCRIPTED_NOISE:
            config.env.require("actions" if SCRIPTED_NOISE[name] else "expert")
            return {"noise": SCRIPTED_NOISE[name]}
        return self._weights_args("base", name, config.policy.revision, config.policy.vision)

    def aux_model_args(self, role: str, config: AuxModelConfig) -> Arguments:
        """Return the arguments that name a judge's or a writer's weights. An endpoint's are taken never to change."""
        return self._weights_args(role, config.name) if config.name and config.name != "endpoint" else {}

    def _weights_args(self, role: str, name: str, revision: str | None = None, vision: bool = False) -> Arguments:
        def by_contents() -> Any:
            folder = locate(name, self._download, revision, "policy" if role == "base" else role)
            if vision and folder and not can_see(folder) and not network_in(folder):
                raise InputError(
                    f"the policy is to be shown images, and {name} reads only text. Name a vision-language model, "
                    "such as tiny_vision."
                )
            where = name if name in SHIPPED else str(folder)  # a job takes those from its snapshot
            return {role: sha256(model_files(folder)) if folder else name, f"{role}_folder": where}

        args: Arguments = self.once(("weights", role, name, revision, vision), by_contents)
        return args

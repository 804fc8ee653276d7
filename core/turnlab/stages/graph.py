"""The graph of stages behind a run: task sets → demonstrations → warm start → RL → evaluations.

A stage's id hashes the settings that it reads, its parents' ids, and the contents of base weights and data. It never
hashes a study's name, the launcher or a path, so whatever two runs have in common is done once.
"""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from turnlab.config.run import RunConfig
from turnlab.policies import SCRIPTED_NOISE, AuxModelConfig, PolicyConfig
from turnlab.policies.weights import SHIPPED, can_see, locate, model_files
from turnlab.recipes.wge.networks import NETWORKS, network_in
from turnlab.settings import InputError, identity, stored
from turnlab.store.files import sha256
from turnlab.store.overlap import HELD_OUT
from turnlab.userfiles import DataPath

Value = TypeVar("Value")


@dataclass(frozen=True)
class Stage:
    id: str
    spec: dict[str, Any]  # becomes job.json
    label: str
    size: float  # a guess at its seconds, which the launcher corrects as stages of its kind finish
    arm: str = ""  # the first that needs it
    later_seed: bool = False

    @property
    def kind(self) -> str:
        return str(self.spec["kind"])

    @property
    def held_out(self) -> list[str]:
        return list(self.spec["parents"].get(HELD_OUT, []))

    @property
    def parents(self) -> list[str]:
        return [parent for parents in self.spec["parents"].values() for parent in parents]


def _digest(facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def _by_contents(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value.digest() if isinstance(value, DataPath) else value for name, value in values.items()}


def policy_with(policy: PolicyConfig, *names: str) -> PolicyConfig:
    """The settings that a stage reads, with defaults for the rest."""
    return policy_config(
        **{name: getattr(policy, name) for name in ("dtype", "device", "vision", "image_tiles", *names)}
    )


policy_config = cache(PolicyConfig)  # one object for equal settings, whose forms are then worked out once


class Graph:
    """Stages in an order that can be run. Each kind's `add_...` function adds what is missing, and returns ids."""

    def __init__(self, download: bool = True, is_stored: Callable[[str], bool] = lambda stage: False) -> None:
        self.stages: dict[str, Stage] = {}
        self.arm, self.later_seed = "", False  # what the stages being added are for
        self.held_out: list[str] = []  # the stages with that arm's validation and test tasks
        self._download, self._is_stored = download, is_stored
        self._known: dict[Hashable, Any] = {}
        self._held: list[object] = []

    def add(
        self, kind: str, sections: dict[str, Any], args: dict[str, Any], label: str, size: float, **parents: list[str]
    ) -> str:
        """A section is a config, or a dictionary of just those of its fields that the stage reads."""
        forms = {name: self._forms(part) for name, part in sections.items()}
        hashed = {name: form for name, (form, _) in forms.items() if form}  # a new section is empty at its old values
        given = {name: form for name, (_, form) in forms.items()}
        parents = {role: ids for role, ids in parents.items() if ids}
        facts = [{name: value for name, value in args.items() if not name.endswith("_folder")}, parents]
        name = f"{kind}-{_digest([hashed, *facts])}"
        if kind == "rl" and not self._is_stored(name):
            # policy.batch_tokens changes only the rounding, so finished runs stand when it is lowered for another.
            # Only a run that is stored already has it in its id.
            hashed["policy"] = hashed["policy"] | {"batch_tokens": PolicyConfig.batch_tokens}
            name = f"{kind}-{_digest([hashed, *facts])}"
        spec = {"kind": kind, "config": given, "args": args, "parents": parents}
        if kind in ("sft", "rl") and self.held_out and (parents.keys() & {"tasks", "demos"} or "data" in args):
            # These are not in its id, so a new test set trains nothing again. A report leaves out what that repeats.
            spec["parents"] = parents | {HELD_OUT: self.held_out}
        if kind == "rl":
            # Runs that differ only in length: a longer one can carry on from a shorter one, unless the rate decays
            # towards the end, which makes their first updates differ too.
            decays = "algo" in sections and sections["algo"].lr_schedule != "constant"
            is_stale = sections["train"].max_staleness  # a shorter run has not played the batch after its last
            any_length = {} if decays or is_stale else {"train": hashed["train"] | {"updates": 0}}
            spec["family"] = _digest([hashed | any_length, *facts])
        return self.stages.setdefault(name, Stage(name, spec, label, size, self.arm, self.later_seed)).id

    def spread(self, stage: str, processes: int) -> None:
        """Have it sharded over that many. Its batches and their gradients stay the same, and so does its id."""
        spec = self.stages[stage].spec
        if processes > spec.get("processes", 1):
            spec["processes"] = processes

    def _forms(self, part: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """A section as it is hashed, and as it is stored."""
        if isinstance(part, dict):
            return _by_contents(part), part
        return self.once_for(part, lambda: (_by_contents(identity(part)), stored(part)))

    def once(self, key: Hashable, work_out: Callable[[], Value]) -> Value:
        """Thousands of runs share a few configs, task sets and files, so what follows from those is remembered."""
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
        return bool(spec["config"]["policy"]["lora_rank"] if spec["kind"] == "rl" else spec["args"].get("adapter"))

    def policy_args(self, config: RunConfig, model: list[str]) -> dict[str, Any]:
        """The arguments that name the base model, unless an earlier stage provides the weights."""
        name = config.policy.name
        if model and not self.is_adapter(model[0]):
            return {}
        if name == "endpoint":
            return {"asked": time.time_ns()}  # never cached: the same address may serve other weights tomorrow
        if name in NETWORKS:
            return {"network": name}
        if name in SCRIPTED_NOISE:
            config.env.require("actions" if SCRIPTED_NOISE[name] else "expert")
            return {"noise": SCRIPTED_NOISE[name]}
        return self._weights_args("base", name, config.policy.revision, config.policy.vision)

    def aux_model_args(self, role: str, config: AuxModelConfig) -> dict[str, Any]:
        """An endpoint is taken to keep the same weights under a model's name."""
        return self._weights_args(role, config.name) if config.name and config.name != "endpoint" else {}

    def _weights_args(self, role: str, name: str, revision: str | None = None, vision: bool = False) -> dict[str, Any]:
        def by_contents() -> dict[str, Any]:
            folder = locate(name, self._download, revision, "policy" if role == "base" else role)
            if vision and folder and not can_see(folder) and not network_in(folder):
                raise InputError(
                    f"the policy is to be shown images, and {name} reads only text. Name a vision-language model, "
                    "such as tiny_vision."
                )
            where = name if name in SHIPPED else str(folder)  # a job takes those from its snapshot
            return {role: sha256(model_files(folder)) if folder else name, f"{role}_folder": where}

        return self.once(("weights", role, name, revision, vision), by_contents)

"""What is left to run, and what may start now. Every launcher follows it."""

import dataclasses
import json
import os
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from turnlab.data.demonstrations import fingerprint, read_chats
from turnlab.logs.command_log import reading_of
from turnlab.plugins.dependencies import COMMAND_VARIABLES, command_variables
from turnlab.plugins.usercode import IMPORT_PATH
from turnlab.stages.graph import Stage
from turnlab.store.files import write_lines
from turnlab.store.jobs import Job

KEEP = ("none", "final", "resumable")
COMPILED = {  # the environment variables that locate caches of compiled code, each with its subfolder
    "TURNLAB_CACHE": "turnlab",
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "VLLM_CACHE_ROOT": "vllm",
}


@dataclass(frozen=True)
class Workspace:
    """The store, code snapshot and limits with which stages run. None of these is part of a stage's id."""

    root: Path
    code: Path  # a snapshot
    scratch: Path | None = None
    keep: str = "final"
    max_hours: float | None = None
    # What the command could import, and the versions of its environment variables.
    import_path: list[str] = field(default_factory=lambda: [str(Path(place).absolute()) for place in sys.path])
    command_variables: dict[str, str] = field(default_factory=command_variables)

    def job(self, stage: str) -> Job:
        return Job(self.root / stage)

    def job_variables(self) -> dict[str, str]:
        """Return the environment variables that make a job run the snapshot, and cache compiled code in scratch.

        Caches of downloads stay where they are, since a job is offline and must find what `prepare` fetched.
        """
        variables = {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(self.code), os.environ.get("PYTHONPATH")])),
            IMPORT_PATH: os.pathsep.join(self.import_path),
            COMMAND_VARIABLES: json.dumps(self.command_variables),
        }
        for name, folder in COMPILED.items():
            if self.scratch and name not in os.environ:
                variables[name] = str(self.scratch / "cache" / folder)
        return variables


def needed(stages: Iterable[Stage], root: Path, wanted: Collection[str] = ()) -> list[Stage]:
    """List the stages that are not done, and the done ones whose lost output those, or `wanted`, need."""
    inputs, found = set(wanted), []
    for stage in reversed(list(stages)):
        job = Job(root / stage.id)
        if not (job.available if stage.id in inputs or _is_read_again(stage, job) else job.done):
            found.append(stage)
            inputs.update(stage.parents)
    return found[::-1]


def _is_read_again(stage: Stage, job: Job) -> bool:
    """Say whether a command's log is needed, since the study now asks for another score than the stored one."""
    return stage.kind == "command" and job.result().get("reading") != reading_of(stage.spec.config["command"])


class Schedule:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.stages: dict[str, Stage] = {}
        self.children: dict[str, list[str]] = defaultdict(list)
        self.wanted: set[str] = set()  # stages whose output the caller will read
        self.waiting: dict[str, Stage] = {}
        self.unfinished: set[str] = set()
        self.abandoned: set[str] = set()
        self.seconds = 0.0  # spent on these stages, by whichever command; counted only under a cap

    def add(self, stages: Iterable[Stage], wanted: Collection[str] = ()) -> None:
        """Schedule stages, given with parents before children. `wanted` names those whose output the caller reads."""
        stages = list(stages)
        self.wanted.update(wanted)
        for stage in stages:
            if stage.id not in self.stages:
                self.stages[stage.id] = stage
                self._count(stage)
                for parent in stage.parents:
                    self.children[parent].append(stage.id)
        for stage in needed(stages, self.workspace.root, wanted):
            if stage.id not in self.unfinished or stage.id in self.abandoned:
                self.abandoned.discard(stage.id)
                self.stages[stage.id] = self.waiting[stage.id] = self._with_stored_data(stage)
                self.unfinished.add(stage.id)

    def _with_stored_data(self, stage: Stage) -> Stage:
        """Point a warm start at a copy of sft.data, since the user may edit that file while the study waits."""
        if stage.kind != "sft" or "data" not in stage.spec.args:
            return stage
        sft, planned = stage.spec.config["sft"], stage.spec.args["data"]
        copy = (self.workspace.scratch or self.workspace.root) / "data" / f"{planned[:16]}.jsonl"
        if not copy.exists():
            if fingerprint(chats := read_chats(Path(sft["data"]))) != planned:
                return stage  # the file has changed, which the stage's job will report
            write_lines(copy, ({"messages": chat} for chat in chats))
        config = stage.spec.config | {"sft": sft | {"data": str(copy)}}
        return dataclasses.replace(stage, spec=dataclasses.replace(stage.spec, config=config))

    @property
    def over_budget(self) -> bool:
        return self.workspace.max_hours is not None and self.seconds >= 3600 * self.workspace.max_hours

    def _count(self, stage: Stage) -> None:
        if self.workspace.max_hours is not None:
            self.seconds += self.workspace.job(stage.id).result().get("seconds", 0)

    def ready(self) -> Iterator[Stage]:
        """Yield the stages that can start, in order. No later seed's RL starts until every arm's first has."""
        first_seed_waits = False
        for stage in [] if self.over_budget else list(self.waiting.values()):
            if stage.id not in self.waiting or (stage.kind == "rl" and stage.later_seed and first_seed_waits):
                continue
            if self.unfinished.isdisjoint(stage.parents):
                yield stage
            elif stage.kind == "rl" and not stage.later_seed:
                first_seed_waits = True

    def start(self, stage: Stage) -> Job:
        """Write the stage's folder, which is all that its job is given."""
        scratch = self.workspace.scratch if stage.kind != "eval" else None  # an evaluation's episodes are results
        terms: dict[str, Any] = {"scratch": scratch and str(scratch), "keep": self.workspace.keep}
        job = self.workspace.job(stage.id)
        job.submit(dataclasses.replace(stage.spec, **terms, shorter_runs=self._shorter_runs(stage)))
        self.waiting.pop(stage.id, None)
        return job

    def _shorter_runs(self, stage: Stage) -> list[str]:
        """List the versions of this run with fewer updates that have kept their checkpoints, the longest first."""
        notes = (note for name in stage.spec.families for note in (self.workspace.root / "resumable" / name).glob("*"))
        runs = sorted((int(count), name) for count, _, name in (note.name.partition(".") for note in notes))
        return [name for count, name in runs[::-1] if count < stage.spec.config["train"]["updates"]]

    def finished(self, stage: Stage) -> None:
        self.unfinished.discard(stage.id)
        self._count(stage)
        self.tidy([stage.id, *stage.parents])

    def tidy(self, stages: Iterable[str]) -> None:
        """Delete the weights of these stages, or record their checkpoints, as `keep` asks."""
        for name in stages if self.workspace.keep != "final" else []:
            stage, job = self.stages[name], self.workspace.job(name)
            if stage.kind not in ("sft", "rl") or not job.done:
                continue
            if self.workspace.keep == "resumable" and stage.spec.families:
                note = self.workspace.root / "resumable" / stage.spec.families[0]
                note.mkdir(parents=True, exist_ok=True)
                (note / f"{stage.spec.config['train']['updates']}.{name}").touch()
            # Weights that an earlier command kept may be another study's too, which `clean.drop_weights` finds out.
            elif job.spec().keep == "none" and job.output.exists() and name not in self.wanted and self._served(name):
                job.delete_weights()

    def _served(self, stage: str) -> bool:
        return all(
            child not in self.unfinished or self.workspace.job(child).available for child in self.children[stage]
        )

    def abandon(self, stage: str) -> list[str]:
        """Give up on a stage and on all the stages that wait for it. Return the ids of the latter."""
        self.waiting.pop(stage, None)
        self.abandoned.add(stage)
        blocked = [child for child in self.children[stage] if self.waiting.pop(child, None)]
        return blocked + [later for child in blocked for later in self.abandon(child)]

"""Finds the folders that hold each stage of a plan, and what has changed since each of them ran."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from turnlab.errors import listed
from turnlab.plugins.dependencies import Present
from turnlab.stages.graph import Graph, Stage
from turnlab.store import BEHAVIOUR, migration
from turnlab.store.files import Damaged
from turnlab.store.history import format_1
from turnlab.store.history.corrections import CORRECTIONS, Correction, StageFacts
from turnlab.store.jobs import CHECKPOINT, METRICS, OUTPUTS, Job, stage_ids
from turnlab.store.origin import Origin
from turnlab.store.overlap import Overlap, skipped_by
from turnlab.store.spec import HELD_OUT, Spec

OTHER_HELD_OUT = "the held-out tasks"  # one of a version's changes


@dataclass(eq=False)
class Version:
    """A version is one of the folders that hold the work stored under a stage's key."""

    job: Job
    spec: Spec
    origin: Origin
    is_done: bool
    is_blank: bool  # it has nothing to carry on from, so any code may use it
    changes: set[str] = field(default_factory=set)  # to what it, or a stage that it was made from, depended on
    lacks: set[Correction] = field(default_factory=set)  # likewise, whether or not the user has accepted that
    is_outdated: bool = False  # it lacks a correction, and the user has not accepted that
    held_out: tuple[str, ...] = ()  # the plan's held-out tasks, if they would have made it skip other training tasks

    def accept(self, present: Present) -> None:
        held_out = self.origin.held_out | {self.held_out} if self.held_out else self.origin.held_out
        self.job.save_origin(replace(self.origin.accepting(present), held_out=held_out))


class StoredVersions:
    """Reads every stored version of a graph's stages."""

    def __init__(self, graph: Graph, root: Path, present: Present, redo: bool, former: Collection[str]) -> None:
        """Read the versions. `former` are keys with old defaults. `redo` overrules accepted held-out tasks."""
        self.graph, self.root, self.present, self.redo, self.former = graph, root, present, redo, former
        self.unmade: set[str] = set()  # held-out tasks that must be made before a stored stage can be judged
        self.stages, self.overlap = dict(graph.stages), Overlap(root)
        self.stored: dict[str, list[str]] = defaultdict(list)  # the folders of each key
        for name in stage_ids(root):
            self.stored["-".join(name.split("-")[:2])].append(name)
        self.has_format_1 = migration.has_format_1(root)
        self.format_1_ids: dict[str, list[str]] = {}
        self.by_key: dict[str, list[Version]] = {}  # the least changed first, and of those the most recently used
        self.by_folder: dict[str, Version] = {}
        self._format_1_forms = cache(lambda name, section: format_1.section_forms(name, section.config, section.values))
        self._learnt_held_out = cache(self._learnt_held_out_once)
        for key, stage in self.stages.items():
            self.by_key[key] = self._find_versions(stage)

    def free_folder(self, key: str) -> str:
        """Name a folder for a new version of a stage."""
        if blank := next((version for version in self.by_key[key] if version.is_blank), None):
            return blank.job.path.name
        numbers = [int(name.removeprefix(key).lstrip("-") or 1) for name in self.stored.get(key, [])]
        return f"{key}-{max(numbers) + 1}" if numbers else key

    def _find_versions(self, stage: Stage) -> list[Version]:
        names = self.stored.get(stage.id, []) + self._format_1_folders(stage)
        versions = [version for name in dict.fromkeys(names) if (version := self._read(stage, name))]
        self.by_folder |= {version.job.path.name: version for version in versions}
        return sorted(versions, key=lambda version: (len(version.changes), -version.origin.used))

    def _format_1_folders(self, stage: Stage) -> list[str]:
        if not self.has_format_1:
            return []
        roles = {role: keys for role, keys in stage.spec.parents.items() if role != HELD_OUT}
        parents = {role: [self._format_1_id(key) for key in keys] for role, keys in roles.items()}
        forms = {name: self._format_1_forms(name, section) for name, section in self.graph.sections[stage.id].items()}
        ids, families = zip(*format_1.stage_ids(stage.kind, forms, stage.spec.args, parents), strict=True)
        self.format_1_ids[stage.id] = list(ids)
        # A shorter run of format 1 can be carried on, unless its settings show that a correction concerns it.
        unrun = Version(Job(self.root / stage.id), replace(stage.spec, parents={}), Origin(), False, True)
        if stage.spec.families and not self.corrections(stage, 1, unrun):
            stage.spec.families[1:] = families
        return [name for name in ids if name in self.stored]

    def _format_1_id(self, key: str) -> str:
        return next((name for name in self.format_1_ids[key] if name in self.stored), self.format_1_ids[key][-1])

    def _read(self, stage: Stage, name: str) -> Version | None:
        """Return the version in a folder, or None if it was run with other settings, before a default changed."""
        is_of_format_1 = name in self.format_1_ids.get(stage.id, ())
        job, spec, changes = Job(self.root / name), stage.spec, set[str]()
        origin = Origin(1 if is_of_format_1 else BEHAVIOUR)  # where it has no record
        is_done = job.done
        with suppress(Damaged, FileNotFoundError):  # a report names the damage
            spec = job.spec()
        try:
            origin = job.origin() or origin
        except (Damaged, FileNotFoundError):
            changes.add(f"the record of what {name} was made with")
        files = Path(spec.scratch, name) if spec.scratch else job.path
        saved = files / (OUTPUTS["command"] if stage.kind == "command" else CHECKPOINT)
        version = Version(job, spec, origin, is_done, not (is_done or saved.exists() or job.running))
        version.changes = changes | set(map(str, origin.changes(self.present)))
        if origin.behaviour < BEHAVIOUR:
            version.lacks = self.corrections(stage, origin.behaviour, version)
        if not is_of_format_1 and (defaults := self._changed_defaults(stage, spec)):
            if origin.behaviour == BEHAVIOUR:
                return None
            version.lacks.add(Correction(BEHAVIOUR, f"another default for {listed(defaults)}", lambda stage: True))
        version.is_outdated = any(each.behaviour > origin.accepted for each in version.lacks)
        if not version.is_blank and (self.redo or not is_of_format_1):
            self._compare_held_out(stage, version)

        for parent in spec.made_from() if not version.is_blank else ():
            if made_from := self.by_folder.get(parent):
                version.changes |= made_from.changes if not made_from.is_blank else set()
                version.lacks |= made_from.lacks
                version.is_outdated |= made_from.is_outdated
            elif parent not in self.stages and (self.root / parent).exists():
                return None
        return version

    def _compare_held_out(self, stage: Stage, version: Version) -> None:
        """Mark a stored stage as changed, if the plan would make it skip other training tasks than it did."""
        keys = stage.spec.parents.get(HELD_OUT, [])
        if version.changes or not keys:
            return
        if unmade := {key for key in keys if not any(each.is_done and not each.changes for each in self.by_key[key])}:
            self.unmade |= unmade
            return
        tasks = self._held_out_tasks(stage)
        names = tuple(job.path.name for job in tasks)
        if names in version.origin.held_out:
            if not self.redo:
                return
        elif list(names) == version.spec.parents.get(HELD_OUT):
            return
        with suppress(Damaged, FileNotFoundError):
            if self._learnt_other_tasks(stage, version) or self.overlap.dropped_others(version.job, tasks):
                version.changes.add(OTHER_HELD_OUT)
                version.held_out = names

    def _changed_defaults(self, stage: Stage, stored: Spec) -> list[str]:
        return [
            f"{name}.{key}"
            for name, section in self.graph.sections[stage.id].items()
            if not section.defaults.items() <= (values := stored.config.get(name, {})).items()
            for key, default in section.defaults.items()
            if values.get(key, default) != default
        ]

    def corrections(self, stage: Stage, behaviour: int, stored: Version | None = None) -> set[Correction]:
        """Return the corrections made after `behaviour` that apply to a stored stage, or may apply to a new one."""
        first = stage
        while "base_folder" not in first.spec.args and "model" in first.spec.parents:
            first = self.stages[first.spec.parents["model"][0]]
        facts = StageFacts(
            stage.kind,
            sections={name: section.config for name, section in self.graph.sections[stage.id].items()},
            base_model=first.spec.args.get("base_folder", ""),
            has_former_defaults=stage.id in self.former,
            metrics=stored.job.path / METRICS if stored else None,
            learnt_held_out=lambda: (
                HELD_OUT in stage.spec.parents and (not stored or self._learnt_other_tasks(stage, stored))
            ),
        )
        return {each for each in CORRECTIONS if each.behaviour > behaviour and each.concerns(facts)}

    def _learnt_other_tasks(self, stage: Stage, stored: Version) -> bool:
        """Say whether a stored training stage would skip other tasks now, given the held-out tasks made so far."""
        held_out = self._held_out_tasks(stage)
        offered = tuple(name for role in ("tasks", "demos") for name in stored.spec.parents.get(role, []))
        with suppress(Damaged):
            if held_out and offered:
                alike = (offered, frozenset(skipped_by(stored.job)))
                return self._learnt_held_out(self.graph.once(("learner", alike), lambda: stored.job), held_out)
        return False

    def _held_out_tasks(self, stage: Stage) -> tuple[Job, ...]:
        versions = (self.by_key[key] for key in stage.spec.parents.get(HELD_OUT, []))
        return tuple(done[0] for own in versions if (done := [each.job for each in own if each.is_done]))

    def _learnt_held_out_once(self, learner: Job, held_out: tuple[Job, ...]) -> bool:
        fingerprints = [each for job in held_out for each in self.overlap.fingerprints(job)]
        return self.overlap.skipped_others(learner, fingerprints)
